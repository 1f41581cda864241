"""The disk cache of compiled kernels.

numba checks only a kernel's own file, so it would keep stale code after a change to a kernel or a
constant in another. Here the cache directory's name hashes every core module that the kernel's
module imports.
"""

import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_IMPORT_PATTERN = re.compile(rb"^from (streamica\.ica[\w.]*) import", re.MULTILINE)
_held_locks: list[Path] = []


@contextmanager
def use_cache_directory(module: str) -> Iterator[bool]:
    """Point numba at a module's cache while a kernel is declared. Yield whether one is writable."""
    directory = _find_cache_directory(module)
    default_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = directory
    try:
        yield bool(directory)
    finally:
        numba.config.CACHE_DIR = default_directory


def serialize_compilation(dispatcher: Any) -> Any:
    """Let one process compile a kernel, while the others wait and then load it from the cache."""
    load_or_compile = dispatcher.compile

    def compile_under_lock(signature: Any) -> Any:
        with global_compiler_lock:
            if _held_locks:  # A kernel that is being compiled calls this one.
                return load_or_compile(signature)
            with (
                suppress(_NotCachedError),
                event.install_listener("numba:compile", _LoadOnlyListener()),
            ):
                return load_or_compile(signature)
            with _hold_compile_lock(
                Path(_find_cache_directory(dispatcher.py_func.__module__)).parent
            ):
                return load_or_compile(signature)

    dispatcher.compile = compile_under_lock
    return dispatcher


class _NotCachedError(Exception):
    pass


class _LoadOnlyListener(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        raise _NotCachedError

    def on_end(self, _: object) -> None:
        pass


@contextmanager
def _hold_compile_lock(directory: Path) -> Iterator[None]:
    """Where files cannot be locked, each process compiles by itself."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                fcntl.flock(stack.enter_context((directory / "lock").open("a")), fcntl.LOCK_EX)
        _held_locks.append(directory)
        stack.callback(_held_locks.pop)
        yield


@cache
def _find_cache_directory(module: str) -> str:
    version = hashlib.sha256(b"".join(sorted(_collect_sources(module)))).hexdigest()[:16]
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for root in filter(
        None, [numba.config.CACHE_DIR, _PACKAGE_DIRECTORY / "__pycache__", user_cache]
    ):
        directory = Path(root, "streamica-kernels", version)
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            _copy_installed_cache(
                _PACKAGE_DIRECTORY / "__pycache__" / "streamica-kernels" / version, directory
            )
            return str(directory)
    return ""


def _copy_installed_cache(installed: Path, directory: Path) -> None:
    """numba loads only from where it can write, so the kernels of a read-only image are copied."""
    if installed.is_dir() and not os.access(installed, os.W_OK):
        with _hold_compile_lock(directory.parent), suppress(OSError):
            for file in installed.glob("*/*"):
                if not (copy := directory / file.relative_to(installed)).exists():
                    copy.parent.mkdir(exist_ok=True)
                    shutil.copyfile(file, copy)


@cache
def _collect_sources(module: str) -> set[bytes]:
    file = _PACKAGE_DIRECTORY.parent.joinpath(*module.split(".")).with_suffix(".py")
    source = file.read_bytes() if file.is_file() else b""
    return {source}.union(
        *(_collect_sources(name.decode()) for name in _IMPORT_PATTERN.findall(source))
    )
