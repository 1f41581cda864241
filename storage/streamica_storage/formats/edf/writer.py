"""EDF+ and BDF+, in two passes: one finds the range of each channel, and one writes."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import gcd, lcm, log
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streamica_storage.formats.edf import layout as edf
from streamica_storage.formats.edf.calibration import (
    calibrate_signals,
    describe_losses,
    get_original_signals,
    get_unit_scale,
)
from streamica_storage.formats.edf.ranges import find_ranges
from streamica_storage.formats.stream import Interval, Stream
from streamica_storage.recording import (
    Annotation,
    Recording,
    Samples,
    choose_chunk_length,
    split_range,
)

# MNE's annotation for samples that were never acquired.
_PADDING_TEXT = "BAD_ACQ_SKIP"
_MIN_RECORD_SAMPLES = 8  # Each record also stores its onset as text.
_MIN_YEAR = 1970  # The earliest that EDFlib accepts.
_MAX_RECORD_ELEMENTS = 2**22  # EDFlib refuses records of over 10 MB.


def write(stream: Stream, path: Path) -> list[str]:
    recording = stream.recording
    sampling_rate = stream.require_sampling_rate()
    native = stream.native_header
    bytes_per_sample = 3 if path.suffix.lower() == ".bdf" else 2
    ranges = find_ranges(stream)
    # Many programs silently close the gaps of EDF+D, so it is written only if the input is EDF+D.
    is_discontinuous = isinstance(native, edf.Header) and not native.is_continuous
    segments = _complement_gaps(ranges.gaps if is_discontinuous else [], recording.n_samples)
    rate_ratios = _compute_rate_ratios(stream)
    samples_per_record, duration = _choose_record_size(
        stream, rate_ratios, gcd(*(stop - start for start, stop in segments))
    )
    segments = _merge_overlapping_segments(segments, samples_per_record)
    signals = [
        replace(signal, samples_per_record=int(rate_ratio * samples_per_record))
        for signal, rate_ratio in zip(
            calibrate_signals(stream, ranges, bytes_per_sample), rate_ratios, strict=True
        )
    ]
    padding = _find_padding(segments, ranges.gaps, samples_per_record)
    annotations = [
        Annotation(start / sampling_rate, (stop - start) / sampling_rate, _PADDING_TEXT)
        for start, stop in padding
    ]
    annotation_signal = _AnnotationSignal.from_recording(
        recording, annotations, segments, samples_per_record, duration
    )
    family = "EDF" if bytes_per_sample == 2 else "BDF"
    annotation_header = edf.SignalHeader(
        f"{family} Annotations",
        "",
        "",
        -1,
        1,
        -(256**bytes_per_sample) // 2,
        256**bytes_per_sample // 2 - 1,
        "",
        0,
    )
    time = recording.start_time
    header = edf.Header(
        signals=(
            *signals,
            replace(
                annotation_header,
                samples_per_record=annotation_signal.bytes_per_record // bytes_per_sample,
            ),
        ),
        bytes_per_sample=bytes_per_sample,
        record_seconds=duration,
        n_records=annotation_signal.n_records,
        start_time=time.replace(1985, 1, 1) if time and time.year < _MIN_YEAR else time,
        is_continuous=not is_discontinuous,
        equipment=recording.history,
    )
    _write_records(stream, path, header, segments, iter(annotation_signal))

    warnings = describe_losses(recording.channels, signals, ranges)
    if header.start_time != time:
        warnings.append(f"is dated 1 January 1985, since EDF cannot state the year {time:%Y}.")
    if padding:
        count = sum(stop - start for start, stop in padding)
        warnings.append(f"has {count} samples of filler, which are annotated {_PADDING_TEXT}.")
    if n_isolated_missing := ranges.n_missing - len(signals) * sum(
        stop - start for start, stop in ranges.gaps
    ):
        warnings.append(f"has filler for {n_isolated_missing} missing values.")
    if abs(samples_per_record / duration / sampling_rate - 1) * recording.n_samples > 0.5:
        warnings.append(
            f"states {samples_per_record / duration:.12g} Hz, the nearest it can to "
            f"{sampling_rate:.12g} Hz."
        )
    return warnings


def _write_records(
    stream: Stream, path: Path, header: edf.Header, segments: list[Interval], texts: Iterator[bytes]
) -> None:
    signals = header.signals[:-1]
    scales = tuple(map(get_unit_scale, stream.recording.channels, signals, strict=True))
    encoder = _RecordEncoder(signals, scales, header.bytes_per_sample)
    step = choose_chunk_length(len(signals), encoder.samples_per_record)
    chunks = [
        (segment_start + start, segment_start + stop)
        for segment_start, segment_stop in segments
        for start, stop in split_range(segment_stop - segment_start, step)
    ]
    with path.open("wb") as file:
        file.write(edf.encode_header(header))
        for records in stream.map_chunks(encoder, chunks):
            for record in records:
                file.write(record.data)
                file.write(next(texts))


@dataclass(frozen=True)
class _RecordEncoder:
    """Encodes samples as complete records. Padding is the value nearest to zero."""

    signals: tuple[edf.SignalHeader, ...]
    scales: tuple[float, ...]
    bytes_per_sample: int

    @property
    def samples_per_record(self) -> int:
        return max(signal.samples_per_record for signal in self.signals)

    def __call__(self, values: Samples, start: int) -> NDArray[np.uint8]:
        samples_per_record = self.samples_per_record
        columns = []
        for row, signal, factor in zip(values, self.signals, self.scales, strict=True):
            physical = np.full(len(row) + -len(row) % samples_per_record, np.nan)
            np.multiply(row, factor, out=physical[: len(row)], dtype=float)
            records = physical.reshape(-1, samples_per_record)
            if (
                signal.samples_per_record < samples_per_record
            ):  # A slower signal holds each value until its next.
                records = records[
                    :,
                    -(
                        -np.arange(signal.samples_per_record)
                        * samples_per_record
                        // signal.samples_per_record
                    ),
                ]
            padding_value = np.median([signal.physical_min, 0, signal.physical_max])
            records[~np.isfinite(records)] = padding_value
            columns.append(np.rint((records - signal.offset) / signal.gain).astype(np.int32))
        return edf.encode_samples(np.hstack(columns), self.bytes_per_sample)


@dataclass(frozen=True)
class _AnnotationSignal:
    """The annotation signal of each record: the record's onset, then as many annotations as fit."""

    encoded_annotations: list[bytes]
    segments: list[tuple[float, int]]
    record_seconds: float

    @classmethod
    def from_recording(
        cls,
        recording: Recording,
        added: Sequence[Annotation],
        segments: Sequence[Interval],
        samples_per_record: int,
        duration: float,
    ) -> _AnnotationSignal:
        # The header holds the start time to the second, and all onsets are relative to it.
        subsecond_offset = recording.start_time.microsecond / 1e6 if recording.start_time else 0.0
        annotations = sorted(
            (*recording.annotations, *added), key=lambda annotation: annotation.onset
        )
        return cls(
            [
                edf.encode_annotation(
                    replace(annotation, onset=annotation.onset + subsecond_offset)
                )
                for annotation in annotations
            ],
            [
                (
                    subsecond_offset + start / samples_per_record * duration,
                    -((start - stop) // samples_per_record),
                )
                for start, stop in segments
            ],
            duration,
        )

    @property
    def n_records(self) -> int:
        return sum(count for _, count in self.segments)

    @property
    def bytes_per_record(self) -> int:
        """Enough bytes for a record to hold its part of the annotations."""
        sizes = list(map(len, self.encoded_annotations))
        return 6 * (4 + (sum(sizes) // self.n_records + max(sizes, default=0)) // 6 + bool(sizes))

    def __iter__(self) -> Iterator[bytes]:
        pending = self.encoded_annotations[::-1]
        size = self.bytes_per_record
        for onset, count in self.segments:
            for index in range(count):
                text = edf.encode_annotation(Annotation(onset + index * self.record_seconds, 0, ""))
                while pending and len(text) + len(pending[-1]) <= size:
                    text += pending.pop()
                yield text.ljust(size, b"\0")


def _compute_rate_ratios(stream: Stream) -> list[Fraction]:
    """Return each channel's sampling rate as a fraction of the highest."""
    original_counts = [
        signal.samples_per_record for signal in get_original_signals(stream) if signal
    ]
    if len(original_counts) == len(stream.recording.channels):
        return [Fraction(count, max(original_counts)) for count in original_counts]
    sampling_rate = stream.require_sampling_rate()
    rate_ratios = [
        Fraction((channel_column.sampling_rate or sampling_rate) / sampling_rate).limit_denominator(
            2**16
        )
        for channel_column in stream.recording.channels
    ]
    is_usable = (
        max(rate_ratios) == 1
        and min(rate_ratios) > 0
        and lcm(*(ratio.denominator for ratio in rate_ratios)) <= 2**16
    )
    return rate_ratios if is_usable else [Fraction(1)] * len(rate_ratios)


def _choose_record_size(
    stream: Stream, rate_ratios: Sequence[Fraction], n_samples: int
) -> tuple[int, float]:
    """Choose a record's samples and seconds.

    In order of priority, it represents the sampling rate exactly, needs no padding, and has the
    input's duration.
    """
    sampling_rate = stream.require_sampling_rate()
    unit = lcm(*(rate_ratio.denominator for rate_ratio in rate_ratios))
    preferred_seconds = (
        stream.native_header.record_seconds if isinstance(stream.native_header, edf.Header) else 1.0
    )

    def get_record_seconds(samples_per_record: int) -> float:
        return float(f"{samples_per_record / sampling_rate:.7f}"[:8])

    def rank_length(samples_per_record: int) -> tuple[float, bool, float]:
        error = abs(get_record_seconds(samples_per_record) * sampling_rate / samples_per_record - 1)
        return (
            round(error, 10),
            n_samples % samples_per_record > 0,
            abs(log(samples_per_record / sampling_rate / preferred_seconds)),
        )

    min_length = (
        max(min(_MIN_RECORD_SAMPLES, round(preferred_seconds * sampling_rate)) // unit, 1) * unit
    )
    max_length = max(
        round(preferred_seconds * sampling_rate),
        min(round(2 * sampling_rate), 2**16),
        4 * min_length,
    )
    max_length = max(min(max_length, _MAX_RECORD_ELEMENTS // len(rate_ratios)), min_length)
    samples_per_record = min(range(min_length, max_length + 1, unit), key=rank_length)
    return samples_per_record, get_record_seconds(samples_per_record)


def _complement_gaps(gaps: Sequence[Interval], n_samples: int) -> list[Interval]:
    edges = [0, *(edge for gap in gaps for edge in gap), n_samples]
    segments = [
        (start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True) if start < stop
    ]
    return segments or [(0, n_samples)]


def _merge_overlapping_segments(
    segments: Sequence[Interval], samples_per_record: int
) -> list[Interval]:
    """Merge each segment that starts within the last record of the previous one."""
    merged = [segments[0]]
    for start, stop in segments[1:]:
        first, last = merged[-1]
        if start < last + (first - last) % samples_per_record:
            merged[-1] = first, stop
        else:
            merged.append((start, stop))
    return merged


def _find_padding(
    segments: Sequence[Interval], gaps: Sequence[Interval], samples_per_record: int
) -> list[Interval]:
    """Return the intervals within records that hold no measurement."""
    edges = [edge for run in segments for edge in run]
    inside = [gap for gap in gaps if bisect_right(edges, gap[0]) % 2]
    ends = [(stop, stop + (start - stop) % samples_per_record) for start, stop in segments]
    return inside + [(first, last) for first, last in ends if first < last]
