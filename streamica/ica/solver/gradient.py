"""The relative gradient of the log-likelihood, its Newton steps, and their sampling noise.

A score φ enters through ψ = u + w·(φ − νu), where ν = E[φu] and w = (E[φ′] − ν) / var(φ − νu). That
is the projection of the true score on φ and u. So for any φ, E[ψu] = 1 and E[ψ′] = E[ψ²] = κ ≥ 1,
and a pair of components has the Hessian [[κᵢ, 1], [1, κⱼ]]. κ − 1 is called the excess Fisher
information.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.geometry import compute_inverse_sqrt, orthogonalize
from streamica.ica.kernels.compiled import compile_kernel
from streamica.ica.kernels.score_grid import GRID_CENTRES
from streamica.ica.kernels.score_statistics import ScoreStatistics, accumulate_score_statistics
from streamica.ica.kernels.tiled_samples import TiledSamples


class Gradient:
    """The gradient at an unmixing matrix whose components have unit variance.

    Attributes
    ----------
    value : E[ψ(u)uᵀ], with a zero diagonal
    excess_information : κ − 1, which is zero for a Gaussian component
    bin_probabilities : the components' histograms
    """

    def __init__(
        self,
        samples: TiledSamples,
        unmixing: Floats,
        table: Floats,
        statistics: ScoreStatistics | None = None,
    ) -> None:
        """Make a pass over the samples, unless its `statistics` are given."""
        statistics = statistics or accumulate_score_statistics(samples, unmixing, table)
        self.samples = samples
        self.unmixing = unmixing
        self.bin_probabilities = statistics.bin_probabilities
        self.covariance = unmixing @ samples.covariance @ unmixing.T
        cross = statistics.cross_moment @ unmixing.T
        self._linear_coefficient = cross.diagonal() / np.maximum(self.covariance.diagonal(), 1e-12)
        self._curvature = statistics.mean_derivative - self._linear_coefficient
        self._weight = np.empty_like(self._curvature)
        _compute_score_weights(
            statistics.bin_probabilities,
            table,
            self._linear_coefficient,
            self._curvature,
            GRID_CENTRES,
            self._weight,
        )
        self._segment_products = statistics.segment_products
        self.excess_information: Floats = self._curvature * self._weight
        self.value = self._combine_moments(cross, self.covariance)

    def _combine_moments(self, cross: Floats, covariance: Floats) -> Floats:
        value = self._weight[:, None] * cross
        value += (1 - self._weight * self._linear_coefficient)[:, None] * covariance
        np.einsum("...ii->...i", value)[:] = 0
        return value

    @cached_property
    def covariance_errors(self) -> Floats:
        matrix = self.unmixing @ self.samples.projection
        return (
            matrix
            @ estimate_segment_errors(self.samples.segment_scatters, self.samples.segment_sizes)
            @ matrix.T
        )

    @cached_property
    def errors(self) -> Floats:
        """Realizations of the noise in `value`, whose squares sum to its variance."""
        return self._compute_errors()

    def _compute_errors(self) -> Floats:
        matrix = self.unmixing @ self.samples.projection
        cross = (
            estimate_segment_errors(self._segment_products, self.samples.segment_sizes) @ matrix.T
        )
        return self._combine_moments(cross, self.covariance_errors)

    @cached_property
    def n_effective(self) -> float:
        """The number of independent samples that would give the measured noise."""
        variance = np.einsum("sij,sij->i", self.errors, self.errors) / (1 + self.excess_information)
        typical = variance.mean() / max(len(variance) - 1, 1)
        return float(min(1 / max(typical, 1e-30), self.samples.n_samples))

    def apply_inverse_hessian(
        self, value: Floats, damping: Floats, symmetric: Floats | None = None
    ) -> Floats:
        """Multiply a gradient by the inverse of the pairwise Hessian."""
        return solve_pairwise_hessian(value, self.excess_information, damping, symmetric)

    def compute_theoretical_variance(self, damping: Floats) -> Floats:
        """Return the theoretical variance of each step element, times the number of samples."""
        return compute_pair_variance(self.excess_information, damping)

    def compute_newton_step(
        self, damping: Floats, prior_gradient: Floats | float = 0, *, orthogonal: bool
    ) -> Floats:
        """Return E for which (I − E) W is the next Newton iterate."""
        whitening = self.covariance / 2 if orthogonal else None
        return self.apply_inverse_hessian(self.value + prior_gradient, damping, whitening)

    def estimate_step_variance(self, damping: Floats, *, orthogonal: bool) -> Floats:
        """Return the empirical variance of each element of the Newton step."""
        whitening = self.covariance_errors / 2 if orthogonal else None
        draws = self.apply_inverse_hessian(self.errors, damping, whitening)
        variance: Floats = np.einsum("sij,sij->ij", draws, draws)
        return variance

    def compute_fixed_point_update(
        self,
        *,
        weighted: bool,
        prior_gradient: Floats | None = None,
        orthogonalize: Callable[[Floats], Floats] = orthogonalize,
    ) -> Floats:
        """Return symmetric FastICA's next matrix: wᵢ ← ±(E[zφᵢ] − E[φᵢ′]wᵢ), orthogonalized.

        Parameters
        ----------
        weighted : whether rows are weighted by their non-Gaussianity in the orthogonalization
        prior_gradient : added to the update, in the coordinates of the current components
        """
        update = self.covariance - self.value
        np.fill_diagonal(update, self.excess_information + 1e-12)
        if not weighted:
            update /= np.maximum(np.abs(self._weight), 1e-12)[:, None]
        if prior_gradient is not None:
            update += prior_gradient
        whitener = compute_inverse_sqrt(self.covariance, floor=1e-4)
        return orthogonalize(update) @ whitener @ self.unmixing


def solve_pairwise_hessian(
    gradient: Floats, excess_information: Floats, damping: Floats, symmetric: Floats | None = None
) -> Floats:
    """Solve [[κᵢ + λᵢⱼ, 1], [1, κⱼ + λⱼᵢ]] · (Eᵢⱼ, Eⱼᵢ) = (Gᵢⱼ, Gⱼᵢ) for every pair.

    If E's `symmetric` part is given, only its rotation is solved for, as symmetric FastICA does.
    """
    curvature = excess_information[:, None] + damping
    step: Floats
    if symmetric is None:
        step = ((1 + curvature.T) * gradient - gradient.mT) / (
            curvature + curvature.T + curvature * curvature.T
        )
    else:
        step = symmetric + (gradient - gradient.mT - (curvature - curvature.T) * symmetric) / (
            curvature + curvature.T
        )
    np.einsum("...ii->...i", step)[:] = 0
    return step


def compute_pair_variance(excess_information: Floats, damping: Floats) -> Floats:
    """Return the inverse Hessian's diagonal: without damping, the Cramér-Rao bound times N."""
    curvature = excess_information[:, None] + damping
    variance: Floats = (1 + curvature.T) / (curvature + curvature.T + curvature * curvature.T)
    return variance


