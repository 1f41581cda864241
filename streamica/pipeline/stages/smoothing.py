"""The smoothing stage: the blocks' matrices are smoothed in bounded windows, and summed over."""

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Self

import numpy as np

from streamica.ica.arrays import Floats
from streamica.ica.tracking.stationarity import AdditiveRecord, AnovaSums
from streamica.ica.tracking.temporal_smoothing import smooth_unmixing_matrices
from streamica.pipeline.execution.runner import Runner
from streamica.pipeline.plan import compute_sub_block_edges
from streamica.pipeline.stages.fit import FittedBlocks
from streamica.pipeline.stages.whitening import Coordinates

MAX_POWER_BINS = 512


@dataclass(frozen=True)
class QualitySums(AdditiveRecord):
    """Sums over blocks, weighted by their usable samples, from which reliability is estimated.

    Attributes
    ----------
    weight : the number of usable samples
    excess_information, noise : each component's κ − 1, and the inverse of its effective size after
        smoothing
    median_information : the median block's κ − 1, which is robust to outliers
    block_noise : the inverse of a block's own effective size
    """

    weight: float
    excess_information: Floats
    noise: Floats
    median_information: Floats
    block_noise: float


@dataclass(frozen=True)
class Totals(QualitySums):
    """The sums that also determine the components' order, sign and scale.

    Attributes
    ----------
    sizes, squares : (power bin,) and (power bin, component): the usable samples, and their Σu²
    mixing : the mean topographies in whitened coordinates, over the longest stable range only,
        because a mean across a change point describes neither side
    squared_norms : of the topographies in the scaled channels
    interference : of a fixed matrix, relative to the smoothed matrices
    """

    sizes: Floats
    squares: Floats
    mixing: Floats
    squared_norms: Floats
    interference: Floats

    @property
    def variances(self) -> Floats:
        size = self.sizes.sum()
        return self.squares.sum(0) / size if size else np.ones(self.squares.shape[1])


@dataclass(frozen=True)
class _WindowSums(AdditiveRecord):
    quality: QualitySums
    anova: AnovaSums


@dataclass(frozen=True)
class WindowUnmixing:
    """The final whitened unmixing matrix of each block of a window."""

    matrices: Floats


@dataclass(frozen=True)
class _SmoothedWindow:
    """A window's matrices, with one more block on each side for the interpolation."""

    unmixing: Floats
    quality: QualitySums


