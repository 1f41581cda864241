"""Refinement of a fit by temporal structure, which separates nearly Gaussian oscillations.

The time-frequency likelihood is combined with that of the marginal densities. Where the two agree,
the more informative one dominates. Where they disagree, as with more sources than channels, the
time-frequency term moves the fit only within the uncertainty of the densities.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from streamica.ica.arrays import Booleans, Floats, Integers
from streamica.ica.density.scores import Scores
from streamica.ica.kernels.tiled_samples import ChannelScaling, MapFunction, TiledSamples
from streamica.ica.solver.fit import IcaFit, SolverSettings, maximize_likelihood
from streamica.ica.solver.gradient import (
    Gradient,
    compute_normalized_step_norm,
    compute_pair_variance,
    estimate_segment_errors,
    solve_pairwise_hessian,
)
from streamica.ica.solver.reliability import Reliability, estimate_combined_reliability
from streamica.ica.solver.time_frequency import (
    MIN_WINDOW_SAMPLES,
    TimeFrequencyBins,
    choose_windows,
    compute_spectral_nonflatness,
)

MIN_SAMPLES = 16 * MIN_WINDOW_SAMPLES  # Each segment needs at least one window.
SCREENING_SAMPLES = 8192  # Enough to test for any temporal structure.
WHITE_NONFLATNESS_THRESHOLD = 12.0  # White noise stays below this.
MAX_WINDOW_ELEMENTS = 2**24
# A component with less variance in the windows has its events outside them.
MIN_WINDOW_VARIANCE = 0.25
# Above this κ − 1, a low-frequency component consists of events, such as blinks.
MIN_EVENT_INFORMATION = 0.25
# The κ − 1 at which a component's time-frequency weight is halved.
HALF_WEIGHT_INFORMATION = 1.5
# The time-frequency weight at which the disagreement of the two terms is measured.
TRIAL_WEIGHT = 0.25
# A larger time-frequency weight gains little, and may prevent convergence.
MAX_WEIGHT = 0.6
# Above this, the time-frequency weight is reduced in proportion.
DISAGREEMENT_THRESHOLD = 4.5
# Added to each bin's variance, at zero and at maximum time-frequency weight. The weakest bands of a
# real source hold only sensor noise.
VARIANCE_FLOORS = 0.7, 0.05
FIXED_ELEMENT_CURVATURE = 1e9
# The likelihood of oscillations is flat, so it needs a tighter tolerance.
TOLERANCE_DIVISOR = 6

# Returns the components in windows of given starts and width: (component, window, time), float32.
WindowReader = Callable[[Integers, int], Floats]


@dataclass(frozen=True)
class TemporalRefinement:
    """The matrix from the density-based components to the refined ones. It is not orthogonal.

    Attributes
    ----------
    is_autocorrelated : the components with temporal structure. If there is none, the matrix is the
        identity
    reliability : of the refined components
    n_samples : in the windows that it was fitted to
    """

    matrix: Floats
    is_autocorrelated: Booleans
    reliability: Reliability
    n_samples: int = 0
    n_iter: int = 0
    converged: bool = True

    @classmethod
    def create_identity(cls, n_components: int) -> Self:
        return cls(
            np.eye(n_components),
            np.zeros(n_components, bool),
            Reliability(np.zeros(n_components), np.zeros(n_components, bool)),
        )

    def reorder_components(self, order: Integers, signs: Floats) -> Self:
        """Return the refinement for the components ``signs * u[order]``, on both of its sides."""
        if not self.is_autocorrelated.any():
            return self
        return replace(
            self,
            matrix=np.outer(signs, signs) * self.matrix[order[:, None], order],
            is_autocorrelated=self.is_autocorrelated[order],
            reliability=self.reliability[order],
        )

    def merge_reliability(self, density_based: Reliability) -> Reliability:
        """Keep the density-based estimate for identifiable white components, since it used all
        samples.
        """
        is_unchanged = ~self.is_autocorrelated & (
            density_based.identifiable | ~self.reliability.identifiable
        )
        return Reliability(
            np.where(is_unchanged, density_based.interference_db, self.reliability.interference_db),
            np.where(is_unchanged, density_based.identifiable, self.reliability.identifiable),
        )


def fit_temporal_refinement(
    read: WindowReader,
    intervals: Integers,
    scores: Scores,
    settings: SolverSettings,
    map_function: MapFunction = map,
) -> TemporalRefinement:
    """Refine the components of an MGΓD fit, given (start, stop) intervals of the samples."""
    n_components = len(scores.table)
    (starts, width) = choose_windows(intervals, SCREENING_SAMPLES)
    if not (
        settings.refine
        and scores.is_adaptive
        and n_components > 1
        and len(starts) * width >= MIN_SAMPLES
    ):
        return TemporalRefinement.create_identity(n_components)
    autocorrelation_weights = 1 - WHITE_NONFLATNESS_THRESHOLD / np.maximum(
        compute_spectral_nonflatness(read(starts, width)), WHITE_NONFLATNESS_THRESHOLD
    )
    if not autocorrelation_weights.any():
        return TemporalRefinement.create_identity(n_components)

    windows = read(
        *choose_windows(
            intervals,
            min(max(2000 * n_components, 2**17), max(MAX_WINDOW_ELEMENTS // n_components, 2**15)),
        )
    )
    samples = TiledSamples.from_signal(
        windows.reshape(n_components, -1),
        ChannelScaling(np.zeros(n_components), np.ones(n_components)),
        map_function=map_function,
    )
    start = Gradient(samples, samples.normalize_rows(np.eye(n_components)), scores.table)
    is_represented = samples.covariance.diagonal() > MIN_WINDOW_VARIANCE
    # The windows may miss a rare, large event, which a highly non-Gaussian component must still
    # reject.
    is_adjustable = is_represented & (start.excess_information <= HALF_WEIGHT_INFORMATION)
    is_free = np.outer(
        is_adjustable,
        is_represented & ~_find_low_frequency_events(windows, start.excess_information),
    )
    if (
        not (autocorrelation_weights := autocorrelation_weights * is_represented).any()
        or not is_free.any()
    ):
        return TemporalRefinement.create_identity(n_components)
    weights = autocorrelation_weights / (
        1 + np.square(start.excess_information / HALF_WEIGHT_INFORMATION)
    )
    likelihood = _CombinedLikelihood(
        TimeFrequencyBins.from_windows(windows, len(samples.segment_sizes), map_function),
        start,
        is_free,
        weights,
    )
    del windows
    return _maximize_combined_likelihood(likelihood, is_represented, scores, settings)


def _find_low_frequency_events(windows: Floats, excess_information: Floats) -> Booleans:
    """Mark sources whose topographies stay fixed, as low-power bands would dominate their fit."""
    lag_1_autocorrelation = np.vecdot(windows[..., 1:], windows[..., :-1]).sum(1)
    lag_1_autocorrelation /= np.vecdot(windows, windows).sum(1) + 1e-30
    is_selected: Booleans = (excess_information > MIN_EVENT_INFORMATION) & (
        lag_1_autocorrelation > np.median(lag_1_autocorrelation)
    )
    return is_selected


def _maximize_combined_likelihood(
    likelihood: _CombinedLikelihood,
    is_represented: Booleans,
    scores: Scores,
    settings: SolverSettings,
) -> TemporalRefinement:
    """Maximize with a trial time-frequency weight, then with the weight calibrated from that."""
    samples = likelihood.initial_gradient.samples
    tight_settings = replace(settings, tol=settings.tol / TOLERANCE_DIVISOR)
    current = IcaFit(
        likelihood.initial_gradient.unmixing,
        scores,
        likelihood.initial_gradient,
        0,
        converged=False,
    )
    current = maximize_likelihood(
        samples,
        current,
        tight_settings,
        is_final=False,
        compute_gradient=likelihood.scale_weights(TRIAL_WEIGHT),
    )
    trial = cast(_CombinedGradient, current.gradient)
    disagreement = trial.compute_disagreement()
    calibrated = likelihood.scale_weights(
        MAX_WEIGHT
        * trial.compute_time_frequency_fraction() ** 2
        / max(disagreement / DISAGREEMENT_THRESHOLD, 1)
    )
    current = maximize_likelihood(
        samples,
        replace(current, contraction_rate=1.0),
        tight_settings,
        is_final=True,
        compute_gradient=calibrated,
    )
    # Fixed elements contribute noise too.
    unconstrained = replace(calibrated, is_free=np.outer(is_represented, is_represented))
    final = unconstrained(samples, current.unmixing, current.scores.table)
    return TemporalRefinement(
        current.unmixing / np.linalg.norm(current.unmixing, axis=1, keepdims=True),
        likelihood.weights > 0,
        estimate_combined_reliability(final, inflation=max(disagreement / 2, 1)),
        samples.n_samples,
        current.n_iter,
        current.converged,
    )


@dataclass(frozen=True)
class _CombinedLikelihood:
    """The parts of the combined likelihood that are constant between iterations.

    Attributes
    ----------
    initial_gradient : the densities' gradient before the refinement
    is_free : (component, source): the elements of the relative update that may change. A source
        with no free element keeps its topography
    weights : of the time-frequency term, for each component
    """

    bins: TimeFrequencyBins
    initial_gradient: Gradient
    is_free: Booleans
    weights: Floats

    def scale_weights(self, factor: float) -> Self:
        return replace(self, weights=factor * self.weights)

    @property
    def variance_floor(self) -> float:
        return float(np.interp(self.weights.max(), [0, MAX_WEIGHT], VARIANCE_FLOORS))

    def __call__(self, samples: TiledSamples, unmixing: Floats, table: Floats) -> Gradient:
        return _CombinedGradient(self, samples, unmixing, table)


class _CombinedGradient(Gradient):
    """A gradient with a curvature for each pair. `excess_information` is that of the densities."""

    def __init__(
        self,
        likelihood: _CombinedLikelihood,
        samples: TiledSamples,
        unmixing: Floats,
        table: Floats,
    ) -> None:
        super().__init__(samples, unmixing, table)
        refinement = unmixing / likelihood.initial_gradient.unmixing.diagonal()
        self._likelihood = likelihood
        self._statistics = likelihood.bins.accumulate_statistics(
            unmixing, likelihood.variance_floor
        )
        # On all samples, the densities' gradient is zero at the start. Its value in the windows is
        # sampling noise, which would otherwise move even white components.
        self._density_term = (
            self.value - refinement @ likelihood.initial_gradient.value @ refinement.T
        )
        self.value = self._combine_terms(
            self._density_term, self._statistics.segment_products.sum(0) / samples.n_samples
        )
        curvature = self._combine_terms(
            self.excess_information[:, None], self._statistics.excess_information
        )
        lower_eigenvalue = (
            1 + (curvature + curvature.T) / 2 - np.hypot((curvature - curvature.T) / 2, 1)
        )
        self._pair_curvature = np.where(
            likelihood.is_free, curvature - np.minimum(lower_eigenvalue, 0), FIXED_ELEMENT_CURVATURE
        )

    def _combine_terms(self, density_term: Floats, time_frequency_term: Floats) -> Floats:
        combined = density_term + self._likelihood.weights[:, None] * (
            time_frequency_term - density_term
        )
        combined *= self._likelihood.is_free
        np.einsum("...ii->...i", combined)[:] = 0
        return combined

    def _compute_errors(self) -> Floats:
        time_frequency_term = estimate_segment_errors(
            self._statistics.segment_products, self._likelihood.bins.segment_sizes
        )
        return self._combine_terms(super()._compute_errors(), time_frequency_term)

    def apply_inverse_hessian(
        self, value: Floats, damping: Floats, symmetric: Floats | None = None
    ) -> Floats:
        step = solve_pairwise_hessian(
            value, 0 * self.excess_information, self._pair_curvature + damping, symmetric
        )
        return np.where(self._likelihood.is_free, step, 0)

    def compute_theoretical_variance(self, damping: Floats) -> Floats:
        return compute_pair_variance(0 * self.excess_information, self._pair_curvature + damping)

    def compute_disagreement(self) -> float:
        """Return the normalized density gradient at the combined optimum, about 1 if both models
        hold.
        """
        n_components = len(self.excess_information)
        weights = self._likelihood.weights
        step = self.compute_newton_step(
            np.full((n_components, n_components), n_components / self.n_effective), orthogonal=False
        )
        residual = self._density_term - (1 + self.excess_information[:, None]) * step - step.T
        np.fill_diagonal(residual, 0)
        residual *= self._likelihood.is_free
        noise = np.square(super()._compute_errors()).sum(0)
        rows = weights > 0
        return compute_normalized_step_norm(residual[rows] / weights[rows, None], noise[rows])

    def compute_time_frequency_fraction(self) -> float:
        """Return the time-frequency term's fraction of the median pair's Fisher information."""
        rows = self._likelihood.weights > 0
        excess_information = self._statistics.excess_information
        time_frequency_term = max(
            np.median(np.mean(excess_information + excess_information.T, axis=1)[rows]) / 2, 0
        )
        return float(
            time_frequency_term
            / (time_frequency_term + np.median(self.excess_information[rows]) + 1e-12)
        )
