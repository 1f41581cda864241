"""A lazy time coordinate in seconds, whose memory does not depend on the recording's length."""

import math
from typing import Any

import xarray as xr
from xarray import IndexSelResult
from xarray.indexes import Index, RangeIndex

# Absorbs the rounding error of a time that denotes a sample exactly.
_TOLERANCE_SAMPLES = 1e-6


class TimeIndex(RangeIndex):
    """Selects like a loaded coordinate: slices include both ends, and may omit either.

    A single time selects the nearest sample.
    """

    def sel(self, labels: Any, method: Any = None, tolerance: Any = None) -> IndexSelResult:
        selection = labels[self.dim]
        if not isinstance(selection, slice):
            return super().sel(labels, method or "nearest", tolerance)
        first = (
            0
            if selection.start is None
            else math.ceil(self._to_sample_position(selection.start) - _TOLERANCE_SAMPLES)
        )
        last = (
            self.size
            if selection.stop is None
            else math.floor(self._to_sample_position(selection.stop) + _TOLERANCE_SAMPLES)
        )
        return IndexSelResult({self.dim: slice(max(first, 0), max(last + 1, 0), selection.step)})

    def isel(self, indexers: Any) -> Index | None:
        index = super().isel(indexers)
        return TimeIndex(index.transform) if isinstance(index, RangeIndex) else index

    def _to_sample_position(self, seconds: float) -> float:
        return (seconds - self.start) / self.step


def create_time_coordinate(n_samples: int, sampling_rate: float) -> xr.Coordinates:
    index = TimeIndex.linspace(0, n_samples / sampling_rate, n_samples, endpoint=False, dim="time")
    return xr.Coordinates.from_xindex(index)
