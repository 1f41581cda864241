"""The index entry of one recording of an archive."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamica.archive.items import INDEX_FILE, Item
from streamica.artifacts.labels import find_artifact_components, get_artifact_labels
from streamica.artifacts.selection import MARKED, select_components
from streamica.decomposition.bad_channels import get_bad_intervals, get_omitted_bad_channels
from streamica.report import formatting
from streamica.report.markup import encode_fractions
from streamica.report.topography import compute_topographies
from streamica_storage.results.marks import read_marks
from streamica_storage.results.result import Result

State = Literal[
    "separated",
    "updated",
    "up to date",
    "kept",
    "arriving",
    "queued",
    "running",
    "cancelled",
    "failed",
]

MAX_THUMBNAILS = 4
THUMBNAIL_GRID_SIZE = 9
# Most caps have one or two bad electrodes. Above this fraction, the recording needs a review.
MAX_BAD_FRACTION = 0.2


@dataclass(frozen=True)
class Entry:
    """A row of the index. Its fields are JSON values, so that the state file can store them.

    Attributes
    ----------
    state : "updated" means a new report or cleaned file for a result that was complete. "kept"
        means that it was reviewed or cleaned with other options, and so is not refitted
    notes : why it needs a review, if it does
    remarks : routine warnings, and those that a review has resolved
    summary : empty until there is a result and its report
    files : the cleaned files, relative to the output
    share : the variance fraction of the dropped components; before cleaning, of the artifacts
    maps, map_labels : thumbnails of the largest artifacts' topographies, and their labels
    """

    item: Item
    state: State
    notes: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    summary: str = ""
    labels: str = ""
    reviewed: bool = False
    cleaned: bool = False
    files: tuple[str, ...] = ()
    fit: str = ""
    seconds: float | None = None
    n_channels: int | None = None
    n_components: int | None = None
    n_artifacts: int | None = None
    bad_channels: tuple[str, ...] = ()
    share: float | None = None
    maps: tuple[str, ...] = ()
    map_labels: tuple[str, ...] = ()

    @property
    def review(self) -> str:
        return ", ".join(["reviewed"] * self.reviewed + ["cleaned"] * self.cleaned)


def create_entry(
    item: Item, state: State, result: Result, drop: Sequence[str], files: Sequence[str] = ()
) -> Entry:
    """`files` are the cleaned ones, relative to the output."""
    labels = Counter(result.label.tolist())
    marks = read_marks(result)
    sizes = result.sizes
    cleaned = bool(drop) and (marks.reviewed or MARKED not in drop)
    artifacts = find_artifact_components(result).tolist()
    selection = select_components(result, drop if cleaned else artifacts, to="drop")
    concerns = _list_concerns(result)
    remarks = [warning.message for warning in formatting.list_warnings(result)]
    remarks += selection.warnings
    warnings = [] if marks.reviewed else list(concerns)
    if marks.stale:
        warnings.append("The marks are from an earlier fit. Review it again.")
    elif drop and not cleaned:
        remarks.append("It is cleaned once it has been reviewed.")
    thumbnail_indices = _select_thumbnails(result, artifacts)
    scalp_maps = (
        compute_topographies(result, thumbnail_indices, grid=THUMBNAIL_GRID_SIZE)
        if thumbnail_indices
        else None
    )
    return Entry(
        item,
        state,
        notes=tuple(warnings),
        remarks=tuple(
            message for message in dict.fromkeys([*concerns, *remarks]) if message not in warnings
        ),
        summary=f"{formatting.format_count(sizes['component'], 'component')}, "
        + formatting.format_samples(result, sizes["time"]),
        labels=", ".join(
            f"{labels[label]} {label}" for label in get_artifact_labels(result) if labels[label]
        ),
        reviewed=marks.reviewed,
        cleaned=cleaned,
        files=tuple(files),
        fit=result.fit_id,
        seconds=round(sizes["time"] / result.sampling_rate, 3) if result.sampling_rate else None,
        n_channels=sizes["channel"],
        n_components=sizes["component"],
        n_artifacts=len(artifacts),
        bad_channels=tuple(get_omitted_bad_channels(result)),
        share=round(
            float(formatting.get_variance_fractions(result)[list(selection.components)].sum()), 4
        ),
        maps=tuple(encode_fractions((field + 1) / 2) for field in scalp_maps.fields)
        if scalp_maps
        else (),
        map_labels=tuple(result.label[thumbnail_indices].tolist()) if scalp_maps else (),
    )


def _select_thumbnails(result: Result, artifacts: list[int]) -> list[int]:
    """Select the strongest component of each label first, and then the next strongest."""
    labels = result.label[artifacts].tolist()
    order = sorted(
        range(len(labels)), key=lambda position: labels[:position].count(labels[position])
    )
    return sorted(artifacts[position] for position in order[:MAX_THUMBNAILS])


def _list_concerns(result: Result) -> list[str]:
    """Return the warnings that a person should assess, and that a review therefore resolves."""
    warnings = [
        warning.message for warning in formatting.list_warnings(result) if not warning.is_routine
    ]
    return [*warnings, *_find_anomalies(result)]


def _find_anomalies(result: Result) -> Iterator[str]:
    n_bad = len(get_omitted_bad_channels(result))
    intervals = get_bad_intervals(result)
    lengths = np.bincount(intervals.channels, intervals.lengths, result.sizes["channel"])
    if n_bad > MAX_BAD_FRACTION * (n_total := n_bad + result.sizes["channel"]):
        yield f"{n_bad} of {n_total} channels are bad."
    if mostly_bad := result.channel[lengths > MAX_BAD_FRACTION * result.sizes["time"]].tolist():
        yield f"Bad for much of the time: {formatting.format_list(mostly_bad, max_count=6)}."
    if jumps := formatting.format_change_points(result, max_count=4):
        yield f"The mixing jumps at {jumps}."


def get_relative_index_path(item: Item) -> str:
    """Return the index's address as the item's report links to it."""
    return posixpath.join(*[".."] * item.report.count("/"), INDEX_FILE)


def sort_by_urgency(entries: Iterable[Entry]) -> list[Entry]:
    """Sort failures first, then the entries that need a review, each in the input's order."""
    return sorted(entries, key=lambda entry: (entry.state != "failed", not entry.notes))


def format_state_counts(entries: Sequence[Entry]) -> str:
    counts = Counter(entry.state for entry in entries)
    states = ", ".join(f"{count:,} {state}" for state, count in counts.most_common())
    return (
        f"{formatting.format_count(len(entries), 'recording')}: {states}"
        if entries
        else "No recordings"
    )
