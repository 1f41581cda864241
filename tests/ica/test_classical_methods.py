"""The papers' contrasts, negentropy estimates, one-unit rules and measures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mixtures
from streamica.ica import measures, negentropy
from streamica.ica.contrasts import CONTRASTS, Contrast, logcosh
from streamica.ica.geometry import compute_inverse_sqrt, orthogonalize, orthogonalize_iteratively
from streamica.ica.one_unit import RULES, deflate

ESTIMATES = [negentropy.by_cumulants, negentropy.by_contrast, negentropy.by_odd_and_even]
generators = st.integers(0, 1000).map(np.random.default_rng)


@pytest.mark.parametrize("contrast", [*CONTRASTS.values(), logcosh(1.7)])
def test_contrast_derivatives_match_finite_differences(contrast):
    u = np.linspace(-4, 4, 33)
    for function, derivative in [
        (contrast.value, contrast.score),
        (contrast.score, contrast.slope),
    ]:
        slope = (function(u + 1e-6) - function(u - 1e-6)) / 2e-6
        np.testing.assert_allclose(derivative(u), slope, atol=1e-6)


def test_contrast_of_any_score_is_complete():
    u = np.linspace(-4, 4, 33)
    completed = Contrast.of(np.tanh)
    known = logcosh()

    np.testing.assert_allclose(completed.value(u), np.log(np.cosh(u)), atol=1e-3)
    np.testing.assert_allclose(completed.slope(u), known.slope(u), atol=1e-3)


def test_contrast_gaussian_means_match_known_values():
    means = [contrast.gaussian for contrast in CONTRASTS.values()]

    assert means == pytest.approx([0.374567, -(0.5**0.5), 3 / 4, 0], abs=1e-6)


@pytest.mark.parametrize("estimate", ESTIMATES)
def test_negentropy_is_scale_invariant_and_falls_with_mixing(rng, estimate):
    first, second, gaussian = mixtures.draw_standardized(
        rng, ["laplace", "laplace", "gaussian"], 200_000
    )

    pure, combination, nothing, moved = estimate([first, first + second, gaussian, 5 - 3 * first])

    assert pure > 2 * combination > 100 * nothing
    assert moved == pytest.approx(pure)


@pytest.mark.parametrize("estimate", [negentropy.by_cumulants, negentropy.by_odd_and_even])
def test_negentropy_of_nearly_gaussian_gamma_is_in_nats(rng, estimate):
    nats = stats.norm(scale=30**0.5).entropy() - stats.gamma(30).entropy()

    assert 0.6 < estimate(rng.gamma(30, size=500_000)) / nats < 1.2


@given(generators, st.integers(1, 30), st.sampled_from([1e-6, 1.0, 1e6]))
def test_orthogonalizations_give_polar_factor(rng, n, scale):
    matrix = scale * rng.normal(size=(n, n))
    left, _, right = np.linalg.svd(matrix)

    np.testing.assert_allclose(orthogonalize(matrix), left @ right, atol=1e-6)
    np.testing.assert_allclose(orthogonalize_iteratively(matrix), left @ right, atol=1e-9)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", CONTRASTS)
def test_one_unit_rules_find_orthogonal_sources(rng, rule, name):
    kinds = ["exponential"] * 3 if name == "skew" else ["laplace", "uniform", "bimodal"]
    sources = mixtures.draw_standardized(rng, kinds, 20_000)
    white = compute_inverse_sqrt(np.cov(sources)) @ sources
    start = rng.normal(size=(3, 3))

    actual = deflate(white, start, CONTRASTS[name], RULES[rule], max_iter=25, tol=1e-4)

    assert actual.converged
    assert mixtures.compute_gain_interference_db(actual.unmixing) < -25
    np.testing.assert_allclose(actual.unmixing @ actual.unmixing.T, np.eye(3), atol=1e-10)


@given(generators, st.integers(2, 8))
def test_measures_of_scaled_permutation_are_zero(rng, n):
    gain = rng.permutation(np.diag(rng.uniform(0.1, 9, n) * rng.choice([-1, 1], n)))

    assert measures.crosstalk(gain) == measures.amari_error(gain) == 0
    assert not measures.interference(gain).any()


def test_measures_of_known_crosstalk_match():
    gain = np.array([[0.1, 1], [-1, 0]])

    assert measures.interference(gain) == pytest.approx([0.01, 0])
    assert measures.crosstalk(gain) == pytest.approx(0.02)
    assert measures.amari_error(gain) == pytest.approx(0.05)


def test_interference_counts_duplicated_source():
    assert measures.interference(np.array([[1, 0.01], [1, 0.1]])).max() == pytest.approx(100)


def test_information_reduction_of_correlated_gaussians_is_mutual_information(rng):
    mixing = np.linalg.cholesky([[1, 0.8], [0.8, 1]])
    signal = mixing @ rng.normal(size=(2, 100_000))

    bits = measures.information_reduction(7 * np.linalg.inv(mixing), signal)

    assert bits == pytest.approx(-np.log2(1 - 0.8**2) / 2, abs=0.02)
