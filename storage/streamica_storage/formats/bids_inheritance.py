"""Finding the files that describe a BIDS recording, by the inheritance principle."""

import os
import posixpath
import re
from contextlib import suppress

from streamica_storage.files import locations

_RECORDING_NAME_PATTERN = re.compile(r"(.*)_(eeg|ieeg|meg|emg|nirs)(\.[\w.]+)?")
_SIDECAR_SUFFIXES = ("channels.tsv", "events.tsv", "electrodes.tsv", "coordsystem.json")
_MAX_DIRECTORY_DEPTH = 3  # subject, session and type of data


def find_sidecars(location: str) -> dict[str, list[str]]:
    """Return the applicable files by suffix, such as ``events.tsv``, with the nearest last.

    A file applies if it is in the recording's directory or above, up to the root of the data set,
    and has no entity that the recording lacks. Among tables, only the nearest is used.
    """
    directory, name = os.path.split(location)
    if not (parsed := _RECORDING_NAME_PATTERN.fullmatch(name)):
        return {}
    join = posixpath.join if locations.is_url(location) else os.path.join
    recording_entities = set(parsed[1].split("_"))
    files_by_suffix = dict[str, list[str]]()
    for level in _list_ancestors(directory):
        for sidecar_name in sorted(_list_sidecar_names(level, parsed[1]), key=_rank_sidecar):
            *entities, suffix = sidecar_name.split("_")
            # Positions come in a space of their own, which the recording does not name.
            required_entities = {entity for entity in entities if not entity.startswith("space-")}
            if (
                suffix in (*_SIDECAR_SUFFIXES, f"{parsed[2]}.json")
                and required_entities <= recording_entities
            ):
                files_by_suffix.setdefault(suffix, []).append(join(level, sidecar_name))
    if systems := files_by_suffix.get("coordsystem.json"):
        space = _get_space_entity(files_by_suffix.get("electrodes.tsv", systems)[-1])
        files_by_suffix["coordsystem.json"] = [
            file for file in systems if _get_space_entity(file) in (space, "")
        ]
    return {suffix: files for suffix, files in files_by_suffix.items() if files}


def _list_ancestors(directory: str) -> list[str]:
    """Return the directories from the root down; outside a subject directory, only this one."""
    levels = [directory]
    for _ in range(_MAX_DIRECTORY_DEPTH):
        parent, name = os.path.split(levels[0])
        levels.insert(0, parent)
        if name.startswith("sub-"):
            return levels
    return [directory]


def _list_sidecar_names(directory: str, entities: str) -> list[str]:
    fs, path = locations.get_filesystem(directory)
    if "http" in fs.protocol:  # A web server need not list its files.
        return [
            name
            for suffix in _SIDECAR_SUFFIXES
            if fs.exists(f"{path}/{(name := f'{entities}_{suffix}')}")
        ]
    return _list_metadata_files(directory)


@locations.cache_while_immutable
def _list_metadata_files(directory: str) -> list[str]:
    """The root of a study may hold thousands of subjects, and is asked for each recording."""
    fs, path = locations.get_filesystem(directory)
    with suppress(FileNotFoundError, PermissionError):
        names = fs.ls(path, detail=False)
        return [os.path.basename(name) for name in names if name.endswith((".tsv", ".json"))]
    return []


def _get_space_entity(name: str) -> str:
    return "".join(re.findall(r"(?:^|_)space-([^_]+)", os.path.basename(name)))


def _rank_sidecar(name: str) -> tuple[int, bool, str]:
    """More entities rank higher, and a head coordinate space ranks above a template's."""
    return (
        name.count("_") - bool(_get_space_entity(name)),
        _get_space_entity(name) in ("", "CapTrak"),
        name,
    )
