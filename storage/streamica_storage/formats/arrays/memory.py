"""Recordings in Python objects: NumPy and Dask arrays, and xarray objects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamica_storage.formats.arrays.labelled import open_tree
from streamica_storage.formats.arrays.matrix import Matrix, MatrixReader
from streamica_storage.formats.arrays.tree import InMemoryTree, Node
from streamica_storage.formats.reading import require_matrix
from streamica_storage.recording import Recording, fingerprint
from streamica_storage.recording.fingerprint import UNKNOWN_MODIFICATION, Identity, compute_digest


@dataclass(frozen=True, eq=False)
class _LazyMatrix:
    """A Dask array, or an xarray variable that is still on disk."""

    array: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: Any) -> NDArray[Any]:
        part = self.array[index]
        # The caller is itself a task, so a second scheduler would only compete with the first.
        return np.asarray(part.compute(scheduler="synchronous"))


class _ObjectTree(InMemoryTree):
    def get_matrix(self, path: str) -> Matrix:
        matrix: Matrix = self.nodes[path].data
        return matrix

    def compute_identity(self, path: str, reader: MatrixReader) -> Identity:
        data = self.nodes[path].data
        if isinstance(data, np.ndarray):
            content_hash = fingerprint.hash_array(data.T if reader.time_first else data)
            return Identity(fingerprint=content_hash, modification_token="")
        # A Dask array's name hashes its graph, which covers edits between the windows.
        graph_name = data.array.name if hasattr(data.array, "dask") else ""
        windows_hash = fingerprint.hash_windows(reader, reader.shape[1])
        return Identity(
            fingerprint=compute_digest(graph_name, windows_hash),
            modification_token=UNKNOWN_MODIFICATION,
        )


def _create_node(array: Any, dims: tuple[str, ...], attrs: dict[str, Any]) -> Node:
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)
    if isinstance(array, np.ndarray):
        return Node(attrs, np.asarray(array), dims)
    chunks = array.chunks and [max(sizes) for sizes in array.chunks]
    return Node(attrs, _LazyMatrix(array, array.shape, array.dtype), dims, chunks)


def _get_backing_array(variable: Any) -> Any:
    """Return a variable's NumPy or Dask array, unless asking for it would load a file."""
    if variable.chunks or variable.ndim < 2:
        return variable.data
    # Two reads of a lazy variable return two copies.
    is_loaded = np.shares_memory(variable[:1, :1].values, variable[:1, :1].values)
    return variable.data if is_loaded else variable


def open_array(array: Any) -> Recording:
    require_matrix(array.shape, array.dtype)
    return open_tree(_ObjectTree({"": _create_node(array, ("channel", "time"), {})}), None)


def open_xarray(source: Any, variable: str | None) -> Recording:
    dataset = source if hasattr(source, "data_vars") else source.to_dataset(name="signal")
    nodes = {
        str(name): _create_node(_get_backing_array(array), array.dims, array.attrs)
        for name, array in dataset.variables.items()
    }
    return open_tree(_ObjectTree({"": Node(dataset.attrs), **nodes}), variable)
