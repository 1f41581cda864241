"""The block-by-block tracker that the pipeline, ``--follow`` and `partial_fit` share."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamica.ica.kernels.tiled_samples import TiledSamples
from streamica.ica.solver.fit import SolverSettings
from streamica.ica.tracking.block_update import fit_block, update_reference_unmixing
from streamica.ica.tracking.change_points import (
    KnownMixing,
    find_change_point_blocks,
    select_warm_start,
)
from streamica.ica.tracking.state import BlockFits, WarmStart
from streamica.ica.tracking.temporal_smoothing import (
    SmoothedUnmixing,
    choose_smoothing_window,
    smooth_unmixing_matrices,
)

# A change must last this many blocks, because a single event may span two.
PERSISTENCE_BLOCKS = 3


@dataclass(frozen=True)
class Tracker:
    """The fits of the blocks so far, and the next block's warm start."""

    warm_start: WarmStart
    fits: BlockFits
    expected_block_samples: float

    @classmethod
    def from_warm_start(cls, warm_start: WarmStart, expected_block_samples: float) -> Self:
        return cls(warm_start, BlockFits.create_unfitted(warm_start)[:0], expected_block_samples)

    def fit_next_block(self, samples: TiledSamples, settings: SolverSettings) -> Self:
        """Fit the next block, which must have the same whitening as the earlier ones.

        A block far below the expected size is not fitted, because it cannot estimate its own noise.
        """
        block_fit = BlockFits.create_unfitted(self.warm_start)
        scores = self.warm_start.scores
        if samples.n_samples >= self.expected_block_samples / 5:
            block_fit, scores = fit_block(samples, self.warm_start, settings)
        warm_start = replace(self.warm_start, scores=scores)
        if block_fit.is_significant[0] and _is_persistent_change(
            BlockFits.concatenate([self.fits, block_fit])
        ):
            block_fit, warm_start = update_reference_unmixing(block_fit, warm_start)
        return replace(
            self, warm_start=warm_start, fits=BlockFits.concatenate([self.fits, block_fit])
        )

    def fit_streaming_block(
        self, samples: TiledSamples, settings: SolverSettings
    ) -> tuple[Self, int]:
        """Fit the next block of an unbounded stream: drop old blocks, and restart after a change
        point.

        Also return how many blocks ago the change point was, if this block has revealed one; else
        0.
        """
        tracker = self.fit_next_block(samples, settings)
        fits = tracker.fits[-choose_smoothing_window(len(self.warm_start.unmixing)) :]
        fitted_indices = np.flatnonzero(fits.is_fitted)
        # A change point is confirmed only after enough later blocks.
        is_testable = (
            fits.is_fitted[-1]
            and len(fitted_indices) > PERSISTENCE_BLOCKS
            and fits.is_significant[fitted_indices[-2:]].any()
        )
        if not (
            is_testable
            and (change_block := int(fitted_indices[-PERSISTENCE_BLOCKS]))
            in find_change_point_blocks(fits, self.warm_start.normalizer)
        ):
            return replace(tracker, fits=fits), 0
        last = fitted_indices[-PERSISTENCE_BLOCKS - 1]
        known_mixing = KnownMixing(
            replace(self.warm_start, unmixing=fits.references[last]), fits.covariances[last]
        )
        warm_start = adapt_after_change_point(
            select_warm_start([known_mixing], samples.covariance), samples, settings
        )
        return self.from_warm_start(warm_start, self.expected_block_samples).fit_next_block(
            samples, settings
        ), len(fits) - 1 - change_block

    def smooth_latest_block(self) -> SmoothedUnmixing:
        """Smooth the last block causally, with the blocks before it."""
        references = self.fits.references
        is_drifting = bool((references != references[0]).any())
        return smooth_unmixing_matrices(
            self.fits, self.warm_start.normalizer, slice(-1, None), is_drifting=is_drifting
        )


def adapt_after_change_point(
    warm_start: WarmStart, samples: TiledSamples, settings: SolverSettings
) -> WarmStart:
    """Move a warm start directly to the samples after a change point, if they differ from it."""
    block_fit, scores = fit_block(samples, warm_start, settings, after_change_point=True)
    return (
        update_reference_unmixing(block_fit, replace(warm_start, scores=scores))[1]
        if block_fit.is_significant[0]
        else warm_start
    )


def _is_persistent_change(fits: BlockFits) -> bool:
    """Whether the latest blocks all differ significantly, and the first of them predicts the last.

    It does if its matrix is closer to the last block's than the earlier reference is.
    """
    latest = fits[np.flatnonzero(fits.is_fitted)[-PERSISTENCE_BLOCKS - 1 :]]
    if len(latest) < PERSISTENCE_BLOCKS or not latest.is_significant[-PERSISTENCE_BLOCKS:].all():
        return False
    reference_path, path = latest.accumulate_updates()
    first_block_error, reference_error = (
        np.sum((path[-1] - matrix) ** 2 / latest.variances[-1])
        for matrix in (path[-PERSISTENCE_BLOCKS], reference_path[0])
    )
    return bool(first_block_error < reference_error)
