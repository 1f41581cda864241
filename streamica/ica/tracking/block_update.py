"""The block update: one block's unmixing matrix relative to its warm start, and its variance.

A Gaussian prior centred on the warm start regularizes the block, less as its effective size grows.
So nearly Gaussian and silent components, which would otherwise wander, stay fixed. Where the mixing
is unchanged, one pass suffices, and these updates average to the fit of all blocks.
"""

from dataclasses import replace

import numpy as np

from streamica.ica.arrays import Floats
from streamica.ica.density.scores import Scores
from streamica.ica.geometry import (
    apply_relative_update,
    compute_relative_update,
    match_components,
    rescale_to_reference,
)
from streamica.ica.kernels.tiled_samples import TiledSamples
from streamica.ica.solver.fit import SolverSettings
from streamica.ica.solver.gradient import (
    Gradient,
    compute_normalized_step_norm,
    compute_pair_variance,
)
from streamica.ica.solver.initialization import escape_saddles, find_initial_unmixing
from streamica.ica.solver.reliability import estimate_effective_sizes
from streamica.ica.tracking.noise_floor import add_noise_floor
from streamica.ica.tracking.significance import is_significant
from streamica.ica.tracking.state import BlockFits, WarmStart

MAX_BLOCK_ITERATIONS = 50
# The prior's expected interference between a block's matrix and its warm start.
PRIOR_INTERFERENCE = 0.25
# Beyond this, Newton's method may diverge, so the initialization is run first.
REINITIALIZATION_INTERFERENCE = 0.05
# The divergence at which a density is refitted. No MGΓD fits a discontinuous density much better.
DIVERGENCE_TOLERANCE_NATS = 0.04


def compute_min_block_samples(n_components: int) -> int:
    """Return the size below which a block's fit is dominated by sampling noise."""
    return 8 * n_components + 32


def fit_block(
    samples: TiledSamples,
    warm_start: WarmStart,
    settings: SolverSettings,
    *,
    after_change_point: bool = False,
) -> tuple[BlockFits, Scores]:
    """Fit one block of whitened samples. Return its fit, and the scores adapted to it.

    Parameters
    ----------
    after_change_point : whether the mixing may be far from the warm start, even if the first step
        is small
    """
    if (
        samples.n_samples < compute_min_block_samples(len(warm_start.unmixing))
        or not samples.covariance.any()
    ):
        return BlockFits.create_unfitted(warm_start), warm_start.scores
    try:
        solver = _BlockSolver(add_noise_floor(samples), warm_start, settings)
        if fits := solver.run_newton(after_change_point=after_change_point):
            return fits, solver.scores
    # Degenerate samples fail their own block, not the run.
    except np.linalg.LinAlgError:
        pass
    failed = replace(
        BlockFits.create_unfitted(warm_start), n_iter=np.array([1]), converged=np.array([False])
    )
    return failed, warm_start.scores


def update_reference_unmixing(
    fits: BlockFits, warm_start: WarmStart
) -> tuple[BlockFits, WarmStart]:
    """Move the warm start to a single block's fit, in the elements that the block determined."""
    data_weights = 1 - fits.variances[0] * len(warm_start.unmixing) / PRIOR_INTERFERENCE
    updated = warm_start.normalizer.normalize_unmixing(
        apply_relative_update(warm_start.unmixing, data_weights * fits.updates[0])
    )
    block_unmixing = rescale_to_reference(
        apply_relative_update(warm_start.unmixing, fits.updates[0]), updated
    )
    remaining = compute_relative_update(block_unmixing, updated).astype(np.float32)
    return (
        replace(fits, references=updated[None], updates=remaining[None]),
        replace(warm_start, unmixing=updated),
    )


def _decorrelate_duplicates(unmixing: Floats, covariance: Floats) -> Floats:
    """Regress the stronger components out of each component that mostly duplicates them.

    Newton's method assumes independent components, and would barely separate such a pair.
    """
    covariance = unmixing @ covariance @ unmixing.T
    order = np.argsort(-covariance.diagonal(), kind="stable")
    cholesky = np.linalg.cholesky(covariance[np.ix_(order, order)])
    is_duplicate = 2 * cholesky.diagonal() ** 2 < covariance.diagonal()[order]
    if not is_duplicate.any():
        return unmixing
    decorrelated = unmixing.copy()
    decorrelated[order[is_duplicate]] = np.linalg.solve(
        cholesky / cholesky.diagonal(), unmixing[order]
    )[is_duplicate]
    return _align_to_reference(decorrelated, unmixing)


def _align_to_reference(unmixing: Floats, reference: Floats) -> Floats:
    order, signs = match_components(unmixing, reference)
    return signs[:, None] * unmixing[order]


