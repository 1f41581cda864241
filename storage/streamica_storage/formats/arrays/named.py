"""Files of named arrays without attributes: NumPy's ``.npz``, and MATLAB's up to version 7."""

import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import IO, Any

import numpy as np

from streamica_storage.files import locations
from streamica_storage.formats.arrays.labelled import open_tree
from streamica_storage.formats.arrays.matrix import Matrix, MatrixReader
from streamica_storage.formats.arrays.npy import FileMatrix, read_header
from streamica_storage.formats.arrays.tree import InMemoryTree, Node
from streamica_storage.formats.scratch import ScratchFile
from streamica_storage.recording import Recording, fingerprint

_MAX_ATTRIBUTE_ELEMENTS = 4096


@dataclass(frozen=True)
class _Member:
    """An array in a ZIP archive that has not been loaded."""

    archive: zipfile.ZipFile
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: Any) -> Any:
        with self.archive.open(self.name) as file:
            return np.lib.format.read_array(file, allow_pickle=False)[index]


@dataclass(frozen=True)
class _NamedArrayTree(InMemoryTree):
    location: str

    def get_matrix(self, path: str) -> Matrix:
        if isinstance(array := self.nodes[path].data, np.ndarray):
            return FileMatrix.from_array(array)
        entry = array.archive.getinfo(array.name)
        scratch = ScratchFile()
        with array.archive.open(array.name) as member, scratch.open_for_writing() as file:
            matrix = read_header(member, scratch.path)
            if entry.compress_type == zipfile.ZIP_STORED:
                offset = _find_content_offset(self.location, entry) + matrix.offset
                return replace(matrix, location=self.location, offset=offset)
            shutil.copyfileobj(member, file, 2**22)
        return replace(matrix, offset=0, scratch=scratch)

    def compute_identity(self, path: str, reader: MatrixReader) -> fingerprint.Identity:
        return fingerprint.identify_member(self.location, path)


def open_file(location: str, variable: str | None) -> Recording:
    fs, path = locations.get_filesystem(location)
    with fs.open(path) as file:
        arrays = dict(
            _read_npz_members(file)
            if path.lower().endswith(".npz")
            else _read_matlab_variables(file)
        )
        tree = _NamedArrayTree(_create_nodes(arrays), location)
        return open_tree(tree, variable and variable.replace(".", "/"))


def _find_content_offset(location: str, entry: zipfile.ZipInfo) -> int:
    """A member's header has 30 bytes, which end in the lengths of two fields that follow it."""
    fs, path = locations.get_filesystem(location)
    end = entry.header_offset + 30
    return end + int(np.frombuffer(fs.cat_file(path, start=end - 4, end=end), "<u2").sum())


def _read_matlab_variables(file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    from scipy.io import loadmat

    return _flatten_structures(loadmat(file, simplify_cells=True))


def _read_npz_members(file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    archive = zipfile.ZipFile(file)
    for name in (name for name in archive.namelist() if name.endswith(".npy")):
        with archive.open(name) as member_file:
            header = read_header(member_file, "")
        if not header.dtype.hasobject:  # Loading it would run code from the file.
            member = _Member(archive, name, header.shape, header.dtype)
            yield name.removesuffix(".npy"), member if len(member.shape) > 1 else member[...]


def _flatten_structures(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the arrays within MATLAB's structures and cells. Cells count from 1."""
    items = value.tolist() if isinstance(value, np.ndarray) and value.dtype.hasobject else value
    if isinstance(items, dict):
        for name in (name for name in items if not name.startswith("__")):
            yield from _flatten_structures(items[name], f"{path}/{name}".lstrip("/"))
    elif isinstance(items, list):
        labels = [item.get("labels") if isinstance(item, dict) else item for item in items]
        if all(isinstance(label, str) for label in labels):
            yield path, np.array(labels, str)
        else:
            yield from _flatten_structures(
                {str(number): item for number, item in enumerate(items, 1)}, path
            )
    else:
        with suppress(ValueError, TypeError):
            array = np.asarray(value)
            yield path, np.char.strip(array) if array.dtype.kind == "U" else array


def _create_nodes(arrays: Mapping[str, Any]) -> dict[str, Node]:
    """Expose small arrays, such as a sampling rate or names, as attributes of their siblings."""
    small_arrays = {
        path: array
        for path, array in arrays.items()
        if prod(array.shape) <= _MAX_ATTRIBUTE_ELEMENTS
    }

    def get_attributes(path: str) -> dict[str, Any]:
        parts = ((other.rpartition("/"), array) for other, array in small_arrays.items())
        return {
            name: np.squeeze(array[...])[()]
            for (group, _, name), array in parts
            if path.startswith(f"{group}/".lstrip("/"))
        }

    return {
        path: Node(get_attributes(path) if len(array.shape) == 2 else {}, array)
        for path, array in arrays.items()
    }
