"""Maximum likelihood fits of an MGΓD to a histogram, by Nelder-Mead.

The likelihood of points is unbounded where αγ < 1, so the bins' masses are fitted, which also
costs the same for any number of samples. Data should have about unit variance.

A mixture is an array of rows (weight, centre, α, β, γ). The simplex moves in better conditioned
coordinates: for each term the centre, log₂ of the root mean square distance from it, log₂ αγ,
log₂ γ, and log₂ of the weight relative to the last term's.
"""

import math
from typing import Any

import numpy as np

from streamica.ica.arrays import Floats
from streamica.ica.density.simplex import minimize_nelder_mead
from streamica.ica.kernels.compiled import compile_internal, compile_kernel, exp2, f32, log2

MAX_TERMS = 4
LOG2_E = 1.4426950408889634
# Bounds on log₂ of the spread, αγ and γ.
_LOG2_LOWER_BOUNDS = (-8.0, -1.5, -1.25)
_LOG2_UPPER_BOUNDS = (6.0, 3.0, 4.5)
# Added to each bin's probability, so that one outlier does not determine the tails.
_PROBABILITY_FLOOR = 1e-9
# The prior's penalties for a doubling of αγ, and of γ.
_POLE_PENALTY_NATS = 150.0
_SHAPE_PENALTY_NATS = 4.0


def fit_mixture(
    edges: Floats,
    bin_probabilities: Floats,
    n_effective: float,
    min_terms: int,
    max_terms: int,
    evaluations_per_parameter: float,
    prior_weight: float,
) -> Floats:
    """Return the mixture of `min_terms` to `max_terms` terms with the lowest BIC.

    Parameters
    ----------
    edges, bin_probabilities : a float32 histogram that sums to one, with empty bins at both ends
    n_effective : the effective number of independent samples
    evaluations_per_parameter : the budget of Nelder-Mead
    prior_weight : 1 for the prior of `_evaluate_log_posterior`, or 0 for the likelihood alone
    """
    # BIC's penalty for a term, in nats for each sample. It counts the two parameters that no other
    # term can imitate.
    term_penalty = math.log(n_effective) / n_effective
    # The expected divergence of the true model.
    null_divergence = 0.5 * np.count_nonzero(bin_probabilities) / n_effective
    best: Floats = np.zeros((0, 5))
    best_criterion = np.inf
    for n_terms in range(min_terms, max_terms + 1):
        start = _fit_gaussian_mixture(edges, bin_probabilities, n_terms)
        terms, divergence = refit_mixture(
            edges, bin_probabilities, start, n_effective, evaluations_per_parameter, prior_weight
        )
        if divergence + n_terms * term_penalty < best_criterion:
            best = terms
            best_criterion = divergence + n_terms * term_penalty
        if best_criterion < (n_terms + 1) * term_penalty + 0.7 * null_divergence:
            break
    return best


@compile_kernel
def refit_mixture(
    edges: Floats,
    bin_probabilities: Floats,
    start: Floats,
    n_effective: float,
    evaluations_per_parameter: float,
    prior_weight: float,
) -> tuple[Floats, float]:
    """Improve a mixture; return it and its Kullback-Leibler divergence from the histogram."""
    point = _encode_parameters(start)
    simplex = np.empty((len(point) + 1, len(point)))
    for i in range(len(simplex)):
        for j in range(len(point)):
            simplex[i, j] = point[j]
    for j in range(len(point)):
        simplex[j + 1, j] += 0.2 * 2 ** point[j + 1] if j % 5 == 0 else -0.3
    data = (
        edges,
        bin_probabilities,
        np.empty((4, len(edges)), np.float32),
        prior_weight / n_effective,
    )
    budget = int(evaluations_per_parameter * len(point))
    tolerance = max(0.1 / n_effective, 1e-6)
    point, value = minimize_nelder_mead(_evaluate_log_posterior, data, simplex, tolerance, budget)
    for probability in bin_probabilities:
        value += probability * math.log(probability + 1e-30)
    return _decode_parameters(point), value


