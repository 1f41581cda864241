"""The fit stage: groups of consecutive blocks are fitted in parallel, and then aligned."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import Self

import numpy as np

from streamica.ica.arrays import Booleans, Floats, Integers
from streamica.ica.geometry import match_components
from streamica.ica.solver.fit import SolverSettings
from streamica.ica.tracking.state import BlockFits, ScaleNormalizer
from streamica.ica.tracking.tracker import Tracker
from streamica.pipeline.context import RunContext
from streamica.pipeline.plan import RunPlan, compute_sub_block_edges
from streamica.pipeline.stages.initial_fit import InitialFit
from streamica.preprocess.blocks import Block, BlockLoader, SubBlockCovariances
from streamica.preprocess.intervals import Intervals
from streamica_storage.recording.checksum import ChannelChecksums
from streamica_storage.results.checkpoints import CheckpointStore

# If there is only one group, threads share the passes over a block of this size.
MIN_THREADED_BLOCK_ELEMENTS = 2**20


@dataclass(frozen=True)
class BlockOutcomes:
    """Each block's sample count and convergence, and the excluded intervals and checksum of all."""

    n_usable: Integers
    n_iter: Integers
    converged: Booleans
    checksum: ChannelChecksums
    excluded_intervals: Intervals

    @classmethod
    def from_block(cls, block: Block, tracker: Tracker) -> Self:
        fit = tracker.fits[-1:]
        return cls(
            np.array([block.samples.n_samples]),
            fit.n_iter.copy(),
            fit.converged.copy(),
            block.checksum,
            block.excluded_intervals,
        )

    @classmethod
    def concatenate(cls, items: Sequence[Self]) -> Self:
        return cls(
            np.hstack([item.n_usable for item in items]),
            np.hstack([item.n_iter for item in items]),
            np.hstack([item.converged for item in items]),
            reduce(add, (item.checksum for item in items)),
            Intervals.concatenate(item.excluded_intervals for item in items).merge_adjacent(),
        )


@dataclass(frozen=True)
class _Alignment:
    """The (group, component) orders, signs and norms that align each group with the first."""

    outcomes: BlockOutcomes
    orders: Integers
    signs: Floats
    topography_norms: Floats


@dataclass(frozen=True)
class FittedBlocks:
    """Access to the checkpointed fits of all blocks, in a common order and sign."""

    loader: BlockLoader
    plan: RunPlan
    checkpoints: CheckpointStore
    initial_normalizer: ScaleNormalizer
    outcomes: BlockOutcomes
    orders: Integers
    signs: Floats
    topography_norms: Floats

    def load_fits(self, blocks: range) -> BlockFits:
        return BlockFits.concatenate(
            [
                self.checkpoints.load(
                    self.plan.qualify_checkpoint_name(f"fits-{group}"), BlockFits
                )[inside].reorder_components(
                    self.orders[group],
                    self.signs[group],
                    self.get_normalizer(self.plan.block_groups[group].start),
                )
                for group, inside in self._split_by_group(blocks)
            ]
        )

    def load_sub_block_covariances(self, blocks: range) -> SubBlockCovariances:
        selections = self._split_by_group(blocks)
        qualify = self.plan.qualify_checkpoint_name
        return SubBlockCovariances.concatenate(
            [
                self.checkpoints.load(qualify(f"covariances-{group}"), SubBlockCovariances)[
                    selection
                ]
                for group, selection in selections
            ]
        )

    def get_normalizer(self, block: int) -> ScaleNormalizer:
        return replace(
            self.initial_normalizer, topography_norms=self.topography_norms[self._find_group(block)]
        )

    def get_weights(self, blocks: range) -> Floats:
        return self.outcomes.n_usable[blocks.start : blocks.stop] + 1e-9

    def _find_group(self, block: int) -> int:
        return bisect_right(self.plan.block_groups, block, key=lambda group: group.start) - 1

    def _split_by_group(self, blocks: range) -> list[tuple[int, slice]]:
        groups = range(self._find_group(blocks[0]), self._find_group(blocks[-1]) + 1)
        starts = {group: self.plan.block_groups[group].start for group in groups}
        return [
            (index, slice(max(blocks.start - start, 0), blocks.stop - start))
            for index, start in starts.items()
        ]


@dataclass(frozen=True)
class _GroupEnds:
    """The reference unmixing matrices after a group's first fitted block, and after its last."""

    first: Floats
    last: Floats


