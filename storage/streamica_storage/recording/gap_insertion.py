"""Insertion of gaps where the timestamps of contiguously stored samples show a pause."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamica_storage.recording import Annotation, Reader, Recording, Samples, split_range
from streamica_storage.recording.discontinuities import add_discontinuities
from streamica_storage.recording.timing import Clock

Integers = NDArray[np.int64]

_TIMESTAMPS_PER_READ = 2**20
_KNOT_SPACING_SAMPLES = 256  # The clock is interpolated linearly between knots.


@dataclass(frozen=True, eq=False)
class RetimedReader:
    """Maps a reader's intervals, from `reader_offsets`, to `starts` and `stops`. Gaps are NaN."""

    reader: Reader
    starts: Integers
    stops: Integers
    reader_offsets: Integers

    @classmethod
    def from_gaps(
        cls, reader: Reader, n_samples: int, gap_starts: Integers, gap_lengths: Integers
    ) -> Self:
        offsets = np.r_[0, gap_starts]
        shifts = np.r_[0, np.cumsum(gap_lengths)]
        return cls(reader, offsets + shifts, np.r_[gap_starts, n_samples] + shifts, offsets)

    @classmethod
    def from_deleted_samples(cls, reader: Reader, n_samples: int, samples: Integers) -> Self:
        offsets = np.r_[0, samples + 1]
        shifts = np.arange(len(samples) + 1)
        return cls(reader, offsets - shifts, np.r_[samples, n_samples] - shifts, offsets)

    def read(self, start: int, stop: int) -> Samples:
        starts, stops = (np.clip(edges, start, stop) for edges in (self.starts, self.stops))
        overlapping = np.flatnonzero(starts < stops)
        lengths = (stops - starts)[overlapping]
        offsets = (self.reader_offsets + starts - self.starts)[overlapping]
        low, high = (
            (int(offsets[0]), int(offsets[-1] + lengths[-1])) if len(overlapping) else (0, 1)
        )
        values = self.reader.read(low, high)
        if lengths.tolist() == [stop - start]:
            return values
        samples = np.full((len(values), stop - start), np.nan, values.dtype)
        for position, offset, length in zip(
            starts[overlapping] - start, offsets - low, lengths, strict=True
        ):
            samples[:, position : position + length] = values[:, offset : offset + length]
        return samples

    def apply_to(self, recording: Recording) -> Recording:
        """Return a recording of one file, read through this reader."""
        source_file = replace(recording.source_files[0], stop=int(self.stops[-1]))
        return replace(recording, reader=self, source_files=(source_file,), chunk_samples=1)


def apply_timestamps(
    recording: Recording, timestamps: Any, clock: Clock, events: Sequence[Annotation] = ()
) -> Recording:
    """Insert the gaps that `timestamps` show, and add `events`, which are timed by the same clock.

    `timestamps` is sliced like a NumPy array. Event onsets are in seconds from its first value.
    """
    n_samples = recording.n_samples
    origin = np.asarray(timestamps[:1])[0]
    elapsed = (
        float(np.asarray(timestamps[n_samples - 1 : n_samples])[0] - origin)
        * clock.seconds_per_unit
    )
    knots = [np.array([[0, elapsed], [0, n_samples - 1]])]
    gaps = [np.zeros((2, 0), np.int64)]
    # Otherwise there are no gaps, and the timestamps need not be read.
    if not abs(elapsed * clock.sampling_rate - (n_samples - 1)) < 0.5:
        knots.clear()
        for start, stop in split_range(n_samples, _TIMESTAMPS_PER_READ):
            chunk = np.asarray(timestamps[start:stop])
            length = clock.n_samples
            missing_counts = clock.count_missing_samples(chunk)
            gaps.append(
                np.array(
                    [start + np.flatnonzero(missing_counts), missing_counts[missing_counts > 0]]
                )
            )
            delayed_indices = np.flatnonzero(
                np.diff(chunk) * clock.seconds_per_unit * clock.sampling_rate > 1.5
            )
            knot_indices = np.unique(
                np.r_[
                    0 : len(chunk) : _KNOT_SPACING_SAMPLES,
                    delayed_indices,
                    delayed_indices + 1,
                    len(chunk) - 1,
                ]
            )
            sample_indices = length + np.cumsum(missing_counts + 1) - 1
            knots.append(
                np.array(
                    [
                        (chunk[knot_indices] - origin) * clock.seconds_per_unit,
                        sample_indices[knot_indices],
                    ]
                )
            )
    gap_starts, gap_lengths = np.hstack(gaps)
    times, samples = np.hstack(knots)
    annotations = (
        *recording.annotations,
        *_align_events(events, times, samples, clock.sampling_rate),
    )
    reader = RetimedReader.from_gaps(recording.reader, n_samples, gap_starts, gap_lengths)
    warnings = list(recording.warnings)
    revised = recording.apply_revision(
        annotations=add_discontinuities(annotations, clock.jumps, clock.sampling_rate)
    )
    if len(gap_lengths):
        revised = reader.apply_to(revised)
        seconds = gap_lengths.sum() / clock.sampling_rate
        warnings.append(f"pauses for {seconds:g} s by its time stamps. That is read as a gap.")
    return replace(revised, warnings=(*warnings, *clock.get_warnings()))


def _align_events(
    events: Sequence[Annotation], times: Samples, samples: Samples, sampling_rate: float
) -> list[Annotation]:
    times = np.r_[times, times[-1] + 1 / sampling_rate]
    samples = np.r_[samples, samples[-1] + 1]
    overlapping = [
        event
        for event in events
        if event.onset < times[-1] and event.onset + event.duration > -1 / sampling_rate
    ]
    bounds = (
        np.interp(
            [(event.onset, event.onset + event.duration) for event in overlapping], times, samples
        )
        / sampling_rate
    )
    return [
        replace(event, onset=onset, duration=end - onset)
        for event, (onset, end) in zip(overlapping, bounds.tolist(), strict=True)
    ]
