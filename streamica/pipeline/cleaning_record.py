"""What a run last cleaned from a result, stored in the result's group ``cleaned``."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from streamica.artifacts.selection import parse_selector, select_components
from streamica_storage.files.locations import get_filesystem, strip_credentials
from streamica_storage.files.stores import PersistentStore, Store
from streamica_storage.formats.suffixes import get_modification_time, list_recording_files
from streamica_storage.recording.fingerprint import compute_digest
from streamica_storage.results.arrays import METADATA_KEY
from streamica_storage.results.manifest import encode_group_metadata
from streamica_storage.results.output_registry import OutputRegistry
from streamica_storage.results.result import Result

# Raise this when cleaned files must be replaced. Version 1 (releases up to 0.2.0) could amplify
# noise where it interpolated a channel.
CLEANING_VERSION = 2

_KEY = f"cleaned/{METADATA_KEY}"


@dataclass(frozen=True, kw_only=True)
class CleaningRecord:
    """Version 1 stored the `compute_digest` alone.

    Attributes
    ----------
    compute_digest : hashes the fit, the selected components, and the files' modification times
    drop, full_band : as requested
    """

    digest: str
    drop: tuple[str, ...] = ()
    full_band: bool = False
    version: int = 1

    @property
    def is_legacy(self) -> bool:
        return self.version == 1

    @classmethod
    def from_files(
        cls, result: Result, drop: Sequence[str], files: Sequence[str], *, full_band: bool
    ) -> Self:
        return cls(
            digest=_compute_digest(result, drop, files, full_band=full_band),
            drop=_normalize_selectors(drop),
            full_band=full_band,
            version=CLEANING_VERSION,
        )

    @classmethod
    def read(cls, result_store: Store) -> Self | None:
        try:
            attributes = json.loads(result_store.read(_KEY) or b"")["attributes"]
            return cls(
                digest=attributes["digest"],
                drop=tuple(attributes.get("drop", ())),
                full_band=attributes.get("full_band", False),
                version=attributes.get("version", 1),
            )
        except ValueError, KeyError, TypeError:
            return None

    def write(self, result_store: Store) -> None:
        attributes = {
            "digest": self.digest,
            "drop": self.drop,
            "full_band": self.full_band,
            "version": self.version,
        }
        result_store.write(_KEY, encode_group_metadata(attributes))

    def is_of_request(
        self, result: Result, drop: Sequence[str], files: Sequence[str], *, full_band: bool
    ) -> bool:
        """Whether the same request wrote the files, and neither they nor the fit have changed."""
        return self.digest == _compute_digest(result, drop, files, full_band=full_band)


def register_legacy_files(registry: OutputRegistry, files: Sequence[str]) -> None:
    """Register the cleaned files of an earlier release, unless they are newer than its record."""
    if not isinstance(registry.result_store, PersistentStore):
        return
    record_time = get_modification_time(f"{registry.result_store.location}/{_KEY}")
    for file in _select_existing(files):
        if get_modification_time(file, with_sidecars=False) <= record_time:
            fs, path = get_filesystem(file)
            parent = file.rpartition("/")[0]
            paths = [path] if fs.isdir(path) else list_recording_files(file)
            registry.register_files(f"{parent}/{path.rpartition('/')[2]}" for path in paths)


def _select_existing(files: Sequence[str]) -> list[str]:
    return [file for file in files if get_filesystem(file)[0].exists(get_filesystem(file)[1])]


def _normalize_selectors(drop: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted(map(str, parse_selector(drop))))


def _compute_digest(
    result: Result, drop: Sequence[str], files: Sequence[str], *, full_band: bool
) -> str:
    times = [
        (strip_credentials(file), get_modification_time(file, with_sidecars=False))
        for file in _select_existing(files)
    ]
    components = select_components(result, parse_selector(drop), to="drop").components
    selection = (components, list(_normalize_selectors(drop)), full_band)
    return compute_digest(result.metadata.run, result.fit_id, selection, times)
