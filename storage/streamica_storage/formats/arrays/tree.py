"""Named arrays and their attributes, as Zarr, HDF5, MATLAB and xarray hold them."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamica_storage.formats.arrays.matrix import Matrix, MatrixReader
from streamica_storage.recording.fingerprint import Identity


@dataclass(frozen=True)
class Node:
    """A group or an array. `data` is sliced like a NumPy array, and is None for a group."""

    attrs: Mapping[str, Any]
    data: Any = None
    dims: Sequence[str | None] = ()
    chunks: Sequence[int] | None = None


class Tree(Protocol):
    """Groups and arrays by their paths. The root's path is empty."""

    def list_paths(self) -> Iterable[str]: ...

    def get_node(self, path: str) -> Node | None: ...

    def get_matrix(self, path: str) -> Matrix: ...

    def compute_identity(self, path: str, reader: MatrixReader) -> Identity: ...


@dataclass(frozen=True)
class InMemoryTree:
    """The methods of a `Tree` whose nodes are all loaded."""

    nodes: Mapping[str, Node]

    def list_paths(self) -> Iterable[str]:
        return self.nodes

    def get_node(self, path: str) -> Node | None:
        return self.nodes.get(path)


@dataclass(frozen=True)
class Group:
    """The group that holds the recording's array."""

    tree: Tree
    path: str

    def get_node(self, name: str) -> Node | None:
        return self.tree.get_node(posixpath.join(self.path, name).strip("/"))

    def read_values(self, name: str, length: int | None = None) -> NDArray[Any] | None:
        node = self.get_node(name)
        if node is None or node.data is None:
            return None
        has_expected_length = length is None or node.data.shape[:1] == (length,)
        return np.asarray(node.data[...]) if has_expected_length else None

    def read_scalar(self, name: str) -> Any:
        node = self.get_node(name)
        is_scalar = node and node.data is not None and np.prod(node.data.shape) == 1
        return np.ravel(node.data[...])[0] if node and is_scalar else None


def decode_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def parse_number(value: Any) -> float | None:
    try:
        number = float(np.asarray(value).item())
    except TypeError, ValueError:
        return None
    return number if np.isfinite(number) else None
