"""The EEG simulator."""

import numpy as np
import pytest

from streamica.simulate import simulate_eeg


def test_simulate_eeg_truth_explains_the_recording():
    truth = simulate_eeg(seconds=20, n_channels=12, drift=0)

    noise = truth.raw.get_data() - truth.mixing @ truth.sources

    np.testing.assert_allclose(truth.sources.std(axis=1), 1)
    assert noise.std() < 0.2e-6


def test_simulate_eeg_same_seed_is_reproducible():
    first, same, other = (simulate_eeg(seconds=5, rng=seed).raw.get_data() for seed in (1, 1, 2))

    assert np.array_equal(first, same)
    assert not np.allclose(first, other)


def test_simulate_eeg_adds_only_selected_artifacts():
    assert set(simulate_eeg(seconds=5, artifacts=["ecg"]).labels) == {"", "ecg"}


@pytest.mark.parametrize(
    "options",
    [{"n_channels": 1}, {"n_channels": 65}, {"artifacts": ["sweat"]}, {"seconds": 0}, {"rate": 0}],
)
def test_simulate_eeg_invalid_parameter_is_refused(options):
    with pytest.raises(ValueError, match="Cannot simulate"):
        simulate_eeg(**options)
