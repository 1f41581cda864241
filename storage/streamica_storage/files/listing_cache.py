"""Caching views of a remote directory that is assumed not to change for a while.

Discovering and opening a recording makes dozens of small requests, and each is a round trip.
"""

import io
import posixpath
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

from fsspec import AbstractFileSystem

FileInfo = dict[str, Any]
MAX_CONCURRENT_REQUESTS = 16


def list_directory(fs: Any, path: str) -> dict[str, FileInfo]:
    """Return the entries directly in a directory by their paths, or none if it does not exist."""
    parent, name = posixpath.split(path)
    try:
        if "s3" in fs.protocol and parent:
            # For a missing prefix, `ls` would list the parent, which may hold a whole archive.
            entries = fs.find(parent, 1, withdirs=True, detail=True, prefix=f"{name}/").values()
        else:
            entries = fs.ls(path, detail=True)
    except FileNotFoundError:
        return {}
    return {
        entry["name"].rstrip("/"): entry for entry in entries if entry["name"].rstrip("/") != path
    }


class CachingFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Delegates whatever it does not cache to the file system `fs`."""

    cachable = False

    def __init__(self, fs: Any) -> None:
        super().__init__()
        self._fs = fs
        self.protocol = fs.protocol
        self._strip_protocol = fs._strip_protocol
        self.modified = fs.modified
        self.find = fs.find

    def close(self) -> None:
        pass


class ListingCache(CachingFileSystem):
    """Answers from one listing of each directory, and prefetches those of its subdirectories."""

    def __init__(self, fs: Any) -> None:
        super().__init__(fs)
        self._pool = ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS)
        self._listings: dict[str, Future[dict[str, FileInfo]]] = {}
        self._open = fs._open

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        entries = self._request_listing(path).result()
        for name, entry in entries.items():
            if entry["type"] == "directory":
                self._request_listing(name)
        return list(entries.values() if detail else entries)

    def info(self, path: str, **_: Any) -> FileInfo:
        parent = posixpath.dirname(path)
        if not parent.strip("/"):
            return dict(self._fs.info(path))
        grandparent_listing = self._listings.get(posixpath.dirname(parent))
        is_parent_missing = grandparent_listing and parent not in grandparent_listing.result()
        if not is_parent_missing and (entry := self._request_listing(parent).result().get(path)):
            return entry
        raise FileNotFoundError(path)

    def cat_file(self, path: str, *byte_range: Any, **options: Any) -> bytes:
        self.info(path)
        return bytes(self._fs.cat_file(path, *byte_range, **options))

    def _request_listing(self, path: str) -> Future[dict[str, FileInfo]]:
        if path not in self._listings:
            self._listings[path] = self._pool.submit(list_directory, self._fs, path)
        return self._listings[path]


class ContentCache(CachingFileSystem):
    """Downloads each file once, in full. It is meant for small recordings."""

    def __init__(self, fs: Any) -> None:
        super().__init__(fs)
        self._entries: dict[str, FileInfo | None] = {}
        self._fetch_content = cache(fs.cat_file)
        self.ls = cache(fs.ls)

    def info(self, path: str, **_: Any) -> FileInfo:
        if path not in self._entries:
            parent = self._entries.get(posixpath.dirname(path))
            try:
                is_below_a_file = parent and parent["type"] == "file"
                self._entries[path] = None if is_below_a_file else self._fs.info(path)
            except FileNotFoundError:
                self._entries[path] = None
        if entry := self._entries[path]:
            return entry
        raise FileNotFoundError(path)

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        return bytes(self._fetch_content(path)[start:end])

    def _open(self, path: str, *_: Any, **__: Any) -> io.BytesIO:
        return _CachedFile(self._fetch_content(path))


class _CachedFile(io.BytesIO):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.size = len(content)
