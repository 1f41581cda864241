"""Formatting of a result's figures as text."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import PurePath

import numpy as np

from streamica.artifacts.labels import LABELS
from streamica_storage.recording import Samples
from streamica_storage.results.metadata import RunWarning, WarningCode
from streamica_storage.results.result import Result

MAX_TIMELINE_ENTRIES = 200
GLOSSARY = {
    "Map": "What one standard deviation (SD) of the component adds to each channel, in the "
    "recording's own reference. Its sign is arbitrary.",
    "Fitted band": "The frequencies that pass the filters of the fit.",
    "Variance": "The component's share of the channels' variance in the fitted band.",
    "Interference": "How much of the other components is expected to leak into this one: "
    "−20 dB is 1% of its power, and −10 dB is 10%.",
    "Not identifiable": "Neither its histogram nor its rhythm sets the component apart from "
    "another one. It is a blend, and a new fit may blend it otherwise.",
    "MGΓD": "Mixture of generalised gamma densities: the curve fitted to each component's "
    "histogram. It steers the separation, whether a component is spiky, flat or skewed.",
    "Block": "A span of the recording with its own unmixing matrix. A jump is a sudden change of "
    "that matrix, as when the cap slips.",
    "Label, mark": "A label is what streamica takes a component for. A mark is what a person has "
    "decided, and overrules the label.",
}
_DISPLAY_UNITS = {"V": (1e6, "µV"), "T": (1e15, "fT"), "T/m": (1e13, "fT/cm")}


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_samples(result: Result, samples: int) -> str:
    return (
        format_duration(samples / result.sampling_rate)
        if result.sampling_rate
        else format_count(samples, "sample")
    )


def format_duration(seconds: float) -> str:
    """Format a duration to about three significant digits."""
    if seconds < 100:
        return f"{seconds:.3g} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return (
        f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s".removesuffix(" 0 s")
    )


def get_display_unit(unit: str) -> tuple[float, str]:
    """Return the factor to a channel's customary display unit, and that unit."""
    return _DISPLAY_UNITS.get(unit, (1.0, str(unit)))


@dataclass(frozen=True)
class TimelineEntry:
    """A change point or an excluded interval. Its times count from the start of its file."""

    description: str
    file: str
    start: str
    stop: str
    clock_time: str


def create_timeline_entry(
    result: Result, description: str, start: int, stop: int | None = None
) -> TimelineEntry:
    file = max(int(result.file_start.searchsorted(start, "right")) - 1, 0)
    location = str(result.file_location[file])
    first = int(result.file_start[file])
    file_time = str(result.file_time[file])
    clock_time = ""
    if file_time and result.sampling_rate:
        timestamp = datetime.fromisoformat(file_time) + timedelta(
            seconds=(start - first) / result.sampling_rate
        )
        clock_time = f"{timestamp:%Y-%m-%d %H:%M:%S}"
    if file == 0 and location == result.metadata.inputs[0]:
        first -= result.metadata.first_sample
    ends = ("" if end is None else _format_elapsed(result, end - first) for end in (start, stop))
    return TimelineEntry(description, PurePath(location).name, next(ends), next(ends), clock_time)


def list_timeline_entries(result: Result) -> list[TimelineEntry]:
    """Return the change points and the longest excluded intervals, in order of time."""
    entries = [
        (sample, None, "jump in the mixing")
        for sample in result.jumps[:MAX_TIMELINE_ENTRIES].tolist()
    ]
    starts = result.span_start
    stops = result.span_stop
    channel_indices = result.span_channel
    for index in np.argsort(starts - stops)[: MAX_TIMELINE_ENTRIES - len(entries)]:
        channel_suffix = (
            f": {result.channel[channel_indices[index]]}" if channel_indices[index] >= 0 else ""
        )
        entries.append(
            (int(starts[index]), stops[index], f"{result.span_reason[index]}{channel_suffix}")
        )
    entries.sort(key=lambda entry: entry[0])
    return [
        create_timeline_entry(result, description, start, stop)
        for start, stop, description in entries
    ]


def format_position(result: Result, sample: int, *, with_clock: bool = True) -> str:
    """Locate a sample for a viewer, as in ``0:01:12.5 in run2.edf (2024-05-01 16:16:12)``."""
    entry = create_timeline_entry(result, "", sample)
    file = f" in {entry.file}" if result.metadata.inputs[1:] and entry.file else ""
    return (
        entry.start + file + (f" ({entry.clock_time})" if entry.clock_time and with_clock else "")
    )


def format_change_points(result: Result, *, max_count: int) -> str:
    return format_list(
        [format_position(result, sample, with_clock=False) for sample in result.jumps.tolist()],
        max_count=max_count,
    )


