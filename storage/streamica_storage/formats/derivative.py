"""The description and the file names of a BIDS derivative."""

import json
import re
from importlib.metadata import version
from pathlib import PurePosixPath

from streamica_storage.errors import UnwritableOutputError
from streamica_storage.files.atomic_write import write_file
from streamica_storage.files.locations import strip_credentials
from streamica_storage.files.stores import open_store
from streamica_storage.formats.writing import WRITABLE_SUFFIXES

DESCRIPTION_FILE = "dataset_description.json"
_BIDS_IGNORE_PATTERNS = ("*.zarr", "*.zarr.draft", "*.html", "recordings.tsv", "streamica-archive*")


def write_dataset_description(root: str, source: str) -> None:
    """Declare `root` a derivative of the data set at `source`, unless it is one already."""
    if is_derivative(root):
        return
    if open_store(root).read(DESCRIPTION_FILE):
        raise UnwritableOutputError(
            f"{strip_credentials(root)} is a BIDS data set that streamica has not made. "
            "Name another output, such as derivatives/streamica in it."
        )
    description = {
        "Name": "Independent components and cleaned recordings",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "streamica", "Version": version("streamica")}],
        "SourceDatasets": [{"URL": strip_credentials(source)}],
        "DatasetLinks": {"raw": strip_credentials(source)},
    }
    existing = (open_store(root).read(".bidsignore") or b"").splitlines()
    patterns = dict.fromkeys([*existing, *(pattern.encode() for pattern in _BIDS_IGNORE_PATTERNS)])
    write_file(f"{root}/.bidsignore", b"".join(pattern + b"\n" for pattern in patterns))
    write_file(f"{root}/{DESCRIPTION_FILE}", json.dumps(description, indent=2).encode())


def is_derivative(root: str) -> bool:
    return b'"streamica"' in (open_store(root).read(DESCRIPTION_FILE) or b"")


def get_bids_relative_path(location: str) -> PurePosixPath | None:
    """Return a BIDS file's path from its subject directory on."""
    match = re.search(r"(?:^|/)(sub-[^/_]+/(?:[^/]+/){0,2}sub-[^/]+_[a-z]+\.[\w.]+)$", location)
    return PurePosixPath(match[1]) if match else None


def make_derived_name(path: PurePosixPath, description: str, suffix: str) -> str:
    """Keep a file's directories and entities, with a new ``desc`` and `suffix`, such as eeg.edf."""
    entities = [
        entity for entity in path.name.split("_")[:-1] if not entity.startswith(("desc-", "split-"))
    ]
    return str(path.with_name("_".join([*entities, f"desc-{description}", suffix])))


def make_cleaned_name(path: PurePosixPath) -> str:
    """Name a cleaned file. An unwritable format is replaced by one that BIDS allows for its
    datatype.
    """
    datatype, _, suffix = path.name.rpartition("_")[2].partition(".")
    if f".{suffix.lower()}" not in WRITABLE_SUFFIXES:
        suffix = "vhdr" if datatype in ("eeg", "ieeg") else "fif"
    return make_derived_name(path, "clean", f"{datatype}.{suffix}")
