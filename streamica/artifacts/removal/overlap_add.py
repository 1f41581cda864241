"""Overlapping frames with linear crossfades, for models that are fitted to minutes of signal.

The frames depend only on the recording, so the cleaned values do not depend on the read boundaries.
"""

from collections.abc import Iterator
from math import ceil

import numpy as np

from streamica.ica.arrays import Floats

Interval = tuple[int, int]

CROSSFADE_FRACTION = 0.1  # of a frame's length


def iter_frames(
    segment: Interval, length: float, interval: Interval
) -> Iterator[tuple[Interval, Interval, Floats]]:
    """Yield each frame that overlaps `interval`, the overlap, and the frame's weights there.

    A segment is split into equal frames of at most `length`, and each is extended for the
    crossfade.
    """
    first = segment[0]
    size = segment[1] - segment[0]
    count = ceil(size / length)
    half_crossfade = ceil(CROSSFADE_FRACTION * length / 2)
    first_index, last_index = ((sample - first) * count // size for sample in interval)
    for index in range(max(first_index - 1, 0), min(last_index + 2, count)):
        left, right = (first + edge * size // count for edge in (index, index + 1))
        frame = (max(left - half_crossfade, segment[0]), min(right + half_crossfade, segment[1]))
        start = max(frame[0], interval[0])
        stop = min(frame[1], interval[1])
        if start < stop:
            times = np.arange(start, stop) + 0.5
            fade_in = (times - frame[0]) / (2 * half_crossfade) if index else 1
            fade_out = (frame[1] - times) / (2 * half_crossfade) if index < count - 1 else 1
            weights = np.minimum(np.minimum(fade_in, fade_out), np.ones(stop - start))
            yield frame, (start, stop), weights.astype(np.float32)
