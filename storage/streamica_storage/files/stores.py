"""Key-value stores on a disk, in an object store or in memory, with atomic writes."""

import errno
import glob
import os
import shutil
import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Self

from streamica_storage.errors import ReadFailedError, StorageError, WriteFailedError
from streamica_storage.files.listing_cache import MAX_CONCURRENT_REQUESTS, list_directory
from streamica_storage.files.locations import get_filesystem, is_url, strip_credentials

Bytes = bytes | memoryview
PARTIAL_SUFFIX = ".partial"
SYNC_THRESHOLD_BYTES = 2**22


class Store(ABC):
    """Keys are relative paths with forward slashes."""

    @abstractmethod
    def read(self, key: str) -> bytes | None:
        """Return None where there is no such file."""

    @abstractmethod
    def write(self, key: str, *buffers: Bytes) -> None: ...

    @abstractmethod
    def list_names(self, key: str = "") -> set[str]:
        """Return the files and directories directly under `key`."""

    @abstractmethod
    def remove(self, key: str) -> None:
        """Remove a file or a directory tree, if it exists."""

    def map_requests[Item, Value](
        self, request: Callable[[Item], Value], items: Iterable[Item]
    ) -> list[Value]:
        """Map `request` over the items; concurrently where each is a network round trip."""
        return list(map(request, items))

    def write_durably(self, key: str, content: bytes) -> None:
        """Write a file that survives a power failure once this returns."""
        self.write(key, content)

    def remove_partial_files(self) -> None:  # noqa: B027
        """Remove the partial files that a killed process left."""


@dataclass(frozen=True)
class MemoryStore(Store):
    files: dict[str, bytes] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return "the result in memory"

    def read(self, key: str) -> bytes | None:
        return self.files.get(key)

    def write(self, key: str, *buffers: Bytes) -> None:
        self.files[key] = b"".join(buffers)

    def list_names(self, key: str = "") -> set[str]:
        prefix = f"{key}/" if key else ""
        below = (name for name in list(self.files) if name.startswith(prefix))
        return {name.removeprefix(prefix).partition("/")[0] for name in below}

    def remove(self, key: str) -> None:
        for name in list(self.files):
            if name == key or name.startswith(f"{key}/"):
                del self.files[name]


@dataclass(frozen=True)
class PersistentStore(Store):
    """A store that outlives the process and is visible to other processes."""

    location: str

    def __str__(self) -> str:
        return strip_credentials(self.location)

    def __truediv__(self, key: str) -> Self:
        return type(self)(f"{self.location}/{key}" if key else self.location)

    def _resolve_key(self, key: str) -> tuple[Any, str]:
        fs, path = get_filesystem(self.location)
        return fs, f"{path}/{key}".rstrip("/")

    def read(self, key: str) -> bytes | None:
        with self._translate_read_errors(key):
            fs, path = self._resolve_key(key)
            # Without this option, s3fs sends an extra request for the size.
            options = {"max_concurrency": 1} if "s3" in fs.protocol else {}
            return bytes(fs.cat_file(path, **options))
        return None

    def list_names(self, key: str = "") -> set[str]:
        with self._translate_read_errors(key):
            return {name.rpartition("/")[2] for name in list_directory(*self._resolve_key(key))}
        return set()

    def is_file(self) -> bool:
        with self._translate_read_errors(""):
            fs, path = self._resolve_key("")
            return bool(fs.isfile(path))
        return False

    @abstractmethod
    def create_exclusively(self, key: str, content: bytes) -> bool:
        """Write a file unless it exists. Of several processes that try at once, one succeeds."""

    @abstractmethod
    def is_root(self) -> bool:
        """Whether this is a mount point or a bucket, beside which nothing can be staged."""

    @abstractmethod
    def write_all(self, files: Mapping[str, bytes]) -> None:
        """Write many files that have no readers yet. The writes need not be atomic."""

    def make_directory(self) -> None:
        """Create the directory itself, on file systems that have directories."""

    def remove_if_empty(self) -> None:
        """Remove the directory itself if it is empty."""

    @contextmanager
    def _translate_read_errors(self, key: str) -> Iterator[None]:
        try:
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                yield
        except StorageError:
            raise
        except Exception as error:  # The clients of object stores share no class of errors.
            raise ReadFailedError(
                f"{self / key} cannot be read: {_format_cause(error)}."
            ) from error

    @contextmanager
    def _translate_write_errors(self, key: str) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except Exception as error:
            is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            raise WriteFailedError(
                f"{self / key} cannot be written: {_format_cause(error)}. "
                f"{'Free some space' if is_full else 'Fix that'} and run the same command "
                "again: finished work is kept."
            ) from error


def _format_cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")


