"""The ridge interpolator on singular and nearly singular channel covariances."""

import mne
import numpy as np
import pytest

from streamica.preprocess.bad_channels.interpolation import (
    compute_spline_kernel,
    find_average_referenced,
    fit_interpolation_weights,
    fit_weights_from_mixing,
    read_validation_samples,
)

N_CHANNELS = 16
IS_MISSING = np.arange(N_CHANNELS) == 0


@pytest.fixture
def mixing(rng):
    """Six shared sources, and sensor noise of 1% of a channel's variance."""
    shared = 1 + rng.normal(size=(N_CHANNELS, 6))
    return np.hstack([shared, 0.35 * np.eye(N_CHANNELS)])


def draw_samples(rng, mixing):
    return mixing @ rng.normal(size=(mixing.shape[1], 400))


def compute_relative_error(mixing, samples, expected):
    weights = fit_weights_from_mixing(mixing, IS_MISSING, samples, ["eeg"] * N_CHANNELS)
    return np.mean((weights @ samples - expected) ** 2) / np.mean(expected**2)


def test_fit_weights_redundant_channel_is_recovered_exactly(rng):
    mixing = 1 + rng.normal(size=(N_CHANNELS, N_CHANNELS - 1))
    samples = draw_samples(rng, mixing)

    assert compute_relative_error(mixing, samples, samples[0]) < 1e-4


def test_fit_weights_bridged_channels_that_diverge_add_no_noise(rng, mixing):
    mixing[2] = mixing[1] + 3e-4 * rng.normal(size=mixing.shape[1])
    samples = draw_samples(rng, mixing)
    samples[2] += 0.5 * rng.normal(size=samples.shape[1])
    unregularized = mixing[0] @ np.linalg.pinv(mixing[1:]) @ samples[1:]
    assert np.var(unregularized) > 20 * np.var(samples[0])

    assert compute_relative_error(mixing, samples, samples[0]) < 0.1


def test_fit_weights_duplicated_channels_share_their_weight(rng, mixing):
    mixing[2] = mixing[1]
    samples = draw_samples(rng, mixing)

    weights = fit_weights_from_mixing(mixing, IS_MISSING, samples, ["eeg"] * N_CHANNELS)

    assert weights[0, 1] == pytest.approx(weights[0, 2], abs=1e-3)
    assert compute_relative_error(mixing, samples, samples[0]) < 0.1


def test_fit_weights_average_reference_does_not_reproduce_the_artifact(rng, mixing):
    mixing -= mixing.mean(axis=0)
    samples = draw_samples(rng, mixing)
    artifact = 30 * rng.normal(size=samples.shape[1])
    samples -= artifact / N_CHANNELS
    expected = samples[0].copy()
    samples[0] += artifact

    assert compute_relative_error(mixing, samples, expected) < 0.1


def test_fit_weights_is_invariant_to_channel_units(rng, mixing):
    samples = draw_samples(rng, mixing)
    units = 10.0 ** rng.integers(-13, 3, size=(N_CHANNELS, 1))
    covariance = mixing @ mixing.T

    scaled = fit_interpolation_weights(covariance * units * units.T, IS_MISSING, samples * units)

    expected = fit_interpolation_weights(covariance, IS_MISSING, samples)
    np.testing.assert_allclose(scaled * units.T / units[0], expected, atol=1e-8)


@pytest.mark.parametrize("value", [0, np.nan])
def test_fit_weights_without_validation_samples_are_finite(mixing, value):
    weights = fit_interpolation_weights(
        mixing @ mixing.T, IS_MISSING, np.full((N_CHANNELS, 9), value)
    )

    assert np.isfinite(weights).all()


def test_find_average_referenced_marks_only_referenced_eeg(mixing):
    channel_types = ["eeg"] * 12 + ["mag"] * 4
    assert not find_average_referenced(mixing @ mixing.T, channel_types).any()

    mixing[:12] -= mixing[:12].mean(axis=0)

    assert find_average_referenced(mixing @ mixing.T, channel_types).sum() == 12


def test_spline_kernel_interpolates_a_smooth_field_as_mne_does(rng):
    info = mne.create_info(mne.channels.make_standard_montage("biosemi32").ch_names, 100, "eeg")
    info.set_montage("biosemi32")
    positions = np.array([channel["loc"][:3] for channel in info["chs"]])
    samples = positions @ rng.normal(size=(3, 200)) + rng.normal(size=200)
    raw = mne.io.RawArray(samples.copy(), info, verbose="error")
    raw.info["bads"] = raw.ch_names[:1]
    expected = raw.interpolate_bads(verbose="error").get_data()[0]

    weights = fit_interpolation_weights(
        compute_spline_kernel(positions), np.arange(32) == 0, samples, common_mode=np.ones(32, bool)
    )

    np.testing.assert_allclose(weights[0] @ samples, expected, atol=5e-3)


@pytest.mark.parametrize("length", [1, 700, 1_000_000])
def test_read_validation_samples_is_bounded_and_stays_within_the_interval(length):
    def read_samples(start, stop):
        assert 50 <= start < stop <= 50 + length
        return np.arange(start, stop, dtype=float)[None]

    samples = read_validation_samples(read_samples, 50, 50 + length)

    assert samples.shape == (1, min(length, 4096))
    assert samples.mean() == pytest.approx(0)
