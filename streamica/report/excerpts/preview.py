"""The channels before and after cleaning, in the windows where the artifacts are strongest."""

from dataclasses import dataclass, replace

import numpy as np

from streamica.artifacts.labels import LABELS
from streamica.decomposition.bad_channels import get_bad_intervals, get_omitted_bad_channels
from streamica.decomposition.scalp import get_scaled_topographies
from streamica.ica.arrays import Booleans, Floats
from streamica.pipeline.clean import create_cleaned_recording
from streamica.report.excerpts.components import TYPICAL_INDEX, ComponentExcerpts
from streamica.report.excerpts.signals import ReportSignals
from streamica.report.review import Review
from streamica_storage.recording import Recording

MAX_WINDOWS = 5
MAX_CHANNELS = 20
MAX_BAD_CHANNELS = 3
# Cleaning a window reads this much context around it, which bounds the number of windows.
CONTEXT_SECONDS = 180
MAX_CONTEXT_ELEMENTS = 2**25


@dataclass(frozen=True)
class PreviewTarget:
    """The first sample of a preview window, and its channel of interest."""

    title: str
    start: int
    channel: str


@dataclass(frozen=True)
class PreviewWindow:
    """The shown channels in one window.

    Attributes
    ----------
    before, after : (channel, point), each with the same offset
    sources, mixing : (component, point) and (channel, component), to preview other selections
    """

    target: PreviewTarget
    before: Floats
    after: Floats
    sources: Floats
    mixing: Floats


@dataclass(frozen=True)
class Preview:
    """Some channels in a few windows.

    Attributes
    ----------
    is_exact : the channels are as recorded, and as `clean` writes them for the review. Otherwise
        they are reconstructed from the components, in the fitted band
    scales : a typical amplitude for each channel, in its unit
    """

    is_exact: bool
    names: list[str]
    units: list[str]
    scales: Floats
    windows: list[PreviewWindow]


def create_preview(signals: ReportSignals, excerpts: ComponentExcerpts, review: Review) -> Preview:
    targets = _select_targets(signals, excerpts, review)
    names = _select_channels(signals, targets)
    result = signals.result
    decomposition = signals.decomposition
    # Selects the shown channels from the separated ones. A bad channel has a row of zeros.
    selection_matrix = np.equal.outer(names, result.channel)
    channel_indices = selection_matrix.argmax(axis=1)
    units = result.channel_unit[channel_indices].tolist()
    scales = result.channel_scale[channel_indices]
    windows = [
        _approximate_window(signals, target, selection_matrix, list(review.drop))
        for target in targets
    ]
    if not decomposition:
        return Preview(False, names, units, scales, windows)

    recording = decomposition.recording
    cleaned = create_cleaned_recording(decomposition, drop=review.selector).recording
    index_by_name = {
        channel.name: channel_index for channel_index, channel in enumerate(recording.channels)
    }
    index_by_name |= dict(zip(result.channel.tolist(), decomposition.channel_indices, strict=True))
    shown_indices = [index_by_name[name] for name in names]
    windows = [
        _read_cleaned_window(signals, window, recording, cleaned, shown_indices)
        for window in windows
    ]
    return Preview(
        True,
        names,
        [recording.channels[channel_index].unit for channel_index in shown_indices],
        scales,
        windows,
    )


def _approximate_window(
    signals: ReportSignals, target: PreviewTarget, selection_matrix: Booleans, drop: list[int]
) -> PreviewWindow:
    sources = signals.read_sources(target.start, target.start + signals.width)[:, :: signals.stride]
    mixing = selection_matrix @ signals.read_mixing(target.start + signals.width // 2)
    before = mixing @ sources
    return PreviewWindow(target, before, before - mixing[:, drop] @ sources[drop], sources, mixing)


def _read_cleaned_window(
    signals: ReportSignals,
    window: PreviewWindow,
    recording: Recording,
    cleaned: Recording,
    channel_indices: list[int],
) -> PreviewWindow:
    interval = window.target.start, window.target.start + signals.width
    before, after = (
        source.read(*interval)[channel_indices, :: signals.stride]
        for source in (recording, cleaned)
    )
    offsets = np.median(np.nan_to_num(after), axis=1, keepdims=True)
    return replace(window, before=before - offsets, after=after - offsets)


def _select_targets(
    signals: ReportSignals, excerpts: ComponentExcerpts, review: Review
) -> list[PreviewTarget]:
    """Select each dropped label's first component, the longest bad interval and a typical one."""
    result = signals.result
    last = signals.n_samples - signals.width

    def create_target(title: str, start: int, channel_index: int) -> PreviewTarget:
        return PreviewTarget(
            title, int(np.clip(start, 0, last)), str(result.channel[channel_index])
        )

    leading = {str(result.label[dropped]): dropped for dropped in reversed(review.drop)}
    targets = [
        create_target(
            LABELS.get(label, "unlabelled").capitalize(),
            excerpts.starts[component, 0],
            excerpts.channel_indices[component, 0],
        )
        for label, component in sorted(leading.items(), key=lambda pair: pair[1])
        if label != "line"  # Line noise shows in any window.
    ]
    if len(intervals := get_bad_intervals(result)):
        start, _, channel_index = list(intervals)[intervals.lengths.argmax()]
        bad_channel_target = create_target("Bad channel", start - signals.width // 4, channel_index)
        targets.insert(min(len(targets), MAX_WINDOWS - 2), bad_channel_target)
    context_samples = min(
        CONTEXT_SECONDS * (result.sampling_rate or 1), signals.n_samples / MAX_WINDOWS
    )
    count = int(
        np.clip(MAX_CONTEXT_ELEMENTS // (context_samples * result.sizes["channel"]), 2, MAX_WINDOWS)
    )
    return [
        *targets[: count - 1],
        create_target("Typical", excerpts.starts[0, TYPICAL_INDEX], excerpts.channel_indices[0, 0]),
    ]


def _select_channels(signals: ReportSignals, targets: list[PreviewTarget]) -> list[str]:
    """Select the targets' channels and those where components peak, in order, and then bad ones."""
    result = signals.result
    names = signals.result.channel.tolist()
    peaks = result.channel[np.abs(get_scaled_topographies(result)).argmax(axis=1)].tolist()
    bad = list(get_omitted_bad_channels(result))[:MAX_BAD_CHANNELS] if signals.decomposition else []
    requested = dict.fromkeys([*(target.channel for target in targets), *peaks, *names])
    return [*sorted(list(requested)[: MAX_CHANNELS - len(bad)], key=names.index), *bad]
