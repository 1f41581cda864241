"""Fingerprints of inputs, which depend on their content and not on their paths or dates.

Stored results contain these hashes, so their definitions must never change.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

import google_crc32c
import numpy as np
from fsspec import AbstractFileSystem
from numpy.typing import NDArray

from streamica_storage.files import locations
from streamica_storage.recording import Reader, split_range

# Larger inputs are hashed by their sizes and by probes.
MAX_FULLY_HASHED_BYTES = 2**27
PROBE_COUNT = 1024
PROBE_BYTES = 2**14
WINDOW_COUNT = 5
WINDOW_SAMPLES = 1024
_READ_BYTES = 2**22
# The modification token of an input that has no timestamps.
UNKNOWN_MODIFICATION = "undated"
_TIMESTAMP_KEYS = ("mtime", "created", "ETag", "etag", "LastModified", "updated")
_PRIMITIVE_TYPES = (str, int, float, bool, type(None))


class Identity(TypedDict):
    """The fields of that name in a `Recording`."""

    fingerprint: str
    modification_token: str


def compute_digest(*values: object) -> str:
    """Hash built-in values. The repr of any other object would include its class's name."""
    _require_primitive(values)
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def _require_primitive(value: Any) -> None:
    if type(value) in (tuple, list, dict):
        for item in value.items() if type(value) is dict else value:
            _require_primitive(item)
    elif type(value) not in _PRIMITIVE_TYPES:
        raise TypeError(f"a {type(value).__name__} has no stable digest")


def combine_modification_tokens(tokens: Sequence[str]) -> str:
    return (
        UNKNOWN_MODIFICATION
        if UNKNOWN_MODIFICATION in tokens
        else compute_digest(*tokens)
        if any(tokens)
        else ""
    )


def identify_files(files: Iterable[str]) -> Identity:
    """Identify the files of one recording, which lie on one file system."""
    filesystems, paths = zip(*map(locations.get_filesystem, files), strict=True)
    return identify_listing(filesystems[0], {path: filesystems[0].info(path) for path in paths})


def identify_member(file: str, member: str | int) -> Identity:
    """Identify one of several arrays or streams in a file."""
    identity = identify_files([file])
    return identity | {"fingerprint": compute_digest(member, identity["fingerprint"])}


def identify_listing(fs: AbstractFileSystem, listing: Mapping[str, Mapping[str, Any]]) -> Identity:
    """Identify files by their sizes and bytes, in the order given."""
    sizes = {path: entry["size"] for path, entry in listing.items()}
    is_fully_hashed = (
        sum(sizes.values()) <= MAX_FULLY_HASHED_BYTES and len(sizes) <= 4 * PROBE_COUNT
    )
    ranges = _list_full_ranges(sizes) if is_fully_hashed else _list_probe_ranges(sizes)
    crcs: list[int] = []
    batch_size = max(
        1, 4 * _READ_BYTES // max((stop - start for _, start, stop in ranges), default=1)
    )
    for first, last in split_range(len(ranges), batch_size):
        columns = map(list, zip(*ranges[first:last], strict=True))
        crcs += map(google_crc32c.value, fs.cat_ranges(*columns, on_error="raise"))
    token = (
        ""
        if is_fully_hashed
        else combine_modification_tokens([_format_timestamps(entry) for entry in listing.values()])
    )
    return Identity(
        fingerprint=compute_digest(list(sizes.values()), crcs), modification_token=token
    )


def hash_bytes(content: bytes) -> str:
    """Return the fingerprint of a small file with this content."""
    crcs = [
        google_crc32c.value(content[start:stop])
        for start, stop in split_range(len(content), _READ_BYTES)
    ]
    return compute_digest([len(content)], crcs)


def _format_timestamps(entry: Mapping[str, Any]) -> str:
    return (
        " ".join(str(entry[key]) for key in _TIMESTAMP_KEYS if key in entry) or UNKNOWN_MODIFICATION
    )


def _list_full_ranges(sizes: Mapping[str, int]) -> list[tuple[str, int, int]]:
    return [
        (path, *byte_range)
        for path, size in sizes.items()
        for byte_range in split_range(size, _READ_BYTES)
    ]


def _list_probe_ranges(sizes: Mapping[str, int]) -> list[tuple[str, int, int]]:
    paths = [path for path, size in sizes.items() if size]
    paths = paths[:: -(-len(paths) // PROBE_COUNT) or 1]
    # Probes count from the end, where a chunk keeps its checksum if it has one.
    return [
        (path, max(int(stop) - PROBE_BYTES, 0), int(stop))
        for path in paths
        for stop in np.linspace(
            sizes[path], min(PROBE_BYTES, sizes[path]), PROBE_COUNT // len(paths)
        )
    ]


def hash_array(values: NDArray[Any]) -> str:
    """Identify an array in memory by all its values, whichever way they are laid out."""
    return hash_samples(lambda start, stop: values[:, start:stop], values.shape)


def hash_samples(read: Callable[[int, int], NDArray[Any]], shape: tuple[int, ...]) -> str:
    crcs = []
    dtype = np.dtype(float)
    for start, stop in split_range(shape[1], 2**16):
        dtype = (values := read(start, stop)).dtype
        crcs += [google_crc32c.value(np.ascontiguousarray(row).view(np.uint8)) for row in values]
    return compute_digest(shape, dtype.str, crcs)


def hash_windows(reader: Reader, n_samples: int) -> str:
    """Identify the first `n_samples` by a few windows, the first and the last among them."""
    width = min(WINDOW_SAMPLES, n_samples)
    starts = np.linspace(0, n_samples - width, WINDOW_COUNT if width else 0).astype(int).tolist()
    return compute_digest(
        n_samples, [hash_array(reader.read(start, start + width)) for start in starts]
    )
