"""Half-open intervals of samples, each with a channel and a reason for its exclusion."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from streamica.ica.arrays import Booleans, Integers
from streamica_storage.results.result import Result

ALL_CHANNELS = -1


class ExclusionReason(IntEnum):
    NONE = 0
    GAP = 1
    PADDING = 2
    DEAD_CHANNEL = 3
    ANNOTATED = 4
    TRANSIENT = 5
    BAD_CHANNEL = 6


# The values of a result's ``span_reason``.
_STORED_REASONS = {
    ExclusionReason.NONE: "",
    ExclusionReason.GAP: "gap",
    ExclusionReason.PADDING: "padding",
    ExclusionReason.DEAD_CHANNEL: "dead channel",
    ExclusionReason.ANNOTATED: "annotated",
    ExclusionReason.TRANSIENT: "burst",
    ExclusionReason.BAD_CHANNEL: "bad channel",
}


@dataclass(frozen=True, eq=False)
class Intervals:
    """Four columns of equal length. The intervals may overlap, and may be in any order.

    Attributes
    ----------
    reasons : values of `ExclusionReason`
    channels : indices of the separated channels, or `ALL_CHANNELS`
    """

    starts: Integers
    stops: Integers
    reasons: Integers
    channels: Integers

    @classmethod
    def from_bounds(
        cls,
        bounds: ArrayLike = (),
        reason: ExclusionReason = ExclusionReason.NONE,
        channels: Integers | int = ALL_CHANNELS,
    ) -> Self:
        """Create intervals from (start, stop) pairs."""
        starts, stops = np.asarray(bounds, np.int64).reshape(-1, 2).T
        count = len(starts)
        return cls(starts, stops, np.full(count, int(reason)), np.full(count, channels))

    @classmethod
    def from_mask(
        cls,
        mask: Booleans,
        reason: ExclusionReason = ExclusionReason.NONE,
        channel: int = ALL_CHANNELS,
    ) -> Self:
        """Return the contiguous intervals of true values."""
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
        return cls.from_bounds(edges, reason, channel)

    @classmethod
    def from_result(cls, result: Result) -> Self:
        """Return the intervals that were excluded from a fit."""
        reasons = np.zeros(len(result.span_reason), np.int64)
        for reason, text in _STORED_REASONS.items():
            reasons[result.span_reason == text] = reason
        return cls(result.span_start, result.span_stop, reasons, result.span_channel)

    @classmethod
    def concatenate(cls, items: Iterable[Self]) -> Self:
        columns = zip(*(item._columns for item in (cls.from_bounds(), *items)), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, selection: Booleans | Integers | slice) -> Self:
        return type(self)(*(column[selection] for column in self._columns))

    def __iter__(self) -> Iterator[tuple[int, int, int]]:
        """Yield (start, stop, channel)."""
        return zip(self.starts.tolist(), self.stops.tolist(), self.channels.tolist(), strict=True)

    @property
    def lengths(self) -> Integers:
        return self.stops - self.starts

    @property
    def bounds(self) -> Integers:
        """The (start, stop) pairs."""
        return np.column_stack([self.starts, self.stops])

    @property
    def is_single_channel(self) -> Booleans:
        return np.not_equal(self.channels, ALL_CHANNELS)

    @property
    def variables(self) -> dict[str, Any]:
        """The variables that store these intervals in a result."""
        return {
            "span_start": self.starts,
            "span_stop": self.stops,
            "span_reason": [_STORED_REASONS[reason] for reason in self.reasons.tolist()],
            "span_channel": self.channels,
        }

    def select_reasons(self, *reasons: ExclusionReason) -> Self:
        return self[np.equal.outer(self.reasons, reasons).any(axis=1)]

    def select_overlapping(self, start: int, stop: int) -> Self:
        return self[(self.starts < stop) & (self.stops > start)]

    def crop(self, start: int, stop: int) -> Self:
        """Return the parts between `start` and `stop`, relative to `start`."""
        inside = self.select_overlapping(start, stop)
        starts = np.maximum(inside.starts, start)
        stops = np.minimum(inside.stops, stop)
        return replace(inside, starts=starts - start, stops=stops - start)

    def shift(self, offset: int) -> Self:
        return replace(self, starts=self.starts + offset, stops=self.stops + offset)

    def count_coverage(self, n_samples: int) -> Integers:
        """Count the intervals that contain each sample."""
        if not len(self):
            return np.zeros(n_samples, np.int64)
        n_started = np.bincount(self.starts, minlength=n_samples + 1)
        n_stopped = np.bincount(self.stops, minlength=n_samples + 1)
        return np.cumsum(n_started - n_stopped)[:n_samples]

    def count_overlaps(self, starts: ArrayLike, stops: ArrayLike) -> Integers:
        """Count the intervals that overlap each of some others."""
        n_started = np.searchsorted(np.sort(self.starts), stops)
        return np.asarray(n_started - np.searchsorted(np.sort(self.stops), starts, "right"))

    def merge_adjacent(self) -> Self:
        """Join the intervals of one reason and channel that meet, and sort all by start."""
        if not len(self):
            return self
        ordered = self[np.lexsort((self.starts, self.reasons, self.channels))]
        is_break = (
            (ordered.starts[1:] != ordered.stops[:-1])
            | (np.diff(ordered.reasons) != 0)
            | (np.diff(ordered.channels) != 0)
        )
        stops = ordered.stops[np.append(is_break, True)]
        merged = replace(ordered[np.append(True, is_break)], stops=stops)
        return merged[np.argsort(merged.starts, kind="stable")]

    def compute_union(self, max_gap: float = 0) -> Self:
        """Return disjoint intervals in order, joined across gaps of up to `max_gap` samples."""
        order = self.starts.argsort()
        starts = self.starts[order]
        stops = np.maximum.accumulate(self.stops[order])
        is_break = starts[1:] - stops[:-1] > max_gap
        starts = np.append(starts[:1], starts[1:][is_break])
        stops = np.append(stops[:-1][is_break], stops[-1:])
        return self.from_bounds(np.column_stack([starts, stops]))

    def compute_complement(self, n_samples: int, split_points: ArrayLike = ()) -> Self:
        """Return the uncovered intervals, split at `split_points` and at each empty interval."""
        points = np.asarray(split_points, np.int64)
        edges = np.concatenate([[0, n_samples], points, self.starts, self.stops])
        edges = np.unique(edges.clip(0, n_samples))
        parts = self.from_bounds(np.column_stack([edges[:-1], edges[1:]]))
        return parts[self.count_overlaps(parts.starts, parts.stops) == 0]

    @property
    def _columns(self) -> tuple[Integers, ...]:
        return self.starts, self.stops, self.reasons, self.channels
