"""Reading a result, with every chunk checked."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from streamica_storage.errors import ReadFailedError, UnreadableResultError
from streamica_storage.files.locations import resolve_location
from streamica_storage.files.stores import PersistentStore, Store, open_store
from streamica_storage.results.arrays import (
    METADATA_KEY,
    Array,
    StoredArray,
    Values,
    normalize_region,
)
from streamica_storage.results.manifest import STAGING_SUFFIX, Manifest, read_manifest
from streamica_storage.results.metadata import ResultMetadata
from streamica_storage.results.variables import VARIABLES, ResultVariables

Location = str | os.PathLike[str]
RUN_PREFIX = "run-"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(ResultVariables):
    """The variables of one decomposition. A stored result pickles to names and shapes.

    Attributes
    ----------
    attributes : as they are stored; `metadata` has them as typed fields
    location : where the result is, or will be once it is committed; None in memory
    is_growing : whether a run that follows the recording may still append to it
    is_published : whether `store` is the output itself, which another run may replace
    """

    store: Store
    arrays: Mapping[str, Array]
    attributes: dict[str, Any]
    sampling_rate: float | None
    location: str | None
    is_growing: bool = False
    is_published: bool = False
    _cache: dict[str, Values] = field(default_factory=dict, init=False)

    @classmethod
    def open(cls, location: Location) -> Result:
        location = resolve_location(location)
        store = open_store(location)
        manifest = read_manifest(store)
        if manifest is None:
            raise UnreadableResultError(_explain_missing_result(store))
        return cls(
            store=store,
            arrays=manifest.arrays,
            attributes=manifest.attributes,
            sampling_rate=manifest.sampling_rate,
            location=location,
            is_growing=manifest.is_growing,
            is_published=True,
        )

    @cached_property
    def metadata(self) -> ResultMetadata:
        return ResultMetadata.from_attributes(self.attributes)

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each dimension; of time too, where the sources are not stored."""
        sizes = {"time": self.metadata.n_samples} if "n_samples" in self.attributes else {}
        for name, array in self.arrays.items():
            sizes.update(zip(VARIABLES[name].dims, array.shape, strict=True))
        return sizes

    @property
    def fit_id(self) -> str:
        """A digest of the unmixing matrix, which identifies what each component index means."""
        return hashlib.sha256(self["mean_unmixing"].tobytes()).hexdigest()[:12]

    def __contains__(self, name: object) -> bool:
        return name in self.arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __getitem__(self, name: str) -> Values:
        if name not in self._cache:
            self._cache[name] = self.read(name, ())
        return self._cache[name]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}

    def __deepcopy__(self, memo: object) -> Result:
        return self

    def __repr__(self) -> str:
        return f"<Result: {self.store}>"

    def read(self, name: str, index: Any) -> Values:
        """Return ``self[name][index]`` for integers, slices or lists, reading only that much."""
        if name not in self:
            raise UnreadableResultError(f"{self.store} holds no variable '{name}'.")
        array = self.arrays[name]
        index = index if isinstance(index, tuple) else (index,)
        axes = [
            _split_index(axis_index, size)
            for axis_index, size in zip(index, array.shape, strict=False)
        ]
        try:
            values = array.read(normalize_region(tuple(bounds for bounds, _ in axes), array.shape))
        finally:
            self.require_current()
        return values[tuple(relative_index for _, relative_index in axes)] if axes else values

    def require_current(self) -> None:
        """Refuse to mix the values of two runs."""
        run = json.dumps({"run": self.metadata.run})[1:-1].encode()
        if self.is_published and run not in (self.store.read(METADATA_KEY) or b""):
            raise UnreadableResultError(
                f"{self.store} was replaced or removed after it was opened. Open it again."
            )


def _split_index(axis_index: Any, size: int) -> tuple[slice, Any]:
    """Split an index into the slice that covers it, and the index within that slice."""
    if isinstance(axis_index, slice):
        selected_range = range(size)[axis_index]
        first, last = sorted((selected_range[0], selected_range[-1])) if selected_range else (0, -1)
        return slice(first, last + 1), slice(None, None, selected_range.step)
    if np.ndim(axis_index) == 0:
        first = range(size)[axis_index]
        return slice(first, first + 1), 0
    selected = np.arange(size)[axis_index]
    first = selected.min(initial=size)
    return slice(first, selected.max(initial=0) + 1), selected - first


