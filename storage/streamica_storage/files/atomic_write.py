"""Atomic outputs: files are written to a hidden staging directory and renamed when complete."""

import glob
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath

from streamica_storage.errors import StorageError, UnwritableOutputError, WriteFailedError
from streamica_storage.files import locations
from streamica_storage.files.stores import PARTIAL_SUFFIX, open_store


def require_disjoint(output: str, inputs: Sequence[str]) -> None:
    """Refuse an output that overlaps an input, even with ``--overwrite``."""
    for source in map(locations.resolve_location, filter(None, inputs)):
        output_path, input_path = (
            PurePath(str(open_store(location))) for location in (output, source)
        )
        # On a case-insensitive file system, different paths can name one file.
        is_same_file = all(map(os.path.exists, (output, source))) and os.path.samefile(
            output, source
        )
        if (
            is_same_file
            or output_path.is_relative_to(input_path)
            or input_path.is_relative_to(output_path)
        ):
            raise UnwritableOutputError(
                f"Writing {locations.strip_credentials(output)} would alter the input "
                f"{locations.strip_credentials(source)}. Name another output."
            )


def read_file(location: str) -> bytes | None:
    parent, name = os.path.split(location)
    return open_store(parent).read(name)


def write_file(location: str, content: bytes) -> None:
    """Write a small file atomically."""
    parent, name = os.path.split(location)
    open_store(parent).make_directory()
    open_store(parent).write(name, content)


@contextmanager
def stage_output(location: str, before_commit: Callable[[dict[Path, str]], None]) -> Iterator[Path]:
    """Yield a path on a disk. What is written there, and beside it, goes to `location`.

    `before_commit` gets the target of each finished file, and may raise to cancel the commit.
    """
    display_name = locations.strip_credentials(location)
    is_remote = locations.is_url(location)
    parent, name = os.path.split(location)
    prefix = f".{name[:50]}."
    try:
        if not is_remote:
            os.makedirs(parent, exist_ok=True)
        with tempfile.TemporaryDirectory(
            PARTIAL_SUFFIX, prefix, None if is_remote else parent
        ) as directory:
            staged_path = Path(directory, "new", name)
            staged_path.parent.mkdir()
            yield staged_path
            # The header, which names the other files, is committed last.
            files = sorted(staged_path.parent.iterdir(), key=lambda file: file == staged_path)
            targets = {file: f"{parent}/{file.name}" for file in files}
            before_commit(targets)
            (_upload_all if is_remote else _rename_all)(targets)
    except StorageError:
        raise
    except OSError as error:
        raise WriteFailedError(
            f"{display_name} cannot be written: {error.strerror or error}. "
            "Fix that, or name another output."
        ) from error
    if not is_remote and prefix == f".{name}.":
        for abandoned_directory in Path(parent).glob(
            f"{glob.escape(prefix)}{'?' * 8}{PARTIAL_SUFFIX}"
        ):
            shutil.rmtree(abandoned_directory, ignore_errors=True)


def _rename_all(targets: dict[Path, str]) -> None:
    """Rename files to their targets, of which the last is the header that names the others.

    The old header goes first, so that a kill never leaves it beside the new samples.
    """
    (first, first_target), *others = targets.items()
    if not (others or first.is_dir() or os.path.isdir(first_target)):
        first.replace(first_target)
        return
    backup_directory = first.parent.with_name("old")
    backup_directory.mkdir()
    backups = [
        (target, str(backup_directory / file.name))
        for file, target in reversed(targets.items())
        if os.path.lexists(target)
    ]
    renames = [*backups, *((str(file), target) for file, target in targets.items())]
    with ExitStack() as rollback:
        for source, destination in renames:
            os.rename(source, destination)
            rollback.callback(os.rename, destination, source)
        rollback.pop_all()


def _upload_all(targets: dict[Path, str]) -> None:
    if len(targets) > 1:
        parent, header_name = os.path.split([*targets.values()][-1])
        open_store(parent).remove(header_name)
    for file, target in targets.items():
        _upload_output(file, target)


def _upload_output(staged_path: Path, target: str) -> None:
    fs, path = locations.get_filesystem(target)
    if staged_path.is_file():
        fs.put_file(str(staged_path), path)
        return
    open_store(target).remove("zarr.json")
    open_store(target).remove("")
    # The root metadata is uploaded last, so a partial upload is not a valid store.
    root = staged_path / "zarr.json"
    files = [file for file in staged_path.rglob("*") if file.is_file() and file != root]
    fs.put(
        list(map(str, files)),
        [f"{path}/{file.relative_to(staged_path).as_posix()}" for file in files],
    )
    fs.put_file(str(root), f"{path}/zarr.json")
