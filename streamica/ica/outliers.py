"""Detection of samples that would dominate a fit: high-amplitude transients, and zero padding."""

import numpy as np

from streamica.ica.arrays import Booleans, Floats
from streamica.ica.kernels.compiled import compile_kernel
from streamica.ica.kernels.tiled_samples import ChannelScaling

# A multiple of the 95th percentile, about 70 standard deviations of Gaussian noise. Blinks and QRS
# complexes stay well below it.
TRANSIENT_THRESHOLD = 25.0
MIN_PADDING_SAMPLES = 16  # All channels must be zero for this long.
TRANSIENT_MARGIN_SAMPLES = 8  # Covers the rise and the decay of a transient.


def find_padding(signal: Floats, quantization_steps: Floats) -> Booleans:
    """Mark the intervals in which all channels are zero, within half a quantization step."""
    is_zero = np.zeros(signal.shape[1], bool)
    tolerance = 0.51 * quantization_steps[:, None]
    probed = MIN_PADDING_SAMPLES * np.flatnonzero(
        np.abs(signal[0, ::MIN_PADDING_SAMPLES]) <= tolerance[0]
    )
    if not (np.abs(signal[:, probed]) <= tolerance).all(0).any():
        return is_zero
    candidates = np.flatnonzero(np.abs(signal[0]) <= tolerance[0])
    is_zero[candidates] = (np.abs(signal[:, candidates]) <= tolerance).all(0)
    # Labels each interval of zeros, together with the sample before it.
    run_labels = np.cumsum(~is_zero)
    padding: Booleans = is_zero & (
        np.bincount(run_labels, is_zero)[run_labels] >= MIN_PADDING_SAMPLES
    )
    return padding


def estimate_robust_scaling(sample: Floats) -> ChannelScaling:
    """Return each channel's median, and the 95th percentile of its absolute deviation."""
    size = sample.shape[1]
    centre = np.partition(sample, size // 2)[:, size // 2].astype(np.float64)
    distances = np.partition(np.abs(sample - centre[:, None]), int(0.95 * size))
    percentile_95 = distances[:, int(0.95 * size)]
    largest = distances.max(1)
    # A mostly constant channel is scaled by its peak, and a flat one by its value.
    scale = np.where(
        percentile_95 > 0, percentile_95, np.where(largest > 0, largest, np.abs(centre))
    )
    return ChannelScaling(centre, np.where(scale > 0, scale, 1.0))


def compute_transient_threshold(sample: Floats, scaling: ChannelScaling) -> float:
    """Return the deviation at which a transient begins, in units of each channel's scale."""
    peaks = np.max(np.abs(sample - scaling.centre[:, None]) / scaling.scale[:, None], axis=0)
    percentile_index = int(0.95 * len(peaks))
    return TRANSIENT_THRESHOLD * max(
        float(np.partition(peaks, percentile_index)[percentile_index]), 1.0
    )


def find_transients(signal: Floats, scaling: ChannelScaling, threshold: float) -> Booleans:
    """Mark the samples near one at which any channel's scaled deviation exceeds `threshold`."""
    limits = threshold * scaling.scale
    low, high = ((scaling.centre + side * limits).astype(signal.dtype) for side in (-1, 1))
    exceeds = _mark_out_of_range(signal, low, high)
    if exceeds.any():
        return np.convolve(exceeds, np.ones(2 * TRANSIENT_MARGIN_SAMPLES + 1, bool))[
            TRANSIENT_MARGIN_SAMPLES:-TRANSIENT_MARGIN_SAMPLES
        ]
    return exceeds


def are_source_tails(sources: Floats) -> bool:
    """Whether each transient, unmixed by a fit that excluded it, stays within one component.

    Such transients are the tails of heavy-tailed sources, and the best evidence of their
    topographies.
    """
    power = sources[:, np.abs(sources).max(0) > TRANSIENT_THRESHOLD] ** 2
    off_peak_power = power.sum(0) - power.max(0) - len(power)
    return bool(power.size and off_peak_power.sum() < 0.01 * power.sum())


@compile_kernel
def _mark_out_of_range(signal: Floats, low: Floats, high: Floats) -> Booleans:
    outside = np.zeros(signal.shape[1], np.bool_)
    for c in range(len(signal)):
        row = signal[c]
        lowest = low[c]
        highest = high[c]
        for t in range(len(row)):
            outside[t] |= (row[t] < lowest) | (row[t] > highest)
    return outside