def get_staging_store(output: PersistentStore) -> PersistentStore:
    return type(output)(output.location + STAGING_SUFFIX)


def _has_unfinished_run(output: PersistentStore) -> bool:
    return any(name.startswith(RUN_PREFIX) for name in get_staging_store(output).list_names())


def _explain_missing_result(store: PersistentStore) -> str:
    if _has_unfinished_run(store):
        return f"{store} is unfinished. If its run has stopped, the same command resumes it."
    names = store.list_names()
    if {"unmixing", "mixing"} <= names:
        return (
            f"{store} is damaged, or was rewritten by another program: its {METADATA_KEY} does not "
            "describe a result. Restore it from a copy, or delete it and separate again."
        )
    if names or store.is_file():
        return f"{store} is not a result. Name the output of `streamica separate`."
    return f"{store} does not exist, or is empty. Check the path."


def is_result(location: Location) -> bool:
    """Whether `location` is a result of any format, or the staging directory of one."""
    store = open_store(resolve_location(location))
    if store.location.endswith(STAGING_SUFFIX):
        return any(name.startswith(RUN_PREFIX) for name in store.list_names())
    return b'"streamica_store"' in (store.read(METADATA_KEY) or b"")


def get_status(location: Location) -> dict[str, Any]:
    """Describe what is at `location`. Raise if there is neither a result nor an unfinished run.

    Returns
    -------
    complete : a finished result is there
    growing : a readable result is there, and a run that follows its recording may append to it
    draft : the staging directory of an unfinished run, or None
    run : the identity of the run that made the result, or None
    """
    store = open_store(resolve_location(location))
    manifest = read_manifest(store)
    has_unfinished_run = _has_unfinished_run(store)
    if manifest is None and not has_unfinished_run:
        raise UnreadableResultError(_explain_missing_result(store))
    return {
        "complete": manifest is not None and not manifest.is_growing,
        "growing": manifest is not None and manifest.is_growing,
        "draft": str(get_staging_store(store)) if has_unfinished_run else None,
        "run": manifest and manifest.run,
    }


def find_missing_files(manifest: Manifest) -> Iterator[str]:
    """Yield the files that a result lacks, from listings alone."""
    arrays = list(manifest.arrays.values())
    listings = (
        arrays[0].store.map_requests(arrays[0].store.list_names, manifest.arrays) if arrays else []
    )
    for array, listing in zip(arrays, listings, strict=True):
        expected = {METADATA_KEY, *(chunk_key for chunk_key, _ in array.iter_chunks())}
        yield from (f"{array.name}/{chunk_key}" for chunk_key in sorted(expected - listing))


def verify_result(location: Location) -> list[str]:
    """Read every chunk, and return a message for each damaged file."""
    result = Result.open(location)
    stored = [array for array in result.arrays.values() if isinstance(array, StoredArray)]
    messages = [
        message
        for array in stored
        for message in _verify_array(array, is_growing=result.is_growing)
    ]
    result.require_current()
    return messages


def _verify_array(array: StoredArray, *, is_growing: bool) -> Iterator[str]:
    key = f"{array.name}/{METADATA_KEY}"
    expected = array.create_metadata()
    # Other readers rely on this file. A growing array's shape may be ahead of the root's.
    compared = expected.keys() - ({"attributes", "shape"} if is_growing else {"attributes"})
    try:
        stored = json.loads(array.store.read(key) or b"")
        is_intact = all(stored[entry] == expected[entry] for entry in compared)
    except ValueError, KeyError, TypeError:
        is_intact = False
    if not is_intact:
        yield f"{array.store} is damaged: {key} is missing or altered."
    for chunk_key, _ in array.iter_chunks():
        try:
            array.read_chunk(chunk_key)
        except ReadFailedError:
            raise
        except UnreadableResultError as error:
            yield str(error)
