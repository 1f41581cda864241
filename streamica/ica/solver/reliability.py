"""Prediction of each component's interference-to-signal ratio from the fit's sampling noise."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamica.ica.arrays import Booleans, Floats, Integers
from streamica.ica.solver.gradient import Gradient, compute_pair_variance

SIGNIFICANT_EXCESS_INFORMATION = 0.1  # A κ − 1 that sampling noise never produces.
# The expected N(κ − 1) of a Gaussian component in one block.
BLOCK_NULL_LEVEL = 8.0
# In-sample noise underestimates the error by this factor times n_components / N.
OVERFITTING_FACTOR = 16.0
# The apparent interference of Gaussian sources with identical spectra: for many, and for two.
NULL_INTERFERENCE_OF_MANY = 1 / 66
NULL_INTERFERENCE_OF_PAIR = 1 / 600


@dataclass(frozen=True)
class Reliability:
    """Each component's interference-to-signal ratio in dB, and whether it is identifiable."""

    interference_db: Floats
    identifiable: Booleans

    def __getitem__(self, components: Integers) -> Self:
        return type(self)(self.interference_db[components], self.identifiable[components])


def estimate_reliability(gradient: Gradient, unmixing: Floats | None = None) -> Reliability:
    """Estimate a fit's reliability from its last gradient.

    Parameters
    ----------
    unmixing : the fit's matrix, if it may differ from the likelihood's maximum, as an orthogonal or
        unconverged one does. The remaining distance adds to the interference
    """
    n_components = len(gradient.excess_information)
    n_effective = gradient.n_effective
    effective_sizes = estimate_effective_sizes(gradient) / (
        1 + OVERFITTING_FACTOR * n_components / n_effective
    )
    at_optimum = predict_interference(
        gradient.excess_information,
        effective_sizes,
        null_level=compute_null_level(gradient.excess_information, n_effective),
    )
    if unmixing is None:
        return at_optimum
    gain = unmixing @ np.linalg.inv(gradient.unmixing)
    remaining_error = gain / (gain.diagonal()[:, None] + 1e-30)
    remaining_error += gradient.compute_newton_step(
        np.full((n_components, n_components), n_components / n_effective), orthogonal=False
    )
    interference = 10 ** (at_optimum.interference_db / 10) + np.minimum(
        _sum_off_diagonal(remaining_error**2), n_components
    )
    return Reliability(10 * np.log10(interference), at_optimum.identifiable)


def estimate_tracked_reliability(
    excess_information: Floats,
    effective_sizes: Floats,
    *,
    initial_size: float,
    block_size: float,
    total_size: float,
) -> Reliability:
    """Estimate the reliability of smoothed block fits.

    The blocks and the initial fit both find a spurious κ − 1 in Gaussian components. Heavy tails
    also lower the initial fit's effective size, so its null level is capped.
    """
    block_null_level = BLOCK_NULL_LEVEL / block_size
    initial_null_level = min(
        compute_null_level(excess_information - block_null_level, initial_size),
        SIGNIFICANT_EXCESS_INFORMATION,
    )
    null_level = block_null_level + max(
        initial_null_level, compute_null_level(excess_information - block_null_level, total_size)
    )
    return predict_interference(excess_information, effective_sizes, null_level=null_level)


def estimate_combined_reliability(gradient: Gradient, *, inflation: float) -> Reliability:
    """Estimate the reliability of a fit that also used temporal structure.

    A fit maximizes apparent differences, so part of each is overfitting. The nearer the apparent
    interference is to its null level, the more it is inflated, up to 0 dB.
    """
    n_components = len(gradient.excess_information)
    n_effective = gradient.n_effective
    pairs = (
        gradient.compute_theoretical_variance(
            np.full((n_components, n_components), 1 / n_effective)
        )
        / estimate_effective_sizes(gradient)[:, None]
    )
    np.fill_diagonal(pairs, 0)
    apparent = pairs.sum(1) + 1e-12
    concentration = np.square(pairs.max(1) / apparent)
    null_ratio = apparent * np.maximum(
        1 / NULL_INTERFERENCE_OF_MANY, concentration / NULL_INTERFERENCE_OF_PAIR
    )
    unidentifiable = (null_ratio > 1) & (
        gradient.excess_information < compute_null_level(gradient.excess_information, n_effective)
    )
    # Identifiability is mutual: a borderline component whose interference comes mostly from
    # unidentifiable components lies in their subspace.
    unidentifiable |= (np.square(pairs[:, unidentifiable].sum(1) / apparent) > 0.5) & (
        null_ratio > 0.5
    )
    interference = inflation * apparent / np.maximum(1 - null_ratio, 1 / 4)
    return Reliability(10 * np.log10(np.where(unidentifiable, 1, interference)), ~unidentifiable)


def compute_null_level(excess_information: Floats, n_effective: float) -> float:
    """Return the κ − 1 below which components fitted to `n_effective` samples may be Gaussian.

    The more Gaussian directions a fit can search, the larger the spurious values. In simulations
    with k of them, N(κ − 1) has a median below 20 + 12k and a maximum below 50 + 65k, in about 99
    fits of 100.
    """
    if n_effective < 4 * len(excess_information) + 20:
        return np.inf
    statistics = np.sort(excess_information) * n_effective
    k = np.arange(1, len(excess_information) + 1)
    gaussian_counts = k[(statistics < 50 + 65 * k) & (statistics[(k - 1) // 2] < 20 + 12 * k)]
    return float(50 + 65 * gaussian_counts.max(initial=0)) / n_effective


def estimate_effective_sizes(gradient: Gradient) -> Floats:
    """Return each component's sample count at which the theoretical noise equals the measured."""
    n_components = len(gradient.excess_information)
    damping = np.full((n_components, n_components), 1 / gradient.n_effective)
    theory = _sum_off_diagonal(gradient.compute_theoretical_variance(damping))
    effective_sizes: Floats = (theory + 1e-30) / (
        gradient.estimate_step_variance(damping, orthogonal=False).sum(1) + 1e-30
    )
    return effective_sizes


def predict_interference(
    excess_information: Floats, effective_sizes: Floats, *, null_level: float
) -> Reliability:
    """Sum the Cramér-Rao bounds of each component's pairs.

    Components whose κ − 1 is below `null_level` may be Gaussian. Any rotation of two or more of
    them fits equally well, so each is assumed to hold an equal part of all.
    """
    is_gaussian = excess_information < null_level
    unidentifiable = is_gaussian & (is_gaussian.sum() > 1)
    bounds = compute_pair_variance(
        excess_information, np.full((len(excess_information),) * 2, 1e-12)
    )
    bounds[np.outer(unidentifiable, unidentifiable)] = 0
    interference = (
        _sum_off_diagonal(bounds) / effective_sizes + unidentifiable * (is_gaussian.sum() - 1) / 2
    )
    return Reliability(10 * np.log10(np.maximum(interference, 1e-12)), ~unidentifiable)


def _sum_off_diagonal(pairs: Floats) -> Floats:
    sums: Floats = np.sum(pairs, axis=1, where=~np.eye(len(pairs), dtype=bool))
    return sums
