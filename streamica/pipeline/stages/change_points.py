"""Detection and localization of the change points of the mixing."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.tracking.change_points import (
    compute_log_likelihood_ratios,
    find_change_point_blocks,
)
from streamica.pipeline.execution.runner import Runner
from streamica.pipeline.stages.fit import FittedBlocks


@dataclass(frozen=True)
class _ChangePoints:
    samples: Integers


def find_change_points(fitted_blocks: FittedBlocks, runner: Runner) -> Integers:
    def search_windows() -> _ChangePoints:
        by_window = runner.map(
            partial(_search_window, fitted_blocks), fitted_blocks.plan.windows, stage="jumps"
        )
        return _ChangePoints(
            np.unique(
                np.array(
                    [change_point for samples in by_window for change_point in samples], np.int64
                )
            )
        )

    return fitted_blocks.checkpoints.load_or_compute(
        "change-points", _ChangePoints, search_windows
    ).samples


def _search_window(fitted_blocks: FittedBlocks, window: range) -> list[int]:
    context = fitted_blocks.plan.extend_window(window)
    fits = fitted_blocks.load_fits(context)
    edges = fitted_blocks.plan.edges[context.start : context.stop + 1]
    fitted = np.flatnonzero(fits.is_fitted)
    change_points = []
    for block in find_change_point_blocks(fits, fitted_blocks.get_normalizer(context.start)):
        if context[block] in window:
            index = np.searchsorted(fitted, block)
            neighbours = fitted[max(index - 1, 0) : index + 2]
            block_ranges = [
                range(edges[neighbour], edges[neighbour + 1]) for neighbour in neighbours
            ]
            change_points.append(
                _locate_change_point(
                    fitted_blocks, block_ranges, *fits.covariances[neighbours[[0, -1]]]
                )
            )
    return change_points


def _locate_change_point(
    fitted_blocks: FittedBlocks, block_ranges: list[range], before: Floats, after: Floats
) -> int:
    """Return the sample that maximizes the likelihood of one covariance before it and the other
    after.
    """
    loader = fitted_blocks.loader
    cumulative = 0.0
    best = -np.inf
    change_point = block_ranges[1].start
    for start, stop in (
        chunk
        for block_range in block_ranges
        for chunk in fitted_blocks.plan.split_partition(block_range)
    ):
        chunk = loader.signal.read(start, stop)
        if len(times := np.flatnonzero(chunk.is_usable)):
            whitened = loader.whitening.matrix @ chunk.values[:, times]
            log_ratios = cumulative + np.cumsum(
                compute_log_likelihood_ratios(whitened, before, after)
            )
            if log_ratios.max() > best:
                best = float(log_ratios.max())
                change_point = start + int(times[log_ratios.argmax()]) + 1
            cumulative = log_ratios[-1]
    return min(change_point, block_ranges[-1].stop - 1)
