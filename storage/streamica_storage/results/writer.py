"""Writing the variables and attributes of a result, in memory or in a store."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamica_storage.files.stores import MemoryStore, Store
from streamica_storage.results.arrays import (
    Array,
    MemoryArray,
    Region,
    Shape,
    StoredArray,
    cast_values,
    choose_chunks,
    normalize_region,
)
from streamica_storage.results.checkpoints import CheckpointStore
from streamica_storage.results.commit import STATE_KEY
from streamica_storage.results.manifest import Manifest, convert_to_json_types
from streamica_storage.results.result import Result
from streamica_storage.results.variables import FORMAT_VERSION, VARIABLES


class ResultWriter:
    """An unfinished result. A `transaction` commits it to its output.

    Any thread or worker may call `write_region` and `get_result`. The rest is for the driver.

    Parameters
    ----------
    store : where the chunks go; None keeps the variables as arrays in memory
    run_store : where the checkpoints and the state for resuming go; None keeps no state. A growing
        result resumes from what it has published, and has its checkpoints in `store`
    location : where the result will be
    """

    def __init__(
        self,
        run: str,
        *,
        store: Store | None = None,
        run_store: Store | None = None,
        location: str | None = None,
        is_growing: bool = False,
    ) -> None:
        self.store = store
        self._run_store = run_store
        self._location = location
        self._is_growing = is_growing
        self._arrays: dict[str, Array] = {}
        self._identity = {"format_version": FORMAT_VERSION, "run": run}
        self._attributes: dict[str, Any] = dict(self._identity)
        self._sampling_rate: float | None = None

    def open_checkpoints(self) -> CheckpointStore:
        store = self.store if self._is_growing else self._run_store
        return CheckpointStore(store or MemoryStore())

    def create_variable(self, name: str, shape: Sequence[int], chunks: Sequence[int]) -> None:
        """Declare a variable for `write_region`. What an earlier attempt wrote is retained."""
        shape = tuple(map(int, shape))
        if not self._is_growing:
            chunks = [max(1, min(length, size)) for length, size in zip(chunks, shape, strict=True)]
        if self.store:
            self._declare_stored_array(self.store, name, shape, tuple(map(int, chunks)))
        else:
            self._arrays[name] = MemoryArray(np.zeros(shape, VARIABLES[name].dtype))
        self.save_state()

    def write_region(self, name: str, region: Region, values: ArrayLike) -> None:
        """Write whole chunks of a variable."""
        array = self._arrays[name]
        array.write(normalize_region(region, array.shape), cast_values(name, values))

    def write_variables(self, variables: Mapping[str, ArrayLike]) -> None:
        """Write small variables in full."""
        arrays = {name: cast_values(name, values) for name, values in variables.items()}
        if not self.store:
            self._arrays |= {name: MemoryArray(values.copy()) for name, values in arrays.items()}
            return
        for name, values in arrays.items():
            chunks = choose_chunks(name, values, is_appendable=self._is_growing)
            if self._is_growing and name in self._arrays:
                chunks = self._stored_arrays[name].chunks  # Readers may have the array open.
            self._declare_stored_array(self.store, name, values.shape, chunks)
        self.store.map_requests(lambda name: self.write_region(name, (), arrays[name]), arrays)
        self.save_state()

    def append_variables(self, variables: Mapping[str, ArrayLike], dim: str) -> None:
        """Extend the variables of a growing result along `dim`, and create those that are new."""
        for name, values in variables.items():
            if array := self._stored_arrays.get(name):
                axis = VARIABLES[name].dims.index(dim)
                self._arrays[name] = array.append_values(cast_values(name, values), axis)
            else:
                self.write_variables({name: values})

    def truncate_variables(self, sizes: Mapping[str, int]) -> None:
        """Roll back what was appended since the dimensions had these `sizes`."""
        for name, array in self._stored_arrays.items():
            shape = tuple(sizes[dim] for dim in VARIABLES[name].dims)
            self._arrays[name] = replace(array, shape=shape)

    def set_attributes(self, attributes: Mapping[str, Any], *, sampling_rate: float | None) -> None:
        self._attributes = convert_to_json_types(attributes) | self._identity
        self._sampling_rate = None if sampling_rate is None else float(sampling_rate)
        self.save_state()

    def update_attributes(self, attributes: Mapping[str, Any]) -> None:
        self.set_attributes(self._attributes | dict(attributes), sampling_rate=self._sampling_rate)

    def get_result(self) -> Result:
        """Return a view of what has been written so far."""
        return Result(
            store=self.store or MemoryStore(),
            arrays=dict(self._arrays),
            attributes=self._attributes,
            sampling_rate=self._sampling_rate,
            location=self._location,
        )

    def validate_sizes(self) -> None:
        sizes = self.get_result().sizes
        for name, array in self._arrays.items():
            if array.shape != tuple(sizes[dim] for dim in VARIABLES[name].dims):
                raise ValueError(f"{name} has shape {array.shape}, which contradicts sizes={sizes}")

    def create_manifest(self, *, is_growing: bool) -> Manifest:
        return Manifest(
            attributes=self._attributes,
            sampling_rate=self._sampling_rate,
            arrays=self._stored_arrays,
            is_growing=is_growing,
        )

    def resume_from(self, manifest: Manifest, store: Store) -> None:
        """Continue the result that a manifest describes, whose chunks are now in `store`."""
        self.store = store
        self._attributes = manifest.attributes
        self._identity["format_version"] = manifest.attributes["format_version"]
        self._sampling_rate = manifest.sampling_rate
        self._arrays = {
            name: replace(array, store=store) for name, array in manifest.arrays.items()
        }

    def save_state(self) -> None:
        if self._run_store:
            self._run_store.write(STATE_KEY, self.create_manifest(is_growing=False).encode())

    @property
    def _stored_arrays(self) -> dict[str, StoredArray]:
        return {
            name: array for name, array in self._arrays.items() if isinstance(array, StoredArray)
        }

    def _declare_stored_array(self, store: Store, name: str, shape: Shape, chunks: Shape) -> None:
        if name in self._arrays and self._stored_arrays[name].chunks != chunks:
            store.remove(name)
        self._arrays[name] = StoredArray(store, name, shape, chunks)