class LocalStore(PersistentStore):
    """A directory on a disk, with the atomic and durable writes that fsspec lacks."""

    def write(self, key: str, *buffers: Bytes, sync: bool = False) -> None:
        path = Path(self.location, key)
        partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
        with self._translate_write_errors(key):
            if "/" in key:
                # Create one level only: a task that outlives its run must not recreate the staging
                # directory.
                path.parent.mkdir(exist_ok=True)
            try:
                with partial.open("wb") as file:
                    file.writelines(buffers)
                    if sync or file.tell() >= SYNC_THRESHOLD_BYTES:
                        _sync_and_evict(file)
                partial.replace(path)
            except BaseException:
                partial.unlink(missing_ok=True)
                raise

    def write_durably(self, key: str, content: bytes) -> None:
        self.write(key, content, sync=True)
        if os.name != "posix":  # Windows cannot open a directory.
            return
        with self._translate_write_errors(key):
            for directory in Path(key).parents:
                descriptor = os.open(self.location / directory, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def write_all(self, files: Mapping[str, bytes]) -> None:
        with self._translate_write_errors(""):
            for directory in {os.path.dirname(key) for key in files}:
                os.makedirs(f"{self.location}/{directory}", exist_ok=True)
            for key, content in files.items():
                with open(f"{self.location}/{key}", "wb") as file:
                    file.write(content)

    def create_exclusively(self, key: str, content: bytes) -> bool:
        path = Path(self.location, key)
        with self._translate_write_errors(key), suppress(FileExistsError, FileNotFoundError):
            with path.open("xb", buffering=0) as file:
                try:
                    file.write(content)
                except BaseException:
                    path.unlink()
                    raise
            return True
        return False

    def remove(self, key: str) -> None:
        path = Path(self.location, key)
        with self._translate_write_errors(key), suppress(FileNotFoundError):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    def is_root(self) -> bool:
        return os.path.ismount(self.location)

    def make_directory(self) -> None:
        # Another process may prune an empty parent between two levels.
        with self._translate_write_errors(""), suppress(FileNotFoundError):
            try:
                os.makedirs(self.location, exist_ok=True)
            except FileExistsError:
                if os.path.lexists(self.location) and not os.path.isdir(self.location):
                    raise

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            os.rmdir(self.location)

    def remove_partial_files(self) -> None:
        with self._translate_write_errors(""):
            for path in Path(self.location).rglob(f".{'[0-9a-f]' * 32}{PARTIAL_SUFFIX}"):
                path.unlink(missing_ok=True)

    def sync_files(self) -> None:
        """Synchronize every file to the disk."""
        with self._translate_write_errors(""):
            for path in Path(self.location).rglob("*"):
                if path.is_file():
                    with path.open("r+b") as file:
                        os.fsync(file.fileno())

    def rename_to(self, target: LocalStore) -> None:
        with target._translate_write_errors(""):
            os.rename(self.location, target.location)


class ObjectStore(PersistentStore):
    """A prefix in an object store."""

    def write(self, key: str, *buffers: Bytes) -> None:
        with self._translate_write_errors(key):
            fs, path = self._resolve_key(key)
            fs.pipe_file(path, b"".join(buffers))

    def map_requests[Item, Value](
        self, request: Callable[[Item], Value], items: Iterable[Item]
    ) -> list[Value]:
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
            return list(pool.map(request, items))

    def write_all(self, files: Mapping[str, bytes]) -> None:
        with self._translate_write_errors(""):
            fs, path = self._resolve_key("")
            fs.pipe({f"{path}/{key}": content for key, content in files.items()})

    def create_exclusively(self, key: str, content: bytes) -> bool:
        with self._translate_write_errors(key), suppress(FileExistsError):
            fs, path = self._resolve_key(key)
            fs.pipe_file(path, content, mode="create")
            return True
        return False

    def remove(self, key: str) -> None:
        with self._translate_write_errors(key), suppress(FileNotFoundError):
            fs, path = self._resolve_key(key)
            files = fs.find(path)
            # `rm` takes many files at once, but would read a name such as "run[1]" as a pattern.
            for file in filter(glob.has_magic, files):
                fs.rm_file(file)
            if literal_paths := [file for file in files if not glob.has_magic(file)]:
                fs.rm(literal_paths)

    def is_root(self) -> bool:
        return "/" not in self._resolve_key("")[1]

    def copy_to(self, target: ObjectStore, *, last: str) -> None:
        """Copy every file within the service, so that no byte passes through this process."""
        with target._translate_write_errors(""):
            (fs, source) = self._resolve_key("")
            (_, destination) = target._resolve_key("")
            keys = [name.removeprefix(f"{source}/") for name in fs.find(source)]
            for batch in ([key for key in keys if key != last], [last]):
                fs.copy(
                    [f"{source}/{key}" for key in batch], [f"{destination}/{key}" for key in batch]
                )


def open_store(location: str) -> PersistentStore:
    """Return the store at a location. Symbolic links are resolved, so aliases share one lock."""
    return ObjectStore(location) if is_url(location) else LocalStore(os.path.realpath(location))


def _sync_and_evict(file: BinaryIO) -> None:
    """Synchronize a file and evict it from the page cache, which a large result would fill."""
    file.flush()
    os.fsync(file.fileno())
    if sys.platform == "linux":
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