@compile_kernel
def compute_bin_probabilities(edges: Floats, mixtures: Floats) -> Floats:
    """Return each mixture's probability in each of its bins, normalized over those bins."""
    probabilities = np.empty((len(edges), edges.shape[1] - 1))
    work = np.empty((4, edges.shape[1]), np.float32)
    for component in range(len(probabilities)):
        _integrate_mixture(_encode_parameters(mixtures[component]), edges[component], work)
        for bin_index in range(probabilities.shape[1]):
            probabilities[component, bin_index] = work[0, bin_index]
    return probabilities


def compute_divergences(edges: Floats, bin_probabilities: Floats, mixtures: Floats) -> Floats:
    """Return the Kullback-Leibler divergence of each mixture from its histogram, in nats."""
    nats: Floats = np.vecdot(
        bin_probabilities,
        np.log(
            (bin_probabilities + 1e-30)
            / (compute_bin_probabilities(edges, mixtures) + _PROBABILITY_FLOOR)
        ),
    )
    return nats


@compile_internal
def _evaluate_log_posterior(point: Floats, arguments: Any) -> float:
    """Return the cross entropy, plus a prior that favours αγ = 1 and γ = 2.

    Any other αγ puts a pole or a zero at the centre. Fitted to noise, that hardly changes the
    density, but adds much variance to the score.
    """
    edges, bin_probabilities, work, weight = arguments
    penalty = 0.0
    for k in range(0, len(point), 5):
        penalty += _POLE_PENALTY_NATS * abs(point[k + 2]) + _SHAPE_PENALTY_NATS * (
            point[k + 3] - 1
        ) * (point[k + 3] - 1)
    _integrate_mixture(point, edges, work)
    bits = f32(0)
    for b in range(len(bin_probabilities)):
        bits -= bin_probabilities[b] * log2(work[0, b] + f32(_PROBABILITY_FLOOR))
    return float(bits) / LOG2_E + float(weight * penalty)


@compile_internal
def _integrate_mixture(point: Floats, edges: Floats, work: Floats) -> None:
    """Store the bins' probabilities in ``work[0]``.

    With d = |u − centre| / scale, a term is d^(αγ − 1) · exp(−d^γ). The first factor may be
    singular and is integrated exactly. The second is treated as constant within a bin.
    """
    n_bins = len(edges) - 1
    probabilities = work[0]
    primitive = work[1]
    exponent = work[2]
    term = work[3]
    for b in range(n_bins):
        probabilities[b] = 0
    total_weight = f32(0)
    for k in range(0, len(point), 5):
        power, gamma, log_scale = _decode_shape(point, k)
        centre = f32(point[k])
        for b in range(n_bins + 1):
            distance = edges[b] - centre
            log_d = log2(abs(distance) + f32(1e-9)) - log_scale
            primitive[b] = np.copysign(exp2(power * log_d), distance)
            exponent[b] = exp2(gamma * log_d)
        total = f32(1e-30)
        for b in range(n_bins):
            decay = f32(-0.5 * LOG2_E) * (exponent[b] + exponent[b + 1])
            integral = abs(primitive[b + 1] - primitive[b])
            term[b] = integral * exp2(decay) if decay > f32(-60) else f32(0)
            total += term[b]
        weight = exp2(f32(point[k + 4])) if k + 4 < len(point) else f32(1)
        total_weight += weight
        for b in range(n_bins):
            probabilities[b] += term[b] * (weight / total)
    for b in range(n_bins):
        probabilities[b] /= total_weight


@compile_internal
def _decode_shape(point: Floats, k: int) -> tuple[np.float32, np.float32, np.float32]:
    """Return αγ, γ and log₂ of the scale β^(−1/γ) of the term that starts at coordinate k."""
    log_rms = min(max(point[k + 1], _LOG2_LOWER_BOUNDS[0]), _LOG2_UPPER_BOUNDS[0])
    power = exp2(f32(min(max(point[k + 2], _LOG2_LOWER_BOUNDS[1]), _LOG2_UPPER_BOUNDS[1])))
    gamma = exp2(f32(min(max(point[k + 3], _LOG2_LOWER_BOUNDS[2]), _LOG2_UPPER_BOUNDS[2])))
    return power, gamma, f32(log_rms - _compute_log_rms(power / gamma, gamma))


