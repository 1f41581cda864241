"""The value ranges that a writer of an integer format needs before its first sample."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from streamica_storage.formats.stream import Interval, Stream
from streamica_storage.recording import Samples


@dataclass(frozen=True)
class Ranges:
    """Statistics of each channel's finite samples.

    Attributes
    ----------
    is_integer : whether all are integers, as a trigger channel's are
    typical_difference : the median absolute difference of consecutive samples, in the most active
        chunk
    gaps : the intervals in which no channel has a finite sample
    """

    low: NDArray[np.float64]
    high: NDArray[np.float64]
    is_integer: NDArray[np.bool_]
    typical_difference: NDArray[np.float64]
    n_missing: int
    gaps: list[Interval]


def find_ranges(stream: Stream) -> Ranges:
    return reduce(_merge_ranges, stream.map_chunks(_measure_chunk, stream.split_into_chunks()))


def _measure_chunk(values: Samples, start: int) -> Ranges:
    is_finite = np.isfinite(values)
    filled = np.where(is_finite, values, 0)
    edges = np.flatnonzero(np.diff(~is_finite.any(axis=0), prepend=False, append=False)) + start
    return Ranges(
        low=values.min(axis=1, where=is_finite, initial=np.inf).astype(float),
        high=values.max(axis=1, where=is_finite, initial=-np.inf).astype(float),
        is_integer=(filled == np.rint(filled)).all(axis=1),
        typical_difference=np.median(abs(np.diff(filled[:, :512], prepend=filled[:, :1])), axis=1),
        n_missing=is_finite.size - int(np.count_nonzero(is_finite)),
        gaps=list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True)),
    )


def _merge_ranges(earlier: Ranges, later: Ranges) -> Ranges:
    gaps = earlier.gaps + later.gaps
    if earlier.gaps and later.gaps and earlier.gaps[-1][1] == later.gaps[0][0]:
        gaps = [*earlier.gaps[:-1], (earlier.gaps[-1][0], later.gaps[0][1]), *later.gaps[1:]]
    return Ranges(
        low=np.minimum(earlier.low, later.low),
        high=np.maximum(earlier.high, later.high),
        is_integer=earlier.is_integer & later.is_integer,
        typical_difference=np.maximum(earlier.typical_difference, later.typical_difference),
        n_missing=earlier.n_missing + later.n_missing,
        gaps=gaps,
    )
