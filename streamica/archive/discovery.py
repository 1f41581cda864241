"""Discovery of the recordings under a directory or URL, as paths relative to it."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from streamica_storage.files.locations import get_filesystem
from streamica_storage.files.stores import open_store
from streamica_storage.formats.suffixes import is_recording
from streamica_storage.results.manifest import STAGING_SUFFIX
from streamica_storage.results.result import is_result

STATE_FILE = "streamica-archive.json"

_BIDS_DESCRIPTION_FILE = "dataset_description.json"
_BIDS_RECORDING_PATTERN = re.compile(r".*_(eeg|ieeg|meg|emg|nirs)\.[\w.]+")
# Later parts of a split file are read through the first. The others describe the scanner.
_BIDS_AUXILIARY_PATTERN = re.compile(r"_split-0*([2-9]|[1-9]\d+)_|_acq-(calibration|crosstalk)_")


@dataclass(frozen=True)
class DiscoveredPath:
    """A recording, or a path that could not be searched and the `error` that says why.

    `tree` is the path of the BIDS data set that contains it, if there is one.
    """

    path: str
    error: str = ""
    tree: str | None = None


def find_recordings(
    root: str, *, output: str, known_names: Iterable[str] = ()
) -> list[DiscoveredPath]:
    """Search `root`, but not `output`. Numbers in names sort by value: run2, then run10.

    A directory that symbolic links lead to is searched once: under its own path if it has one in
    `root`, else under the link that `known_names` of an earlier run begin with.
    """
    visited = {str(open_store(location)) for location in (root, output)}
    known_directories = {str(path) for name in known_names for path in PurePosixPath(name).parents}
    links: list[DiscoveredPath] = []
    recordings = list(_search_directory(root, "", visited, links, tree=None))
    while links:
        link = min(links, key=lambda link: link.path not in known_directories)
        links.remove(link)
        try:
            if _should_enter(f"{root}/{link.path}", visited):
                recordings += _search_directory(
                    root, f"{link.path}/", visited, links, tree=link.tree
                )
        except OSError as error:
            recordings.append(_describe_failure(link.path, error))
    return sorted(
        recordings,
        key=lambda recording: list(map(_make_natural_sort_key, recording.path.split("/"))),
    )


def _describe_failure(path: str, error: OSError) -> DiscoveredPath:
    return DiscoveredPath(path, f"{path} cannot be searched: {error.strerror or error}")


def _search_directory(
    root: str, prefix: str, visited: set[str], links: list[DiscoveredPath], *, tree: str | None
) -> Iterator[DiscoveredPath]:
    """Yield the recordings under `prefix`, and append links to directories to `links`."""
    fs, directory = get_filesystem(f"{root}/{prefix}".rstrip("/"))
    paths = {path.rstrip("/") for path in fs.ls(directory, detail=False)} - {directory}
    names = {path.rpartition("/")[2] for path in paths}
    if prefix and STATE_FILE in names:
        return
    if _BIDS_DESCRIPTION_FILE in names and (
        subjects := {name for name in names if name.startswith("sub-")}
    ):
        tree = prefix.rstrip("/")
        names = subjects
    for name in sorted(names, key=_make_natural_sort_key):
        if name.startswith(".") or name.endswith(STAGING_SUFFIX):
            continue
        path = prefix + name
        location = f"{root}/{prefix}{name}"
        try:
            if is_recording(location) or _is_broken_store(location):
                if tree is None or _is_bids_recording(name):
                    yield DiscoveredPath(path, tree=tree)
            elif os.path.islink(location) and os.path.isdir(location):
                links.append(DiscoveredPath(path, tree=tree))
            elif fs.isdir(f"{directory}/{name}") and _should_enter(location, visited):
                yield from _search_directory(root, f"{path}/", visited, links, tree=tree)
        except OSError as error:
            yield _describe_failure(path, error)


def _is_broken_store(location: str) -> bool:
    return location.lower().endswith(".zarr") and not is_result(location)


def _is_bids_recording(name: str) -> bool:
    return bool(_BIDS_RECORDING_PATTERN.fullmatch(name)) and not _BIDS_AUXILIARY_PATTERN.search(
        name
    )


def _should_enter(location: str, visited: set[str]) -> bool:
    """Enter a directory once, however many links lead to it, and never enter a result."""
    real = str(open_store(location))
    is_new = real not in visited
    visited.add(real)
    return is_new and not is_result(location)


def _make_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    tokens = re.split(r"([0-9]+)", name.casefold())
    return [int(token) if position % 2 else token for position, token in enumerate(tokens)], name
