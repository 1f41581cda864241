"""The values of one variable: Zarr 3 chunks with checksums, or an array in memory.

A result uses one fixed codec chain, so a chunk is the array's own bytes and a CRC-32C. Writing
those directly needs no copy and no event loop; ``benchmarks/plumbing.py`` measures the difference.
"""

import itertools
import json
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamica_storage.errors import UnreadableResultError
from streamica_storage.files.stores import Bytes, Store
from streamica_storage.results.variables import VARIABLES

Values = NDArray[Any]
Shape = tuple[int, ...]
Region = tuple[slice, ...]

METADATA_KEY = "zarr.json"
_CHUNK_BYTES = 1 << 20
_APPENDABLE_CHUNK_LENGTHS = {
    "time": 1 << 16,
    "block": 1024,
    "jump": 256,
    "span": 256,
    "stretch": 512,
}
_UINT32 = struct.Struct("<I")


def compute_crc(content: Bytes) -> bytes:
    return _UINT32.pack(google_crc32c.value(np.frombuffer(content, np.uint8)))


def verify_crc(stored_bytes: bytes) -> memoryview | None:
    """Return the bytes before the trailing checksum, or None if they do not match it."""
    content = memoryview(stored_bytes)[: -_UINT32.size]
    return content if compute_crc(content) == stored_bytes[-_UINT32.size :] else None


def cast_values(name: str, values: ArrayLike) -> Values:
    """Return `values` in the type that is declared for `name`."""
    variable = VARIABLES[name]
    array = np.asarray(values)
    array = np.asarray(array.tolist() if variable.dtype == "str" else array, variable.dtype)
    if array.ndim != len(variable.dims):
        raise ValueError(f"{name} has dimensions {variable.dims}, not shape {array.shape}")
    return array


def choose_chunks(name: str, values: Values, *, is_appendable: bool) -> Shape:
    """Split the axis that grows with the recording into chunks of about a megabyte."""
    chunks = [max(1, size) for size in values.shape]
    for axis, dim in enumerate(VARIABLES[name].dims):
        if dim in _APPENDABLE_CHUNK_LENGTHS:
            max_length = _CHUNK_BYTES * chunks[axis] // (math.prod(chunks) * values.itemsize)
            chunks[axis] = max(
                1,
                min(max_length, _APPENDABLE_CHUNK_LENGTHS[dim] if is_appendable else chunks[axis]),
            )
    return tuple(chunks)


def normalize_region(index: Region, shape: Shape) -> Region:
    """Return one slice with explicit, ordered bounds for each axis."""
    padded = index + (slice(None),) * (len(shape) - len(index))
    ranges = (range(size)[axis_slice] for axis_slice, size in zip(padded, shape, strict=True))
    return tuple(
        slice(axis_range.start, max(axis_range.start, axis_range.stop)) for axis_range in ranges
    )


def _get_region_shape(region: Region) -> Shape:
    return tuple(axis_slice.stop - axis_slice.start for axis_slice in region)


def _get_relative_region(inner: Region, outer: Region) -> Region:
    pairs = zip(inner, outer, strict=True)
    return tuple(
        slice(first.start - second.start, first.stop - second.start) for first, second in pairs
    )


def _create_fill_array(name: str, shape: Shape) -> Values:
    dtype = VARIABLES[name].dtype
    if dtype == "str":
        return np.full(shape, "", object)
    return np.full(shape, np.nan if dtype.startswith("float") else 0, dtype)


@dataclass(frozen=True)
class MemoryArray:
    values: Values

    @property
    def shape(self) -> Shape:
        return self.values.shape

    def read(self, region: Region) -> Values:
        return self.values[region]

    def write(self, region: Region, values: Values) -> None:
        self.values[region] = values


