"""Reading any two-dimensional array as (channel, time)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamica_storage.recording import Samples, Tile, choose_chunk_length, split_range

# Elements that must be decoded to read one sample of every channel.
MAX_SLAB_ELEMENTS = 2**24
# Below this, locating a chunk costs more than decoding it.
MIN_CHUNK_ELEMENTS = 2**12


class Matrix(Protocol):
    """An array that can be sliced on any thread, and pickled."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: tuple[slice, slice], /) -> NDArray[Any]: ...


@dataclass(frozen=True, eq=False)
class Calibration:
    """Physical value = stored value × gain + offset, with one gain for each channel."""

    gain: NDArray[np.float64]
    offset: float = 0.0


@dataclass(frozen=True, eq=False)
class MatrixReader:
    """Reads `matrix`, which is stored in `chunks` of (channels, samples) or contiguously.

    Stored values in `missing_values` become NaN.
    """

    matrix: Matrix
    time_first: bool = False
    chunks: tuple[int, int] | None = None
    calibration: Calibration | None = None
    missing_values: tuple[float, ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        first, second = self.matrix.shape
        return (second, first) if self.time_first else (first, second)

    @property
    def requires_staging(self) -> bool:
        if self.chunks is None:  # Other machines cannot read a temporary file.
            return getattr(self.matrix, "scratch", None) is not None
        (n_channels, n_samples) = self.shape
        (height, width) = self.chunks
        has_tiny_chunks = (
            height * width < MIN_CHUNK_ELEMENTS and n_channels * n_samples > 64 * MIN_CHUNK_ELEMENTS
        )
        return has_tiny_chunks or n_channels * min(width, n_samples) > MAX_SLAB_ELEMENTS

    def read(self, start: int, stop: int) -> Samples:
        return self._read_slice(slice(0, self.shape[0]), slice(start, stop))

    def iter_tiles(self) -> Iterator[Tile]:
        n_channels, n_samples = self.shape
        height, width = self.chunks or (n_channels, 1)
        if n_channels * width <= MAX_SLAB_ELEMENTS:
            height = n_channels
        for first_channel, last_channel in split_range(n_channels, height):
            for start, stop in split_range(n_samples, choose_chunk_length(height, width)):
                yield Tile(
                    first_channel,
                    start,
                    self._read_slice(slice(first_channel, last_channel), slice(start, stop)),
                )

    def _read_slice(self, channels: slice, times: slice) -> Samples:
        stored = self.matrix[times, channels].T if self.time_first else self.matrix[channels, times]
        dtype = np.result_type(self.matrix.dtype, np.float32)
        values: Samples = np.asarray(stored, dtype if dtype.itemsize <= 8 else np.float64)
        for missing_value in self.missing_values:
            values = np.where(stored == missing_value, np.nan, values)
        if self.calibration is not None:
            values = values * self.calibration.gain[channels, None] + self.calibration.offset
        return values


def iter_chunk_overlaps(bounds: tuple[int, ...], size: int) -> Iterator[tuple[int, slice, slice]]:
    """Yield each chunk's index, its slice within `bounds`, and that slice's destination."""
    start, stop = bounds
    for index in range(start // size, -(-stop // size)):
        edge = index * size
        low = max(start, edge)
        high = min(stop, edge + size)
        yield index, slice(low - edge, high - edge), slice(low - start, high - start)
