"""The stages that estimate the unmixing matrices: initial fit, block fits, smoothing."""

import logging
from dataclasses import dataclass

from streamica.ica.arrays import Floats
from streamica.ica.solver.temporal_refinement import TemporalRefinement
from streamica.pipeline.context import RunContext, define_stage
from streamica.pipeline.stages.change_points import find_change_points
from streamica.pipeline.stages.fit import FittedBlocks, fit_blocks
from streamica.pipeline.stages.initial_fit import InitialFit, Initializer, compute_initial_fit
from streamica.pipeline.stages.planning import PlannedRun
from streamica.pipeline.stages.smoothing import SmoothedBlocks, Totals
from streamica.pipeline.stages.temporal_refinement import compute_refinement
from streamica.pipeline.stages.whitening import Coordinates, SignalMoments
from streamica.preprocess.blocks import BlockLoader

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrackedRun:
    """The fits of the blocks, and the results of the stages before them."""

    planned: PlannedRun
    moments: SignalMoments
    coordinates: Coordinates
    initial_fit: InitialFit
    fitted_blocks: FittedBlocks


def track_mixing(
    context: RunContext,
    planned: PlannedRun,
    moments: SignalMoments,
    coordinates: Coordinates,
    initializer: Initializer,
) -> TrackedRun:
    """Fit every block. If that reveals change points, fit again with a block edge at each."""
    whitening = coordinates.whitening
    logger.debug("Whitening keeps %d components of rank %d.", len(whitening.matrix), whitening.rank)
    loader = BlockLoader(moments.signal, whitening, context.options.random_state)
    usable_fraction = planned.statistics.usable_fraction
    initial_fit = context.run_stage(
        "seed", lambda: compute_initial_fit(context, moments, loader, initializer, planned.plan)
    )

    def fit_and_split() -> tuple[InitialFit, FittedBlocks]:
        fitted_blocks = fit_blocks(context, loader, initial_fit, planned.plan, usable_fraction)
        change_points = find_change_points(fitted_blocks, context.runner)
        logger.debug("Change points of the mixing, in samples: %s", change_points.tolist())
        if not len(change_points):
            return initial_fit, fitted_blocks
        plan = planned.plan.split_at_change_points(change_points)
        second_fit = compute_initial_fit(context, moments, loader, initializer, plan)
        return second_fit, fit_blocks(context, loader, second_fit, plan, usable_fraction)

    return TrackedRun(planned, moments, coordinates, *context.run_stage("fit", fit_and_split))


@define_stage("pool")
def smooth_and_refine(
    context: RunContext,
    tracked: TrackedRun,
    *,
    refinement: TemporalRefinement | None = None,
    fixed_unmixing: Floats | None = None,
) -> tuple[Totals, TemporalRefinement]:
    """Smooth the blocks' matrices over time, and fit the `refinement` unless it is given."""
    runner = context.runner
    smoothed = SmoothedBlocks.from_fitted_blocks(tracked.fitted_blocks, runner)
    if refinement is None:
        scores = tracked.initial_fit.warm_start.scores
        refinement = compute_refinement(smoothed, scores, context.options.solver_settings, runner)
    logger.debug("%d components are refined by time structure.", refinement.is_autocorrelated.sum())
    totals = smoothed.compute_totals(
        tracked.coordinates, runner, fixed_unmixing=fixed_unmixing, refinement=refinement.matrix
    )
    return totals, refinement
