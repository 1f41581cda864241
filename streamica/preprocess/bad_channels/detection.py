"""Detection of the intervals in which an EEG or MEG sensor is bad.

A physiological source has a field: it appears in several channels at once. An electrode artifact
has no field, and is not oscillatory. Channels are compared below about 16 Hz, because a muscle
directly under an electrode has little field.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamica.ica.arrays import Booleans, Floats
from streamica.preprocess.intervals import ExclusionReason, Intervals

HEAD_SENSOR_TYPES = ("eeg", "mag", "grad")
# Of one type. With fewer, a brain source may appear in only one.
MIN_CHANNELS = 8
ANALYSIS_RATE_HZ = 32.0
WINDOW_SAMPLES = 8  # A quarter of a second at the analysis rate.
# The windows on either side in which a field is tested, and in which an artifact may decay.
CONTEXT_WINDOWS = 2
DECAY_WINDOWS = 6
# A source's amplitude in a second channel, relative to its peak. An average reference spreads an
# artifact less.
MIN_FIELD_RATIO = 0.2

# The following are power ratios. A channel's residual is what the other channels do not predict.
# An artifact's residual over the typical residual, at its peak and during its decay.
PEAK_RESIDUAL_RATIO = 25.0
DECAY_RESIDUAL_RATIO = 4.0
BRIEF_POWER_RATIO = 75.0
SUSTAINED_POWER_RATIO = 4.0
STEP_POWER_RATIO = 200.0
NO_CONTACT_POWER_RATIO = 0.03  # A channel without contact, over its prediction.
RESIDUAL_FLOOR = 0.01  # The smallest residual, over a typical channel.


@dataclass(frozen=True)
class AnalysisWindows:
    """Decimated samples as (channel, window, sample). The windows' grid starts at sample 0."""

    values: Floats
    first_sample: int
    width: int

    @classmethod
    def from_signal(cls, signal: Floats, start: int, sampling_rate: float) -> Self:
        width = compute_window_width(sampling_rate)
        decimation = width // WINDOW_SAMPLES
        first = -start % width
        n_windows = max(signal.shape[1] - first, 0) // width
        blocks = signal[:, first : first + n_windows * width].reshape(
            len(signal), n_windows * WINDOW_SAMPLES, decimation
        )
        decimated = np.nan_to_num(
            blocks @ np.full(decimation, 1 / decimation, signal.dtype), copy=False
        )
        return cls(
            decimated.reshape(len(signal), n_windows, WINDOW_SAMPLES).astype(np.float64),
            first,
            width,
        )


def compute_window_width(sampling_rate: float) -> int:
    return WINDOW_SAMPLES * max(round(sampling_rate / ANALYSIS_RATE_HZ), 1)


def compute_detection_margin(sampling_rate: float) -> int:
    """Return the number of samples on either side that affect the detection."""
    return (2 * DECAY_WINDOWS + 3) * compute_window_width(sampling_rate)


def find_uncorrelated_channels(windows: Floats) -> Booleans:
    """Mark the sensors that correlate with no other, and have an outlying amplitude or dense
    neighbours.
    """
    # Clipping and the median keep a few high-amplitude windows from dominating.
    limit = 3 * np.median(np.abs(windows), axis=(1, 2), keepdims=True)
    parts = np.array_split(windows.clip(-limit, limit), 7, axis=1)
    max_correlations = np.median([_compute_max_correlations(part) for part in parts], axis=0)
    relative_amplitudes = limit.ravel() / (np.median(limit) or 1.0)
    typical = np.median(max_correlations)
    # In a sparse montage, a sensor of normal amplitude may simply have its own cortical source.
    is_atypical = (
        (relative_amplitudes > 4)
        | ((relative_amplitudes < 0.25) & (typical > 0.6))
        | (typical > 0.9)
    )
    is_uncorrelated: Booleans = (max_correlations < 0.3) & is_atypical
    return is_uncorrelated


