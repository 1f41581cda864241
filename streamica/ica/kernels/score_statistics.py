"""The pass over the samples that every solver makes: u = Wz, then sums of the score φ(u)."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamica.ica.arrays import Floats, Integers
from streamica.ica.kernels.compiled import compile_internal, compile_kernel, f32
from streamica.ica.kernels.score_grid import GRID_BIN_COUNT, KNEE
from streamica.ica.kernels.tiled_samples import TiledSamples, Tiles, accumulate_matrix

Arrays = tuple[NDArray[Any], ...]


@dataclass(frozen=True)
class ScoreStatistics:
    """The result of one pass.

    Attributes
    ----------
    segment_products : (segment, component, channel): Σ (φ − Eφ) xᵀ, with x centred, in the tiles'
        scaling
    cross_moment : E[φ zᵀ]
    bin_probabilities : (component, bin): the histogram of u, which sums to one
    mean_derivative : E[φ′]
    """

    segment_products: Floats
    cross_moment: Floats
    bin_probabilities: Floats
    mean_derivative: Floats


def accumulate_score_statistics(
    samples: TiledSamples, unmixing: Floats, table: Floats
) -> ScoreStatistics:
    """Sum each component's score, given as a lookup `table`, over all samples."""
    matrix = (unmixing @ samples.projection).astype(np.float32)
    shift = (matrix @ samples.overall_mean).astype(np.float32)
    products = np.zeros((len(samples.segment_sizes), *matrix.shape))
    scores = np.zeros(products.shape[:2])
    packed_table = table.reshape(len(table), -1).view(np.uint64)

    def accumulate_tiles(tiles: Tiles) -> Integers:
        counts = np.zeros(packed_table.shape, np.int32)
        width = tiles.values.shape[2]
        tile = np.empty((len(matrix), width), np.float32)
        product = np.empty_like(matrix)
        scratch = tile, product, np.empty(width, np.uint32), np.empty(width, np.uint64)
        packed = tiles.values, tiles.lengths, tiles.segments
        _accumulate_tiles(packed, matrix, shift, packed_table, (products, scores, counts), scratch)
        return counts

    counts = reduce(
        np.add,
        samples.map_function(accumulate_tiles, samples.tile_groups),
        np.zeros(table.shape[:2]),
    )
    sums = samples.segment_sizes[:, None] * samples.segment_means
    sample_weight = 1 / samples.n_samples
    _centre_products(products, scores, samples.overall_mean, sums, scores.sum(0) * sample_weight)
    cross = products.sum(0) @ samples.projection.T * sample_weight
    bin_probabilities = counts * sample_weight
    return ScoreStatistics(
        products, cross, bin_probabilities, np.vecdot(bin_probabilities, table[..., 1])
    )


@compile_kernel
def _accumulate_tiles(
    tiles: Arrays,
    matrix: Floats,
    shift: Floats,
    packed_table: Integers,
    sums: Arrays,
    scratch: Arrays,
) -> None:
    values, lengths, segments = tiles
    products, scores, counts = sums
    tile, product, bin_indices, packed_lines = scratch
    for i in range(len(values)):
        np.dot(matrix, values[i], tile)
        _evaluate_scores(
            tile,
            lengths[i],
            shift,
            packed_table,
            (counts, scores[segments[i]], bin_indices, packed_lines),
        )
        np.dot(tile, values[i].T, product)
        accumulate_matrix(products[segments[i]], product)


@compile_kernel
def find_grid_bin(u: np.float32) -> np.uint32:
    middle = f32(GRID_BIN_COUNT / 2)
    position = middle + middle * u / (f32(KNEE) + abs(u))
    # Clamped as an integer, so that not even a NaN can leave the table.
    return np.uint32(min(max(np.int32(position), np.int32(0)), np.int32(GRID_BIN_COUNT - 1)))


@compile_internal
def _evaluate_scores(
    tile: Floats, length: int, shift: Floats, packed_table: Integers, arrays: Arrays
) -> None:
    """Replace u by φ(u), and add to each component's histogram and total.

    Only the table lookup cannot be vectorized. So it has its own loop, which moves a bin's
    intercept and slope as one 64-bit word. The padding keeps words of zero.
    """
    n_components, width = tile.shape
    counts, totals, bin_indices, packed_lines = arrays
    for t in range(length, width):
        packed_lines[t] = 0
    for c in range(n_components):
        offset = shift[c]
        total = f32(0)
        for t in range(width):
            bin_indices[t] = find_grid_bin(tile[c, t] - offset)
        for t in range(length):
            bin_index = bin_indices[t]
            counts[c, bin_index] += 1
            packed_lines[t] = packed_table[c, bin_index]
        for t in range(width):
            intercept = np.uint32(packed_lines[t]).view(np.float32)
            slope = np.uint32(packed_lines[t] >> np.uint64(32)).view(np.float32)
            tile[c, t] = score = intercept + slope * (tile[c, t] - offset)
            total += score
        totals[c] += total


@compile_kernel
def _centre_products(
    products: Floats, scores: Floats, overall_mean: Floats, sums: Floats, score_means: Floats
) -> None:
    """Centre the products: φ by its `score_means`, and x, with `sums`, by its `overall_mean`."""
    for s in range(len(products)):
        for c in range(len(score_means)):
            for j in range(len(overall_mean)):
                products[s, c, j] -= scores[s, c] * overall_mean[j] + score_means[c] * sums[s, j]
