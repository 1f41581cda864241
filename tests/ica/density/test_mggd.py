"""The MGΓD density, its fit and its compiled kernels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from streamica.ica.density.likelihood import compute_bin_probabilities
from streamica.ica.density.mggd import MGGD
from streamica.ica.density.scores import Scores
from streamica.ica.density.simplex import minimize_nelder_mead
from streamica.ica.kernels.compiled import compile_kernel, exp2, log2
from streamica.ica.kernels.score_grid import GRID_CENTRES, GRID_EDGES

PAPER = MGGD([[0.25, 0, 0.5, 2, 1], [0.75, 10, 0.5, 2, 4]])
bounds = [(0.1, 1), (-2, 2), (0.6, 2), (0.5, 3), (1, 4)]
mixtures = st.lists(st.tuples(*(st.floats(*b) for b in bounds)), min_size=1, max_size=3).map(MGGD)


@pytest.mark.parametrize(
    ("term", "known"),
    [([1, 3, 0.5, 1 / 8, 2], stats.norm(3, 2)), ([1, 0, 1, 1, 1], stats.laplace)],
)
def test_mggd_special_cases_match_scipy(term, known):
    u = np.linspace(-40, 40, 100)
    density = MGGD(term)

    np.testing.assert_allclose(density.logpdf(u), known.logpdf(u))
    np.testing.assert_allclose(density.cdf(u), known.cdf(u))
    assert (density.mean(), density.var()) == pytest.approx((known.mean(), known.var()))


@given(mixtures)
def test_mggd_cdf_is_integral_of_pdf(density):
    integral, _ = integrate.quad(density.pdf, 2.1, 4)

    assert integral == pytest.approx(density.cdf(4) - density.cdf(2.1), abs=1e-8)
    assert density.cdf([-1e3, 1e3]) == pytest.approx([0, 1])


@given(mixtures)
def test_mggd_score_is_derivative_of_log_density(density):
    u = np.linspace(-3, 3, 40)
    u = u[np.abs(u[:, None] - density.terms[:, 1]).min(1) > 0.02]

    slope = (density.logpdf(u + 1e-6) - density.logpdf(u - 1e-6)) / 2e-6

    np.testing.assert_allclose(density.score(u), -slope, rtol=1e-4, atol=1e-5)


def test_mggd_score_adds_epsilon_to_density():
    u = np.linspace(-5, 13, 50)
    fraction = PAPER.pdf(u) / (PAPER.pdf(u) + 1e-4)

    np.testing.assert_allclose(PAPER.score(u, epsilon=1e-4), PAPER.score(u) * fraction)


@given(mixtures)
def test_mggd_samples_follow_cdf(density):
    assert stats.kstest(density.rvs(4000, random_state=0), density.cdf).statistic < 0.04


@pytest.mark.parametrize("method", ["nelder-mead", "em"])
def test_mggd_fit_recovers_published_example(method):
    actual = MGGD.fit(PAPER.rvs(10_000, random_state=0), method=method)

    np.testing.assert_allclose(actual.terms, PAPER.terms, rtol=0.25, atol=0.02)


@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_mggd_fit_gaussian_gives_one_term_in_any_unit(rng, unit):
    actual = MGGD.fit(unit * rng.normal(5, 2, 5000))

    assert len(actual.terms) == 1
    assert (actual.mean(), actual.var()) == pytest.approx((5 * unit, 4 * unit**2), rel=0.06)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: MGGD([1, 0, 1, 1]), "five numbers"),
        (lambda: MGGD([1, 0, -1, 1, 1]), "positive"),
        (lambda: MGGD.fit([1, np.nan] * 20), "NaN"),
        (lambda: MGGD.fit([1, 2] * 20), "different values"),
        (lambda: MGGD.fit(range(20), method="bfgs"), "method"),
        (lambda: MGGD.fit(range(20), n_terms=0), "n_terms"),
    ],
)
def test_mggd_invalid_input_is_named(attempt, cause):
    with pytest.raises(ValueError, match=cause):
        attempt()


@given(mixtures)
def test_compiled_bin_masses_match_cdf(density):
    edges = np.linspace(-20, 20, 4001, dtype=np.float32)

    masses = compute_bin_probabilities(edges[None], density.terms[None])[0]

    np.testing.assert_allclose(np.cumsum(masses), density.cdf(edges[1:]), atol=2e-3)


@compile_kernel
def compute_exp2_and_log2(x):
    return exp2(x), log2(x)


def test_compiled_exp_and_log_match_numpy():
    x = np.linspace(-50, 50, 333, dtype=np.float32)

    np.testing.assert_allclose([compute_exp2_and_log2(v)[0] for v in x], np.exp2(x), rtol=2e-6)
    np.testing.assert_allclose([compute_exp2_and_log2(v)[1] for v in np.exp2(x)], x, atol=1e-5)


@compile_kernel
def evaluate_rosenbrock(point, steepness):
    total = 0.0
    for i in range(len(point) - 1):
        total += steepness * (point[i + 1] - point[i] ** 2) ** 2 + (1 - point[i]) ** 2
    return total


@compile_kernel
def minimize_rosenbrock(simplex, budget):
    return minimize_nelder_mead(evaluate_rosenbrock, 100.0, simplex, 0.0, budget)


@pytest.mark.parametrize("n", [2, 5])
def test_nelder_mead_steps_match_scipy(rng, n):
    simplex = rng.normal(size=(n + 1, n))
    options = {"initial_simplex": simplex, "adaptive": True, "maxiter": 60, "xatol": 0, "fatol": 0}
    known = optimize.minimize(optimize.rosen, simplex[0], method="Nelder-Mead", options=options)

    point, value = minimize_rosenbrock(simplex.copy(), known.nfev)

    np.testing.assert_allclose([*point, value], [*known.x, known.fun], rtol=1e-6)


def compute_histogram(u):
    return np.histogram(u, GRID_EDGES)[0][None] / len(u)


def test_score_table_matches_fitted_density(rng):
    densities = Scores.fit(compute_histogram(rng.logistic(size=40_000) * 0.55), 40_000)

    scores = densities.table[0, :, 0] + densities.table[0, :, 1] * GRID_CENTRES

    body = (np.abs(GRID_CENTRES) > 0.1) & (np.abs(GRID_CENTRES) < 2)
    np.testing.assert_allclose(
        scores[body], MGGD(densities.terms[0]).score(GRID_CENTRES[body]), atol=0.03
    )


def test_scores_are_refitted_only_on_mismatch(rng):
    laplace, again = (compute_histogram(rng.laplace(size=20_000) / 2**0.5) for _ in range(2))
    densities = Scores.fit(laplace, 20_000)

    flat = densities.refit_if_needed(
        compute_histogram(rng.uniform(-1.73, 1.73, 20_000)), 20_000, divergence_tolerance=0.01
    )

    assert densities.refit_if_needed(again, 20_000, divergence_tolerance=0.01) is densities
    assert MGGD(flat.terms[0]).cdf([-1, 1]) == pytest.approx([0.21, 0.79], abs=0.02)


def test_scores_sign_flip_mirrors_density_and_score(rng):
    densities = Scores.fit(compute_histogram(rng.exponential(size=5000) - 1), 5000)

    flipped = densities.reorder_components(np.array([0]), np.array([-1.0]))

    np.testing.assert_allclose(
        flipped.table, Scores.from_terms(flipped.terms, 5000).table, 0.02, 0.2
    )
