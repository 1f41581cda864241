"""Zarr 2 and 3: a bare array, an xarray group, NWB, or what `convert` and `clean` write."""

import json
import posixpath
import re
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import zarr
from zarr.storage import StorePath

from streamica_storage.files import locations
from streamica_storage.formats.arrays.labelled import open_tree
from streamica_storage.formats.arrays.matrix import Matrix, MatrixReader
from streamica_storage.formats.arrays.tree import Node
from streamica_storage.formats.reading import InvalidInputError
from streamica_storage.formats.suffixes import ZARR_METADATA_FILES
from streamica_storage.formats.zarr.matrix import ZarrMatrix
from streamica_storage.recording import Recording, fingerprint, split_range
from streamica_storage.recording.fingerprint import UNKNOWN_MODIFICATION, Identity, compute_digest

_COLUMNS_COMPARED = 4


@dataclass(frozen=True)
class _ZarrTree:
    """Consolidated metadata is never used, since it goes stale when a recorder appends."""

    location: str
    appendable: bool
    _arrays: dict[str, zarr.Array[Any]] = field(default_factory=dict)
    _names: dict[str, set[str]] = field(default_factory=dict)
    _nodes: dict[str, Node | None] = field(default_factory=dict)

    def list_paths(self, group: str = "") -> Iterable[str]:
        fs, root = locations.get_filesystem(self.location)
        for entry in fs.ls(f"{root}/{group}", detail=True):
            path = entry["name"].removeprefix(root).strip("/")
            if entry["type"] == "directory" and path != group and (node := self.get_node(path)):
                yield from self.list_paths(path) if node.data is None else [path]

    def get_node(self, path: str) -> Node | None:
        if path not in self._nodes:
            self._nodes[path] = self._open_node(path)
        return self._nodes[path]

    def _may_exist(self, path: str) -> bool:
        """Answer from one listing of the group, which avoids a request for each missing name."""
        group, _, name = path.rpartition("/")
        fs, root = locations.get_filesystem(self.location)
        if not path or "http" in fs.protocol:
            return True
        if group not in self._names:
            parent = self.get_node(group)
            is_group = (parent and parent.data is None) or (
                not parent and fs.isdir(f"{root}/{group}")
            )
            entries = fs.ls(f"{root}/{group}".rstrip("/"), detail=False) if is_group else ()
            self._names[group] = {posixpath.basename(entry.rstrip("/")) for entry in entries}
        return name in self._names[group]

    def _read_metadata(self, path: str) -> dict[str, Any] | None:
        fs, root = locations.get_filesystem(self.location)
        for name in ZARR_METADATA_FILES if self._may_exist(path) else ():
            with suppress(FileNotFoundError, NotADirectoryError):
                metadata = json.loads(fs.cat_file(posixpath.join(root, path, name)))
                return None if _is_pickled(metadata) else dict(metadata)
        return None

    def _open_node(self, path: str) -> Node | None:
        if (metadata := self._read_metadata(path)) is None:
            return None
        store = locations.open_zarr_store(self.location, read_only=True)
        version: Any = metadata.get("zarr_format")
        item = (
            zarr.Array.from_dict(StorePath(store, path), metadata)  # which saves a request
            if metadata.get("node_type") == "array"
            else zarr.open(store, path=path, mode="r", zarr_format=version, use_consolidated=False)
        )
        attrs: dict[str, Any] = dict(item.attrs)
        if isinstance(item, zarr.Group):
            return Node(attrs)
        self._arrays[path] = item
        dims = getattr(item.metadata, "dimension_names", None) or attrs.get("_ARRAY_DIMENSIONS")
        # In Zarr 2, xarray keeps the value that means "missing" as the array's fill value.
        # Zero is also every array's own default, and so counts only among packed integers.
        if version == 2 and ("scale_factor" in attrs or (dims and item.fill_value)):
            attrs.setdefault("_FillValue", item.fill_value)
        # In Zarr 3 it spells a float by its bytes.
        if isinstance(fill := attrs.get("_FillValue"), str) and re.fullmatch(r"\S{11}=", fill):
            attrs["_FillValue"] = np.frombuffer(b64decode(fill), "<f8")[0]
        return Node(attrs, item, dims or (), item.chunks)

    def get_matrix(self, path: str) -> Matrix:
        return ZarrMatrix.from_array(self._arrays[path], self.location)

    def compute_identity(self, path: str, reader: MatrixReader) -> Identity:
        if self.appendable:
            return Identity(fingerprint="", modification_token=UNKNOWN_MODIFICATION)
        array = self._arrays[path]
        matrix = ZarrMatrix.from_array(array, self.location)
        files = matrix.fs.find(matrix.path, detail=True)
        keys = {name.removeprefix(matrix.path): name for name in sorted(files)}
        chunks = {key: name for key, name in keys.items() if not key.strip("c./0123456789")}
        content = fingerprint.identify_listing(
            matrix.fs, {name: files[name] for name in chunks.values()}
        )
        scale = reader.calibration and (reader.calibration.gain.tolist(), reader.calibration.offset)
        layout = array.shape, str(array.dtype), scale, list(chunks)
        return content | {"fingerprint": compute_digest(*layout, content["fingerprint"])}


def _is_pickled(metadata: dict[str, Any]) -> bool:
    """Decoding such an array would run code from the store, so it counts as absent."""
    encoding = [metadata.get(key) for key in ("codecs", "filters", "compressor")]
    return "pickle" in json.dumps(encoding).lower()


def open_file(location: str, variable: str | None, *, appendable: bool = False) -> Recording:
    store = _ZarrTree(location, appendable)
    root = store.get_node("")
    if root and "streamica" in root.attrs and variable is None:
        raise InvalidInputError(
            "is a result of streamica, not a recording. Give the file it was made from."
        )
    return open_tree(store, variable, appendable=appendable)


def count_written_samples(reader: MatrixReader) -> int:
    """Return the number of samples up to the last one that differs from the fill value.

    Zarr does not store a chunk that holds only the fill value. So a column of chunks counts as
    complete once a later column has begun, or once it has every chunk that the preceding columns
    share.
    """
    matrix = reader.matrix
    axis = int(reader.time_first)
    if not isinstance(matrix, ZarrMatrix):
        return reader.shape[1]
    chunk_shape = matrix.array.shards or matrix.array.chunks
    order = -1 if reader.time_first else 1
    chunk_rows = set(range(-(-matrix.shape[axis] // chunk_shape[axis])))

    def find_written_rows(column: int) -> set[int]:
        return {
            chunk_row
            for chunk_row in chunk_rows
            if matrix.fs.exists(matrix.get_chunk_path((chunk_row, column)[::order]))
        }

    has_later_column = False
    for column, (start, stop) in reversed(
        [*enumerate(split_range(reader.shape[1], chunk_shape[1 - axis]))]
    ):
        if not (written_rows := find_written_rows(column)):
            continue
        preceding = (
            find_written_rows(earlier)
            for earlier in range(max(column - _COLUMNS_COMPARED, 0), column)
        )
        if (
            has_later_column
            or written_rows == chunk_rows
            or written_rows >= chunk_rows.intersection(*preceding)
        ):
            channels = slice(None)
            times = slice(start, stop)
            values = matrix[times, channels].T if reader.time_first else matrix[channels, times]
            is_fill = np.isnan(values) | (values == (matrix.array.fill_value or 0))
            if len(written := np.flatnonzero(~is_fill.all(axis=0))):
                return start + int(written[-1]) + 1
        has_later_column = True
    return 0
