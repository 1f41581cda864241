"""The separated channels for artifact removal: unfiltered, with bad intervals interpolated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamica.artifacts.removal.overlap_add import Interval
from streamica.decomposition.bad_channels import get_bad_intervals
from streamica.decomposition.cache import LruCache
from streamica.decomposition.projection import Decomposition
from streamica.ica.arrays import Booleans, Floats
from streamica.preprocess.bad_channels.interpolation import (
    fit_weights_from_mixing,
    read_validation_samples,
)
from streamica.preprocess.intervals import ExclusionReason, Intervals
from streamica.preprocess.signal import find_annotated_intervals, read_channels

# Shorter gaps are interpolated linearly, and do not end a segment.
MAX_BRIDGED_GAP_SAMPLES = 16
# The window on each side of a bad interval in which the channels' levels are measured.
LEVEL_WINDOW_SECONDS = 0.25
LEVEL_WINDOW_SAMPLES_WITHOUT_RATE = 64


@dataclass(frozen=True)
class SegmentReader:
    """Reads float32 samples without their offsets, within one segment.

    A segment is an interval of continuous signal whose mixing changes smoothly. It ends at a file's
    end, a boundary annotation, a change point, a gap, padding or a high-amplitude transient.
    """

    decomposition: Decomposition

    def find_segments(self, start: int, stop: int) -> list[Interval]:
        """Return the full extent of each segment that overlaps an interval."""
        return [(low, high) for low, high, _ in self._segments.select_overlapping(start, stop)]

    def read(self, segment: Interval, start: int, stop: int) -> Floats:
        values = self._read_centred(start, stop)
        self.interpolate_bad_channels(values, segment, start)
        return values

    def get_offsets(self, sample: int) -> Floats:
        result = self.decomposition.result
        return np.asarray(result.offset[np.searchsorted(result.file_stop, sample, "right")])

    def remove_offsets(self, values: Floats, start: int) -> Floats:
        """Subtract the offsets from the separated channels' samples, and bridge missing values."""
        centred = np.empty(values.shape, np.float32)
        np.subtract(values, self.get_offsets(start)[:, None].astype(values.dtype), out=centred)
        with np.errstate(invalid="ignore"):
            for index in np.flatnonzero(~np.isfinite(centred.sum(1))):
                _bridge_gaps(centred[index])
        return centred

    def find_bad_intervals(self, start: int, stop: int) -> Intervals:
        """Return the bad intervals, relative to `start`."""
        return self._bad_intervals.crop(start, stop)

    def interpolate_bad_channels(
        self, values: Floats, segment: Interval, start: int
    ) -> list[tuple[int, slice, Floats]]:
        """Interpolate each channel while it is bad, in place, and return what was subtracted.

        A linear trend joins the prediction to the channel's own level on both sides. Short
        intervals are interpolated first, so that a long one can be predicted from their channels.
        """
        stop = start + values.shape[1]
        artifacts: list[tuple[int, slice, Floats]] = []
        overlapping = self._bad_intervals.select_overlapping(start, stop)
        for first, last, channel in overlapping[np.argsort(overlapping.lengths, kind="stable")]:
            key = (max(first, segment[0]), min(last, segment[1]), channel)
            weights, levels = self._interpolation_cache.get_or_compute(
                key, lambda key: self._fit_interpolation(segment, *key)
            )
            times = np.arange(max(first, start), min(last, stop))
            inside = slice(times[0] - start, times[-1] + 1 - start)
            trend = np.interp(times, key[:2], levels)
            predicted = weights @ values[:, inside] + trend
            artifacts.append((channel, inside, values[channel, inside] - predicted))
            values[channel, inside] = predicted
        return artifacts

    def _fit_interpolation(
        self, segment: Interval, first: int, last: int, channel: int
    ) -> tuple[Floats, Floats]:
        """Return the other channels' weights, and their prediction's offset before and after."""
        sampling_rate = self.decomposition.result.sampling_rate
        level_window = (
            max(round(LEVEL_WINDOW_SECONDS * sampling_rate), 1)
            if sampling_rate
            else LEVEL_WINDOW_SAMPLES_WITHOUT_RATE
        )
        low = max(first - level_window, segment[0])
        high = min(last + level_window, segment[1])
        nearby = self._bad_intervals.select_overlapping(low, high)
        is_nested = (nearby.starts > first) & (nearby.stops < last)
        others = nearby.channels[~is_nested]
        is_missing = np.isin(np.arange(len(self.decomposition.channel_indices)), others)
        weights = self._fit_weights(is_missing, first, last)[np.count_nonzero(is_missing[:channel])]
        side_means = [
            self._read_centred(side_start, side_stop).mean(1)
            for side_start, side_stop in [(low, first), (last, high)]
            if side_start < side_stop
        ]
        levels = [side[channel] - weights @ side for side in side_means] or [0.0]
        return weights, np.array([levels[0], levels[-1]])

    def _fit_weights(self, is_missing: Booleans, start: int, stop: int) -> Floats:
        """Return weights for each missing channel, from the stable mixing around `start`."""
        result = self.decomposition.result
        edges = np.concatenate([[0], result.jumps, [result.metadata.n_samples]])
        after = np.searchsorted(edges, start, "right")
        mixing = self.decomposition.get_mixing_at(int(edges[after - 1] + edges[after]) // 2)
        samples = read_validation_samples(self._read_centred, start, stop)
        weights = fit_weights_from_mixing(mixing, is_missing, samples, result.channel_type.tolist())
        return weights.astype(np.float32)

    def _read_centred(self, start: int, stop: int) -> Floats:
        decomposition = self.decomposition
        return self.remove_offsets(
            read_channels(decomposition.recording, decomposition.channel_indices, start, stop),
            start,
        )

    @cached_property
    def _interpolation_cache(self) -> LruCache[tuple[int, int, int], tuple[Floats, Floats]]:
        return LruCache(1024)

    @cached_property
    def _bad_intervals(self) -> Intervals:
        return get_bad_intervals(self.decomposition.result)

    @cached_property
    def _segments(self) -> Intervals:
        result = self.decomposition.result
        excluded = Intervals.from_result(result)
        gaps = excluded.select_reasons(ExclusionReason.GAP)
        annotated = find_annotated_intervals(self.decomposition.recording, ())
        breaks = Intervals.concatenate(
            [
                gaps[gaps.lengths > MAX_BRIDGED_GAP_SAMPLES],
                excluded.select_reasons(ExclusionReason.PADDING, ExclusionReason.TRANSIENT),
                annotated[annotated.lengths == 0],
            ]
        )
        split_points = np.append(result.file_start, result.jumps)
        return breaks.compute_complement(result.metadata.n_samples, split_points)


def _bridge_gaps(samples: Floats) -> None:
    is_finite = np.isfinite(samples)
    finite_indices = np.flatnonzero(is_finite)
    samples[~is_finite] = (
        np.interp(np.flatnonzero(~is_finite), finite_indices, samples[finite_indices])
        if len(finite_indices)
        else 0
    )
