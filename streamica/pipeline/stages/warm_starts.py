"""Coarse tracking through a subsample, which gives each block group its warm start."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.kernels.tiled_samples import TiledSamples
from streamica.ica.solver.fit import SolverSettings
from streamica.ica.tracking.change_points import CONTEXT_BLOCKS, KnownMixing, select_warm_start
from streamica.ica.tracking.noise_floor import NOISE_FLOOR_FRACTION
from streamica.ica.tracking.state import WarmStart
from streamica.ica.tracking.tracker import PERSISTENCE_BLOCKS, Tracker, adapt_after_change_point
from streamica.pipeline.plan import RunPlan
from streamica.preprocess.blocks import BlockLoader

MAX_COARSE_BLOCKS = 32


@dataclass(frozen=True)
class CoarseTracker:
    """Tracks the mixing through a subsample.

    Attributes
    ----------
    sample_indices : of the subsample, in the recording
    pack_samples : returns the whitened samples at some positions in the subsample
    """

    sample_indices: Integers
    pack_samples: Callable[[Integers], TiledSamples]
    loader: BlockLoader
    plan: RunPlan
    settings: SolverSettings

    def iter_warm_starts(self, initial: WarmStart) -> Iterator[tuple[int, WarmStart]]:
        """Yield warm starts, each with the sample from which it applies."""
        warm_start = initial
        known = list[KnownMixing]()
        if len(self.plan.change_points):
            known = [
                KnownMixing(
                    initial,
                    self.pack_samples(
                        self._find_positions(self.plan.longest_stable_range)
                    ).covariance,
                )
            ]
        for stable_range in self.plan.stable_ranges:
            if known:
                warm_start = self._adapt_after_change_point(known, stable_range[:CONTEXT_BLOCKS])
                yield int(self.plan.edges[stable_range.start]), warm_start
            for time, updated in self._track_range(stable_range, warm_start):
                yield time, (warm_start := updated)
            if known:
                known[1:] = [
                    KnownMixing(
                        warm_start, self._load_blocks(stable_range[-CONTEXT_BLOCKS:]).covariance
                    )
                ]

    def select_longest_stable_range(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Return the subsample within the longest stable range, with a noise floor for silent
        sources.
        """
        if not len(self.plan.change_points):
            return values
        values = values[:, self._find_positions(self.plan.longest_stable_range)]
        dewhitening_matrix = self.loader.whitening.dewhitening_matrix
        noise = rng.normal(
            0, NOISE_FLOOR_FRACTION**0.5, (dewhitening_matrix.shape[1], values.shape[1])
        )
        return (values + dewhitening_matrix @ noise).astype(values.dtype)

    def _find_positions(self, blocks: range) -> Integers:
        """Return the positions in the subsample that lie in some blocks."""
        return np.arange(
            *np.searchsorted(self.sample_indices, self.plan.edges[[blocks.start, blocks.stop]])
        )

    def _load_blocks(self, blocks: range) -> TiledSamples:
        return self.loader.load_block(
            *self.plan.edges[[blocks.start, blocks.stop]].tolist()
        ).samples

    def _adapt_after_change_point(self, known: list[KnownMixing], blocks: range) -> WarmStart:
        samples = self._load_blocks(blocks)
        return adapt_after_change_point(
            select_warm_start(known, samples.covariance), samples, self.settings
        )

    def _track_range(
        self, stable_range: range, warm_start: WarmStart
    ) -> Iterator[tuple[int, WarmStart]]:
        """Yield the warm start whenever it changes. Until then it has the initial fit's scores."""
        positions = self._find_positions(stable_range)
        n_blocks = min(
            len(positions) // max(100 * len(warm_start.unmixing), 2000),
            MAX_COARSE_BLOCKS,
            len(stable_range),
        )
        if n_blocks < PERSISTENCE_BLOCKS or len(self.plan.block_groups) == 1:
            return
        tracker = Tracker.from_warm_start(warm_start, len(positions) / n_blocks)
        range_start = self.plan.edges[stable_range.start]
        for index, block_positions in enumerate(np.array_split(positions, n_blocks)):
            tracker = tracker.fit_next_block(self.pack_samples(block_positions), self.settings)
            if tracker.warm_start.unmixing is not warm_start.unmixing:
                warm_start = tracker.warm_start
                yield (
                    int(
                        range_start
                        if index < PERSISTENCE_BLOCKS
                        else self.sample_indices[block_positions[0]]
                    ),
                    warm_start,
                )
            tracker = replace(
                tracker, warm_start=warm_start, fits=tracker.fits[-PERSISTENCE_BLOCKS:]
            )
