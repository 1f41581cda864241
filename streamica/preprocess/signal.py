"""The signal that is separated: the selected channels, filtered, and their excluded intervals.

Each read includes a margin on both sides, so the values do not depend on the read boundaries.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, reduce
from operator import add
from typing import Any, Self

import numpy as np

from streamica.ica.arrays import Booleans, Floats
from streamica.ica.kernels.tiled_samples import ChannelScaling
from streamica.ica.outliers import (
    TRANSIENT_MARGIN_SAMPLES,
    TRANSIENT_THRESHOLD,
    compute_transient_threshold,
    find_transients,
)
from streamica.preprocess.bad_channels import detection
from streamica.preprocess.filters import FilterBand
from streamica.preprocess.intervals import ExclusionReason, Intervals
from streamica.preprocess.invalid_samples import MIN_FLATLINE_SAMPLES, find_invalid_intervals
from streamica.preprocess.preprocessing import Preprocessing
from streamica_storage.recording import Annotation, Recording
from streamica_storage.recording.checksum import ChannelChecksums
from streamica_storage.recording.discontinuities import (
    get_sample_interval,
    is_bad_annotation,
    is_discontinuity,
)
from streamica_storage.results.result import Result

# A filtered transient rings. So the largest are excluded first, and the rest is filtered again.
_TRANSIENT_PEAK_FRACTIONS = (0.4, 0.4, 0.0)


@dataclass(frozen=True)
class SignalChunk:
    """Consecutive float32 samples, with NaN in gaps and padding, and their excluded intervals.

    `checksum` is that of the raw samples, if it was requested.
    """

    values: Floats
    excluded_intervals: Intervals
    checksum: ChannelChecksums | None = None

    @cached_property
    def is_usable(self) -> Booleans:
        is_usable: Booleans = self.excluded_intervals.count_coverage(self.values.shape[1]) == 0
        return is_usable


@dataclass(frozen=True)
class Signal:
    """Reads any interval of a recording, preprocessed for the fit.

    Attributes
    ----------
    skip_patterns : patterns of annotations to exclude, in addition to BAD ones
    evaluated_until : the sample up to which `bad_intervals` is complete. Later bad channels are
        detected on reading
    """

    recording: Recording
    preprocessing: Preprocessing
    skip_patterns: Sequence[str] = ()
    evaluated_until: int = 0
    bad_intervals: Intervals = field(default_factory=Intervals.from_bounds)

    @classmethod
    def from_result(cls, result: Result, recording: Recording) -> Self:
        signal = cls(
            recording,
            Preprocessing.from_result(result, recording),
            result.metadata.options["skip"],
        )
        if not result.sizes.get("block"):
            return signal
        bad_intervals = Intervals.from_result(result).select_reasons(ExclusionReason.BAD_CHANNEL)
        return replace(
            signal, evaluated_until=int(result.block_stop[-1]), bad_intervals=bad_intervals
        )

    def replace_preprocessing(self, **preprocessing: Any) -> Self:
        return replace(self, preprocessing=replace(self.preprocessing, **preprocessing))

    @property
    def channel_indices(self) -> list[int]:
        return list(self.preprocessing.channel_indices.tolist())

    @property
    def channel_types(self) -> list[str]:
        return [self.recording.channels[row].channel_type for row in self.channel_indices]

    @property
    def band(self) -> FilterBand:
        return self.preprocessing.band

    @property
    def margin(self) -> int:
        sampling_rate = self.recording.sampling_rate or 1
        settling = self.band.compute_settling_samples(sampling_rate)
        if len(self.preprocessing.residual_filter):
            detection_margin = detection.compute_detection_margin(sampling_rate) + settling // 2
            return MIN_FLATLINE_SAMPLES + max(settling, detection_margin)
        return MIN_FLATLINE_SAMPLES + settling

    def read(self, start: int, stop: int, *, with_checksum: bool = False) -> SignalChunk:
        chunks = [
            (low, self._read_file(file, low, high, with_checksum))
            for file, low, high in self.split_by_file(start, stop)
        ]
        if len(chunks) == 1:
            return chunks[0][1]
        return SignalChunk(
            np.hstack([chunk.values for _, chunk in chunks]),
            Intervals.concatenate(
                chunk.excluded_intervals.shift(low - start) for low, chunk in chunks
            ),
            reduce(add, filter(None, (chunk.checksum for _, chunk in chunks)))
            if with_checksum
            else None,
        )

    def split_by_file(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Yield each file's index, and its part of an interval."""
        source_files = self.recording.source_files
        for file in range(
            bisect_right(source_files, start, key=lambda source_file: source_file.stop),
            len(source_files),
        ):
            if source_files[file].start >= stop:
                return
            yield file, max(start, source_files[file].start), min(stop, source_files[file].stop)

    def adapt_transient_thresholds(self, start: int, stop: int) -> Self:
        """Raise the thresholds if they would exclude a quarter of an interval, whose amplitude has
        grown.
        """
        chunk = self.read(start, stop)
        thresholds = self.preprocessing.transient_thresholds
        transients = chunk.excluded_intervals.select_reasons(ExclusionReason.TRANSIENT)
        if 4 * transients.lengths.sum() <= stop - start:
            return self
        factor = compute_transient_threshold(
            np.nan_to_num(chunk.values),
            ChannelScaling(0 * thresholds, thresholds / TRANSIENT_THRESHOLD),
        )
        return self.replace_preprocessing(
            transient_thresholds=thresholds * factor / TRANSIENT_THRESHOLD
        )

    @cached_property
    def _annotated_intervals(self) -> Intervals:
        return find_annotated_intervals(self.recording, self.skip_patterns)

    @cached_property
    def _quantization_steps(self) -> Floats:
        return np.array(
            [self.recording.channels[row].quantization_step for row in self.channel_indices]
        )

    def _read_file(
        self, file_index: int, start: int, stop: int, with_checksum: bool
    ) -> SignalChunk:
        source_file = self.recording.source_files[file_index]
        low = max(start - self.margin, source_file.start)
        high = min(stop + self.margin, source_file.stop)
        raw = read_channels(self.recording, self.channel_indices, low, high)
        invalid = find_invalid_intervals(
            raw, self._quantization_steps, allows_flatlines=self.preprocessing.allows_flatlines
        )
        excluded_intervals = Intervals.concatenate(
            [invalid, self._annotated_intervals.crop(low, high)]
        )
        values = self._centre_and_filter(raw, file_index, excluded_intervals)
        bad_intervals = self._get_bad_intervals(values, low, detect=stop > self.evaluated_until)
        for fraction in _TRANSIENT_PEAK_FRACTIONS if self.band else [0.0]:
            transients = self._detect_transients(
                _zero_channels(values, bad_intervals), excluded_intervals, fraction
            )
            if not len(transients):
                break
            excluded_intervals = Intervals.concatenate([excluded_intervals, transients])
            values = (
                self._centre_and_filter(raw, file_index, excluded_intervals)
                if self.band
                else values
            )
        values = _zero_channels(values, bad_intervals)
        excluded_intervals = Intervals.concatenate([excluded_intervals, bad_intervals])
        excluded_intervals = excluded_intervals[excluded_intervals.lengths > 0]
        inner = np.s_[:, start - low : stop - low]
        checksum = ChannelChecksums.from_samples(raw[inner]) if with_checksum else None
        return SignalChunk(
            values[inner], excluded_intervals.crop(start - low, stop - low), checksum
        )

    def _centre_and_filter(
        self, raw: Floats, file_index: int, excluded_intervals: Intervals
    ) -> Floats:
        """The filter restarts at each edge of an excluded interval, so it spreads no artifact."""
        values = raw
        if not self.band.highpass:
            offset = self.preprocessing.offsets[file_index, :, None].astype(raw.dtype)
            values = np.subtract(raw, offset, out=np.empty(raw.shape, np.float32))
        if self.band:
            edges = np.union1d(excluded_intervals.bounds, [0, raw.shape[1]])
            values = self.band.apply_filter(values, self.recording.sampling_rate or 1, edges)
        invalid = excluded_intervals.select_reasons(ExclusionReason.GAP, ExclusionReason.PADDING)
        if len(invalid):
            values[:, invalid.count_coverage(raw.shape[1]) > 0] = np.nan
        return _zero_channels(
            values, excluded_intervals.select_reasons(ExclusionReason.DEAD_CHANNEL)
        )

    def _get_bad_intervals(self, values: Floats, start: int, *, detect: bool) -> Intervals:
        residual_filter = self.preprocessing.residual_filter
        if detect and len(residual_filter) and self.band.highpass:
            return detection.detect_bad_intervals(
                values, start, self.recording.sampling_rate or 1, residual_filter
            )
        return self.bad_intervals.crop(start, start + values.shape[1])

    def _detect_transients(
        self, values: Floats, excluded_intervals: Intervals, fraction: float
    ) -> Intervals:
        """Find transients outside the excluded intervals that reach a `fraction` of the largest
        nearby.
        """
        thresholds = self.preprocessing.transient_thresholds
        is_transient = find_transients(values, ChannelScaling(0 * thresholds, thresholds), 1.0)
        if is_transient.any():
            is_valid = excluded_intervals.count_coverage(len(is_transient)) == 0
            peaks = np.where(is_valid, np.abs(values / thresholds[:, None]).max(0), 0)
            threshold = np.maximum(fraction * _compute_moving_maximum(peaks, self.margin // 4), 1)
            is_transient = is_valid & _compute_moving_maximum(
                peaks > threshold, TRANSIENT_MARGIN_SAMPLES
            )
        return Intervals.from_mask(is_transient, ExclusionReason.TRANSIENT)


def _zero_channels(values: Floats, intervals: Intervals) -> Floats:
    """Set each interval's channel to zero, in place."""
    for start, stop, channel in intervals:
        values[channel, start:stop] *= 0
    return values


def _compute_moving_maximum(values: Any, radius: int) -> Any:
    from scipy.ndimage import maximum_filter1d  # Slow to import, and bursts are rare.

    return maximum_filter1d(values, 2 * radius + 1)


def read_channels(
    recording: Recording, channel_indices: Sequence[int], start: int, stop: int
) -> Floats:
    raw = recording.read(start, stop)
    return raw if list(channel_indices) == list(range(len(raw))) else raw[list(channel_indices)]


def match_annotations(
    annotations: Sequence[Annotation], patterns: Sequence[str]
) -> list[Annotation]:
    return [
        annotation
        for annotation in annotations
        if any(
            annotation.text == pattern
            or fnmatchcase(annotation.text.strip().lower(), pattern.lower())
            for pattern in patterns
        )
    ]


def find_annotated_intervals(recording: Recording, skip_patterns: Sequence[str]) -> Intervals:
    """Return the annotated intervals to exclude. One of zero length only restarts the filter."""
    all_annotations = recording.annotations
    annotations = [
        annotation
        for annotation in all_annotations
        if is_bad_annotation(annotation) or is_discontinuity(annotation)
    ] + match_annotations(all_annotations, skip_patterns)
    sampling_rate = recording.sampling_rate or 1
    bounds = [get_sample_interval(annotation, sampling_rate) for annotation in annotations]
    return Intervals.from_bounds(bounds, ExclusionReason.ANNOTATED)
