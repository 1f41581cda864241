"""The Kalman smoother, against the dense Gaussian posterior."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamica.ica.tracking.kalman import compute_evidence, smooth_series


def compute_prior_covariance(length, prior):
    times = np.arange(length)
    second_differences = np.maximum(times[:, None] - np.arange(length), 0)
    second_differences = second_differences * (second_differences - 1) / 2
    spread = np.append(prior[1], np.full(length - 1, prior[2]))
    return (
        1e6 + prior[0] * np.outer(times, times) + second_differences * spread @ second_differences.T
    )


@given(seed=st.integers(0, 999), length=st.integers(4, 30))
def test_smoother_equals_gaussian_posterior(seed, length):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=length)
    variances = rng.uniform(0.5, 2, length)
    prior = 10 ** rng.uniform(-4, 0, 3)
    signal = compute_prior_covariance(length, prior)
    total = signal + np.diag(variances)
    hat = signal @ np.linalg.inv(total)
    arguments = [x[:, None] for x in (values, variances, prior)]

    levels, leverage = smooth_series(*arguments)

    np.testing.assert_allclose(levels[:, 0], hat @ values, atol=1e-2)
    np.testing.assert_allclose(leverage[:, 0], hat.diagonal(), atol=1e-2)
    expected = values @ np.linalg.solve(total, values), np.linalg.slogdet(total)[1]
    np.testing.assert_allclose(compute_evidence(*arguments)[:, 0], expected, rtol=1e-4)


def test_smoother_ignores_missing_value():
    values = np.array([[1.0], [99.0], [3.0]])
    variances = np.array([[1.0], [np.inf], [1.0]])

    levels, leverage = smooth_series(values, variances, np.zeros((3, 1)))

    np.testing.assert_allclose(levels, 2, atol=1e-4)
    np.testing.assert_allclose(leverage[:, 0], [0.5, 0, 0.5], atol=1e-4)
