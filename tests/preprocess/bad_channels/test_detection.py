"""The detector of bad channels, on a smooth random field of 16 sensors."""

import numpy as np
import pytest

from streamica.preprocess.bad_channels.detection import (
    AnalysisWindows,
    detect_bad_intervals,
    find_uncorrelated_channels,
    fit_residual_filter,
)

SAMPLING_RATE = 128
N_CHANNELS = 16
EVENT = slice(20 * SAMPLING_RATE, 23 * SAMPLING_RATE)


def create_field(centre):
    return np.exp(-(((np.arange(N_CHANNELS) - centre) / 4) ** 2))


@pytest.fixture
def signal(rng):
    mixing = np.column_stack([create_field(centre) for centre in range(0, N_CHANNELS, 3)])
    sources = rng.normal(size=(mixing.shape[1], 60 * SAMPLING_RATE))
    return mixing @ sources + 0.05 * rng.normal(size=(N_CHANNELS, sources.shape[1]))


def split_windows(signal):
    return AnalysisWindows.from_signal(signal, 0, SAMPLING_RATE).values


def detect(signal, start=0):
    residual_filter = fit_residual_filter(split_windows(signal), is_referenced=False)
    return detect_bad_intervals(signal[:, start:], start, SAMPLING_RATE, residual_filter)


def test_detect_bad_intervals_intact_signal_has_none(signal):
    assert not detect(signal)


@pytest.mark.parametrize("noise_amplitude", [30, 0.001])
def test_detect_bad_intervals_locates_noise_and_lost_contact(signal, rng, noise_amplitude):
    signal[5, EVENT] = noise_amplitude * rng.normal(size=3 * SAMPLING_RATE)

    ((start, stop, channel),) = detect(signal)

    assert channel == 5
    assert [start, stop] == pytest.approx([EVENT.start, EVENT.stop], abs=SAMPLING_RATE)


def test_detect_bad_intervals_ignores_large_event_with_a_field(signal, rng):
    field = np.zeros(N_CHANNELS)
    field[4:7] = 0.5, 1, 0.5
    signal[:, EVENT] += 30 * np.outer(field, rng.normal(size=3 * SAMPLING_RATE))

    assert not detect(signal)


def test_detect_bad_intervals_ignores_focal_oscillation(signal):
    signal[5, EVENT] += 30 * np.sin(2 * np.pi * 8 * np.arange(3 * SAMPLING_RATE) / SAMPLING_RATE)

    assert not detect(signal)


def test_detect_bad_intervals_is_independent_of_unit_and_read_start(signal, rng):
    signal[5, EVENT] = 30 * rng.normal(size=3 * SAMPLING_RATE)

    assert list(detect(1e-6 * signal, start=1001).shift(1001)) == list(detect(signal))


def test_find_uncorrelated_channels_marks_only_the_noise_channel(signal, rng):
    signal[9] = 10 * rng.normal(size=signal.shape[1])

    assert np.flatnonzero(find_uncorrelated_channels(split_windows(signal))).tolist() == [9]


def test_fit_residual_filter_is_zero_for_independent_channels(rng):
    windows = split_windows(rng.normal(size=(N_CHANNELS, 60 * SAMPLING_RATE)))

    assert not fit_residual_filter(windows, is_referenced=False).any()