def _format_elapsed(result: Result, samples: int) -> str:
    if not result.sampling_rate:
        return f"sample {samples:,}"
    minutes, tenths = divmod(round(10 * samples / result.sampling_rate), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"


def describe_filters(result: Result) -> str:
    """Describe the filters before the fit; empty if there were none."""
    metadata = result.metadata
    cutoffs = {
        "high-passed": metadata.highpass,
        "low-passed": metadata.lowpass,
        "notched": metadata.notch,
    }
    return ", ".join(f"{verb} at {cutoff:g} Hz" for verb, cutoff in cutoffs.items() if cutoff)


def format_block_length(result: Result) -> str:
    return format_samples(result, int(np.median(result.block_stop - result.block_start)))


def describe_blocks(result: Result) -> str:
    converged = result.converged
    state = "converged" if converged.all() else f"{(~converged).sum():,} not converged"
    return f"{len(converged):,} of {format_block_length(result)}, {state}"


def format_percent(fraction: float) -> str:
    return "< 0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}"


def get_variance_fractions(result: Result) -> Samples:
    """Format 1 ignored correlations between components, so its fractions may sum to more than 1."""
    fractions = result.explained_variance
    return np.asarray(fractions / max(fractions.sum(), 1))


def format_reliability(result: Result, component: int) -> str:
    if not result.identifiable[component]:
        return "not identifiable"
    decibels = result.reliability[component]
    return f"{decibels:.0f} dB".replace("-", "−") if np.isfinite(decibels) else "unknown"


def format_title(result: Result) -> str:
    """Return the recording's name without its directories."""
    first, *others = (PurePath(location).name for location in result.file_location)
    if not first:
        return "A recording in memory"
    return f"{first} and {len(others):,} more" if others else first


def format_component_heading(result: Result, component: int) -> str:
    label = str(result.label[component])
    return " · ".join(
        [
            f"Component {component}",
            *([LABELS[label]] if label else []),
            f"{format_percent(get_variance_fractions(result)[component])} of the variance",
            f"interference {format_reliability(result, component)}",
        ]
    )


def describe_fit(result: Result) -> dict[str, str]:
    metadata = result.metadata
    sampling_rate = (
        f"{result.sampling_rate:g} Hz"
        if result.sampling_rate
        else "unknown, so there are no labels"
    )
    channel_types, counts = np.unique(result.channel_type, return_counts=True)
    files = [PurePath(location).name for location in result.file_location if location]
    start = f"{format_samples(result, metadata.first_sample)} into the recording"
    rows = {
        "Files": format_list(files) if len(files) > 1 else "",
        "Start": f"{start}; times count from there" if metadata.first_sample else "",
        "Components": _describe_origin(result),
        "Channels": ", ".join(
            f"{count} {channel_type}"
            for channel_type, count in zip(channel_types, counts, strict=True)
        ),
        "Sampling rate": sampling_rate,
        "Filters": describe_filters(result) or "none",
        "Blocks": describe_blocks(result),
        "Jumps in the mixing": format_change_points(result, max_count=6) or "none",
        "Contrast": str(metadata.options.get("fun", "")).replace("mggd", "fitted MGΓD densities"),
    }
    return {name: text for name, text in rows.items() if text}


def _describe_origin(result: Result) -> str:
    if not (applied := result.metadata.applied):
        return ""
    return f"those of an earlier result, {'adapted' if applied['adapt'] else 'held'}"


def describe_exclusions(result: Result) -> list[tuple[str, str]]:
    """Return (reason, description) for channels, then intervals, then variance."""
    channels = defaultdict(list)
    for name, reason in zip(result.omitted_channel, result.omitted_reason, strict=True):
        channels[str(reason)].append(str(name))
    rows = [(reason, format_list(names)) for reason, names in channels.items()]
    rows += describe_excluded_intervals(result)
    if (discarded := result.metadata.discarded_variance) > 1e-4:
        rows.append(("weakest directions", f"{format_percent(discarded)} of the variance"))
    return rows


def describe_excluded_intervals(result: Result) -> list[tuple[str, str]]:
    rows = []
    lengths = result.span_stop - result.span_start
    reasons = result.span_reason
    for reason in np.unique(reasons):
        matching_lengths = lengths[reasons == reason]
        total = format_samples(result, int(matching_lengths.sum()))
        channel_indices = np.unique(result.span_channel[reasons == reason])
        channel_suffix = (
            f": {format_list(result.channel[channel_indices].tolist(), max_count=8)}"
            if channel_indices.min() >= 0
            else ""
        )
        rows.append(
            (
                str(reason),
                f"{format_count(len(matching_lengths), 'span')}, {total} in all{channel_suffix}",
            )
        )
    return rows


def list_warnings(result: Result) -> list[RunWarning]:
    """Return the result's warnings, with each file's name in place of its location."""
    warnings = []
    if result.is_growing:
        message = "The result is still growing. This page shows it as far as it has got."
        warnings.append(RunWarning(WarningCode.GROWING, message))
    for warning in result.metadata.warnings:
        message = warning.message
        for location in filter(None, result.file_location.tolist()):
            message = message.replace(location, PurePath(location).name)
        warnings.append(RunWarning(warning.code, message))
    return warnings


def format_list(items: list[str], *, max_count: int = 24) -> str:
    rest = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + rest
