"""A result as an xarray Dataset."""

import uuid
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streamica.ica.arrays import Floats
from streamica_storage.recording import choose_chunk_length, split_range
from streamica_storage.results.dataset import convert_to_dataset
from streamica_storage.results.result import Location, Result

if TYPE_CHECKING:
    import xarray as xr

    from streamica.decomposition.projection import Decomposition


def open(result: Location, *, recording: Any = None) -> "xr.Dataset":
    """Open a stored result lazily.

    Parameters
    ----------
    result : path-like
        The path or URL of the result.
    recording : path-like, list or in-memory recording, optional
        The input, if it has moved and the result was stored without its sources.

    Returns
    -------
    xarray.Dataset
        Its ``time`` coordinate is in seconds if the sampling rate is known.

    Examples
    --------
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> _ = streamica.separate(raw, "result.zarr")
    >>> streamica.open("result.zarr").sources.sel(component=0, time=slice(10, 20)).shape
    (2501,)
    """
    return create_dataset(Result.open(result), recording)


def create_dataset(result: Result, recording: Any = None) -> "xr.Dataset":
    """If the sources are not stored, they are computed lazily from the recording."""
    if "sources" in result:
        return convert_to_dataset(result)
    import dask.array

    sizes = result.sizes
    lengths = tuple(
        stop - start
        for start, stop in split_range(sizes["time"], choose_chunk_length(sizes["channel"]))
    )
    sources = dask.array.map_blocks(
        _LazySources(result, recording).compute_block,
        chunks=((sizes["component"],), lengths),
        name=f"sources-{uuid.uuid4().hex}",
        meta=np.empty((0, 0), np.float32),
    )
    return convert_to_dataset(result, sources=sources)


@dataclass(frozen=True, eq=False)
class _LazySources:
    result: Result
    recording: Any

    @cached_property
    def _decomposition(self) -> "Decomposition":
        from streamica.decomposition.input_identity import find_input
        from streamica.decomposition.projection import Decomposition

        return Decomposition(self.result, find_input(self.result, self.recording))

    def compute_block(self, block_info: Any = None) -> Floats:
        return self._decomposition.read_sources(*block_info[None]["array-location"][1])
