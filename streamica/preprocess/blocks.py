"""Loading of a block: in memory if it is small, and read again for each pass if not."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import add
from typing import Any, Self

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.kernels.tiled_samples import (
    MapFunction,
    TiledSamples,
    Tiles,
    count_segments,
    map_in_groups,
    pack_tiles,
)
from streamica.ica.whitening import Whitening
from streamica.preprocess.conditioning import BlockConditioner
from streamica.preprocess.intervals import Intervals
from streamica.preprocess.signal import Signal
from streamica_storage.recording.checksum import ChannelChecksums

MAX_BLOCK_ELEMENTS = 2**23  # A larger block is read in chunks.
MAX_CACHED_CHUNKS = 4


@dataclass(frozen=True)
class Block:
    """A block's usable samples, whitened.

    Attributes
    ----------
    samples : to be fitted, with dead channels interpolated and coarsely quantized ones dithered
    measured : as recorded
    excluded_intervals : the other samples, in the recording's time
    checksum : of the recording's raw samples
    """

    samples: TiledSamples
    measured: TiledSamples
    excluded_intervals: Intervals
    checksum: ChannelChecksums


@dataclass(frozen=True)
class BlockLoader:
    """`random_seed` seeds dither and interpolation noise. `map_function` may use threads."""

    signal: Signal
    whitening: Whitening
    random_seed: int = 0
    map_function: MapFunction = map

    def load_block(self, start: int, stop: int) -> Block:
        chunks = _BlockChunks(self.signal, start, stop)
        dither = self.signal.preprocessing.dither
        samples = measured = self._pack_chunks(chunks)
        excluded_intervals = Intervals.concatenate(
            chunks.excluded_intervals.values()
        ).merge_adjacent()
        n_dead_samples = excluded_intervals.lengths[excluded_intervals.is_single_channel].sum()
        is_mostly_dead = 2 * n_dead_samples > stop - start
        if is_mostly_dead or dither.any():
            mixing = self.whitening.dewhitening_matrix if is_mostly_dead else None
            repair = BlockConditioner(dither, mixing, self.signal.channel_types, self.random_seed)
            samples = self._pack_chunks(_BlockChunks(self.signal, start, stop, repair))
        checksum = reduce(add, (chunks.checksums[index] for index in range(len(chunks))))
        return Block(samples, measured, excluded_intervals, checksum)

    def _pack_chunks(self, chunks: _BlockChunks) -> TiledSamples:
        preprocessing = self.signal.preprocessing
        tile_groups: Sequence[Tiles] = chunks
        map_function = self.map_function
        if map_function is not map:
            map_function = partial(
                map_in_groups, map_function, count_segments(len(self.signal.channel_indices))
            )
        if len(chunks) <= MAX_CACHED_CHUNKS:
            tile_groups = list(map_function(lambda tiles: tiles, chunks))
            tile_groups = (
                tile_groups
                if map_function is map
                else [part for tiles in tile_groups for part in tiles.split_by_segment()]
            )
        scaling = preprocessing.scaling
        precise = preprocessing.needs_float64
        samples = TiledSamples.from_tile_groups(
            tile_groups, scaling, precise=precise, map_function=map_function
        )
        return samples.with_projection(self.whitening.matrix)


@dataclass(frozen=True)
class SubBlockCovariances:
    """The (block, sub-block) sample counts and Σzzᵀ of equal parts of blocks.

    They give any component's variance later, without another pass over the samples.
    """

    sizes: Floats
    products: Floats

    @classmethod
    def from_block(cls, block: Block, edges: Integers) -> Self:
        """Sum a block's samples between equally spaced `edges`."""
        samples = block.measured
        count = len(edges) - 1
        if len(block.excluded_intervals):
            sizes = np.diff(edges - _count_excluded_before(block.excluded_intervals, edges))
            products = _compute_scatter_matrices(samples, sizes)
        else:  # The segments are equal parts of the time, and have been summed already.
            n_channels = len(samples.overall_mean)
            overall_mean = samples.overall_mean
            sizes = samples.segment_sizes.reshape(count, -1).sum(1)
            sums = (
                (samples.segment_sizes[:, None] * samples.segment_means)
                .reshape(count, -1, n_channels)
                .sum(1)
            )
            shift = (sums + sizes[:, None] * overall_mean / 2)[:, :, None] * overall_mean
            products = (
                samples.segment_scatters.reshape(count, -1, n_channels, n_channels).sum(1)
                + shift
                + shift.mT
            )
        return cls(
            sizes[None],
            (samples.projection @ products @ samples.projection.T)[None].astype(np.float32),
        )

    @classmethod
    def concatenate(cls, items: Sequence[Self]) -> Self:
        return cls(
            np.vstack([item.sizes for item in items]), np.vstack([item.products for item in items])
        )

    def __getitem__(self, blocks: slice) -> Self:
        return type(self)(self.sizes[blocks], self.products[blocks])


def _count_excluded_before(excluded_intervals: Intervals, times: Integers) -> Integers:
    union = excluded_intervals.compute_union()
    counts: Integers = (times[:, None].clip(union.starts, union.stops) - union.starts).sum(1)
    return counts


def _compute_scatter_matrices(samples: TiledSamples, sizes: Integers) -> Floats:
    """Return Σxxᵀ of consecutive groups of `sizes` samples, in the tiles' scaling."""
    n_channels = len(samples.overall_mean)
    ends = np.cumsum(sizes)
    products = np.zeros((len(sizes), n_channels, n_channels))
    for tiles in samples.tile_groups:
        for tile, length in zip(tiles.values, tiles.lengths, strict=True):
            sub_blocks = np.split(tile[:, :length].astype(np.float64), ends[:-1].clip(0), axis=1)
            for product, sub_block in zip(products, sub_blocks, strict=True):
                if sub_block.size:
                    product += sub_block @ sub_block.T
            ends -= length
    return products


@dataclass(frozen=True)
class _BlockChunks(Sequence[Tiles]):
    signal: Signal
    start: int
    stop: int
    repair: BlockConditioner | None = None
    checksums: dict[int, ChannelChecksums] = field(default_factory=dict)
    excluded_intervals: dict[int, Intervals] = field(default_factory=dict)

    def __len__(self) -> int:
        n_elements = (self.stop - self.start) * len(self.signal.recording.channels)
        min_chunks = -(-n_elements // MAX_BLOCK_ELEMENTS)
        n_segments = count_segments(len(self.signal.channel_indices))
        # One count divides the other, so that the segments have equal lengths.
        if min_chunks < n_segments:
            return 1 << (min_chunks - 1).bit_length()
        return -(-min_chunks // n_segments) * n_segments

    def __getitem__(self, index: Any) -> Any:
        count = len(self)
        length = self.stop - self.start
        if index >= count:
            raise IndexError(index)
        start, stop = (self.start + i * length // count for i in (index, index + 1))
        first, last = (
            i * count_segments(len(self.signal.channel_indices)) // count
            for i in (index, index + 1)
        )
        chunk = self.signal.read(start, stop, with_checksum=index not in self.checksums)
        if chunk.checksum:
            self.checksums[index] = chunk.checksum
        self.excluded_intervals[index] = chunk.excluded_intervals.shift(start)
        chunk = self.repair(chunk, start) if self.repair else chunk
        segments = range(first, max(last, first + 1))
        return pack_tiles(
            chunk.values,
            np.flatnonzero(chunk.is_usable),
            self.signal.preprocessing.scaling,
            segments,
        )