@dataclass(frozen=True)
class StoredArray:
    store: Store
    name: str
    shape: Shape
    chunks: Shape

    def create_metadata(self) -> dict[str, Any]:
        """Return the array's ``zarr.json``."""
        variable = VARIABLES[self.name]
        is_text = variable.dtype == "str"
        fill = _create_fill_array(self.name, ()).item()
        as_bytes = {"name": "bytes", "configuration": {"endian": "little"}}
        as_text = {"name": "vlen-utf8", "configuration": {}}
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            "data_type": "string" if is_text else variable.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(self.chunks)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": "NaN" if isinstance(fill, float) else fill,
            "codecs": [as_text if is_text else as_bytes, {"name": "crc32c"}],
            "dimension_names": list(variable.dims),
            "attributes": {"description": variable.description},
        }

    def write_metadata(self) -> None:
        self.store.write(f"{self.name}/{METADATA_KEY}", json.dumps(self.create_metadata()).encode())

    def iter_chunks(self, region: Region = ()) -> Iterator[tuple[str, Region]]:
        """Yield the key and the region of each chunk that `region` overlaps."""
        index_ranges = [
            range(axis_slice.start // chunk_length, -(-axis_slice.stop // chunk_length))
            if axis_slice.stop > axis_slice.start
            else ()
            for axis_slice, chunk_length in zip(
                normalize_region(region, self.shape), self.chunks, strict=True
            )
        ]
        for chunk_index in itertools.product(*index_ranges):
            axes = zip(chunk_index, self.chunks, self.shape, strict=True)
            chunk_region = tuple(
                slice(i * chunk_length, min((i + 1) * chunk_length, size))
                for i, chunk_length, size in axes
            )
            yield ".".join(map(str, ("c", *chunk_index))), chunk_region

    def read(self, region: Region) -> Values:
        is_text = VARIABLES[self.name].dtype == "str"
        values = np.empty(
            _get_region_shape(region), object if is_text else VARIABLES[self.name].dtype
        )
        for chunk_key, chunk_region in self.iter_chunks(region):
            pairs = zip(region, chunk_region, strict=True)
            overlap = tuple(
                slice(max(first.start, second.start), min(first.stop, second.stop))
                for first, second in pairs
            )
            values[_get_relative_region(overlap, region)] = self.read_chunk(chunk_key)[
                _get_relative_region(overlap, chunk_region)
            ]
        return values.astype(str) if is_text else values

    def write(self, region: Region, values: Values) -> None:
        """Write whole chunks: two writers that shared one would lose each other's values."""
        if values.shape != _get_region_shape(region):
            raise ValueError(f"{values.shape} values do not fill {region} of {self.name}")
        for chunk_key, chunk_region in self.iter_chunks(region):
            if any(
                first.start < second.start or first.stop > second.stop
                for first, second in zip(chunk_region, region, strict=True)
            ):
                raise ValueError(f"{region} cuts through the {self.chunks} chunks of {self.name}")
            content = self._encode_chunk(values[_get_relative_region(chunk_region, region)])
            self.store.write(f"{self.name}/{chunk_key}", content, compute_crc(content))

    def append_values(self, values: Values, axis: int) -> StoredArray:
        """Append along `axis`. A partial last chunk is rewritten with its values unchanged."""
        length = self.shape[axis]
        tail = (slice(None),) * axis + (slice(length - length % self.chunks[axis], None),)
        joined = np.concatenate([self.read(normalize_region(tail, self.shape)), values], axis)
        shape = (*self.shape[:axis], length + values.shape[axis], *self.shape[axis + 1 :])
        extended = replace(self, shape=shape)
        extended.write(normalize_region(tail, shape), joined)
        return extended

    def read_chunk(self, chunk_key: str) -> Values:
        key = f"{self.name}/{chunk_key}"
        stored_bytes = self.store.read(key)
        if stored_bytes is None:
            raise UnreadableResultError(
                f"{self.store} is damaged: {key} is missing. "
                "Restore it from a copy, or run the command that made the result again."
            )
        content = verify_crc(stored_bytes)
        values = None if content is None else self._decode_chunk(content)
        if values is None or values.size != math.prod(self.chunks):
            raise UnreadableResultError(
                f"{self.store} is damaged: {key} fails its checksum. Restore it from a copy, "
                "or delete that file and run the command that made the result again."
            )
        return values.reshape(self.chunks)

    def _encode_chunk(self, values: Values) -> Bytes:
        if values.shape != self.chunks:  # Zarr stores a chunk at the array's edge in full.
            padded = _create_fill_array(self.name, self.chunks)
            padded[tuple(map(slice, values.shape))] = values
            values = padded
        if VARIABLES[self.name].dtype != "str":
            return np.ascontiguousarray(values).data.cast("B")
        texts = [text.encode(errors="backslashreplace") for text in values.flat]
        return _UINT32.pack(len(texts)) + b"".join(_UINT32.pack(len(text)) + text for text in texts)

    def _decode_chunk(self, content: memoryview) -> Values:
        dtype = VARIABLES[self.name].dtype
        if dtype != "str":
            return np.frombuffer(content, dtype)
        texts = []
        stop = _UINT32.size
        while stop < len(content):
            start = stop + _UINT32.size
            stop = start + _UINT32.unpack_from(content, stop)[0]
            texts.append(str(content[start:stop], "utf-8"))
        return np.array(texts, object)


Array = MemoryArray | StoredArray
