"""Evenly spaced samples of indices and of windows, which bound the cost of an estimate."""

import numpy as np
from numpy.typing import ArrayLike

from streamica.ica.arrays import Integers


def sample_indices(n_available: int, max_count: int) -> Integers:
    """Split `n_available` indices into at most `max_count` equal parts; return their centres."""
    count = min(max_count, n_available)
    return (2 * np.arange(count) + 1) * n_available // max(2 * count, 1)


def sample_windows(starts: ArrayLike, stops: ArrayLike, *, width: int, max_count: int) -> Integers:
    """Return the starts of evenly spaced, disjoint windows that each lie within one interval."""
    starts = np.atleast_1d(starts)
    counts = (np.atleast_1d(stops) - starts) // width
    cumulative_counts = counts.cumsum()
    selected = sample_indices(int(counts.sum()), max_count)
    interval_indices = np.searchsorted(cumulative_counts, selected, side="right")
    offsets = selected - (cumulative_counts - counts)[interval_indices]
    return np.asarray(starts[interval_indices] + offsets * width)
