"""The artifacts that summarize a finished run in the Prefect UI."""

import base64
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from prefect.artifacts import create_markdown_artifact

from streamica.archive.entries import Entry, format_state_counts, sort_by_urgency
from streamica.artifacts.labels import LABELS
from streamica.report import formatting
from streamica.report.thumbnail import render_thumbnail
from streamica_flows.monitor import log_failure
from streamica_storage.files.locations import strip_credentials
from streamica_storage.results.result import Result

MAX_TABLE_ROWS = 500


def publish_result(result: Result, files: Sequence[str]) -> None:
    with log_failure("publish the summary"):
        create_markdown_artifact(_format_summary(result, files), "result", "What was found")


def publish_archive(entries: Sequence[Entry], index: str) -> None:
    rows = [
        (entry.item.name, entry.state, entry.summary, entry.labels, " ".join(entry.notes))
        for entry in sort_by_urgency(entries)[:MAX_TABLE_ROWS]
    ]
    headings = ("Recording", "State", "Result", "Artifacts", "Needs a look")
    caption = _escape_markdown(f"{format_state_counts(entries)}. All are listed in {index}")
    with log_failure("publish the table"):
        create_markdown_artifact(
            f"{caption}\n\n{_format_table(headings, rows)}", "archive", format_state_counts(entries)
        )


def _format_summary(result: Result, files: Sequence[str]) -> str:
    metadata = result.metadata
    n_components = result.sizes["component"]
    labelled = [
        (
            title.title(),
            formatting.format_list(
                [str(index) for index in range(n_components) if result.label[index] == label]
            ),
        )
        for label, title in LABELS.items()
        if label in result.label and label != "brain"
    ]
    written = [strip_credentials(str(result.location)), *files]
    rows = [
        (
            "Components",
            f"{n_components}, over {formatting.format_samples(result, metadata.n_samples)}",
        ),
        *labelled,
        *formatting.describe_fit(result).items(),
        *(
            (f"Left out: {reason}", description)
            for reason, description in formatting.describe_exclusions(result)
        ),
        *(("Warning", warning.message) for warning in metadata.warnings),
        ("Written", formatting.format_list(written)),
    ]
    thumbnail = base64.b64encode(render_thumbnail(result)).decode()
    return "\n\n".join(
        [
            f"![The leading components](data:image/png;base64,{thumbnail})",
            _format_table(("Recording", PurePath(metadata.name).name), rows),
        ]
    )


def _format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table, in which every cell stays plain text."""
    header, *body = (f"| {' | '.join(map(_escape_markdown, row))} |" for row in (headings, *rows))
    return "\n".join([header, "|---" * len(headings) + "|", *body])


def _escape_markdown(text: str) -> str:
    plain = " ".join(text.encode(errors="replace").decode().split())
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", plain)