def compute_normalized_step_norm(step: Floats, variance: Floats) -> float:
    """Return a step's squared norm over its sampling variance (χ²/dof), about 1 at the optimum."""
    return float(np.mean(np.einsum("ij,ij->i", step, step) / (variance.sum(1) + 1e-14)))


def estimate_segment_errors(sums: Floats, sizes: Floats) -> Floats:
    """Estimate sampling errors from differences of adjacent segments, which ignore slow drift."""
    nonempty = sizes.nonzero()[0]
    differences = np.empty((max(len(nonempty) - 1, 0), *sums.shape[1:]))
    _difference_segments(sums, sizes, nonempty, float(sizes.sum()) * len(differences), differences)
    return differences


@compile_kernel
def _difference_segments(
    sums: Floats, sizes: Floats, nonempty: Integers, total: float, out: Floats
) -> None:
    for d in range(len(out)):
        earlier = nonempty[d]
        later = nonempty[d + 1]
        gain = ((1 / sizes[earlier] + 1 / sizes[later]) * total) ** -0.5
        earlier_weight = gain / sizes[earlier]
        later_weight = gain / sizes[later]
        for i in range(sums.shape[1]):
            for j in range(sums.shape[2]):
                out[d, i, j] = (
                    later_weight * sums[later, i, j] - earlier_weight * sums[earlier, i, j]
                )


@compile_kernel
def _compute_score_weights(
    bin_probabilities: Floats,
    table: Floats,
    linear: Floats,
    curvature: Floats,
    bin_centres: Floats,
    out: Floats,
) -> None:
    """Divide each component's E[φ′] − ν by var(φ − νu), computed from its histogram."""
    for c in range(len(bin_probabilities)):
        first_moment = second_moment = 0.0
        for b in range(len(bin_centres)):
            residual = table[c, b, 0] + (table[c, b, 1] - linear[c]) * bin_centres[b]
            first_moment += bin_probabilities[c, b] * residual
            second_moment += bin_probabilities[c, b] * residual * residual
        # A score that is nearly linear on the observed values, as for a Gaussian or binary
        # component, has no residual. The floor keeps its weight finite.
        floor = 1e-4 * curvature[c] * curvature[c] + 5e-4 * linear[c] * linear[c] + 1e-12
        out[c] = curvature[c] / (abs(second_moment - first_moment * first_moment) + floor)
