"""Screening for channels that are bad throughout, and the fit of the residual filter for the
others.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamica.ica.arrays import Booleans, Floats
from streamica.ica.sampling import sample_windows
from streamica.preprocess.bad_channels import detection
from streamica.preprocess.bad_channels.detection import (
    HEAD_SENSOR_TYPES,
    MIN_CHANNELS,
    WINDOW_SAMPLES,
    AnalysisWindows,
)
from streamica.preprocess.intervals import ExclusionReason
from streamica.preprocess.signal import Signal

EXCERPT_COUNT = 16
WINDOWS_PER_EXCERPT = 32
MIN_WINDOW_COUNT = 32
# A higher one removes too much of the band in which artifacts are detected.
MAX_HIGHPASS_HZ = 4.0


@dataclass(frozen=True)
class Screening:
    """For each channel of a signal: why it is bad, or "", and its row of the residual filter."""

    reasons: NDArray[np.str_]
    residual_filter: Floats


def screen_channels(signal: Signal) -> Screening | None:
    """Return None if the channels cannot be predicted from each other."""
    channel_types = np.array(
        [signal.recording.channels[index].channel_type for index in signal.channel_indices]
    )
    reasons = np.full(len(channel_types), "", object)
    residual_filter = np.zeros((len(channel_types), len(channel_types)))
    screened_types = [
        channel_type
        for channel_type in HEAD_SENSOR_TYPES
        if (channel_types == channel_type).sum() >= MIN_CHANNELS
    ]
    if screened_types and 0 < signal.band.highpass <= MAX_HIGHPASS_HZ:
        windows = _read_analysis_windows(signal)
        for channel_type in screened_types:
            indices = np.flatnonzero(channel_types == channel_type)
            if windows.shape[1] >= max(MIN_WINDOW_COUNT, 2 * len(indices) / WINDOW_SAMPLES):
                screening = _screen_sensor_type(
                    windows[indices], is_referenced=channel_type == "eeg"
                )
                reasons[indices] = screening.reasons
                residual_filter[np.ix_(indices, indices)] = screening.residual_filter
    return Screening(reasons.astype(str), residual_filter) if residual_filter.any() else None


def _screen_sensor_type(windows: Floats, *, is_referenced: bool) -> Screening:
    def fit_filter(is_good: Booleans) -> Floats:
        residual_filter = np.zeros((len(windows), len(windows)))
        residual_filter[np.ix_(is_good, is_good)] = detection.fit_residual_filter(
            windows[is_good], is_referenced=is_referenced
        )
        return residual_filter

    is_good = ~detection.find_uncorrelated_channels(windows)
    is_bad = np.zeros(windows.shape[:2], bool)
    is_bad[is_good] = detection.find_bad_windows(
        windows[is_good], fit_filter(is_good)[np.ix_(is_good, is_good)]
    )
    # The fit excludes every window with a bad channel, so at least 40% must remain.
    while is_bad[is_good].any(0).mean() > 0.6:
        is_good[np.where(is_good, is_bad.sum(1), 0).argmax()] = False
    amplitudes = np.abs(windows).mean((1, 2))
    reasons = np.where(
        is_good, "", np.where(amplitudes < np.median(amplitudes) / 2, "no contact", "noisy")
    )
    return Screening(reasons, fit_filter(is_good))


def _read_analysis_windows(signal: Signal) -> Floats:
    """Return analysis windows from the whole recording in which every channel was measured."""
    sampling_rate = signal.recording.sampling_rate or 1
    length = signal.recording.n_samples
    width = WINDOWS_PER_EXCERPT * detection.compute_window_width(sampling_rate)
    # Wider excerpts avoid reading their margins twice.
    if length < 2 * EXCERPT_COUNT * width:
        width *= 4
    padded_length = -(-length // width) * width
    sample = []
    for start in sample_windows(0, padded_length, width=width, max_count=EXCERPT_COUNT).tolist():
        chunk = signal.read(start, min(start + width, length))
        excluded = chunk.excluded_intervals
        invalid = excluded[excluded.reasons != ExclusionReason.TRANSIENT]
        is_invalid = invalid.count_coverage(chunk.values.shape[1]).astype(np.float32)
        is_complete = ~AnalysisWindows.from_signal(
            is_invalid[None], start, sampling_rate
        ).values.any((0, 2))
        sample.append(
            AnalysisWindows.from_signal(chunk.values, start, sampling_rate).values[:, is_complete]
        )
    return np.concatenate(sample, axis=1)
