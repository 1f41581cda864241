"""Detection of raw samples that are not measurements: gaps, zero padding and flatlines."""

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.kernels.compiled import compile_kernel
from streamica.ica.outliers import find_padding
from streamica.preprocess.intervals import ExclusionReason, Intervals

MIN_FLATLINE_SAMPLES = 256  # A channel that is constant or missing for this long is dead.


def find_invalid_intervals(
    raw: Floats, quantization_steps: Floats, *, allows_flatlines: bool
) -> Intervals:
    """Return the intervals in which all channels, or single channels, hold no signal.

    Parameters
    ----------
    quantization_steps : each channel's resolution, because a format's zero may be off by half a
        step
    allows_flatlines : whether a constant channel is silent signal, so that only missing values are
        dead
    """
    n_channels, length = raw.shape
    flatlines = find_flatlines(raw, allows_flatlines=allows_flatlines)
    is_padding = find_padding(raw, quantization_steps)
    with np.errstate(invalid="ignore", over="ignore"):
        is_gap = ~np.isfinite(raw.sum(0))
    if len(flatlines):
        flatline_counts = flatlines.count_coverage(length)
        is_all_flat = (flatline_counts == n_channels) | (
            is_gap & (2 * flatline_counts > n_channels)
        )
        is_padding |= is_all_flat & ~is_gap
        missing = ~np.isfinite(raw)
        for start, stop, channel in flatlines:
            missing[channel, start:stop] = False
        is_gap &= is_all_flat | missing.any(0)
        n_valid_before = np.append(0, np.cumsum(~(is_gap | is_padding)))
        flatlines = flatlines[n_valid_before[flatlines.stops] > n_valid_before[flatlines.starts]]
    gaps = Intervals.from_mask(is_gap, ExclusionReason.GAP)
    padding = Intervals.from_mask(is_padding, ExclusionReason.PADDING)
    return Intervals.concatenate([gaps, padding, flatlines])


def find_flatlines(raw: Floats, *, allows_flatlines: bool = False) -> Intervals:
    """Return the intervals in which a channel is constant or missing."""
    rows = _scan_flatlines(raw, max(min(MIN_FLATLINE_SAMPLES, raw.shape[1]), 3))
    flatlines = Intervals.from_bounds(rows[:, :2], ExclusionReason.DEAD_CHANNEL, rows[:, 2])
    if allows_flatlines:
        return flatlines[~np.isfinite(raw[flatlines.channels, flatlines.starts])]
    return flatlines


@compile_kernel
def _are_equal_or_missing(first: float, second: float) -> bool:
    return first == second or not (np.isfinite(first) or np.isfinite(second))


@compile_kernel
def _scan_flatlines(raw: Floats, min_length: int) -> Integers:
    """A long flatline must cover two adjacent probes, so most samples are never read."""
    length = raw.shape[1]
    stride = min_length // 2
    flatlines = np.empty((len(raw) * (length // min_length), 3), np.int64)
    count = 0
    for c in range(len(raw)):
        row = raw[c]
        stop = 0
        for probe in range(0, length - stride, stride):
            if probe < stop or not _are_equal_or_missing(row[probe], row[probe + stride]):
                continue
            start = probe
            stop = probe + 1
            while start > 0 and _are_equal_or_missing(row[start - 1], row[probe]):
                start -= 1
            while stop < length and _are_equal_or_missing(row[stop], row[probe]):
                stop += 1
            if stop - start >= min_length:
                flatlines[count, 0] = start
                flatlines[count, 1] = stop
                flatlines[count, 2] = c
                count += 1
    return flatlines[:count]
