"""Cleaning never adds much power to a channel, and a right correction is left as it is."""

import lzma

import mne
import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt

import streamica
from streamica.artifacts.removal.power_limiter import PowerLimiter
from streamica.preprocess.intervals import Intervals
from streamica.simulate import simulate_eeg

SAMPLING_RATE = 200
NO_INTERPOLATION = Intervals.from_bounds()


def limit_power(measured, cleaned, interpolated=NO_INTERPOLATION, *, preserves_mean=False):
    limiter = PowerLimiter(
        channel_indices=np.arange(len(measured)),
        sampling_rate=SAMPLING_RATE,
        is_eeg=True,
        preserves_mean=preserves_mean,
    )
    limited = cleaned.copy()
    limiter.limit(measured, limited, interpolated, 0)
    return limited


def compute_max_power_gain(measured, cleaned, sampling_rate):
    """Compare each channel's second with the larger of its input and the input's medians."""
    sections = butter(2, [1, 40], "bandpass", fs=sampling_rate, output="sos")
    filtered = sosfiltfilt(sections, [measured, cleaned])
    n_seconds = measured.shape[1] // sampling_rate
    seconds = filtered[..., : n_seconds * sampling_rate].reshape(2, len(measured), n_seconds, -1)
    before, after = np.mean(seconds**2, axis=-1)
    floor = np.maximum(np.median(before, axis=1, keepdims=True), np.median(before, axis=0))
    return np.max(after / np.maximum(before, floor))


@pytest.fixture
def brain(rng):
    return rng.normal(size=(8, 20 * SAMPLING_RATE)).astype(np.float32)


@pytest.fixture
def transient(brain):
    waveform = np.zeros(brain.shape[1], np.float32)
    waveform[2000:2060] = 30 * np.hanning(60)
    return waveform


def test_limit_correct_subtraction_is_unchanged(brain, transient):
    measured = brain + np.outer(np.linspace(1, 0, 8) ** 3, transient).astype(np.float32)

    np.testing.assert_array_equal(limit_power(measured, brain), brain)


@pytest.mark.parametrize("channels", [[3], list(range(8))], ids=["one channel", "common mode"])
def test_limit_injected_transient_is_removed(brain, transient, channels):
    cleaned = brain.copy()
    cleaned[channels] += transient
    assert compute_max_power_gain(brain, cleaned, SAMPLING_RATE) > 100

    limited = limit_power(brain, cleaned)

    assert compute_max_power_gain(brain, limited, SAMPLING_RATE) < 4
    np.testing.assert_array_equal(limited[:, :1500], cleaned[:, :1500])


def test_limit_average_reference_stays_true(brain, transient):
    brain -= brain.mean(axis=0)
    cleaned = brain + np.outer(np.eye(8)[3] - 1 / 8, transient).astype(np.float32)

    limited = limit_power(brain, cleaned, preserves_mean=True)

    np.testing.assert_allclose(limited.mean(axis=0), 0, atol=1e-5)


def test_limit_prediction_of_a_dead_channel_is_unchanged(brain):
    brain[3] *= 5
    measured = brain.copy()
    measured[3] = 0

    limited = limit_power(measured, brain, Intervals.from_bounds([0, brain.shape[1]], channels=3))

    np.testing.assert_array_equal(limited, brain)


@pytest.mark.parametrize("montage", ["bridged", "duplicated", "average-referenced"])
def test_clean_dead_channel_in_singular_montage_adds_no_power(rng, montage):
    raw = simulate_eeg(seconds=60, rate=SAMPLING_RATE, n_channels=19, artifacts=["eog"]).raw
    samples = raw.get_data()
    expected = samples[15, 5000:5600] - samples[:, 5000:5600].mean(axis=0) * ("average" in montage)
    samples[15, 4900:5700] = samples[15, 4899]
    if montage == "average-referenced":
        samples[15, 4900:5700] += rng.normal(0, 3e-4, 800)
        samples -= samples.mean(axis=0)
    else:
        samples[3] = samples[2] + rng.normal(0, 2e-8 * (montage == "bridged"), raw.n_times)
        samples[3, 5200:5300] += rng.normal(0, 2e-6 * (montage == "bridged"), 100)
    raw = mne.io.RawArray(samples, raw.info, verbose="error")

    cleaned = streamica.clean(streamica.separate(raw), drop="channel")

    assert f"repaired {raw.ch_names[15]}" in cleaned.annotations.description
    assert np.std(cleaned.get_data()[15, 5000:5600]) < 3 * np.std(expected)
    assert compute_max_power_gain(samples, cleaned.get_data(), SAMPLING_RATE) < 4


def test_clean_real_eeg_with_bridged_electrodes_adds_no_power(recordings, tmp_path):
    path = tmp_path / "S020R04.edf"
    path.write_bytes(lzma.decompress((recordings / "cohort/S020R04.edf.xz").read_bytes()))
    raw = mne.io.read_raw(path, preload=True, verbose="error")

    cleaned = streamica.clean(streamica.separate(raw), drop="artifacts").get_data()

    assert np.abs(cleaned).max() < 1.5 * np.abs(raw.get_data()).max()
    assert compute_max_power_gain(raw.get_data(), cleaned, 160) < 4
