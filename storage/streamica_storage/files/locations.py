"""Locations: paths and URLs, which the rest of the package treats alike."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, wraps
from typing import TYPE_CHECKING, Any

from streamica_storage.errors import StorageError

if TYPE_CHECKING:
    from zarr.abc.store import Store

_URL = re.compile(r"[A-Za-z][\w+.-]+(::.*)?://")


# For each directory that is assumed immutable: its mutable subdirectory, its caching file system,
# and the memoized values. Readers resolve a location string deep in third-party code, so the view
# is registered here and not passed down.
_immutable_directories: dict[str, tuple[str, Any, dict[object, Any]]] = {}


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def resolve_location(location: str | os.PathLike[str]) -> str:
    """Return an absolute path, or a URL with no slash at its end.

    Links are not followed: a link's name often carries the suffix that its target lacks.
    """
    text = os.fspath(location).removeprefix("file://")
    return text.rstrip("/") if is_url(text) else os.path.abspath(os.path.expanduser(text))


def strip_credentials(location: str) -> str:
    """Return the location as it may be stored or shown: no user, password or signed query."""
    if not is_url(location):
        return location
    return re.sub(r"://(?:[^/@:]*:(?!\d+/)[^?]*|[^/?]*)@", "://", location).partition("?")[0]


def get_filesystem(location: str) -> tuple[Any, str]:
    """Return an fsspec filesystem and the location's path in it."""
    if not is_url(location):
        return _get_local_filesystem(), resolve_location(location)
    import fsspec

    try:
        # Other processes write too, so a cached listing would go stale.
        fs, path = fsspec.url_to_fs(location, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise StorageError(f"{strip_credentials(location)} cannot be opened: {error}") from error
    view = _find_enclosing_view(location)
    return view[0] if view else fs, path


@cache
def _get_local_filesystem() -> Any:
    import fsspec

    return fsspec.filesystem("file")


@contextmanager
def assume_immutable(
    root: str, create_view: Callable[[Any], Any], *, except_under: str
) -> Iterator[None]:
    """Read what is under `root` through a caching view, except what is under `except_under`."""
    with closing(create_view(get_filesystem(root)[0])) as fs:
        _immutable_directories[f"{root}/"] = f"{except_under}/", fs, {}
        try:
            yield
        finally:
            _immutable_directories.pop(f"{root}/", None)


def cache_while_immutable[Value](function: Callable[[str], Value]) -> Callable[[str], Value]:
    """Memoize a function of a location, for as long as the location is assumed immutable."""

    @wraps(function)
    def cached_function(location: str) -> Value:
        values = view[1] if (view := _find_enclosing_view(location)) else {}
        if (function, location) not in values:
            values[function, location] = function(location)
        value: Value = values[function, location]
        return value

    return cached_function


def _find_enclosing_view(location: str) -> tuple[Any, dict[object, Any]] | None:
    for root, (mutable_prefix, fs, values) in list(_immutable_directories.items()):
        prefix = f"{location}/"
        if prefix.startswith(root) and not (
            prefix.startswith(mutable_prefix) and mutable_prefix.startswith(root)
        ):
            return fs, values
    return None


def open_zarr_store(location: str, *, read_only: bool) -> Store:
    from zarr.storage import FsspecStore, LocalStore

    if not is_url(location):
        return LocalStore(resolve_location(location), read_only=read_only)
    fs, path = get_filesystem(location)
    return FsspecStore.from_mapper(fs.get_mapper(path), read_only=read_only)
