"""Concatenation of recordings in time, and extraction of an interval as a recording."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import accumulate, pairwise
from math import isclose

import numpy as np

from streamica_storage.errors import UnreadableRecordingError
from streamica_storage.recording import Annotation, Channel, Reader, Recording, Samples, SourceFile
from streamica_storage.recording.fingerprint import combine_modification_tokens

# EDF declares its start to the second, and pads its last record.
_CLOCK_TOLERANCE_SECONDS = 2.0


@dataclass(frozen=True)
class Section:
    """Samples `start` to `stop` of a concatenation, which `reader` holds from `reader_offset` on.

    `channel_order` permutes the reader's channels into the concatenation's order, if that differs.
    """

    reader: Reader
    start: int
    stop: int
    reader_offset: int = 0
    channel_order: tuple[int, ...] | None = None

    def read(self, start: int, stop: int) -> Samples:
        shift = self.reader_offset - self.start
        values = self.reader.read(max(start, self.start) + shift, min(stop, self.stop) + shift)
        return values if self.channel_order is None else values[list(self.channel_order)]


@dataclass(frozen=True)
class ConcatenatedReader:
    """Reads consecutive sections as one."""

    sections: tuple[Section, ...]

    def read(self, start: int, stop: int) -> Samples:
        values = [section.read(start, stop) for section in self.find_sections(start, stop)]
        return values[0] if len(values) == 1 else np.hstack(values)

    def find_sections(self, start: int, stop: int) -> tuple[Section, ...]:
        first = bisect_right(self.sections, start, key=lambda section: section.start) - 1
        last = bisect_left(self.sections, stop, key=lambda section: section.start)
        return self.sections[first : max(last, first + 1)]


def concatenate_recordings(recordings: Sequence[Recording]) -> Recording:
    """Concatenate recordings in time."""
    if len(recordings) == 1:
        return recordings[0]
    _require_distinct_files(recordings)
    first = recordings[0]
    edges = list(pairwise(accumulate((recording.n_samples for recording in recordings), initial=0)))
    positioned = list(zip(recordings, edges, strict=True))
    sections = tuple(
        Section(recording.reader, *interval, channel_order=_find_channel_order(recording, first))
        for recording, interval in positioned
    )
    channel_groups = zip(
        *(
            _reorder_channels(recording, section)
            for recording, section in zip(recordings, sections, strict=True)
        ),
        strict=True,
    )
    return Recording(
        name=f"{first.name} and {len(recordings) - 1} more",
        channels=tuple(map(_merge_channel_metadata, channel_groups)),
        source_files=tuple(
            replace(source_file, start=source_file.start + start, stop=source_file.stop + start)
            for recording, (start, _) in positioned
            for source_file in recording.source_files
        ),
        sampling_rate=first.sampling_rate,
        reader=ConcatenatedReader(sections),
        fingerprint=_combine_fingerprints(*(recording.fingerprint for recording in recordings)),
        modification_token=combine_modification_tokens(
            [recording.modification_token for recording in recordings]
        ),
        annotations=tuple(
            annotation
            for recording, interval in positioned
            for annotation in _shift_annotations(
                recording, 0, recording.n_samples, destination=interval[0]
            )
        ),
        warnings=tuple(warning for recording in recordings for warning in recording.warnings),
        line_frequency=first.line_frequency,
        snapshots=tuple(snapshot for recording in recordings for snapshot in recording.snapshots),
    )


def crop_recording(recording: Recording, start: int, stop: int) -> Recording:
    """Return samples `start` to `stop` as a recording of their own."""
    if (start, stop) == (0, recording.n_samples):
        return recording
    if not 0 <= start < stop <= recording.n_samples:
        raise UnreadableRecordingError(
            f"{recording.name} has no samples {start} to {stop}. "
            f"Choose an interval within its {recording.n_samples} samples."
        )
    reader = recording.reader
    concatenated = (
        reader
        if isinstance(reader, ConcatenatedReader)
        else ConcatenatedReader((Section(reader, 0, stop),))
    )
    sections = tuple(
        replace(
            section,
            start=max(section.start - start, 0),
            stop=min(section.stop, stop) - start,
            reader_offset=section.reader_offset + max(start - section.start, 0),
        )
        for section in concatenated.find_sections(start, stop)
    )
    source_files = [
        source_file
        for source_file in recording.source_files
        if source_file.start < stop and source_file.stop > start
    ]
    return replace(
        recording,
        source_files=tuple(
            _crop_source_file(source_file, start, stop, recording.sampling_rate)
            for source_file in source_files
        ),
        reader=ConcatenatedReader(sections),
        fingerprint=_combine_fingerprints(recording.fingerprint, f"{start}:{stop}"),
        annotations=_shift_annotations(recording, start, stop, destination=0),
        chunk_samples=1 if start % recording.chunk_samples else recording.chunk_samples,
    )


def split_by_source_file(recording: Recording) -> list[Recording]:
    """Return one recording for each source file."""
    return [
        replace(
            crop_recording(recording, source_file.start, source_file.stop),
            name=source_file.location or recording.name,
        )
        for source_file in recording.source_files
    ]


def _combine_fingerprints(*identities: str) -> str:
    return hashlib.sha256(" ".join(identities).encode()).hexdigest()[:32]


def _crop_source_file(
    source_file: SourceFile, start: int, stop: int, sampling_rate: float | None
) -> SourceFile:
    start_time = source_file.start_time
    if start_time and start > source_file.start:
        start_time = (
            start_time + timedelta(seconds=(start - source_file.start) / sampling_rate)
            if sampling_rate
            else None
        )
    low = max(source_file.start - start, 0)
    high = min(source_file.stop, stop) - start
    skipped = source_file.skipped_samples + max(start - source_file.start, 0)
    return replace(
        source_file, start=low, stop=high, start_time=start_time, skipped_samples=skipped
    )


def _shift_annotations(
    recording: Recording, start: int, stop: int, *, destination: int
) -> tuple[Annotation, ...]:
    """Clip the annotations to an interval, and shift its start to sample `destination`."""
    sampling_rate = recording.sampling_rate or 1.0
    low = start / sampling_rate
    high = stop / sampling_rate
    tolerance = 1e-3 / sampling_rate
    # An event at the very end belongs to the last interval, as none follows.
    last = high + tolerance if stop == recording.n_samples else high - tolerance
    shifted = []
    for annotation in recording.annotations:
        onset = max(annotation.onset, low)
        end = min(annotation.onset + annotation.duration, high)
        if low - tolerance <= annotation.onset < last or end - onset > tolerance:
            is_contained = (
                annotation.onset >= low and annotation.onset + annotation.duration <= high
            )
            duration = annotation.duration if is_contained else max(end - onset, 0.0)
            shifted.append(
                replace(
                    annotation, onset=onset - low + destination / sampling_rate, duration=duration
                )
            )
    return tuple(shifted)


def _require_distinct_files(recordings: Sequence[Recording]) -> None:
    seen = set()
    for recording in recordings:
        if (location := recording.source_files[0].location) and location in seen:
            raise UnreadableRecordingError(f"{recording.name} is given twice. Give each file once.")
        seen.add(location)


def sort_by_start_time(recordings: list[Recording]) -> list[Recording]:
    """Sort recordings by their start times if those do not overlap, else keep the given order."""
    starts = [
        recording.start_time.timestamp()
        for recording in recordings
        if recording.start_time and recording.sampling_rate
    ]
    if len(set(starts)) < len(recordings):
        return recordings
    ordered = sorted(zip(starts, recordings, strict=True), key=lambda pair: pair[0])
    is_consistent = all(
        start + recording.n_samples / (recording.sampling_rate or 1.0)
        <= next_start + _CLOCK_TOLERANCE_SECONDS
        for (start, recording), (next_start, _) in pairwise(ordered)
    )
    return [recording for _, recording in ordered] if is_consistent else recordings


def _find_channel_order(recording: Recording, first: Recording) -> tuple[int, ...] | None:
    """Return the indices in `recording` of the channels of `first`, or None if in order."""
    if not isclose(recording.sampling_rate or 0, first.sampling_rate or 0, rel_tol=1e-3):
        actual, expected = (
            f"{item.sampling_rate:g} Hz" if item.sampling_rate else "no stated rate"
            for item in (recording, first)
        )
        raise UnreadableRecordingError(
            f"{recording.name} has {actual}, but {first.name} has {expected}. "
            "Join only files of one rate, or separate them one by one."
        )
    index_by_name = {channel.name: index for index, channel in enumerate(recording.channels)}
    units = {channel.name: channel.unit for channel in first.channels}
    differences = {
        "lacks": [name for name in units if name not in index_by_name],
        "adds": [name for name in index_by_name if name not in units],
        "has another unit for": [
            channel_column.name
            for channel_column in recording.channels
            if channel_column.unit
            and units.get(channel_column.name) not in (channel_column.unit, "", None)
        ],
    }
    if any(differences.values()):
        descriptions = (
            f"{verb} {', '.join(names[:8])}" for verb, names in differences.items() if names
        )
        raise UnreadableRecordingError(
            f"Compared with {first.name}, {recording.name} {' and '.join(descriptions)}. "
            "Join only files with the same channels, or separate them one by one."
        )
    order = tuple(index_by_name[name] for name in units)
    return None if order == tuple(range(len(order))) else order


def _reorder_channels(recording: Recording, section: Section) -> Sequence[Channel]:
    return (
        [recording.channels[row] for row in section.channel_order]
        if section.channel_order
        else recording.channels
    )


def _merge_channel_metadata(versions: Sequence[Channel]) -> Channel:
    """Keep the worst bad flag, resolution and sampling rate that a channel has in any file."""
    return replace(
        versions[0],
        is_bad=any(channel.is_bad for channel in versions),
        quantization_step=max(channel.quantization_step for channel in versions),
        sampling_rate=min(
            (channel.sampling_rate for channel in versions if channel.sampling_rate), default=None
        ),
    )