def fit_residual_filter(windows: Floats, *, is_referenced: bool) -> Floats:
    """Return F such that F @ signal is each channel's residual, divided by its typical value.

    F is zero if most channels are unpredictable, because sources then need not have a field.

    Parameters
    ----------
    is_referenced : whether the signal that is common to all channels only reflects the reference
    """
    power = _compute_window_power(windows)
    typical = np.median(power) or 1.0
    # Windows are weighted equally, whatever their power. An artifact in the target channel does not
    # bias its regression.
    normalized = (windows / np.sqrt(power.mean(0) + RESIDUAL_FLOOR * typical)[:, None]).reshape(
        len(windows), -1
    )
    covariance = normalized @ normalized.T / normalized.shape[1]
    prior = np.median(covariance.diagonal()) * (
        RESIDUAL_FLOOR * np.eye(len(windows)) + 100 * is_referenced
    )
    precision = np.linalg.inv(covariance + prior)
    weights = precision / precision.diagonal()[:, None]
    residual_power = (
        np.median(_compute_window_power(np.tensordot(weights, windows, 1)), axis=1)
        + RESIDUAL_FLOOR * typical
    )
    return np.asarray(
        weights / np.sqrt(residual_power)[:, None] * (np.median(residual_power) < typical / 2)
    )


def find_bad_windows(windows: Floats, residual_filter: Floats) -> Booleans:
    """Mark each (channel, window) with far more or less power than other channels predict."""
    gains = residual_filter.diagonal()
    residual = np.tensordot(residual_filter, windows, 1)
    residual_power = _compute_window_power(residual)
    scaled = gains[:, None, None] * windows
    observed_power = _compute_moving_sum(_compute_window_power(scaled), CONTEXT_WINDOWS)
    predicted_power = _compute_moving_sum(_compute_window_power(scaled - residual), CONTEXT_WINDOWS)
    has_no_contact = observed_power < np.minimum(
        NO_CONTACT_POWER_RATIO * predicted_power, CONTEXT_WINDOWS
    )
    is_suspect = has_no_contact | _select_salient_windows(
        windows, residual_power > PEAK_RESIDUAL_RATIO
    )
    is_bad = np.zeros(residual_power.shape, bool)
    for channel in np.flatnonzero(is_suspect.any(1)):
        # An artifact also raises its neighbours' residuals, though less than its own.
        crosstalk = (residual_filter[channel] / gains)[:, None] ** 2 * residual_power
        is_origin = residual_power[channel] >= 4 * (
            crosstalk * (residual_power > residual_power[channel])
        ).max(0)
        if (is_detected := is_origin & is_suspect[channel]).any():
            others = np.delete(windows, channel, axis=0)
            is_physiological = _has_field(windows[channel], others) | _is_oscillatory(
                windows[channel]
            )
            is_decaying = is_origin & (
                residual_power[channel]
                > np.where(is_physiological, PEAK_RESIDUAL_RATIO, DECAY_RESIDUAL_RATIO)
            )
            is_bad[channel] = _extend_detections(
                is_detected & ~is_physiological, is_decaying | has_no_contact[channel]
            )
    # If over a quarter of the channels are bad at once, the others cannot replace them.
    is_bad &= 4 * is_bad.sum(0) <= len(windows)
    return is_bad & windows.any(2)


def detect_bad_intervals(
    signal: Floats, start: int, sampling_rate: float, residual_filter: Floats
) -> Intervals:
    """Return the intervals of bad channels in a high-passed signal, relative to its `start`.

    Parameters
    ----------
    residual_filter : (channel, channel), block-diagonal by sensor type
    """
    windows = AnalysisWindows.from_signal(signal, start, sampling_rate)
    bad_intervals = []
    edges = np.r_[
        0,
        windows.first_sample + windows.width * np.arange(1, windows.values.shape[1]),
        signal.shape[1],
    ]
    for is_in_group in np.unique(residual_filter[residual_filter.any(1)] != 0, axis=0):
        bad_windows = find_bad_windows(
            windows.values[is_in_group], residual_filter[np.ix_(is_in_group, is_in_group)]
        )
        for channel, is_bad in zip(np.flatnonzero(is_in_group).tolist(), bad_windows, strict=True):
            if is_bad.any():
                bounds = edges[Intervals.from_mask(is_bad).bounds]
                bad_intervals.append(
                    Intervals.from_bounds(bounds, ExclusionReason.BAD_CHANNEL, channel)
                )
    return Intervals.concatenate(bad_intervals)


