"""Grouping of files into recordings, and the output paths of each."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from streamica.archive.discovery import DiscoveredPath
from streamica_storage.formats.writing import WRITABLE_SUFFIXES

GroupBy = Literal["file", "folder", "subject", "session"]

INDEX_FILE = "index.html"
CLEANED_DIRECTORY = "cleaned"
JOINED_NAME = "joined"


@dataclass(frozen=True)
class Item:
    """One recording. Its files are relative to the input, and all else to the output.

    A result keeps its file's suffix, as in ``rest.edf.zarr``, so that it keeps its name when a
    ``rest.fif`` arrives. `tree` is the path of the BIDS data set that holds the files, if one does.
    """

    name: str
    files: tuple[str, ...]
    fault: str = ""
    tree: str | None = None

    @property
    def result(self) -> str:
        return f"{self._stem}.zarr"

    @property
    def report(self) -> str:
        return f"{self._stem}.html"

    @property
    def cleaned(self) -> str:
        """The cleaned output. Each of several joined files prefixes its name, or keeps its BIDS
        path.
        """
        if self.tree is not None:
            return self.tree
        suffix = posixpath.splitext(self.files[0])[1]
        is_writable = suffix.lower() in WRITABLE_SUFFIXES
        if self.name == self.files[0]:
            return f"{CLEANED_DIRECTORY}/{self.name}{'' if is_writable else '.zarr'}"
        return f"{CLEANED_DIRECTORY}/{self.name}{suffix if is_writable else '.zarr'}"

    @property
    def _stem(self) -> str:
        return self.name.removesuffix(".zarr")


def group_files(discovered: Iterable[DiscoveredPath], by: GroupBy) -> list[Item]:
    files = defaultdict(list)
    failed = []
    for entry in discovered:
        if entry.error:
            failed.append(Item(entry.path, (entry.path,), entry.error))
        else:
            files[_get_group_name(entry.path, by), entry.tree].append(entry.path)
    items = [Item(name, tuple(paths), tree=tree) for (name, tree), paths in files.items()]
    return [*_flag_name_collisions(items), *failed]


def _get_group_name(path: str, by: GroupBy) -> str:
    """A file without a subject entity is its own group. Datatypes (``_eeg``) are never mixed."""
    if by == "folder":
        return posixpath.join(posixpath.dirname(path), JOINED_NAME)
    subject = re.search(r"(?:^|/)(sub-[A-Za-z0-9+]+)(?=[/_.])", path)
    if by == "file" or not subject:
        return path
    session = by == "session" and re.search(r"[/_](ses-[A-Za-z0-9+]+)(?=[/_.])", path)
    levels = [subject[1], *([session[1]] if session else [])]
    datatype = re.findall(r"_(eeg|ieeg|meg|emg|nirs)\.[\w.]+$", path)
    return posixpath.join(path[: subject.start(1)], *levels, "_".join([*levels, *datatype]))


def _flag_name_collisions(items: list[Item]) -> Iterable[Item]:
    """Case is ignored, as the output's disk may ignore it."""
    owners = {INDEX_FILE: "the index"}
    for item in items:
        owner = owners.setdefault(item.report.casefold(), item.name)
        error = f"{item.name} would share {item.report} with {owner}. Rename it."
        yield item if owner == item.name else replace(item, fault=error)
