"""The EM equations (3.3) to (3.8) of Waheed et al. (2011), on a histogram.

The likelihood of points has a pole wherever a centre meets a sample. So each bin's samples are
spread evenly over it, and the paper's sums over samples become integrals in closed form.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

from streamica.ica.arrays import Floats
from streamica.ica.density.terms import compute_log_terms

GAMMA_BOUNDS = (0.3, 24.0)
MAX_ALPHA = 50.0


def run_expectation_maximization(
    edges: Floats, bin_probabilities: Floats, start: Floats, *, tol: float, max_iter: int = 100
) -> Floats:
    """Iterate EM until the log-likelihood gains less than `tol` nats for each sample."""
    terms = start
    previous_likelihood = -np.inf
    for _ in range(max_iter):
        log_densities = np.column_stack([_compute_mean_log_term(edges, term) for term in terms])
        total = np.logaddexp.reduce(log_densities, axis=1, keepdims=True)
        likelihood = float(bin_probabilities @ total[:, 0])
        if likelihood - previous_likelihood < tol:
            break
        responsibilities = bin_probabilities[:, None] * np.exp(log_densities - total)
        pairs = zip(responsibilities.T, terms, strict=True)
        terms = np.array([_maximize_term(edges, *pair) for pair in pairs if pair[0].sum() > 1e-12])
        previous_likelihood = likelihood
    return terms


def _maximize_term(edges: Floats, responsibilities: Floats, term: Floats) -> Floats:
    """Optimize one term's γ and then its centre. α and β follow in closed form."""

    def compute_loss(centre: float, gamma: float) -> float:
        return -float(
            responsibilities
            @ _compute_mean_log_term(edges, _complete_term(edges, responsibilities, centre, gamma))
        )

    _, centre, alpha, beta, gamma = term
    # Since (3.6) holds all along, this search ends at the root of (3.5).
    gamma = _minimize_bounded(lambda value: compute_loss(centre, value), gamma, GAMMA_BOUNDS)
    search_radius = (alpha / beta) ** (1 / term[4]) / 2
    centre = _minimize_bounded(
        lambda value: compute_loss(value, gamma),
        centre,
        (centre - search_radius, centre + search_radius),
    )
    return _complete_term(edges, responsibilities, centre, gamma)


def _minimize_bounded(
    loss: Callable[[float], float], start: float, bounds: tuple[float, float]
) -> float:
    accuracy = 1e-4 * (bounds[1] - bounds[0])
    solution = minimize_scalar(loss, bounds=bounds, options={"xatol": accuracy})
    return float(solution.x) if solution.fun < loss(start) else start


def _complete_term(edges: Floats, responsibilities: Floats, centre: float, gamma: float) -> Floats:
    """Complete a term: its weight by (3.8), α and β by (3.6), with y = |u − c|^γ."""
    weight = responsibilities.sum()
    log_distance, y, y_log_distance = (
        _compute_bin_means(edges, centre, gamma) @ responsibilities / weight
    )
    alpha = 1 / max(gamma * (y_log_distance / y - log_distance), 1 / MAX_ALPHA)
    return np.array([weight, centre, alpha, alpha / y, gamma])


def _compute_mean_log_term(edges: Floats, term: Floats) -> Floats:
    _, centre, _, beta, gamma = term
    log_distance, y, _ = _compute_bin_means(edges, centre, gamma)
    return compute_log_terms(term, log_distance, beta * y)


def _compute_bin_means(edges: Floats, centre: float, gamma: float) -> Floats:
    """Return each bin's mean of log d, d^γ and d^γ·log d, where d = |u − c|."""
    offset = edges - centre
    log_d = np.log(np.abs(offset) + 1e-300)
    power = offset * np.exp(gamma * log_d) / (gamma + 1)
    primitives = [offset * (log_d - 1), power, power * (log_d - 1 / (gamma + 1))]
    means: Floats = np.diff(primitives) / np.diff(edges)
    return means
