"""Estimation of a channel permutation, as after reconnecting electrodes, from two covariances."""

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.tracking.noise_floor import regularize_covariances


def estimate_channel_order(before: Floats, after: Floats) -> Integers:
    """Return the order for which ``before[order][:, order]`` best matches `after`.

    The variance of two channels' difference reflects their distance, in any reference. A channel's
    sorted distances therefore give an initial assignment, and pairwise swaps then raise the
    likelihood.
    """
    from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

    n_channels = len(before)
    after = regularize_covariances(after)
    before = regularize_covariances(before)
    old, new = (_compute_log_distances(covariance) for covariance in (before, after))
    guess = linear_sum_assignment(np.sort(new) @ np.sort(old).T, maximize=True)[1]
    precision = np.linalg.inv(after)
    starts = np.arange(n_channels), _optimize_by_swaps(-new, old, guess)
    orders = [_optimize_by_swaps(precision, before, start) for start in starts]
    return min(orders, key=lambda order: np.vdot(precision, before[np.ix_(order, order)]))


def _optimize_by_swaps(weights: Floats, matrix: Floats, start: Integers) -> Integers:
    """Swap the best pair for as long as that lowers Σ weights · matrix[order][:, order]."""
    order = start.copy()
    for _ in range(2 * len(order)):
        ordered = matrix[np.ix_(order, order)]
        # An exchange is the reflection I − ddᵀ, with d = eᵢ − eⱼ.
        changes = _compute_difference_variances(weights) * _compute_difference_variances(
            ordered
        ) - 2 * _compute_difference_variances(weights @ ordered)
        i, j = np.unravel_index(changes.argmin(), changes.shape)
        if changes[i, j] >= 0:
            break
        order[[i, j]] = order[[j, i]]
    return order


def _compute_difference_variances(matrix: Floats) -> Floats:
    """Return dᵀMd for each pair; of a covariance, that is the variance of their difference."""
    variances: Floats = matrix.diagonal() + matrix.diagonal()[:, None] - matrix - matrix.T
    return variances


def _compute_log_distances(covariance: Floats) -> Floats:
    off_diagonal = ~np.eye(len(covariance), dtype=bool)
    logs = np.log(_compute_difference_variances(covariance) + ~off_diagonal)
    centred: Floats = off_diagonal * (logs - logs[off_diagonal].mean())
    return centred
