"""Tiles, moments, whitening and score statistics, against plain NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamica.ica.density.scores import Scores
from streamica.ica.errors import DegenerateSignalError
from streamica.ica.geometry import apply_relative_update, compute_relative_update, match_components
from streamica.ica.kernels.score_grid import GRID_BIN_COUNT
from streamica.ica.kernels.score_statistics import accumulate_score_statistics, find_grid_bin
from streamica.ica.kernels.tiled_samples import ChannelScaling, TiledSamples
from streamica.ica.outliers import (
    compute_transient_threshold,
    estimate_robust_scaling,
    find_transients,
)
from streamica.ica.solver.gradient import Gradient
from streamica.ica.whitening import Moments, compute_whitening

generators = st.integers(0, 1000).map(np.random.default_rng)


def pack_signal(signal, **options):
    return TiledSamples.from_signal(signal, estimate_robust_scaling(signal), **options)


@given(generators, st.integers(1, 40), st.integers(5, 3000), st.sampled_from("CF"), st.booleans())
def test_score_statistics_match_numpy(rng, n, length, order, thinned):
    signal = np.asarray(100 + rng.laplace(size=(n, length)), order=order)
    times = np.arange(0, length, 1 + thinned)
    unmixing = rng.normal(size=(n, n)) / np.sqrt(2 * n)

    sums = accumulate_score_statistics(
        pack_signal(signal, sample_indices=times), unmixing, Scores.from_function(np.tanh, n).table
    )

    centred = signal[:, times] - signal[:, times].mean(1, keepdims=True)
    scores = np.tanh(unmixing @ centred)
    np.testing.assert_allclose(sums.cross_moment, scores @ centred.T / len(times), atol=3e-4)
    np.testing.assert_allclose(sums.mean_derivative, np.mean(1 - scores**2, 1), atol=1e-2)
    np.testing.assert_allclose(sums.bin_probabilities.sum(1), 1)


def test_score_statistics_are_independent_of_threads(rng):
    signal = rng.laplace(size=(5, 50_000))
    table = Scores.from_function(np.tanh, 5).table

    with ThreadPoolExecutor(3) as pool:
        threaded = accumulate_score_statistics(
            pack_signal(signal, map_function=pool.map), np.eye(5), table
        )

    np.testing.assert_allclose(
        threaded.cross_moment,
        accumulate_score_statistics(pack_signal(signal), np.eye(5), table).cross_moment,
        0,
        1e-6,
    )


@pytest.mark.parametrize("u", [np.nan, np.inf, -np.inf, 1e38, -1e38])
def test_score_table_lookup_stays_in_bounds(u):
    assert 0 <= find_grid_bin(np.float32(u)) < GRID_BIN_COUNT


@pytest.mark.parametrize("hold", [1, 20])
def test_effective_sample_size_falls_with_autocorrelation(rng, hold):
    signal = np.repeat(rng.laplace(size=(8, 80_000 // hold)), hold, axis=1) / 2**0.5

    gradient = Gradient(pack_signal(signal), np.eye(8), Scores.from_function(np.tanh, 8).table)

    assert gradient.n_effective == pytest.approx(80_000 / hold, rel=0.25)


@given(generators, st.integers(2, 998), st.sampled_from([0, 1e6]))
def test_moments_of_parts_sum_to_full_moments(rng, cut, offset):
    signal = offset + rng.normal(size=(3, 1000))
    units = ChannelScaling(np.full(3, offset), np.ones(3))

    first, second = (
        Moments.from_samples(TiledSamples.from_signal(part, units))
        for part in np.split(signal, [cut], 1)
    )

    np.testing.assert_allclose((first + second).mean, signal.mean(1), rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose((first + second).covariance, np.cov(signal, bias=True), atol=1e-5)


@given(generators, st.integers(1, 6))
def test_whitening_rank_is_unit_invariant(rng, rank):
    topographies = rng.normal(size=(9, rank)) * 10 ** rng.uniform(-13, 3, (9, 1))

    whitening = compute_whitening(topographies @ topographies.T)

    white = whitening.matrix @ topographies
    np.testing.assert_allclose(white @ white.T, np.eye(rank), atol=1e-8)
    np.testing.assert_allclose(
        whitening.matrix @ whitening.dewhitening_matrix, np.eye(rank), atol=1e-8
    )


def test_whitening_truncation_keeps_strongest_and_reports_rest():
    whitening = compute_whitening(np.diag([1.0, 90, 9]), n_components=1)

    assert whitening.dewhitening_matrix[:, 0] == pytest.approx([0, 90**0.5, 0])
    assert whitening.discarded_variance == pytest.approx(0.1)


def test_whitening_more_components_than_rank_is_refused():
    with pytest.raises(DegenerateSignalError, match="span 1"):
        compute_whitening(np.ones((2, 2)), n_components=2)


def test_find_transients_marks_outlier_with_margins_but_no_blink(rng):
    signal = rng.normal(size=(4, 5000))
    signal[0, 1000:1050] += 20
    signal[2, 3000] = 1000
    units = estimate_robust_scaling(signal)

    marked = find_transients(signal, units, compute_transient_threshold(signal, units))

    assert np.flatnonzero(marked).tolist() == list(range(2992, 3009))


@given(generators, st.integers(1, 6))
def test_relative_update_and_matching_invert_their_operations(rng, n):
    reference = rng.normal(size=(n, n))
    step = 0.05 * rng.normal(size=(n, n))
    unmixing = apply_relative_update(reference, step)
    shuffled = rng.permutation(unmixing) * rng.choice([-1, 1], (n, 1))

    order, signs = match_components(shuffled, reference)

    np.testing.assert_allclose(compute_relative_update(unmixing, reference), step, atol=1e-8)
    np.testing.assert_array_equal(signs[:, None] * shuffled[order], unmixing)
