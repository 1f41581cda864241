"""Event-related potentials (ERPs) and ERP images of the components."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.sampling import sample_indices
from streamica.preprocess.intervals import Intervals
from streamica.report.excerpts.signals import ReportSignals
from streamica_storage.recording import Recording
from streamica_storage.recording.discontinuities import is_bad_annotation, is_discontinuity

BASELINE_SECONDS = 0.2
RESPONSE_SECONDS = 0.8
MIN_SAMPLING_RATE_HZ = 20
MAX_EVENT_TYPES = 4
MIN_TRIALS = 5
MAX_TRIALS = 500
MAX_COMPONENT_TRIALS = 2**16  # Of one event type, summed over the components.
MAX_POINTS = 100
MAX_IMAGE_ROWS = 20


@dataclass(frozen=True)
class Erp:
    """The baseline-corrected response of all components to one event type.

    Attributes
    ----------
    average : (component, time)
    image : (component, row, column); a row is the mean of consecutive trials, the first on top
    """

    name: str
    n_trials: int
    time: Floats
    average: Floats
    image: Floats


class TrialCollector:
    """Collects trials from chunks, each of which must come with `margin` samples on both sides."""

    def __init__(self, signals: ReportSignals) -> None:
        self._sampling_rate = signals.result.sampling_rate or 0
        self._lags = np.arange(
            -round(BASELINE_SECONDS * self._sampling_rate),
            round(RESPONSE_SECONDS * self._sampling_rate) + 1,
        )
        count = min(len(self._lags), MAX_POINTS)
        self._bins = np.arange(count) * len(self._lags) // count
        self._onsets = (
            _find_event_onsets(signals) if self._sampling_rate >= MIN_SAMPLING_RATE_HZ else {}
        )
        self._trials: dict[str, list[Floats]] = defaultdict(list)
        self.margin = len(self._lags) if self._onsets else 0

    def add_chunk(self, sources: Floats, start: int, chunk: tuple[int, int]) -> None:
        """`sources` begin at `start`, and hold the chunk with its margins."""
        for name, onsets in self._onsets.items():
            times = onsets[(onsets >= chunk[0]) & (onsets < chunk[1]), None] - start + self._lags
            trials = sources[:, times[(times[:, 0] >= 0) & (times[:, -1] < sources.shape[1])]]
            trials = trials - trials[..., self._lags < 0].mean(axis=2, keepdims=True)
            trials = _average_bins(trials, self._bins, axis=2)
            self._trials[name].append(trials[:, np.isfinite(trials).all(axis=(0, 2))])

    def compute_erps(self) -> list[Erp]:
        joined = {name: np.concatenate(batches, axis=1) for name, batches in self._trials.items()}
        return [
            self._compute_erp(name, trials)
            for name, trials in sorted(joined.items())
            if trials.shape[1] >= MIN_TRIALS
        ]

    def _compute_erp(self, name: str, trials: Floats) -> Erp:
        count = trials.shape[1]
        rows = min(trials.shape[1], MAX_IMAGE_ROWS)
        image = _average_bins(trials, np.arange(rows) * count // rows, axis=1)
        image = _average_bins(image, np.arange(0, len(self._bins), 2), axis=2)
        time = _average_bins(self._lags / self._sampling_rate, self._bins, axis=0)
        return Erp(name, count, time, trials.mean(axis=1), image)


def _average_bins(values: Floats, starts: Integers, *, axis: int) -> Floats:
    sizes = np.diff(starts, append=values.shape[axis]).astype(np.float32)
    sums = np.add.reduceat(values, starts, axis=axis)
    return np.asarray(sums / sizes.reshape(-1, *[1] * (values.ndim - 1 - axis)))


def _find_event_onsets(signals: ReportSignals) -> dict[str, Integers]:
    """Return the onsets of the commonest event types, in the usable parts of the chunks."""
    if not signals.decomposition:
        return {}
    recording = signals.decomposition.recording
    result = signals.result
    onsets_by_type = _find_annotated_events(recording) or _find_trigger_events(
        recording, signals.chunks
    )
    excluded = Intervals.from_result(result)
    excluded = excluded[~excluded.is_single_channel]
    sampling_rate = result.sampling_rate or 0
    max_count = min(MAX_TRIALS, MAX_COMPONENT_TRIALS // result.sizes["component"])
    selected_onsets = {}
    for name in sorted(onsets_by_type, key=lambda name: -len(onsets_by_type[name]))[
        :MAX_EVENT_TYPES
    ]:
        onsets = np.unique(onsets_by_type[name])
        is_read = np.searchsorted(np.ravel(signals.chunks), onsets, "right") % 2 == 1
        n_overlaps = excluded.count_overlaps(
            onsets - BASELINE_SECONDS * sampling_rate, onsets + RESPONSE_SECONDS * sampling_rate
        )
        onsets = onsets[is_read & (n_overlaps == 0)]
        if len(onsets) >= MIN_TRIALS:
            selected_onsets[name] = onsets[sample_indices(len(onsets), max_count)]
    return selected_onsets


def _find_annotated_events(recording: Recording) -> dict[str, list[int]]:
    onsets_by_type = defaultdict(list)
    for annotation in recording.annotations:
        if not (is_bad_annotation(annotation) or is_discontinuity(annotation)):
            onsets_by_type[annotation.text].append(
                round(annotation.onset * (recording.sampling_rate or 0))
            )
    return {name: onsets for name, onsets in onsets_by_type.items() if len(onsets) >= MIN_TRIALS}


def _find_trigger_events(
    recording: Recording, chunks: list[tuple[int, int]]
) -> dict[str, list[int]]:
    """An event is a step up in a trigger channel, and is named by the value that it reaches."""
    trigger_indices = [
        channel_index
        for channel_index, channel in enumerate(recording.channels)
        if channel.channel_type == "stim"
    ]
    onsets_by_type: dict[str, list[int]] = defaultdict(list)
    if not trigger_indices:
        return onsets_by_type
    for start, stop in chunks:
        for channel_index, values in zip(
            trigger_indices, recording.read(start, stop)[trigger_indices], strict=True
        ):
            is_integer = values[1:] == values[1:].round()
            for onset in (np.flatnonzero((np.diff(values) > 0) & is_integer) + 1)[
                :MAX_TRIALS
            ].tolist():
                onsets_by_type[
                    f"{recording.channels[channel_index].name}: {values[onset]:.0f}"
                ].append(start + onset)
    return onsets_by_type
