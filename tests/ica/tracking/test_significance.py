"""The F-test of tracking, and the estimation of a channel permutation."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from streamica.ica.tracking.channel_permutation import estimate_channel_order
from streamica.ica.tracking.significance import FALSE_POSITIVE_RATE, is_significant


@given(above=st.integers(1, 500), below=st.integers(1, 500), n_tests=st.integers(1, 50))
def test_is_significant_has_stated_false_positive_rate(above, below, n_tests):
    rare, common = stats.f.isf(FALSE_POSITIVE_RATE / n_tests * np.array([0.99, 1.01]), above, below)

    assert is_significant(rare, (above, below), n_tests=n_tests)
    assert not is_significant(common, (above, below), n_tests=n_tests)


@given(seed=st.integers(0, 999), n=st.integers(2, 24))
def test_estimate_channel_order_recovers_any_permutation(seed, n):
    rng = np.random.default_rng(seed)
    covariance = np.cov(rng.normal(size=(n, 2 * n)) * rng.uniform(1, 3, (n, 1)))
    order = rng.permutation(n)

    estimated_order = estimate_channel_order(covariance, covariance[np.ix_(order, order)])

    np.testing.assert_array_equal(estimated_order, order)
