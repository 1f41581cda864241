"""Snapshots of an input's file metadata, which show whether it changes while it is read."""

from collections.abc import Iterable
from typing import Any

from streamica_storage.files import locations
from streamica_storage.formats.suffixes import list_recording_files
from streamica_storage.recording import FileSnapshot
from streamica_storage.recording.fingerprint import compute_digest

_CONTENT_KEYS = ("size", "mtime", "ETag", "etag", "LastModified", "updated")


def take_snapshot(files: Iterable[str]) -> FileSnapshot:
    """Record the metadata of some files or stores, and of the files that belong to them."""
    files = tuple(files)
    entries: dict[str, dict[str, Any]] = {}
    for location in files:
        fs, path = locations.get_filesystem(location)
        # A web server need not list a store, or state the size of a file.
        if "http" not in fs.protocol and fs.exists(path):
            entries |= list_recording_files(location)
    ordered = [entries[path] for path in sorted(entries)]
    content = [[str(entry.get(key)) for key in _CONTENT_KEYS] for entry in ordered]
    return FileSnapshot(
        locations=files,
        content_token=compute_digest(content),
        status_token=compute_digest([str(entry.get("created")) for entry in ordered]),
    )
