"""Linear interpolation of the blocks' matrices in time, between the blocks' centres."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from streamica.ica.arrays import Booleans, Floats, Integers


@dataclass(frozen=True)
class InterpolationInterval:
    """Samples between the same two blocks, with the later block's weight at each sample."""

    samples: slice
    before: int
    after: int
    weights: Floats


@dataclass(frozen=True)
class Timeline:
    """The blocks' edges, and the change points.

    A matrix is constant towards the ends of the recording, and towards a change point at a block's
    edge.
    """

    edges: Integers
    change_points: Integers

    @cached_property
    def centres(self) -> Integers:
        centres: Integers = (self.edges[:-1] + self.edges[1:]) // 2
        return centres

    @cached_property
    def _is_change_point(self) -> Booleans:
        return np.isin(self.edges, self.change_points)

    def find_neighbouring_blocks(self, times: Integers) -> tuple[Integers, Integers, Floats]:
        """Return the blocks before and after each time, and the latter's weight."""
        following = np.searchsorted(self.centres, times, "right")
        before = np.maximum(following - 1, 0)
        after = np.minimum(following, len(self.centres) - 1)
        containing = np.where(times < self.edges[after], before, after)
        before, after = (
            np.where(self._is_change_point[after], containing, side) for side in (before, after)
        )
        distance = np.maximum(self.centres[after] - self.centres[before], 1)
        return before, after, (times - self.centres[before]) / distance * (after > before)

    def split_interval(self, start: int, stop: int) -> Iterator[InterpolationInterval]:
        knots = [
            array[np.searchsorted(array, start) : np.searchsorted(array, stop)]
            for array in (self.centres, self.change_points)
        ]
        cuts = np.unique(np.concatenate([[start, stop], *knots]))
        sides = zip(
            *(array.tolist() for array in self.find_neighbouring_blocks(cuts[:-1])), strict=True
        )
        for (low, high), (before, after, weight) in zip(
            pairwise(cuts.tolist()), sides, strict=True
        ):
            slope = (after > before) / max(int(self.centres[after] - self.centres[before]), 1)
            weights = weight + slope * np.arange(high - low, dtype=np.float32)
            yield InterpolationInterval(slice(low - start, high - start), before, after, weights)
