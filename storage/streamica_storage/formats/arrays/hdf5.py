"""HDF5 and the formats built on it: NWB, netCDF 4 and MATLAB 7.3."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from streamica_storage.files import locations
from streamica_storage.formats.arrays import named
from streamica_storage.formats.arrays.labelled import open_tree
from streamica_storage.formats.arrays.matrix import Matrix, MatrixReader
from streamica_storage.formats.arrays.tree import Node
from streamica_storage.formats.reading import (
    InvalidInputError,
    create_damage_error,
    translate_read_errors,
)
from streamica_storage.recording import Recording, fingerprint
from streamica_storage.recording.fingerprint import Identity


@contextmanager
def _open_hdf5(location: str) -> Iterator[Any]:
    """Open the file for one read, so that no open handle blocks the program that writes it."""
    fs, path = locations.get_filesystem(location)
    with fs.open(path) as raw, h5py.File(raw if locations.is_url(location) else path, "r") as file:
        yield file


@dataclass(frozen=True)
class Hdf5Matrix:
    location: str
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: tuple[slice, slice]) -> NDArray[Any]:
        with translate_read_errors(self.location), _open_hdf5(self.location) as file:
            dataset = file[self.path]
            try:
                values: NDArray[Any] = dataset[index]
            except OSError as error:
                raise create_damage_error(self.location, error) from error
            return values


@dataclass(frozen=True)
class _Hdf5Tree:
    location: str
    file: Any

    def list_paths(self) -> Iterable[str]:
        paths: list[str] = []
        self.file.visit(paths.append)
        return paths

    def get_node(self, path: str) -> Node | None:
        item = self.file.get(path or "/")
        if not isinstance(item, h5py.Dataset):
            return None if item is None else Node(dict(item.attrs))
        # netCDF gives a dimension without coordinates an array of zeros.
        if item.shape is None or "not a netCDF variable" in str(item.attrs.get("NAME")):
            return None
        dims = [
            dim.label or (dim[0].name.rpartition("/")[2] if len(dim) else None) for dim in item.dims
        ]
        # An explicit fill value, as netCDF sets, denotes samples that were never written.
        fill_value = item.dtype.kind in "iuf" and item.fillvalue
        return Node(
            ({"_FillValue": fill_value} if fill_value else {}) | dict(item.attrs),
            item,
            dims,
            item.chunks,
        )

    def get_matrix(self, path: str) -> Matrix:
        dataset = self.file[path]
        return Hdf5Matrix(self.location, path, dataset.shape, dataset.dtype)

    def compute_identity(self, path: str, reader: MatrixReader) -> Identity:
        return fingerprint.identify_member(self.location, path)


def open_file(location: str, variable: str | None) -> Recording:
    fs, path = locations.get_filesystem(location)
    head = fs.cat_file(path, start=0, end=128)
    if head.startswith(b"CDF"):
        raise InvalidInputError(
            "is in netCDF 3. Save it as netCDF 4, or pass what xarray opens in Python."
        )
    if path.lower().endswith(".mat") and not head.startswith((b"MATLAB 7.3", b"\x89HDF")):
        return named.open_file(location, variable)
    with _open_hdf5(location) as file:
        return open_tree(_Hdf5Tree(location, file), variable)
