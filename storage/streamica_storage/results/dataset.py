"""Conversion between a result and an xarray Dataset."""

import os
import uuid
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from streamica_storage.errors import UnreadableResultError
from streamica_storage.results.arrays import Shape, StoredArray, Values
from streamica_storage.results.manifest import create_public_attributes
from streamica_storage.results.result import Location, Result
from streamica_storage.results.variables import VARIABLES

if TYPE_CHECKING:
    import xarray as xr

_RESULT_ENCODING_KEY = "streamica_result"


@dataclass(frozen=True)
class _LazyVariable:
    """The array interface that `dask.array.from_array` needs."""

    result: Result
    name: str
    shape: Shape
    dtype: np.dtype[Any]
    ndim: int

    def __getitem__(self, index: Any) -> Values:
        return self.result.read(self.name, index)


def convert_to_dataset(result: Result, *, sources: Any = None) -> xr.Dataset:
    """Return the result's variables. Stored ones that grow with the recording are lazy.

    Parameters
    ----------
    sources : a Dask array of (component, time), for a result that was stored without them
    """
    import xarray as xr

    from streamica_storage.results.time_axis import create_time_coordinate

    values = {name: _get_values(result, name) for name in VARIABLES if name in result}
    if sources is not None:
        values = {"sources": sources} | values
    dataset = xr.Dataset(
        {
            name: (VARIABLES[name].dims, array, {"description": VARIABLES[name].description})
            for name, array in values.items()
        },
        attrs=create_public_attributes(result.attributes, result.sampling_rate),
    )
    if "component" in dataset.dims:
        dataset = dataset.assign_coords(component=np.arange(dataset.sizes["component"]))
    if "time" in dataset.dims and result.sampling_rate:
        dataset = dataset.assign_coords(
            create_time_coordinate(dataset.sizes["time"], result.sampling_rate)
        )
    dataset.encoding[_RESULT_ENCODING_KEY] = result
    return dataset


def _get_values(result: Result, name: str) -> Any:
    array = result.arrays[name]
    variable = VARIABLES[name]
    grows_with_recording = len(variable.dims) > 1 and {"time", "block"} & set(variable.dims)
    if not (isinstance(array, StoredArray) and grows_with_recording and all(array.shape)):
        return result[name]
    import dask.array

    dtype = np.dtype(variable.dtype)
    ndim = len(array.shape)
    return dask.array.from_array(
        _LazyVariable(result, name, array.shape, dtype, ndim),
        chunks=array.chunks,
        name=f"{name}-{uuid.uuid4().hex}",
        fancy=False,
        meta=np.empty((0,) * ndim, dtype),
    )


def resolve_result(source: xr.Dataset | Result | Location) -> Result:
    """Return the result at a location, or the one that an unsliced Dataset was made from."""
    if isinstance(source, Result):
        return source
    if isinstance(source, str | os.PathLike):
        return Result.open(source)
    result = getattr(source, "encoding", {}).get(_RESULT_ENCODING_KEY)
    if not isinstance(result, Result) or not _is_unsliced(source, result):
        raise UnreadableResultError(
            "This is not a whole result. Pass what streamica.separate or streamica.open "
            "returned, before any selection, or the result's path."
        )
    return result


def _is_unsliced(dataset: Any, result: Result) -> bool:
    """A selection keeps the Dataset's encoding, but renumbers its components or samples."""
    sizes = result.sizes
    return all(sizes.get(dim) == size for dim, size in dataset.sizes.items()) and np.array_equal(
        dataset.coords.get("component"), np.arange(sizes.get("component", 0))
    )
