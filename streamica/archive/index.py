"""The archive's index: an HTML page that links every report, and the same data as a TSV table."""

import os
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from urllib.parse import quote

from streamica.archive.entries import Entry, format_state_counts, sort_by_urgency
from streamica.archive.items import INDEX_FILE
from streamica.report.formatting import format_duration
from streamica.report.markup import load_template
from streamica_storage.formats.table.tsv import encode_tsv

SIGNATURE = '<meta name="generator" content="streamica archive">'
TABLE_FILE = "recordings.tsv"
# Thumbnails are two thirds of a row's size. Without them, a very large index still opens quickly.
MAX_ROWS_WITH_THUMBNAILS = 10_000
COLUMNS = (
    *("recording", "state", "result", "report", "cleaned", "fit", "duration", "channels"),
    *("components", "artifacts", "bad_channels", "artifact_variance", "removed_variance"),
    *("reviewed", "needs_a_look", "remarks"),
)


def render_index_files(name: str, entries: Sequence[Entry]) -> dict[str, bytes]:
    """Return the content of each file, by its name."""
    rows = (_create_table_row(entry) for entry in entries if entry.summary)
    return {
        TABLE_FILE: encode_tsv([COLUMNS, *rows]),
        INDEX_FILE: _render_page(name, entries).encode(errors="replace"),
    }


def is_generated(name: str, content: bytes) -> bool:
    """Whether the content of the index page or table is as an archive run writes it."""
    return (
        content.startswith(encode_tsv([COLUMNS]))
        if name == TABLE_FILE
        else SIGNATURE.encode() in content
    )


def _create_table_row(entry: Entry) -> tuple[object, ...]:
    item = entry.item
    variance_columns = (None, entry.share) if entry.cleaned else (entry.share, None)
    return (
        *(item.name, entry.state, item.result, item.report, ", ".join(entry.files), entry.fit),
        *(entry.seconds, entry.n_channels, entry.n_components, entry.labels),
        *(", ".join(entry.bad_channels), *variance_columns, "yes" if entry.reviewed else "no"),
        *(" ".join(entry.notes), " ".join(entry.remarks)),
    )


def _render_page(name: str, entries: Sequence[Entry]) -> str:
    """The rows are embedded as data, and the browser renders only those that are shown."""
    message_indices: dict[str, int] = {}
    return load_template("streamica.archive", "index.html").render(
        signature=SIGNATURE,
        name=name,
        state_counts=format_state_counts(entries),
        n_needing_review=sum(bool(entry.notes) for entry in entries),
        rows=[
            _create_page_row(entry, message_indices, with_maps=index < MAX_ROWS_WITH_THUMBNAILS)
            for index, entry in enumerate(sort_by_urgency(entries))
        ],
        messages=list(message_indices),
        table=TABLE_FILE,
        now=datetime.now().astimezone(),
    )


_format_duration = lru_cache(1024)(format_duration)


def _create_page_row(
    entry: Entry, message_indices: dict[str, int], *, with_maps: bool
) -> tuple[object, ...]:
    """Return values in the order of ``FIELDS`` in index.js, with messages as indices."""
    warnings, remarks = (
        [message_indices.setdefault(message, len(message_indices)) for message in messages]
        for messages in (entry.notes, entry.remarks)
    )
    report = entry.summary and _quote_path(entry.item.report)
    return (
        *(entry.item.name, len(entry.item.files), entry.state, report),
        *(
            list(map(_quote_path, entry.files)),
            entry.seconds,
            entry.seconds and _format_duration(entry.seconds),
        ),
        *(entry.n_components, entry.n_artifacts, entry.labels),
        *((entry.maps, entry.map_labels) if with_maps else ((), ())),
        *(entry.bad_channels, entry.share, entry.reviewed, entry.cleaned, warnings, remarks),
    )


def _quote_path(path: str) -> str:
    return quote(os.fsencode(path))
