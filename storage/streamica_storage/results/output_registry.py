"""The content hashes of the files that were written from a result, in its group ``outputs``.

An unattended run replaces a file only if its hash is registered. A hash is registered before its
file is moved to the output, so an interrupted run never leaves a file that it cannot replace.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from streamica_storage.files.locations import get_filesystem
from streamica_storage.files.stores import Store
from streamica_storage.recording import fingerprint
from streamica_storage.results.arrays import METADATA_KEY
from streamica_storage.results.manifest import encode_group_metadata

_KEY = f"outputs/{METADATA_KEY}"


@dataclass(frozen=True)
class OutputRegistry:
    """`known_hashes` are registered elsewhere too, and so outlive the result's deletion."""

    result_store: Store
    known_hashes: tuple[str, ...] = ()

    def __contains__(self, location: object) -> bool:
        return compute_content_hash(str(location)) in self.read_hashes()

    def read_hashes(self) -> tuple[str, ...]:
        stored = []
        with suppress(ValueError, KeyError, TypeError):
            stored = json.loads(self.result_store.read(_KEY) or b"")["attributes"]["hashes"]
        return tuple(dict.fromkeys([*self.known_hashes, *stored]))

    def register_files(self, locations: Iterable[str | os.PathLike[str]]) -> None:
        self.register_hashes([compute_content_hash(os.fspath(location)) for location in locations])

    def register_hashes(self, hashes: Iterable[str]) -> None:
        registered = self.read_hashes()
        if added := sorted(set(hashes) - set(registered)):
            self.result_store.write(_KEY, encode_group_metadata({"hashes": [*registered, *added]}))


def compute_content_hash(location: str) -> str:
    """Hash a file, or the files of a store, wherever they are and whatever their dates."""
    fs, path = get_filesystem(location)
    entries = fs.find(path, detail=True) if fs.isdir(path) else {path: fs.info(path)}
    return fingerprint.identify_listing(fs, dict(sorted(entries.items())))["fingerprint"]
