"""The provenance of a cleaned recording: what was removed, by which version, and where."""

from dataclasses import replace
from importlib.metadata import version

from streamica.artifacts.removal.plan import CleaningPlan
from streamica.decomposition.bad_channels import get_bad_intervals, get_omitted_bad_channels
from streamica.decomposition.projection import Decomposition
from streamica_storage.formats.stream import format_names
from streamica_storage.recording import Annotation, Recording
from streamica_storage.results.result import Result


def format_history(
    result: Result, components: tuple[int, ...], plan: CleaningPlan | None, *, keep: bool
) -> str:
    """Return one line, most important part first, because EDF has room for about 50 characters."""
    by_label: dict[str, list[str]] = {}
    for index in components:
        by_label.setdefault(str(result.label[index]) or "component", []).append(str(index))
    items = [f"{label} {','.join(indices)}" for label, indices in by_label.items()]
    if plan and plan.line_noise and plan.removes_line_noise:
        items.append(f"hum at {','.join(f'{line:.0f}' for line in plan.line_noise.frequencies)} Hz")
    if (
        plan
        and plan.interpolates_bad_intervals
        and (plan.interpolators or len(get_bad_intervals(result)))
    ):
        items.append("faults of electrodes")
    summary = f"{'kept only' if keep else 'removed'} {'; '.join(items) or 'nothing'}"
    mode = ", full band" if components and not plan else ""
    return f"streamica {version('streamica')} {summary} (fit {result.fit_id}{mode})"


def annotate_interpolation(
    recording: Recording, decomposition: Decomposition, plan: CleaningPlan
) -> Recording:
    """Annotate the interpolated intervals. A fully interpolated channel is no longer bad."""
    sampling_rate = recording.sampling_rate or 1.0
    indices = decomposition.channel_indices
    channels = recording.channels
    intervals = [
        (start, stop, indices[channel])
        for start, stop, channel in get_bad_intervals(decomposition.result)
    ]
    intervals += [
        (source_file.start, source_file.stop, index)
        for source_file in recording.source_files
        for index in plan.interpolators
    ]
    annotations = [
        Annotation(
            start / sampling_rate,
            (stop - start) / sampling_rate,
            f"repaired {channels[index].name}",
        )
        for start, stop, index in sorted(intervals)
    ]
    return replace(
        recording,
        annotations=(*recording.annotations, *annotations),
        channels=tuple(
            replace(channel, is_bad=False) if index in plan.interpolators else channel
            for index, channel in enumerate(channels)
        ),
    )


def describe_unrepaired_channels(
    recording: Recording, result: Result, plan: CleaningPlan
) -> list[str]:
    repaired = {recording.channels[index].name for index in plan.interpolators}
    remaining = [name for name in get_omitted_bad_channels(result) if name not in repaired]
    message = (
        f"{format_names(remaining)} of {recording.name} cannot be repaired, and stay as recorded. "
        "EEG channels can be if their positions are known: separate with --montage."
    )
    return [message] if remaining else []
