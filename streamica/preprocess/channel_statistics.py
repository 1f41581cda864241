"""Estimation of the preprocessing parameters from a bounded sample of the whole recording."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from streamica.errors import InvalidOptionError, UnusableRecordingError
from streamica.ica.arrays import Booleans, Floats, Integers
from streamica.ica.outliers import (
    compute_transient_threshold,
    estimate_robust_scaling,
    find_padding,
)
from streamica.ica.whitening import needs_float64
from streamica.preprocess.channel_screening import screen_channels
from streamica.preprocess.filters import FilterBand
from streamica.preprocess.intervals import Intervals
from streamica.preprocess.invalid_samples import MIN_FLATLINE_SAMPLES, find_flatlines
from streamica.preprocess.preprocessing import Preprocessing
from streamica.preprocess.signal import Signal, read_channels
from streamica_storage.recording import Channel, Recording
from streamica_storage.recording.channels import is_electrophysiology

Frequency = float | Literal["auto"]

WINDOW_COUNT = 12
MAX_WINDOW_SAMPLES = 2048
MAX_SAMPLE_ELEMENTS = 2**23
MAX_WINDOW_COUNT = 4096
STATISTICS_SAMPLES = 8192  # From which scales and thresholds are estimated.
DEFAULT_HIGHPASS_HZ = 1.0
# At a lower sampling rate, the content below 1 Hz is the signal.
MIN_SAMPLING_RATE_HZ = 20.0
LINE_FREQUENCIES_HZ = (50.0, 60.0)
# With more channels, the few components of line noise cost little.
MAX_CHANNELS_FOR_WEAK_NOTCH = 40
MAX_FILTER_ELEMENTS = 2**26


@dataclass(frozen=True)
class ChannelStatistics:
    """What a fit needs to know of the channels in advance.

    Attributes
    ----------
    bad_indices : the channels that are omitted, because they hold no signal most of the time
    bad_reasons : for each of those: ``flat``, ``noisy`` or ``no contact``
    quantization_steps : the resolution of each separated channel's format
    usable_fraction : the fraction of the sampled time that can be fitted
    """

    preprocessing: Preprocessing
    bad_indices: Integers
    bad_reasons: NDArray[np.str_]
    quantization_steps: Floats
    usable_fraction: float


@dataclass(frozen=True)
class _Window:
    file_index: int
    raw: Floats
    is_present: Booleans


def estimate_preprocessing(
    recording: Recording,
    channel_indices: Sequence[int],
    *,
    highpass: Frequency,
    notch: Frequency,
    omit_bad_channels: bool,
    lowpass: float = 0,
) -> ChannelStatistics:
    windows, valid_fraction = _read_windows(recording, channel_indices)
    is_present = np.hstack([window.is_present for window in windows])
    is_retained = _select_present_channels(is_present)
    # Channels that alternate, as the tracks of an audio file may, are silent and not dead.
    n_active = is_present.any(1).sum()
    overlap_fraction = np.mean(is_present.sum(0) > 1)
    if allows_flatlines := 2 * is_retained.sum() < n_active or (
        n_active > 1 and overlap_fraction < 0.02
    ):
        is_retained = is_present.sum(1) > 0
        windows = [
            replace(window, is_present=np.isfinite(window.raw) & window.is_present.any(0))
            for window in windows
        ]
    is_retained |= not omit_bad_channels
    if omit_bad_channels and is_retained.sum() < 2:
        raise UnusableRecordingError(
            f"All of {recording.name}'s channels but one are flat or empty, and at least two "
            "are needed. Check the recording, or choose others with --channels."
        )
    channels = [recording.channels[index] for index in np.array(channel_indices)[is_retained]]
    windows = [
        _Window(window.file_index, window.raw[is_retained], window.is_present[is_retained])
        for window in windows
    ]
    centres = _compute_file_medians(windows, len(recording.source_files))
    filter_sample = cache(partial(_filter_sample, windows, centres, recording.sampling_rate or 1))
    band = _choose_band(recording, channels, highpass, notch, lowpass, filter_sample)
    sample = filter_sample(band)
    scaling = estimate_robust_scaling(filter_sample(band))
    magnitudes = np.abs(centres).max(0) + estimate_robust_scaling(filter_sample(FilterBand())).scale
    is_present = np.hstack([window.is_present for window in windows])
    preprocessing = Preprocessing(
        channel_indices=np.array(channel_indices)[is_retained],
        offsets=centres,
        band=band,
        allows_flatlines=bool(allows_flatlines),
        scales=scaling.scale,
        transient_thresholds=compute_transient_threshold(sample, scaling) * scaling.scale,
        dither=_find_dither_steps(windows),
        residual_filter=np.empty((0, len(channels))),
        needs_float64=needs_float64(np.atleast_2d(np.cov(sample.astype(np.float64), bias=True))),
    )
    statistics = ChannelStatistics(
        preprocessing,
        bad_indices=np.array(channel_indices)[~is_retained],
        bad_reasons=np.full((~is_retained).sum(), "flat"),
        quantization_steps=np.maximum(
            [channel.quantization_step for channel in channels],
            np.finfo(windows[0].raw.dtype).eps * magnitudes,
        ),
        usable_fraction=valid_fraction * float(is_present.all(0).sum() / is_present.any(0).sum()),
    )
    return _apply_screening(statistics, recording, omit_bad_channels=omit_bad_channels)


def _apply_screening(
    statistics: ChannelStatistics, recording: Recording, *, omit_bad_channels: bool
) -> ChannelStatistics:
    """Add the residual filter, and optionally omit the channels that are bad most of the time."""
    if not (screening := screen_channels(Signal(recording, statistics.preprocessing))):
        return statistics
    is_retained = (screening.reasons == "") | (not omit_bad_channels)
    return replace(
        statistics,
        preprocessing=replace(
            statistics.preprocessing, residual_filter=screening.residual_filter
        ).select_channels(is_retained),
        bad_indices=np.append(
            statistics.bad_indices, statistics.preprocessing.channel_indices[~is_retained]
        ),
        bad_reasons=np.append(statistics.bad_reasons, screening.reasons[~is_retained]),
        quantization_steps=statistics.quantization_steps[is_retained],
    )


def _read_windows(
    recording: Recording, channel_indices: Sequence[int]
) -> tuple[list[_Window], float]:
    """Return windows that hold signal, and their fraction. Among gaps, sample more densely."""
    count = WINDOW_COUNT
    total = recording.n_samples
    steps = np.array([recording.channels[index].quantization_step for index in channel_indices])
    while True:
        windows = []
        n_read = 0
        for file_index, start, stop in _place_windows(recording, count):
            raw = read_channels(recording, channel_indices, start, stop)
            is_present = np.isfinite(raw) & ~find_padding(raw, steps)
            for first, last, channel in find_flatlines(raw):
                is_present[channel, first:last] = False
            n_read += stop - start
            if is_present.any():
                windows.append(_Window(file_index, raw.copy(), is_present))
        n_valid = sum(int(window.is_present.any(0).sum()) for window in windows)
        if 4 * len(windows) >= WINDOW_COUNT or n_read >= total or count >= MAX_WINDOW_COUNT:
            break
        count *= 4
    if not windows:
        raise UnusableRecordingError(
            f"{recording.name} holds no signal: its samples are missing, zero or constant. "
            "Check that it was recorded and saved whole."
        )
    return windows, n_valid / n_read


def _place_windows(recording: Recording, count: int) -> list[tuple[int, int, int]]:
    """Spread windows evenly, at least one in each file. A short file is covered completely."""
    width = int(
        np.clip(
            MAX_SAMPLE_ELEMENTS
            // len(recording.channels)
            // max(len(recording.source_files), WINDOW_COUNT),
            2 * MIN_FLATLINE_SAMPLES,
            MAX_WINDOW_SAMPLES,
        )
    )
    windows = []
    for file_index, source_file in enumerate(recording.source_files):
        length = source_file.stop - source_file.start
        n_windows = int(np.clip(count * length // recording.n_samples, 1, -(-length // width)))
        for low, high in pairwise(
            (source_file.start + np.arange(n_windows + 1) * length // n_windows).tolist()
        ):
            start = max((low + high - width) // 2, low)
            windows.append((file_index, start, min(start + width, high)))
    return windows


def _select_present_channels(is_present: Booleans) -> Booleans:
    """Omit channels that are mostly absent, and more until the rest are present together 10% of the
    time.
    """
    is_present = is_present[:, is_present.any(0)]
    fractions = is_present.mean(1)
    changes = np.diff(is_present).sum(1)
    # An intermittent channel would put gaps in every component, but one that dies can be
    # interpolated.
    is_retained: Booleans = fractions >= np.where(
        changes * MIN_FLATLINE_SAMPLES > is_present.shape[1], 0.75, 0.25
    )
    while is_retained.any() and is_present[is_retained].all(0).mean() < 0.1:
        is_retained[np.where(is_retained, fractions, np.inf).argmin()] = False
    return is_retained


def _find_dither_steps(windows: Sequence[_Window]) -> Floats:
    """Return the quantization step of each channel whose values span only a few steps; else 0."""
    window = max(windows, key=lambda window: window.is_present.sum())
    steps = np.zeros(len(window.raw))
    for channel, (samples, is_present) in enumerate(
        zip(window.raw, window.is_present, strict=True)
    ):
        values = samples[is_present]
        gaps = np.diff(np.unique(values))
        if 0 < 20 * len(gaps) < len(values) and values.std() < 1.7 * np.median(gaps):
            steps[channel] = np.median(gaps)
    return steps


def _compute_file_medians(windows: Sequence[_Window], n_files: int) -> Floats:
    """Return each file's channel medians. Where a file lacks a channel, the other files' median is
    used.
    """
    by_file: dict[int, list[Floats]] = {}
    for window in windows:
        by_file.setdefault(window.file_index, []).append(
            np.where(window.is_present, window.raw, np.nan)
        )
    centres = np.full((n_files, len(windows[0].raw)), np.nan)
    for file, values in by_file.items():
        centres[file] = _compute_medians(np.hstack(values))
    return np.where(np.isnan(centres), np.nan_to_num(_compute_medians(centres.T)), centres)


def _compute_medians(values: Floats) -> Floats:
    """Return the median of each row's finite values, from a bounded sample of them."""
    ordered = np.sort(values[:, :: -(-values.shape[1] // STATISTICS_SAMPLES)])
    medians: Floats = ordered[np.arange(len(values)), np.isfinite(ordered).sum(1) // 2]
    return medians


def _filter_sample(
    windows: Sequence[_Window], centres: Floats, sampling_rate: float, band: FilterBand
) -> Floats:
    """Return filtered samples from all windows, with zeros where a channel is absent."""
    stride = (
        -(-sum(int(window.is_present.any(0).sum()) for window in windows) // STATISTICS_SAMPLES) | 1
    )
    chunks = []
    for window in windows:
        values = window.raw - centres[window.file_index, :, None].astype(window.raw.dtype)
        is_present = window.is_present
        if band:
            edges = np.union1d(
                Intervals.from_mask(is_present.sum(0) == is_present.any(1).sum()).bounds,
                [0, values.shape[1]],
            )
            values = band.apply_filter(values, sampling_rate, edges)
        times = np.flatnonzero(is_present.any(0))[::stride]
        values = values.take(times, axis=1)
        chunks.append(np.where(is_present[:, times] & np.isfinite(values), values, 0))
    return np.hstack(chunks).astype(np.float32)


def _choose_band(
    recording: Recording,
    channels: Sequence[Channel],
    highpass: Frequency,
    notch: Frequency,
    lowpass: float,
    filter_sample: Callable[[FilterBand], Floats],
) -> FilterBand:
    """Resolve the ``auto`` filters by the fraction of the sample's power that each would remove."""
    sampling_rate = recording.sampling_rate or 0
    is_electrophysiological = is_electrophysiology(channels)
    requested = FilterBand(*(0.0 if f == "auto" else f for f in (highpass, notch, lowpass)))
    _validate_band(recording, requested)

    def removes_most_power(candidate: FilterBand, before: FilterBand) -> bool:
        remaining, original = (
            estimate_robust_scaling(filter_sample(band)).scale for band in (candidate, before)
        )
        return bool(np.median(remaining / original) ** 2 < 0.5)

    band = requested
    default = replace(requested, highpass=DEFAULT_HIGHPASS_HZ)
    allows_highpass = (
        sampling_rate >= MIN_SAMPLING_RATE_HZ and not 0 < lowpass <= 2 * DEFAULT_HIGHPASS_HZ
    )
    if (
        highpass == "auto"
        and allows_highpass
        and (is_electrophysiological or removes_most_power(default, band))
    ):
        band = default
    if notch == "auto" and band.highpass and is_electrophysiological:
        notched = (
            replace(band, notch=line_frequency)
            for line_frequency in LINE_FREQUENCIES_HZ
            if line_frequency + 2 < sampling_rate / 2
        )
        justified = (
            candidate
            for candidate in notched
            if removes_most_power(candidate, band)
            or _has_high_rank_line_noise(filter_sample(candidate), filter_sample(band))
        )
        band = next(justified, band)
    return band


def _has_high_rank_line_noise(notched: Floats, unfiltered: Floats) -> bool:
    """Whether line noise would dominate at least two components, and a tenth of all."""
    n_channels = len(unfiltered)
    scales = unfiltered.std(1, keepdims=True) + 1e-30
    if n_channels > MAX_CHANNELS_FOR_WEAK_NOTCH or unfiltered.shape[1] < 20 * n_channels:
        return False
    line_covariance, total_covariance = (
        np.atleast_2d(np.cov(samples / scales)) for samples in (unfiltered - notched, unfiltered)
    )
    fractions = np.linalg.eigvals(
        np.linalg.pinv(total_covariance, 1e-8, hermitian=True) @ line_covariance
    ).real
    return bool(np.sum(fractions > 0.5) >= max(2, n_channels / 10))


def _validate_band(recording: Recording, band: FilterBand) -> None:
    if not band:
        return
    highest = max(band.highpass, band.notch, band.lowpass)
    sampling_rate = recording.sampling_rate
    subject = f"A filter at {highest:g} Hz is impossible for {recording.name}"
    if not sampling_rate:
        raise InvalidOptionError(f"{subject}, which states no sampling rate. Give it with --rate.")
    if highest >= sampling_rate / 2:
        raise InvalidOptionError(f"{subject}. Stay below half its rate, {sampling_rate / 2:g} Hz.")
    if 0 < band.lowpass <= band.highpass:
        raise InvalidOptionError(f"{subject}. Give a low-pass above the high-pass.")
    if (
        min(band.compute_settling_samples(sampling_rate), recording.n_samples)
        * len(recording.channels)
        > MAX_FILTER_ELEMENTS
    ):
        lowest = (
            FilterBand(1.0).compute_settling_samples(sampling_rate)
            * len(recording.channels)
            / MAX_FILTER_ELEMENTS
        )
        raise InvalidOptionError(
            f"A high-pass so low would not fit in memory for {recording.name}. "
            f"Give more than {lowest:.2g} Hz, or 0."
        )
