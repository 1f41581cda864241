"""A result in a few lines of text."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from streamica.report import formatting
from streamica.report.formatting import format_list, format_samples
from streamica_storage.files.locations import strip_credentials
from streamica_storage.results.marks import read_marks
from streamica_storage.results.result import Result

MAX_LISTED_NAMES = 8


def format_run_summary(result: Result, seconds: float | None, cleaned: Sequence[str] = ()) -> str:
    """Summarize a run. `seconds` is None if its result was complete already."""
    location = strip_credentials(str(result.location))
    if seconds is None:
        lines = [f"{location} is complete already."]
    else:
        lines = [f"Wrote {location} in {seconds:.1f} s."]
    lines += [*format_overview(result), *(f"  {'Cleaned':<12}{name}" for name in cleaned)]
    return "\n".join([*lines, f"Next: streamica report {shlex.quote(location)}"])


def format_overview(result: Result) -> list[str]:
    rows = {
        "Input": _describe_input(result),
        "Components": _describe_components(result),
        "Blocks": _describe_blocks(result),
        "Left out": _describe_omitted_channels(result),
        "Not fitted": _describe_excluded_intervals(result),
        "Reliability": _describe_reliability(result),
        "Labels": _format_groups(
            zip(result.label, map(str, range(len(result.label))), strict=True)
        ),
        "Marks": _describe_marks(result),
    }
    return [
        f"  {title:<12}{escape_control_characters(text)}" for title, text in rows.items() if text
    ]


def escape_control_characters(text: str) -> str:
    """Prevent text from a file from controlling the terminal."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )


def _describe_input(result: Result) -> str:
    sizes = result.sizes
    sampling_rate = f" at {result.sampling_rate:g} Hz" if result.sampling_rate else ""
    files = f" in {sizes['file']} files" if sizes["file"] > 1 else ""
    band = formatting.describe_filters(result) or "not filtered"
    duration = format_samples(result, sizes["time"])
    return f"{sizes['channel']} channels, {duration}{sampling_rate}{files}, {band}"


def _describe_components(result: Result) -> str:
    n_components = result.sizes["component"]
    metadata = result.metadata
    if n_components < metadata.rank:
        discarded = f"{metadata.discarded_variance:.1%} of the variance discarded"
        return f"{n_components} of {metadata.rank}; {discarded}"
    return (
        f"{n_components}, the rank of the data"
        if n_components < result.sizes["channel"]
        else str(n_components)
    )


def _describe_blocks(result: Result) -> str:
    jumps = formatting.format_change_points(result, max_count=MAX_LISTED_NAMES)
    return formatting.describe_blocks(result) + (jumps and f"; the mixing jumps at {jumps}")


def _describe_omitted_channels(result: Result) -> str:
    return _format_groups(zip(result.omitted_reason, result.omitted_channel, strict=True))


def _describe_excluded_intervals(result: Result) -> str:
    return "; ".join(
        f"{reason}: {description}"
        for reason, description in formatting.describe_excluded_intervals(result)
    )


def _describe_reliability(result: Result) -> str:
    is_identifiable = result.identifiable
    applied = result.metadata.applied
    if not (applied or result.n_iter.any()):
        return "not known, as no block holds enough signal to judge it"
    decibels = result.reliability
    phrases = []
    if len(is_identifiable) > 1:
        median = round(float(np.median(decibels)))
        worst = round(float(decibels.max()))
        phrases.append(f"interference {median} dB in the median, {worst} dB at worst")
    if applied and not applied["adapt"]:
        phrases.append("with the matrix held (--adapt follows the mixing)")
    if not is_identifiable.all():
        unidentifiable = _format_names(list(map(str, np.flatnonzero(~is_identifiable))))
        phrases.append(f"not identifiable: {unidentifiable}")
    return "; ".join(phrases)


def _describe_marks(result: Result) -> str:
    marks = read_marks(result)
    phrases = _format_groups(
        [*(("drop", str(n)) for n in marks.drop), *(("keep", str(n)) for n in marks.keep)]
    )
    return f"out of date, from an earlier fit ({phrases})" if marks.stale else phrases


def _format_groups(pairs: Iterable[tuple[str, str]]) -> str:
    groups = defaultdict(list)
    for group, member in pairs:
        groups[group].append(member)
    return "; ".join(
        f"{group}: {_format_names(members)}" for group, members in groups.items() if group
    )


def _format_names(names: list[str]) -> str:
    return format_list(names, max_count=MAX_LISTED_NAMES)