@dataclass(frozen=True)
class SmoothedBlocks:
    """Access to the checkpointed smoothed matrices, which apply to whitened samples.

    Attributes
    ----------
    constant_unmixing : the matrix that replaces those of all windows, if they do not differ
        significantly
    """

    fitted_blocks: FittedBlocks
    quality: QualitySums
    constant_unmixing: Floats | None

    @classmethod
    def from_fitted_blocks(cls, fitted_blocks: FittedBlocks, runner: Runner) -> Self:
        plan = fitted_blocks.plan
        reference = fitted_blocks.load_fits(range(1)).references[0].copy()
        task = partial(_smooth_window, fitted_blocks, reference)
        compute = partial(runner.reduce, task, plan.windows, add, stage="pool")
        sums = fitted_blocks.checkpoints.load_or_compute("smoothing", _WindowSums, compute)
        quality = sums.quality
        constant = sums.anova.estimate_constant_unmixing(reference, fitted_blocks.get_normalizer(0))
        if constant is not None:
            mean_window_blocks = np.mean(
                [len(plan.extend_window(window)) for window in plan.windows]
            )
            quality = replace(quality, noise=quality.noise * mean_window_blocks / plan.n_blocks)
        return cls(fitted_blocks, quality, constant)

    def get_unmixing_at(self, time: int) -> Floats:
        """Return the interpolated matrix at a sample."""
        plan = self.fitted_blocks.plan
        window = plan.windows[
            (int(np.searchsorted(plan.edges, time, "right")) - 1) // plan.blocks_per_window
        ]
        return self._interpolate_unmixing(window, self._load_window(window).unmixing, time)

    def compute_totals(
        self,
        coordinates: Coordinates,
        runner: Runner,
        *,
        fixed_unmixing: Floats | None = None,
        refinement: Floats,
    ) -> Totals:
        """Checkpoint the final matrices, and sum over them.

        Parameters
        ----------
        fixed_unmixing : one matrix for all blocks, in place of the smoothed ones
        refinement : from the tracked components to the final ones
        """
        task = partial(self._compute_window_totals, coordinates, fixed_unmixing, refinement)
        compute = partial(runner.reduce, task, self.fitted_blocks.plan.windows, add, stage="totals")
        return replace(
            self.fitted_blocks.checkpoints.load_or_compute("totals", Totals, compute),
            noise=self.quality.noise,
        )

    def _load_window(self, window: range) -> _SmoothedWindow:
        saved = self.fitted_blocks.checkpoints.load(f"window-{window.start}", _SmoothedWindow)
        if self.constant_unmixing is None:
            return saved
        return replace(
            saved, unmixing=np.broadcast_to(self.constant_unmixing, saved.unmixing.shape)
        )

    def _compute_window_totals(
        self,
        coordinates: Coordinates,
        fixed_unmixing: Floats | None,
        refinement: Floats,
        window: range,
    ) -> Totals:
        saved = self._load_window(window)
        fitted_blocks = self.fitted_blocks
        smoothed = refinement @ saved.unmixing
        used = (
            smoothed if fixed_unmixing is None else np.broadcast_to(fixed_unmixing, smoothed.shape)
        )
        fitted_blocks.checkpoints.save(f"unmixing-{window.start}", WindowUnmixing(used[1:-1]))
        weights = fitted_blocks.get_weights(window)
        longest = fitted_blocks.plan.longest_stable_range
        mean_weights = (
            np.array([block in longest for block in window])
            / fitted_blocks.get_weights(longest).sum()
        )
        mixing = np.linalg.inv(used[1:-1])
        interference = np.zeros(used.shape[1])
        if fixed_unmixing is not None:
            gains = np.square(fixed_unmixing @ np.linalg.inv(smoothed[1:-1]))
            interference = weights @ (gains.sum(2) / np.einsum("bii->bi", gains) - 1)
        sizes, squares = self._sum_squares(window, used)
        return Totals(
            **vars(saved.quality),
            sizes=sizes,
            squares=squares,
            mixing=np.tensordot(weights * mean_weights, mixing, 1),
            squared_norms=weights @ np.square(coordinates.to_scaled_channels @ mixing).sum(1),
            interference=interference,
        )

    def _sum_squares(self, window: range, unmixing: Floats) -> tuple[Floats, Floats]:
        """Sum each component's squares over the sub-blocks, with the matrix at their centres."""
        plan = self.fitted_blocks.plan
        sub_blocks = self.fitted_blocks.load_sub_block_covariances(window)
        edges = compute_sub_block_edges(plan.edges[window.start : window.stop + 1], plan.sub_blocks)
        n_bins = count_power_bins(plan.n_blocks, plan.sub_blocks)
        sizes = np.zeros(n_bins)
        squares = np.zeros((n_bins, unmixing.shape[1]))
        for sub_block, centre in enumerate(((edges[:-1] + edges[1:]) // 2).tolist()):
            power_bin = (
                (window.start * plan.sub_blocks + sub_block)
                * n_bins
                // (plan.n_blocks * plan.sub_blocks)
            )
            position = divmod(sub_block, plan.sub_blocks)
            matrix = self._interpolate_unmixing(window, unmixing, centre)
            sizes[power_bin] += sub_blocks.sizes[position]
            squares[power_bin] += np.einsum(
                "ij,ij->i", matrix @ sub_blocks.products[position], matrix
            )
        return sizes, squares

    def _interpolate_unmixing(self, window: range, unmixing: Floats, time: int) -> Floats:
        before, after, weight = self.fitted_blocks.plan.timeline.find_neighbouring_blocks(
            np.array(time)
        )
        first = unmixing[before - window.start + 1]
        last = unmixing[after - window.start + 1]
        matrix: Floats = first + weight * (last - first)
        return matrix


def _smooth_window(fitted_blocks: FittedBlocks, reference: Floats, window: range) -> _WindowSums:
    """Smooth each stable range separately, including neighbours outside the window."""
    plan = fitted_blocks.plan
    context = fitted_blocks.plan.extend_window(window)
    extended = _intersect_ranges(range(window.start - 1, window.stop + 1), context)
    fits = fitted_blocks.load_fits(context)
    parts = []
    for stable_range in plan.stable_ranges:
        if selected := _intersect_ranges(stable_range, extended):
            part = _intersect_ranges(stable_range, context)
            parts.append(
                smooth_unmixing_matrices(
                    fits[_get_relative_slice(context, part)],
                    fitted_blocks.get_normalizer(part[0]),
                    _get_relative_slice(part, selected),
                )
            )
    blocks = (
        np.arange(window.start - 1, window.stop + 1).clip(extended[0], extended[-1])
        - extended.start
    )
    unmixing = np.vstack([part.unmixing for part in parts])[blocks]
    noise_fractions = np.vstack([part.noise_fraction for part in parts])[blocks[1:-1]]
    fits = fits[_get_relative_slice(context, window)]
    weights = fitted_blocks.get_weights(window)
    noise = 1 / np.where(fits.is_fitted[:, None], fits.effective_sizes, np.inf)
    quality = QualitySums(
        float(weights.sum()),
        excess_information=weights @ fits.excess_information,
        noise=weights @ (noise_fractions * noise),
        median_information=weights.sum()
        * np.median(fits.excess_information[fits.is_fitted >= fits.is_fitted.any()], 0),
        block_noise=float(weights @ np.median(noise, axis=1)),
    )
    fitted_blocks.checkpoints.save(f"window-{window.start}", _SmoothedWindow(unmixing, quality))
    is_drifting = len(plan.change_points) > 0 or bool((unmixing != unmixing[0]).any())
    return _WindowSums(quality, AnovaSums.from_window(fits, reference, is_drifting=is_drifting))


def _intersect_ranges(blocks: range, others: range) -> range:
    return range(max(blocks.start, others.start), min(blocks.stop, others.stop))


def _get_relative_slice(outer: range, inner: range) -> slice:
    return slice(inner.start - outer.start, inner.stop - outer.start)


def count_power_bins(n_blocks: int, sub_blocks: int) -> int:
    return min(n_blocks * sub_blocks, MAX_POWER_BINS)
