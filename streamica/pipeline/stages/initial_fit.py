"""The initial fit on a subsample, and the warm starts of the block groups that derive from it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.density.scores import Scores
from streamica.ica.kernels.tiled_samples import MapFunction, TiledSamples
from streamica.ica.solver.fit import SolverSettings, fit_symmetric
from streamica.ica.solver.input_preparation import prepare_input
from streamica.ica.tracking.state import WarmStart
from streamica.pipeline.context import RunContext
from streamica.pipeline.plan import RunPlan
from streamica.pipeline.stages.warm_starts import CoarseTracker
from streamica.pipeline.stages.whitening import SignalMoments
from streamica.preprocess.blocks import BlockLoader
from streamica_storage.results.checkpoints import CheckpointStore


@dataclass(frozen=True)
class InitialEstimate:
    """An unmixing matrix for whitened samples, and its scores.

    Attributes
    ----------
    n_effective : the effective number of independent samples that it was fitted to
    excess_information : each component's κ − 1, or 0 if unknown
    """

    unmixing: Floats
    scores: Scores
    n_effective: float
    excess_information: Floats


# Finds the components of a subsample, given the whitening matrix, a generator and a map function.
Initializer = Callable[[Floats, Floats, np.random.Generator, MapFunction], InitialEstimate]


@dataclass(frozen=True)
class InitialFit:
    """The reference fit.

    Attributes
    ----------
    n_effective, excess_information : as in `InitialEstimate`
    warm_start_samples : the sample from which each checkpointed warm start applies
    """

    warm_start: WarmStart
    n_effective: float
    excess_information: Floats
    warm_start_samples: Integers
    checkpoint_prefix: str

    def load_warm_start_at(self, checkpoints: CheckpointStore, time: int) -> WarmStart:
        index = int(np.searchsorted(self.warm_start_samples, time, "right")) - 1
        return (
            self.warm_start
            if index < 0
            else checkpoints.load(f"{self.checkpoint_prefix}-{index}", WarmStart)
        )


def fit_from_cold_start(
    settings: SolverSettings,
    values: Floats,
    whitener: Floats,
    rng: np.random.Generator,
    map_function: MapFunction,
) -> InitialEstimate:
    n_components = len(whitener)
    prepared = prepare_input(values, rng, map_function=map_function)
    fit = fit_symmetric(
        prepared.create_subsamples(whitener, rng),
        rng.normal(size=(n_components, n_components)),
        settings,
    )
    return InitialEstimate(
        fit.unmixing, fit.scores, fit.gradient.n_effective, fit.gradient.excess_information
    )


def compute_initial_fit(
    context: RunContext,
    measured: SignalMoments,
    loader: BlockLoader,
    initializer: Initializer,
    plan: RunPlan,
) -> InitialFit:
    """Find the components in the longest stable range, and track them coarsely through time."""
    options = context.options
    checkpoints = context.checkpoints
    n_threads = context.runner.threads_per_single_task
    preprocessing = measured.signal.preprocessing
    whitening = loader.whitening
    create_rng = partial(np.random.default_rng, [options.random_state])

    def fit_and_track() -> InitialFit:
        sample = measured.load_subsample(checkpoints, create_rng())
        name = plan.qualify_checkpoint_name("warm-start")
        warm_start_samples = list[int]()
        with ThreadPoolExecutor(n_threads) as pool:

            def pack_samples(positions: Integers) -> TiledSamples:
                scaling = preprocessing.scaling
                precise = preprocessing.needs_float64
                packed = TiledSamples.from_signal(
                    sample.values, scaling, positions, precise=precise, map_function=pool.map
                )
                return packed.with_projection(whitening.matrix)

            tracker = CoarseTracker(
                sample.sample_indices, pack_samples, loader, plan, options.solver_settings
            )
            values = tracker.select_longest_stable_range(sample.values, create_rng())
            estimate = initializer(values, whitening.matrix, create_rng(), pool.map)
            warm_start = WarmStart.from_unmixing(
                estimate.unmixing,
                estimate.scores,
                whitening.dewhitening_matrix,
                preprocessing.scales,
            )
            for time, updated in tracker.iter_warm_starts(warm_start):
                checkpoints.save(f"{name}-{len(warm_start_samples)}", updated)
                warm_start_samples.append(time)
        return InitialFit(
            warm_start,
            estimate.n_effective,
            estimate.excess_information,
            np.array(warm_start_samples, np.int64),
            name,
        )

    return checkpoints.load_or_compute(
        plan.qualify_checkpoint_name("initial-fit"),
        InitialFit,
        partial(context.runner.call, fit_and_track, stage="seed"),
    )
