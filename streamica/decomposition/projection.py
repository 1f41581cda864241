"""Unmixing and back-projection of any interval of a recording, with time-varying matrices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from streamica.decomposition.bad_channels import get_bad_intervals
from streamica.decomposition.cache import LruCache
from streamica.decomposition.timeline import InterpolationInterval, Timeline
from streamica.ica.arrays import Booleans, Floats, Integers
from streamica.preprocess.bad_channels.interpolation import (
    fit_weights_from_mixing,
    read_validation_samples,
)
from streamica.preprocess.conditioning import iter_missing_channels
from streamica.preprocess.filters import FilterBand
from streamica.preprocess.intervals import ExclusionReason, Intervals
from streamica.preprocess.signal import Signal
from streamica_storage.recording import Recording
from streamica_storage.results.result import Result

ComponentIndices = Sequence[int] | Integers


@dataclass(frozen=True)
class Decomposition:
    """A result and its recording. Sample indices count from the first sample of both."""

    result: Result
    recording: Recording

    @cached_property
    def channel_indices(self) -> tuple[int, ...]:
        """The indices of the separated channels in the recording."""
        return tuple(self._signal.channel_indices)

    @cached_property
    def reference_indices(self) -> tuple[int, ...]:
        """The indices of the EOG and ECG leads in the recording."""
        leads = self.result.metadata.reference_names
        channels = self.recording.channels
        return tuple(index for index, channel in enumerate(channels) if channel.name in leads)

    def read_signal(self, start: int, stop: int, *, full_band: bool = False) -> Floats:
        """Return the separated channels as the fit saw them, with dead and bad ones interpolated.

        With `full_band` they are unfiltered, without their offsets, and only dead ones are
        interpolated.
        """
        signal = self._signal
        if full_band:
            signal = replace(
                signal.replace_preprocessing(band=FilterBand()),
                bad_intervals=signal.bad_intervals[:0],
            )
        chunk = signal.read(start, stop)
        for samples, is_missing in iter_missing_channels(
            chunk.excluded_intervals, len(chunk.values)
        ):
            interval = self._find_constant_interval(start + samples.start, start + samples.stop)
            weights = self._weights_cache.get_or_compute(
                (interval, is_missing.tobytes(), full_band),
                partial(self._fit_weights, signal, interval, is_missing),
            )
            observed = chunk.values[~is_missing, samples]
            chunk.values[is_missing, samples] = weights[:, ~is_missing] @ observed
        return chunk.values

    def _find_constant_interval(self, start: int, stop: int) -> tuple[int, int]:
        """Extend an interval to the stored edges of bad channels, so no read boundary matters."""
        edges = self._bad_channel_edges
        first = edges[np.searchsorted(edges, start, "right") - 1]
        last = edges[min(int(np.searchsorted(edges, stop)), len(edges) - 1)]
        return int(first), max(int(last), stop)

    def _fit_weights(
        self, signal: Signal, interval: tuple[int, int], is_missing: Booleans, _key: object
    ) -> Floats:
        samples = read_validation_samples(lambda *bounds: signal.read(*bounds).values, *interval)
        mixing = self.result.mean_mixing
        return fit_weights_from_mixing(mixing, is_missing, samples, signal.channel_types)

    @cached_property
    def _bad_channel_edges(self) -> Integers:
        return np.union1d(get_bad_intervals(self.result).bounds, [0, self.result.block_stop[-1]])

    @cached_property
    def _weights_cache(self) -> LruCache[tuple[object, ...], Floats]:
        return LruCache(256)

    def read_sources(self, start: int, stop: int) -> Floats:
        """Return the components: from the result if it stores them, else computed."""
        if "sources" in self.result:
            return self.result.read("sources", (slice(None), slice(start, stop)))
        return self.unmix(self.read_signal(start, stop), start)

    def unmix(
        self, signal: Floats, start: int, components: ComponentIndices | None = None
    ) -> Floats:
        intervals, blocks = self._split_interpolation_intervals(start, signal.shape[1])
        unmixing = self.result.read("unmixing", blocks)
        unmixing = unmixing if components is None else unmixing[:, list(components)]
        sources = np.empty((unmixing.shape[1], signal.shape[1]), np.float32)
        for interval in intervals:
            ends = unmixing[[interval.before - blocks.start, interval.after - blocks.start]]
            _apply_matrix_polynomial(
                ends[:1] if _are_close(ends) else [ends[0], ends[1] - ends[0]],
                signal,
                interval,
                sources,
            )
        return sources

    def back_project_with_gaps(
        self, sources: Floats, components: ComponentIndices, start: int
    ) -> Floats:
        """Back-project components, with NaN in a channel while it is dead."""
        projection = self.back_project(sources, components, start)
        for first, last, channel in self.find_dead_intervals(start, start + sources.shape[1]):
            projection[channel, first:last] = np.nan
        return projection

    def back_project(self, sources: Floats, components: ComponentIndices, start: int) -> Floats:
        """Return the contribution of some components to the channels."""
        length = sources.shape[1]
        selected = list(components)
        projection = np.empty((len(self.channel_indices), length), np.float32)
        intervals, blocks = self._split_interpolation_intervals(start, length)
        mixing, unmixing = (self.result.read(name, blocks) for name in ("mixing", "unmixing"))
        for interval in intervals:
            ends = [interval.before - blocks.start, interval.after - blocks.start]
            terms = _fit_mixing_polynomial(mixing[ends], unmixing[ends])
            _apply_matrix_polynomial(
                [term[:, selected] for term in terms], sources, interval, projection
            )
        return projection

    def find_dead_intervals(self, start: int, stop: int) -> Intervals:
        """Return the intervals of dead channels, relative to `start`."""
        return self._dead_intervals.crop(start, stop)

    def get_mixing_at(self, sample: int) -> Floats:
        """Return the mixing matrix of the block that contains a sample."""
        block = np.searchsorted(self.result.block_start, sample, "right") - 1
        return self.result.read("mixing", int(block))

    @cached_property
    def _signal(self) -> Signal:
        return Signal.from_result(self.result, self.recording)

    @cached_property
    def _timeline(self) -> Timeline:
        result = self.result
        return Timeline(np.append(result.block_start, result.block_stop[-1]), result.jumps)

    @cached_property
    def _dead_intervals(self) -> Intervals:
        return Intervals.from_result(self.result).select_reasons(ExclusionReason.DEAD_CHANNEL)

    def _split_interpolation_intervals(
        self, start: int, length: int
    ) -> tuple[list[InterpolationInterval], slice]:
        intervals = list(self._timeline.split_interval(start, start + length))
        return intervals, slice(intervals[0].before, intervals[-1].after + 1)


def _are_close(ends: Floats) -> bool:
    """Whether two matrices are equal within float32 precision."""
    return bool(np.all(np.abs(ends[1] - ends[0]) <= 1e-7 * np.abs(ends[0]).max(0)))


def _fit_mixing_polynomial(mixing: Floats, unmixing: Floats) -> list[Floats]:
    """Return a parabola through the inverses of the interpolated unmixing at both ends and the
    middle.
    """
    if _are_close(unmixing):
        return [mixing[0]]
    first, last = mixing
    middle = first @ np.linalg.pinv(unmixing.mean(0) @ first)
    return [first, 4 * middle - 3 * first - last, 2 * (first + last) - 4 * middle]


def _apply_matrix_polynomial(
    terms: Sequence[Floats] | Floats, values: Floats, interval: InterpolationInterval, out: Floats
) -> None:
    """Multiply samples by a matrix that is a polynomial in their interpolation weights."""
    inputs = values[:, interval.samples]
    outputs = out[:, interval.samples]
    with np.errstate(invalid="ignore"):
        np.matmul(terms[-1].astype(np.float32), inputs, out=outputs)
        for term in terms[-2::-1]:
            outputs *= interval.weights
            outputs += term.astype(np.float32) @ inputs
