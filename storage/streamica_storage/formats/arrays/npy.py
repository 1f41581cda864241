"""NumPy's ``.npy``. The longer axis is time."""

import os
from dataclasses import dataclass, replace
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from streamica_storage.files import locations
from streamica_storage.formats.arrays.matrix import MatrixReader
from streamica_storage.formats.reading import (
    InvalidInputError,
    create_shrinkage_error,
    describe_truncation,
    require_matrix,
    translate_read_errors,
)
from streamica_storage.formats.scratch import ScratchFile
from streamica_storage.recording import Channel, Recording, SourceFile, fingerprint


@dataclass(frozen=True)
class FileMatrix:
    """A matrix that is stored contiguously in a file, from byte `offset` on."""

    location: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_column_major: bool = False
    scratch: ScratchFile | None = None

    @classmethod
    def from_array(cls, values: NDArray[Any]) -> Self:
        """Move an array to a temporary file."""
        scratch = ScratchFile()
        is_column_major = values.flags.f_contiguous
        with scratch.open_for_writing() as file:
            file.write(np.ascontiguousarray(values.T if is_column_major else values).data)
        return cls(scratch.path, 0, values.shape, values.dtype, is_column_major, scratch)

    def __getitem__(self, index: tuple[slice, slice]) -> NDArray[Any]:
        order = slice(None, None, -1 if self.is_column_major else 1)
        rows, columns = [range(size)[part] for size, part in zip(self.shape, index, strict=True)][
            order
        ]
        values = np.empty((len(rows), len(columns)), self.dtype)
        width = self.shape[order][1]
        buffers = values.reshape(1, -1) if len(columns) == width else values
        fs, path = locations.get_filesystem(self.location)
        with translate_read_errors(self.location), fs.open(path, cache_type="none") as file:
            for row, buffer in zip(rows, buffers, strict=False):
                file.seek(self.offset + (row * width + columns.start) * values.itemsize)
                if file.readinto(buffer.view(np.uint8)) < buffer.nbytes:
                    raise create_shrinkage_error(self.location)
        return values.T if self.is_column_major else values


def read_header(file: IO[bytes], location: str) -> FileMatrix:
    is_version_1 = np.lib.format.read_magic(file) == (1, 0)
    read_array_header = (
        np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    )
    shape, is_column_major, dtype = read_array_header(file)
    return FileMatrix(location, file.tell(), shape, dtype, is_column_major)


def open_file(location: str, variable: str | None) -> Recording:
    fs, path = locations.get_filesystem(location)
    with fs.open(path) as file:
        matrix = read_header(file, location)
        size = file.seek(0, os.SEEK_END)
    require_matrix(matrix.shape, dtype := matrix.dtype)
    time_first = matrix.shape[0] > matrix.shape[1]
    (n_channels, declared) = sorted(matrix.shape)
    n_samples = min((size - matrix.offset) // max(n_channels * dtype.itemsize, 1), declared)
    if n_samples < declared:
        if time_first == matrix.is_column_major:
            raise InvalidInputError(
                "was cut short, and has lost whole channels. Restore it from a copy."
            )
        matrix = replace(matrix, shape=(n_channels, n_samples)[:: -1 if time_first else 1])
    return Recording(
        name="",
        channels=tuple(
            Channel(str(index), quantization_step=float(dtype.kind != "f"))
            for index in range(n_channels)
        ),
        source_files=(SourceFile("", 0, n_samples),),
        sampling_rate=None,
        reader=MatrixReader(matrix, time_first),
        **fingerprint.identify_files([location]),
        warnings=describe_truncation(n_samples, declared),
    )
