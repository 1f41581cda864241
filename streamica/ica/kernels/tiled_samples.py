"""Samples as cache-sized float32 tiles, grouped into consecutive time segments.

Every statistic is summed separately for each segment. The variance between segments then estimates
its sampling noise, whatever the autocorrelation of the signals.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import chain
from typing import Any, Self

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.kernels.compiled import compile_internal, compile_kernel

MapFunction = Callable[..., Iterable[Any]]
TILE_ELEMENTS = 32_768
BATCH_ELEMENTS = 2**17  # Tiles that are multiplied in one call, and stay in cache.
# A shorter row would not amortize loading its score table into the cache.
MIN_TILE_SAMPLES = 768


@dataclass(frozen=True)
class Tiles:
    """Consecutive samples, padded with zeros.

    Attributes
    ----------
    values : (tile, channel, time), float32
    lengths : samples in each tile
    segments : the segment of each tile
    sums : (tile, channel), float64: of the samples before they were rounded to float32
    """

    values: Floats
    lengths: Integers
    segments: Integers
    sums: Floats

    def split_by_segment(self) -> list[Tiles]:
        cuts = np.flatnonzero(np.diff(self.segments)) + 1
        return list(
            map(Tiles, *(np.split(array, cuts) for array in vars(self).values()), strict=True)
        )


@dataclass(frozen=True)
class ChannelScaling:
    """Tiles hold (signal − centre) / scale, so that float32 suffices for any unit and offset."""

    centre: Floats
    scale: Floats


def count_segments(n_channels: int) -> int:
    """More channels give more component pairs to average over, and make each segment larger."""
    return 16 if n_channels <= 96 else 8 if n_channels <= 384 else 4


def map_in_groups(
    map_function: MapFunction, n_groups: int, function: Callable[[Any], Any], items: Sequence[Any]
) -> Any:
    """Map over contiguous groups of items, so that each thread loads and owns its segments."""
    groups = np.array_split(np.arange(len(items)), min(n_groups, len(items)) or 1)
    return chain.from_iterable(
        map_function(lambda group: [function(items[i]) for i in group], groups)
    )


def pack_tiles(
    signal: Floats, sample_indices: Integers, scaling: ChannelScaling, segments: range
) -> Tiles:
    """Copy ``signal[:, sample_indices]`` to tiles, divided equally among the segments."""
    max_tile_samples = max(TILE_ELEMENTS // len(signal), MIN_TILE_SAMPLES)
    tiles_per_segment = max(-(-len(sample_indices) // (max_tile_samples * len(segments))), 1)
    edges = (
        np.arange(tiles_per_segment * len(segments) + 1)
        * len(sample_indices)
        // (tiles_per_segment * len(segments))
    )
    lengths = edges[1:] - edges[:-1]
    # An odd number of cache lines a row keeps the rows from evicting each other.
    width = 16 * (-(-int(lengths.max()) // 16) | 1)
    values = np.empty((len(lengths), len(signal), width), np.float32)
    sums = np.zeros(values.shape[:2])
    _gather_tiles(signal, sample_indices, edges, scaling.centre, 1 / scaling.scale, values, sums)
    return Tiles(
        values,
        lengths,
        np.repeat(np.arange(segments.start, segments.stop), tiles_per_segment),
        sums,
    )


@dataclass(frozen=True)
class TiledSamples:
    """The samples of one fit, and a linear projection of them: z = P · (signal − mean).

    Attributes
    ----------
    tile_groups : may load each group on demand, if all are too large for memory
    map_function : maps a function over the groups; on threads only if no two share a segment
    segment_sizes : the number of samples in each segment
    overall_mean : the mean of all samples, in the tiles' scaling
    segment_means, segment_scatters : each segment's mean and Σxxᵀ, relative to `overall_mean`
    peak : the largest magnitude in the tiles
    projection : from the tiles' scaling to z
    """

    tile_groups: Sequence[Tiles]
    scaling: ChannelScaling
    map_function: MapFunction
    segment_sizes: Floats
    overall_mean: Floats
    segment_means: Floats
    segment_scatters: Floats
    peak: float
    projection: Floats

    @classmethod
    def from_tile_groups(
        cls,
        tile_groups: Sequence[Tiles],
        scaling: ChannelScaling,
        *,
        precise: bool = False,
        map_function: MapFunction = map,
    ) -> Self:
        """Compute the moments of packed samples, with float64 products if `precise`."""
        n_channels = len(scaling.scale)
        n_segments = count_segments(n_channels)
        sizes = np.zeros(n_segments)
        sums = np.zeros((n_segments, n_channels))
        scatters = np.zeros((n_segments, n_channels, n_channels))

        def accumulate_tiles(tiles: Tiles) -> float:
            np.add.at(sizes, tiles.segments, tiles.lengths)
            np.add.at(sums, tiles.segments, tiles.sums)
            return _add_scatters(tiles, precise, scatters)

        peak = float(reduce(np.maximum, map_function(accumulate_tiles, tile_groups)))
        overall_mean = sums.sum(0) / max(sizes.sum(), 1)
        means = sums / np.maximum(sizes, 1)[:, None] - overall_mean
        shift = (sums - sizes[:, None] * overall_mean / 2)[:, :, None] * overall_mean
        scatters -= shift + shift.transpose(0, 2, 1)
        return cls(
            tile_groups,
            scaling,
            map_function,
            sizes,
            overall_mean,
            means,
            scatters,
            peak,
            np.diag(scaling.scale),
        )

    @classmethod
    def from_signal(
        cls,
        signal: Floats,
        scaling: ChannelScaling,
        sample_indices: Integers | None = None,
        *,
        precise: bool = False,
        map_function: MapFunction = map,
    ) -> Self:
        """Pack ``signal[:, sample_indices]`` in memory."""
        indices = np.arange(signal.shape[1]) if sample_indices is None else sample_indices
        n_segments = count_segments(len(signal))
        n_groups = 1 if map_function is map else min(n_segments, 8)

        def pack_group(i: int) -> Tiles:
            selection = slice(i * len(indices) // n_groups, (i + 1) * len(indices) // n_groups)
            segments = range(i * n_segments // n_groups, (i + 1) * n_segments // n_groups)
            return pack_tiles(signal, indices[selection], scaling, segments)

        return cls.from_tile_groups(
            list(map_function(pack_group, range(n_groups))),
            scaling,
            precise=precise,
            map_function=map_function,
        )

    def with_projection(self, projection: Floats) -> Self:
        """Return the same samples with a (component, channel) projection, such as a whitening
        matrix.
        """
        return replace(self, projection=projection * self.scaling.scale)

    @cached_property
    def n_samples(self) -> int:
        return int(self.segment_sizes.sum())

    @property
    def mean(self) -> Floats:
        """The mean of the signal, in its own units."""
        return self.scaling.centre + self.overall_mean * self.scaling.scale

    @cached_property
    def covariance(self) -> Floats:
        """The covariance of z."""
        covariance: Floats = (
            self.projection
            @ self.segment_scatters.sum(0)
            @ self.projection.T
            / max(self.n_samples, 1)
        )
        return covariance

    def normalize_rows(self, unmixing: Floats, floor: Floats | float = 1e-30) -> Floats:
        """Scale each row of `unmixing` to a unit-variance component, with `floor` added to its
        variance.
        """
        variance = np.einsum("ij,ij->i", unmixing @ self.covariance, unmixing)
        scaled: Floats = unmixing / np.sqrt(np.maximum(variance, 0) + floor)[:, None]
        return scaled

    def sample_components(self, unmixing: Floats, max_samples: int) -> Floats:
        """Return about `max_samples` samples of the components, evenly strided over all tiles."""
        matrix = (unmixing @ self.projection).astype(np.float32)
        stride = max(self.n_samples // max_samples, 1)
        parts = [
            matrix @ tile[:, :length:stride]
            for tiles in self.tile_groups
            for tile, length in zip(tiles.values, tiles.lengths, strict=True)
        ]
        sources: Floats = np.hstack(parts)
        sources -= (matrix @ self.overall_mean).astype(np.float32)[:, None]
        return sources


def sample_stratified(sample_indices: Integers, count: int, rng: np.random.Generator) -> Integers:
    """Draw one index from each of `count` equal strata, so that no oscillation can alias."""
    if count >= len(sample_indices):
        return sample_indices
    edges = np.arange(count + 1) * len(sample_indices) // count
    return sample_indices[
        edges[:-1] + (rng.random(count) * (edges[1:] - edges[:-1])).astype(np.int64)
    ]


@compile_kernel
def _gather_tiles(
    signal: Floats,
    sample_indices: Integers,
    edges: Integers,
    centre: Floats,
    gain: Floats,
    out: Floats,
    sums: Floats,
) -> None:
    """Fill the tiles and add to their sums, reading the signal in the order of its memory."""
    is_time_major = signal.strides[0] < signal.strides[1]
    for i in range(len(out)):
        indices = sample_indices[edges[i] : edges[i + 1]]
        tile = out[i]
        size = len(indices)
        for c in range(len(tile)):
            for t in range(size, tile.shape[1]):
                tile[c, t] = 0
        if is_time_major:
            for t in range(size):
                sample = signal[:, indices[t]]
                for c in range(len(sample)):
                    tile[c, t] = value = (sample[c] - centre[c]) * gain[c]
                    sums[i, c] += value
            continue
        is_contiguous = size and indices[-1] - indices[0] == size - 1
        for c in range(len(signal)):
            row = tile[c]
            offset = centre[c]
            factor = gain[c]
            total = 0.0
            source = signal[c, indices[0] :] if is_contiguous else signal[c]
            for t in range(size):
                row[t] = value = (source[t if is_contiguous else indices[t]] - offset) * factor
                total += value
            sums[i, c] = total


def _add_scatters(tiles: Tiles, precise: bool, scatters: Floats) -> float:
    """Add each tile's Σxxᵀ to its segment's, and return the largest magnitude."""
    peaks = []
    batch_size = max(BATCH_ELEMENTS // max(tiles.values[0].size, scatters[0].size), 1)
    for first in range(0, len(tiles.values), batch_size):
        values = tiles.values[first : first + batch_size]
        peaks += [values.max(), -values.min()]
        values = values.astype(np.float64) if precise else values
        _add_at_indices(scatters, tiles.segments[first:], (values @ values.mT).astype(np.float64))
    return float(np.max(peaks))


@compile_kernel
def _add_at_indices(totals: Floats, indices: Integers, terms: Floats) -> None:
    for i in range(len(terms)):
        accumulate_matrix(totals[indices[i]], terms[i])


@compile_internal
def accumulate_matrix(total: Floats, term: Floats) -> None:
    """Add a tile's float32 product to a float64 sum."""
    for i in range(total.shape[0]):
        for j in range(total.shape[1]):
            total[i, j] += term[i, j]
