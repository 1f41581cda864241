"""Slices of a Zarr array.

Every pass over a recording comes through here. zarr-python assembles each read on one shared
thread, so chunks with ordinary codecs are decoded on the caller's thread instead, without the GIL.
"""

import math
import threading
import uuid
import zlib
from dataclasses import dataclass, field
from gzip import BadGzipFile
from itertools import product
from operator import attrgetter
from typing import Any

import numcodecs
import numpy as np
import zarr
from cachetools import LRUCache
from fsspec import AbstractFileSystem
from numcodecs.abc import Codec
from numpy.typing import NDArray

from streamica_storage.errors import UnreadableRecordingError
from streamica_storage.files import locations
from streamica_storage.formats.arrays.matrix import iter_chunk_overlaps
from streamica_storage.formats.reading import translate_read_errors

# For each thread: two chunks of 16 MB, which a filter's margins straddle.
THREAD_CACHE_BYTES = 2**25
# An array of larger chunks is cached in full for all threads, if it is no larger than this.
SHARED_CACHE_BYTES = 2**28
_SUPPORTED_CODECS = {"zstd", "blosc", "gzip", "crc32c"}


class _ThreadCache(threading.local):
    """The chunks that this thread has decoded most recently."""

    def __init__(self) -> None:
        self.chunks = LRUCache[object, NDArray[Any]](
            2 * THREAD_CACHE_BYTES, getsizeof=attrgetter("nbytes")
        )

    def evict_for(self, n_bytes: int) -> None:
        """Evict before a chunk is decoded, which bounds the peak memory."""
        while self.chunks and self.chunks.currsize + n_bytes > THREAD_CACHE_BYTES:
            self.chunks.popitem()


_thread_cache = _ThreadCache()


@dataclass(frozen=True, eq=False)
class ZarrMatrix:
    """`codecs` undo a chunk's encoding, in order; None where only zarr-python can."""

    array: zarr.Array[Any]
    location: str
    fs: AbstractFileSystem
    path: str
    dtype: np.dtype[Any]
    codecs: tuple[Codec, ...] | None
    token: uuid.UUID = field(default_factory=uuid.uuid4)
    shared_chunks: dict[tuple[int, int], NDArray[Any]] = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"shared_chunks": {}}

    @classmethod
    def from_array(cls, array: zarr.Array[Any], location: str) -> ZarrMatrix:
        fs, root = locations.get_filesystem(location)
        path = f"{root}/{array.path}".rstrip("/")
        return cls(array, location, fs, path, array.dtype, _find_decoders(array))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def __getitem__(self, index: tuple[slice, slice]) -> NDArray[Any]:
        with translate_read_errors(self.location):
            try:
                return (
                    np.asarray(self.array[index])
                    if self.codecs is None
                    else self._read_region(index)
                )
            except (ValueError, RuntimeError, EOFError, BadGzipFile, zlib.error) as error:
                raise UnreadableRecordingError(
                    f"{locations.strip_credentials(self.location)} has a damaged chunk "
                    f"({error}). Restore it from a copy, or delete that chunk to do without it."
                ) from error

    def get_chunk_path(self, index: tuple[int, ...]) -> str:
        return f"{self.path}/{self.array.metadata.encode_chunk_key(index)}"

    def _read_region(self, index: tuple[slice, slice]) -> NDArray[Any]:
        bounds = [part.indices(size)[:2] for part, size in zip(index, self.shape, strict=True)]
        overlaps = list(product(*map(iter_chunk_overlaps, bounds, self.array.chunks, strict=True)))
        shape = [stop - start for start, stop in bounds]
        out = None
        fill = self.array.fill_value or 0
        for (i, rows, out_rows), (j, columns, out_columns) in overlaps:
            chunk = self._get_chunk((i, j))
            if chunk is not None and len(overlaps) == 1:
                return chunk[rows, columns]
            if out is None:
                out = np.empty(shape, self.dtype)
            out[out_rows, out_columns] = fill if chunk is None else chunk[rows, columns]
        return np.empty(shape, self.dtype) if out is None else out

    def _get_chunk(self, index: tuple[int, int]) -> NDArray[Any] | None:
        size = math.prod(self.array.chunks) * self.dtype.itemsize
        if 2 * size > THREAD_CACHE_BYTES and self.array.nchunks * size <= SHARED_CACHE_BYTES:
            if index not in self.shared_chunks and (chunk := self._decode_chunk(index)) is not None:
                self.shared_chunks[index] = chunk
            return self.shared_chunks.get(index)
        key = (self.token, index)
        if key in _thread_cache.chunks:
            return _thread_cache.chunks[key]
        _thread_cache.evict_for(size)
        chunk = self._decode_chunk(index)
        if chunk is not None and size <= _thread_cache.chunks.maxsize:
            _thread_cache.chunks[key] = chunk
        return chunk

    def _decode_chunk(self, index: tuple[int, int]) -> NDArray[Any] | None:
        try:
            data = self.fs.cat_file(self.get_chunk_path(index))
        except FileNotFoundError:
            return None
        for codec in self.codecs or ():
            data = codec.decode(data)
        return np.frombuffer(data, self.dtype).reshape(self.array.chunks)


def _find_decoders(array: zarr.Array[Any]) -> tuple[Codec, ...] | None:
    metadata = array.metadata
    if metadata.zarr_format == 2:
        if metadata.filters or metadata.order != "C":
            return None
        return (metadata.compressor,) if metadata.compressor else ()
    descriptions: list[dict[str, Any]] = [codec.to_dict() for codec in metadata.codecs]
    layout, *rest = descriptions
    names = [str(codec["name"]) for codec in reversed(rest)]
    is_big_endian = layout.get("configuration", {}).get("endian") == "big"
    if layout["name"] != "bytes" or is_big_endian or not _SUPPORTED_CODECS.issuperset(names):
        return None
    return tuple(numcodecs.get_codec({"id": name}) for name in names)