@compile_internal
def _compute_log_rms(alpha: float, gamma: float) -> float:
    """Return log₂ of the root mean square of a term with β = 1."""
    return 0.5 * LOG2_E * (math.lgamma(alpha + 2 / gamma) - math.lgamma(alpha))


@compile_internal
def _encode_parameters(terms: Floats) -> Floats:
    """Rows of weight zero, which pad a mixture, are left out."""
    count = 0
    while count < len(terms) and terms[count, 0]:
        count += 1
    point = np.empty(5 * count)
    for i in range(count):
        weight = terms[i, 0]
        centre = terms[i, 1]
        alpha = terms[i, 2]
        beta = terms[i, 3]
        gamma = terms[i, 4]
        point[5 * i] = centre
        point[5 * i + 1] = _compute_log_rms(alpha, gamma) - math.log2(beta) / gamma
        point[5 * i + 2] = math.log2(alpha * gamma)
        point[5 * i + 3] = math.log2(gamma)
        point[5 * i + 4] = math.log2(weight / terms[count - 1, 0])
    return point[:-1]


@compile_internal
def _decode_parameters(point: Floats) -> Floats:
    terms = np.empty(((len(point) + 1) // 5, 5))
    total = 0.0
    for i in range(len(terms)):
        power, gamma, log_scale = _decode_shape(point, 5 * i)
        terms[i, 0] = exp2(f32(point[5 * i + 4])) if i + 1 < len(terms) else 1
        terms[i, 1] = point[5 * i]
        terms[i, 2] = power / gamma
        terms[i, 3] = 2.0 ** -float(log_scale * gamma)
        terms[i, 4] = gamma
        total += terms[i, 0]
    for i in range(len(terms)):
        terms[i, 0] /= total
    return terms


@compile_kernel
def _fit_gaussian_mixture(edges: Floats, bin_probabilities: Floats, n_terms: int) -> Floats:
    """Initialize Gaussians at equally spaced quantiles, and refine them by EM."""
    n_bins = len(bin_probabilities)
    terms = np.empty((n_terms, 5))
    responsibilities = np.empty((n_terms, n_bins), np.float32)
    cumulative = 0.0
    for b in range(n_bins):
        for i in range(n_terms):
            overlap = min(cumulative + bin_probabilities[b], (i + 1) / n_terms) - max(
                cumulative, i / n_terms
            )
            responsibilities[i, b] = max(overlap, 0)
        cumulative += bin_probabilities[b]
    total = np.empty(n_bins, np.float32)
    for _ in range(1 if n_terms == 1 else 20):
        for b in range(n_bins):
            total[b] = 1e-30
        for i in range(n_terms):
            row = responsibilities[i]
            weight = f32(1e-12)
            first_moment = f32(0)
            second_moment = f32(0)
            for b in range(n_bins):
                low = edges[b]
                high = edges[b + 1]
                weight += row[b]
                first_moment += row[b] * (low + high) * f32(1 / 2)
                second_moment += row[b] * (low * low + low * high + high * high) * f32(1 / 3)
            centre = first_moment / weight
            rate_parameter = f32(0.5) / max(second_moment / weight - centre * centre, f32(1e-4))
            terms[i, 0] = weight
            terms[i, 1] = centre
            terms[i, 2] = 0.5
            terms[i, 3] = rate_parameter
            terms[i, 4] = 2
            for b in range(n_bins):
                distance = (edges[b] + edges[b + 1]) * f32(1 / 2) - centre
                row[b] = (
                    weight
                    * np.sqrt(rate_parameter)
                    * exp2(f32(-LOG2_E) * rate_parameter * distance * distance)
                )
                total[b] += row[b]
        for i in range(n_terms):
            for b in range(n_bins):
                responsibilities[i, b] *= bin_probabilities[b] / total[b]
    return terms
