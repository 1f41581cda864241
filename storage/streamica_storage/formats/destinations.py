"""The output location of each input's cleaned copy."""

import os
from collections.abc import Sequence
from pathlib import PurePath

from streamica_storage.formats import derivative
from streamica_storage.formats.writing import WRITABLE_SUFFIXES, Overwrite, require_writable
from streamica_storage.results.result import Result


def resolve_destinations(output: str, inputs: Sequence[str]) -> list[str]:
    """Return one output for each input.

    An output without a suffix is a directory, in which inputs keep their names, and their formats
    if those are writable. Otherwise each of several inputs prefixes its name to the output's. In a
    BIDS derivative, inputs keep their directories and entities.
    """
    bids_paths = [
        bids_path
        for location in inputs
        if (bids_path := derivative.get_bids_relative_path(location))
    ]
    if len(bids_paths) == len(inputs) and derivative.is_derivative(output):
        return [f"{output}/{derivative.make_cleaned_name(bids_path)}" for bids_path in bids_paths]
    directory, _, name = output.replace(os.sep, "/").rpartition("/")
    if PurePath(name).suffix and len(inputs) == 1:
        return [output]
    paths = [PurePath(location or "recording") for location in inputs]
    stems = [path.stem for path in paths]
    if len({stem.casefold() for stem in stems}) < len(stems):
        stems = [
            f"{number:0{len(str(len(stems)))}}_{stem}" for number, stem in enumerate(stems, start=1)
        ]
    if PurePath(name).suffix:
        return [f"{directory}/{stem}_{name}" for stem in stems]
    suffixes = [
        path.suffix if path.suffix.lower() in WRITABLE_SUFFIXES else ".zarr" for path in paths
    ]
    return [f"{output}/{stem}{suffix}" for stem, suffix in zip(stems, suffixes, strict=True)]


def require_available(outputs: Sequence[str], result: Result, *, overwrite: Overwrite) -> None:
    """Refuse any unwritable output before the first file is written."""
    inputs = [result.location or "", *result["file_location"].tolist()]
    for output in outputs:
        require_writable(output, inputs, overwrite=overwrite)