def _compute_max_correlations(windows: Floats) -> Floats:
    """Return each channel's largest correlation with another in which it has a sufficient field."""
    products = np.abs(np.tensordot(windows, windows, ((1, 2), (1, 2))))
    powers = products.diagonal() + 1e-300
    correlations = products / np.sqrt(powers[:, None]) / np.sqrt(powers)
    np.fill_diagonal(correlations, 0)
    return np.asarray(np.max(correlations * (products > MIN_FIELD_RATIO * powers[:, None]), axis=1))


def _select_salient_windows(windows: Floats, has_high_residual: Booleans) -> Booleans:
    """Among the windows with a high residual, keep those that are large, abrupt or sustained."""
    if not has_high_residual.any():
        return has_high_residual
    rereferenced = windows - np.median(windows, axis=0)
    power = _compute_window_power(rereferenced)
    time_series = rereferenced.reshape(len(windows), -1)
    typical = np.median(_compute_moving_sum(power, CONTEXT_WINDOWS), axis=0) / (
        2 * CONTEXT_WINDOWS + 1
    )
    # An electrode pop's step falls within one decimated sample, so the difference spans two.
    steps = (
        np.pad(time_series[:, 2:] - time_series[:, :-2], ((0, 0), (1, 1))).reshape(windows.shape)
        ** 2
    )
    threshold = np.where(
        _compute_moving_sum(has_high_residual, DECAY_WINDOWS) > DECAY_WINDOWS,
        SUSTAINED_POWER_RATIO,
        BRIEF_POWER_RATIO,
    )
    return np.asarray(
        has_high_residual
        & ((power > threshold * typical) | (steps.max(2) > STEP_POWER_RATIO * typical))
    )


def _is_oscillatory(channel_signal: Floats) -> Booleans:
    """Mark the windows around which a channel oscillates, as in an alpha burst."""
    padded = np.pad(channel_signal.ravel(), (0, WINDOW_SAMPLES))
    shifted = np.array([padded[lag : lag + channel_signal.size] for lag in range(WINDOW_SAMPLES)])
    autocovariance = _compute_moving_sum(
        np.einsum(
            "lct,ct->lc", shifted.reshape(WINDOW_SAMPLES, -1, WINDOW_SAMPLES), channel_signal
        ),
        CONTEXT_WINDOWS,
    )
    is_oscillatory: Booleans = autocovariance.min(0) < -0.7 * autocovariance[0]
    return is_oscillatory


def _has_field(channel_signal: Floats, others: Floats) -> Booleans:
    """Mark the windows around which another channel correlates with this one at a sufficient
    amplitude.
    """
    covariance = np.abs(
        _compute_moving_sum(
            np.einsum("jct,ct->jc", others, channel_signal) / WINDOW_SAMPLES, CONTEXT_WINDOWS
        )
    )
    power = _compute_moving_sum(_compute_window_power(channel_signal), CONTEXT_WINDOWS)
    powers = _compute_moving_sum(_compute_window_power(others), CONTEXT_WINDOWS)
    return np.asarray(
        ((covariance**2 > 0.5 * power * powers) & (covariance > MIN_FIELD_RATIO * power)).any(0)
    )


def _extend_detections(is_detected: Booleans, is_decaying: Booleans) -> Booleans:
    """Extend detections through their decay, across gaps of one window, and then by one more
    window.
    """
    is_decaying = _compute_moving_sum(is_decaying, 1) > 0
    for _ in range(DECAY_WINDOWS):
        is_detected = is_detected | (is_decaying & (_compute_moving_sum(is_detected, 1) > 0))
    return _compute_moving_sum(is_detected, 1) > 0


def _compute_window_power(windows: Floats) -> Floats:
    return np.asarray(np.einsum("...t,...t->...", windows, windows) / WINDOW_SAMPLES)


def _compute_moving_sum(values: Floats | Booleans, radius: int) -> Floats:
    """Sum each window with those within `radius` of it."""
    total = values.astype(np.float64)
    for shift in range(1, radius + 1):
        total[..., shift:] += values[..., :-shift]
        total[..., :-shift] += values[..., shift:]
    return total