def fit_blocks(
    context: RunContext,
    loader: BlockLoader,
    initial_fit: InitialFit,
    plan: RunPlan,
    usable_fraction: float,
) -> FittedBlocks:
    """Fit every block. `usable_fraction` is the expected fraction of usable samples in a block."""
    settings = context.options.solver_settings
    checkpoints = context.checkpoints
    runner = context.runner

    def fit_and_align() -> _Alignment:
        task = partial(_fit_group, initial_fit, settings, plan, usable_fraction, checkpoints)
        block_elements = plan.n_samples / plan.n_blocks * len(loader.signal.channel_indices)
        if len(plan.block_groups) == 1 and block_elements > MIN_THREADED_BLOCK_ELEMENTS:
            task = partial(_run_on_threads, task, runner.threads_per_single_task)
        outcomes = runner.map(partial(task, loader), range(len(plan.block_groups)), stage="fit")
        range_starts = [stable_range.start for stable_range in plan.stable_ranges]
        range_indices = (
            np.searchsorted(range_starts, [group.start for group in plan.block_groups], "right") - 1
        )
        fitted = [
            group
            for group, outcome in enumerate(outcomes)
            if (outcome.converged * outcome.n_iter).any()
        ]
        adjacent_pairs = [
            (earlier, later)
            for earlier, later in pairwise(fitted)
            if range_indices[earlier] == range_indices[later]
        ]
        matches = runner.map(
            partial(_match_adjacent_groups, plan, checkpoints), adjacent_pairs, stage="align"
        )
        match_by_group = {
            group: match for (_, group), match in zip(adjacent_pairs, matches, strict=True)
        }
        orders, signs = _compose_matches(
            match_by_group, len(outcomes), len(initial_fit.warm_start.unmixing)
        )
        norms = [
            initial_fit.load_warm_start_at(
                checkpoints, plan.edges[range_start]
            ).normalizer.topography_norms[order]
            for range_start, order in zip(
                range_starts, orders[np.unique(range_indices, return_index=True)[1]], strict=True
            )
        ]
        return _Alignment(
            BlockOutcomes.concatenate(outcomes), orders, signs, np.array(norms)[range_indices]
        )

    aligned = checkpoints.load_or_compute(
        plan.qualify_checkpoint_name("alignment"), _Alignment, fit_and_align
    )
    return FittedBlocks(
        loader, plan, checkpoints, initial_fit.warm_start.normalizer, **vars(aligned)
    )


def _run_on_threads(
    task: Callable[[BlockLoader, int], BlockOutcomes], threads: int, loader: BlockLoader, group: int
) -> BlockOutcomes:
    with ThreadPoolExecutor(threads) as pool:
        return task(replace(loader, map_function=pool.map), group)


def _fit_group(
    initial_fit: InitialFit,
    settings: SolverSettings,
    plan: RunPlan,
    usable_fraction: float,
    checkpoints: CheckpointStore,
    loader: BlockLoader,
    group: int,
) -> BlockOutcomes:
    blocks = plan.block_groups[group]
    edges = plan.edges.tolist()

    def fit_blocks_in_order() -> BlockOutcomes:
        expected_block_samples = usable_fraction * plan.n_samples / plan.n_blocks
        tracker = Tracker.from_warm_start(
            initial_fit.load_warm_start_at(checkpoints, edges[blocks.start]), expected_block_samples
        )
        covariances = []
        outcomes = []
        for index in blocks:
            block = loader.load_block(*edges[index : index + 2])
            tracker = tracker.fit_next_block(block.samples, settings)
            covariances.append(
                SubBlockCovariances.from_block(
                    block, compute_sub_block_edges(plan.edges[index : index + 2], plan.sub_blocks)
                )
            )
            outcomes.append(BlockOutcomes.from_block(block, tracker))
            # Otherwise it would stay in memory while the next is read.
            del block
        fits = tracker.fits
        ends = _GroupEnds(fits.references[fits.is_fitted.argmax()], fits.references[-1])
        for name, record in {
            "fits": fits,
            "covariances": SubBlockCovariances.concatenate(covariances),
            "ends": ends,
        }.items():
            checkpoints.save(plan.qualify_checkpoint_name(f"{name}-{group}"), record)
        return BlockOutcomes.concatenate(outcomes)

    return checkpoints.load_or_compute(
        plan.qualify_checkpoint_name(f"outcomes-{group}"), BlockOutcomes, fit_blocks_in_order
    )


def _match_adjacent_groups(
    plan: RunPlan, checkpoints: CheckpointStore, groups: tuple[int, int]
) -> tuple[Integers, Floats]:
    before, after = (
        checkpoints.load(plan.qualify_checkpoint_name(f"ends-{group}"), _GroupEnds)
        for group in groups
    )
    return match_components(after.first, before.last)


def _compose_matches(
    matches: dict[int, tuple[Integers, Floats]], n_groups: int, n_components: int
) -> tuple[Integers, Floats]:
    """Compose the matches of adjacent groups. A group without a match follows the previous one."""
    orders = np.tile(np.arange(n_components), (n_groups, 1))
    signs = np.ones((n_groups, n_components))
    for group in range(1, n_groups):
        order, sign = matches.get(group, (orders[0], signs[0]))
        signs[group] = signs[group - 1] * sign[orders[group - 1]]
        orders[group] = order[orders[group - 1]]
    return orders, signs
