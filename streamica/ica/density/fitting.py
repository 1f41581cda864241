"""Maximum likelihood fits of an MGΓD to samples in any unit, through an adaptive histogram."""

from numbers import Integral

import numpy as np

from streamica.ica.arrays import Floats
from streamica.ica.density.em import run_expectation_maximization
from streamica.ica.density.likelihood import MAX_TERMS, fit_mixture, refit_mixture

INITIAL_BIN_COUNT = 96
REFINEMENT_ROUNDS = 8
SPLITS_PER_ROUND = 16
GUARD_DISTANCES = 1.5 ** np.arange(-12, 12)  # Distances beyond the data, in standard deviations.
MAX_EVALUATIONS_PER_PARAMETER = 500.0
SIMPLEX_RESTARTS = 3


def fit_candidate_mixtures(
    data: Floats, n_terms: int | None, method: str
) -> tuple[list[Floats], Floats, Floats]:
    """Return a unit-variance mixture for each number of terms, and the fitted histogram."""
    if method not in _SOLVERS:
        raise ValueError(f"method must be 'nelder-mead' or 'em', not {method!r}.")
    if n_terms is not None and not (isinstance(n_terms, Integral) and n_terms > 0):
        raise ValueError(f"n_terms must be a positive integer or None, not {n_terms!r}.")
    if data.ndim != 1 or not np.isfinite(data).all():
        raise ValueError("data must be one-dimensional, without NaN or infinity.")
    if len(np.unique(data)) < 5 * (n_terms or 1):
        raise ValueError("data needs at least five different values for each term.")

    edges, bin_probabilities = _build_histogram((data - data.mean()) / data.std())
    counts = [n_terms] if n_terms else range(1, MAX_TERMS + 1)
    return (
        [_SOLVERS[method](edges, bin_probabilities, len(data), count) for count in counts],
        edges,
        bin_probabilities,
    )


def _build_histogram(u: Floats) -> tuple[Floats, Floats]:
    """Bin unit-variance data, then repeatedly split the bins in which the density changes most.

    Empty guard bins at both ends penalize probability mass outside the data.
    """
    u = np.sort(u)
    steps = np.linspace(0, 1, INITIAL_BIN_COUNT // 2 + 1)
    asinh_edges = np.sinh(np.interp(steps, [0, 1], np.arcsinh(u[[0, -1]])))
    edges = _merge_edges(
        u[0] - GUARD_DISTANCES, np.quantile(u, steps), asinh_edges, u[-1] + GUARD_DISTANCES
    )
    for _ in range(REFINEMENT_ROUNDS):
        middles = (edges[1:] + edges[:-1]) / 2
        counts_below_edges = np.searchsorted(u, edges)
        counts_below_middles = np.searchsorted(u, middles)
        left = counts_below_middles - counts_below_edges[:-1]
        right = counts_below_edges[1:] - counts_below_middles
        split_indices = np.argsort((left - right) ** 2 / (left + right + 1))[-SPLITS_PER_ROUND:]
        edges = _merge_edges(edges, middles[split_indices])
    bin_probabilities = np.diff(np.searchsorted(u, edges)) / len(u)
    return edges.astype(np.float32), bin_probabilities.astype(np.float32)


def _merge_edges(*edges: Floats) -> Floats:
    return np.unique(np.concatenate(edges).round(6).astype(np.float32)).astype(np.float64)


def _fit_by_nelder_mead(
    edges: Floats, bin_probabilities: Floats, n_samples: float, n_terms: int
) -> Floats:
    terms = fit_mixture(
        edges,
        bin_probabilities,
        float(n_samples),
        n_terms,
        n_terms,
        MAX_EVALUATIONS_PER_PARAMETER,
        0.0,
    )
    for _ in range(
        SIMPLEX_RESTARTS
    ):  # In many dimensions a simplex collapses short of the optimum.
        terms, _ = refit_mixture(
            edges, bin_probabilities, terms, float(n_samples), MAX_EVALUATIONS_PER_PARAMETER, 0.0
        )
    return terms


def _fit_by_em(edges: Floats, bin_probabilities: Floats, n_samples: float, n_terms: int) -> Floats:
    # With a budget of zero, the simplex returns its initial Gaussian mixture.
    start = fit_mixture(edges, bin_probabilities, float(n_samples), n_terms, n_terms, 0.0, 0.0)
    return run_expectation_maximization(
        edges.astype(np.float64), bin_probabilities, start, tol=0.02 / n_samples
    )


_SOLVERS = {"nelder-mead": _fit_by_nelder_mead, "em": _fit_by_em}
