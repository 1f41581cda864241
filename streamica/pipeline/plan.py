"""The partitioning of a run into blocks and tasks. It never depends on the number of workers."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from streamica.decomposition.timeline import Timeline
from streamica.errors import InvalidOptionError
from streamica.ica.arrays import Integers
from streamica.ica.kernels.tiled_samples import count_segments
from streamica.ica.tracking.block_update import compute_min_block_samples
from streamica.ica.tracking.temporal_smoothing import choose_smoothing_window
from streamica.pipeline.durations import convert_to_samples
from streamica_storage.recording import Recording, choose_chunk_length, split_range


@dataclass(frozen=True)
class RunPlan:
    """The blocks, and the tasks of each stage.

    Attributes
    ----------
    edges : the blocks' starts, and the last block's stop
    change_points : the edges at which the mixing changes abruptly, once they are detected
    blocks_per_group : consecutive blocks that one task fits with warm starts
    blocks_per_window : blocks that one task smooths
    sub_blocks : the number of parts of a block whose covariances are kept
    stored_chunk_samples : in a Zarr chunk of the sources
    read_chunk_samples : held in memory at once while whitening and writing
    partition_samples : covered by one whitening or writing task
    """

    edges: Integers
    change_points: Integers
    blocks_per_group: int
    blocks_per_window: int
    sub_blocks: int
    stored_chunk_samples: int
    read_chunk_samples: int
    partition_samples: int

    @classmethod
    def from_edges(
        cls, edges: Integers, *, n_channels: int, n_components: int, margin: int
    ) -> Self:
        n_blocks = len(edges) - 1
        max_window_blocks = choose_smoothing_window(n_components)
        stored_chunk = min(_floor_power_of_two(choose_chunk_length(n_channels)), 2**18)
        read_chunk = stored_chunk * -(-max(2 * margin, 8 * n_channels) // stored_chunk)
        max_group_blocks = min(int(np.clip(n_blocks // 8, 8, 32)), max(max_window_blocks // 2, 2))
        n_groups = (
            max(round(n_blocks / max_group_blocks / 2) * 2, 1)
            if n_blocks >= 2 * max_group_blocks
            else 1
        )
        return cls(
            edges=edges,
            change_points=edges[:0],
            blocks_per_group=-(-n_blocks // n_groups),
            blocks_per_window=n_blocks
            if n_blocks <= max_window_blocks
            else _floor_power_of_two(max_window_blocks * 2 // 3),
            sub_blocks=4 if n_blocks >= 32 else count_segments(n_channels),
            stored_chunk_samples=stored_chunk,
            read_chunk_samples=read_chunk,
            partition_samples=read_chunk * int(np.clip(-(-edges[-1] // (8 * read_chunk)), 1, 32)),
        )

    def split_at_change_points(self, change_points: Integers) -> Self:
        """Move the nearest block edge to each change point."""
        inner = self.edges[1:-1]
        distances = np.abs(inner[:, None] - change_points).min(1)
        edges = np.unique(
            [0, *inner[2 * distances > self.edges[1]], *change_points, self.n_samples]
        )
        window = len(edges) - 1 if len(self.windows) == 1 else self.blocks_per_window
        return replace(self, edges=edges, change_points=change_points, blocks_per_window=window)

    def qualify_checkpoint_name(self, name: str) -> str:
        """Name a checkpoint that is computed again once the change points are known."""
        return f"{name}-cut" if len(self.change_points) else name

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.edges, self.change_points)

    @property
    def n_samples(self) -> int:
        return int(self.edges[-1])

    @property
    def n_blocks(self) -> int:
        return len(self.edges) - 1

    @property
    def stable_ranges(self) -> list[range]:
        """The ranges of blocks between change points."""
        cuts = np.searchsorted(self.edges, self.change_points).tolist()
        return [range(*ends) for ends in pairwise([0, *cuts, self.n_blocks])]

    @property
    def longest_stable_range(self) -> range:
        return max(self.stable_ranges, key=len)

    @cached_property
    def block_groups(self) -> list[range]:
        return [
            blocks[first:last]
            for blocks in self.stable_ranges
            for first, last in split_range(len(blocks), self.blocks_per_group)
        ]

    @property
    def windows(self) -> list[range]:
        return [range(*interval) for interval in split_range(self.n_blocks, self.blocks_per_window)]

    def extend_window(self, window: range) -> range:
        """Return a window's blocks with the neighbours that are smoothed together with them."""
        halo = max(self.blocks_per_window // 4, 2)
        return range(max(window.start - halo, 0), min(window.stop + halo, self.n_blocks))

    @property
    def partitions(self) -> list[range]:
        return [
            range(*interval) for interval in split_range(self.n_samples, self.partition_samples)
        ]

    def split_partition(self, partition: range) -> list[tuple[int, int]]:
        return [
            (start, min(start + self.read_chunk_samples, partition.stop))
            for start in partition[:: self.read_chunk_samples]
        ]


def get_min_auto_block_samples(n_components: int) -> int:
    """Return the length below which a block's estimate is too noisy to be worth its cost."""
    return max(2500, 100 * n_components)


def resolve_block_length(block: int | str, recording: Recording, n_components: int) -> int:
    """Convert the requested block length to samples, and refuse one that is too short."""
    length = convert_to_samples(block, recording.sampling_rate)
    if length < (min_samples := compute_min_block_samples(n_components)):
        raise InvalidOptionError(
            f"A block of {length} samples is too short for the {n_components} components of "
            f"{recording.name}. Give at least {min_samples} samples, or a duration such as 60s."
        )
    return length


def compute_block_edges(block: int | str, recording: Recording, n_components: int) -> Integers:
    """Use about 48 blocks by default: enough to track drift, and small enough for memory."""
    total = recording.n_samples
    if block == "all":
        return np.array([0, total])
    if block != "auto":
        return np.append(
            np.arange(0, total, resolve_block_length(block, recording, n_components)), total
        )
    min_length = get_min_auto_block_samples(n_components)
    max_length = max(min(12 * min_length, choose_chunk_length(len(recording.channels))), min_length)
    count = max(min(max(48, -(-total // max_length)), total // min_length), 1)
    return np.arange(count + 1) * total // count


def compute_sub_block_edges(edges: Integers, sub_blocks: int) -> Integers:
    positions = np.arange((len(edges) - 1) * sub_blocks + 1) / sub_blocks
    return np.interp(positions, np.arange(len(edges)), edges).astype(np.int64)


def _floor_power_of_two(number: int) -> int:
    return 1 << number.bit_length() - 1