class _BlockSolver:
    """The state of one block's fit, whose components have unit variance within the block."""

    def __init__(
        self, samples: TiledSamples, warm_start: WarmStart, settings: SolverSettings
    ) -> None:
        self.samples = samples
        self.warm_start = warm_start
        self.settings = settings
        self.unmixing = _decorrelate_duplicates(warm_start.unmixing, samples.covariance)
        self.scores = warm_start.scores
        self.reference_mixing = np.linalg.inv(warm_start.unmixing)
        self.n_iter = 0

    def run_newton(self, *, after_change_point: bool) -> BlockFits | None:
        """Take Newton steps until one is insignificant. Reinitialize once if the optimum is far."""
        n_components = len(self.unmixing)
        orthogonal = not self.settings.refine
        is_significant_update = self.unmixing is not self.warm_start.unmixing
        was_reinitialized = False
        degrees_of_freedom = n_components, int(np.count_nonzero(self.samples.segment_sizes)) - 1
        while self.n_iter < min(self.settings.max_iter, MAX_BLOCK_ITERATIONS):
            self._update_gradient()
            step = self.gradient.compute_newton_step(
                self.damping, self.prior_gradient, orthogonal=orthogonal
            )
            noise = self.gradient.estimate_step_variance(self.damping, orthogonal=orthogonal)
            has_converged = not is_significant(
                compute_normalized_step_norm(step, noise), degrees_of_freedom
            )
            is_significant_update |= not has_converged
            is_far = (
                not has_converged
                and np.sum(step**2 * np.minimum(self.variance_ratios, 1)) / n_components
                > REINITIALIZATION_INTERFERENCE
            )
            if (is_far or (after_change_point and is_significant_update)) and not was_reinitialized:
                was_reinitialized = self._reinitialize()
                continue
            step /= np.maximum(2 * np.linalg.norm(step, axis=1).max(), 1)
            self.unmixing = self.unmixing - step @ self.unmixing
            if has_converged:
                return self._create_fit(is_significant_update)
        return None

    def _update_gradient(self) -> None:
        """Compute the gradient, again if the densities were refitted, and the prior's terms."""
        samples = self.samples
        n_components = len(self.unmixing)
        self.unmixing = samples.normalize_rows(self.unmixing)
        self.gradient = Gradient(samples, self.unmixing, self.scores.table)
        self.n_effective = self.gradient.n_effective
        self.n_iter = self.n_iter + 1
        scores = self.scores.refit_if_needed(
            self.gradient.bin_probabilities,
            self.n_effective,
            divergence_tolerance=DIVERGENCE_TOLERANCE_NATS,
            map_function=samples.map_function,
        )
        if scores is not self.scores:
            self.scores = scores
            self.gradient = Gradient(samples, self.unmixing, scores.table)
        gain = self.unmixing @ self.reference_mixing
        scales = gain.diagonal()
        # The prior is in the warm start's scale, so a silent source gives no evidence on its
        # crosstalk.
        self.variance_ratios = np.square(scales / scales[:, None])
        self.damping = n_components / (PRIOR_INTERFERENCE * self.n_effective) * self.variance_ratios
        self.prior_gradient: Floats = self.damping * (gain / scales - np.eye(n_components))

    def _reinitialize(self) -> bool:
        """Find the sources again by symmetric FastICA, in the warm start's order and signs."""
        regularization = float(np.median(self.damping))
        gradient, n_iter = find_initial_unmixing(
            self.samples, self.unmixing, max_iter=15, regularization=regularization
        )
        rotated = escape_saddles(self.samples, gradient.unmixing, gradient.excess_information)
        unmixing = gradient.unmixing if rotated is None else rotated
        self.unmixing = _align_to_reference(unmixing, self.warm_start.unmixing)
        self.n_iter = self.n_iter + n_iter
        return True

    def _create_fit(self, is_significant_update: bool) -> BlockFits:
        reference = self.warm_start.unmixing
        gradient = self.gradient
        # A short block can appear highly non-Gaussian by chance, and must not outweigh the others.
        excess_information = np.minimum(
            gradient.excess_information, self.samples.n_samples / (4 * len(reference))
        )
        variance = (
            compute_pair_variance(excess_information, self.damping)
            / self.n_effective
            * self.variance_ratios
        )
        update = compute_relative_update(rescale_to_reference(self.unmixing, reference), reference)
        return BlockFits(
            reference[None],
            update[None].astype(np.float32),
            variance[None].astype(np.float32),
            self.samples.covariance[None].astype(np.float32),
            gradient.excess_information[None],
            estimate_effective_sizes(gradient)[None],
            np.array([is_significant_update]),
            np.array([self.n_iter]),
            np.array([True]),
        )
