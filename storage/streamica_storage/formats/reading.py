"""Helpers and errors that the readers of all formats share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamica_storage.errors import ReadFailedError, StorageError, UnreadableRecordingError
from streamica_storage.files import locations
from streamica_storage.recording import Reader, Samples

MAX_CHANNELS = 1024
TRUNCATION_WARNING = "was cut short, and is read as far as it goes."


class InvalidInputError(Exception):
    """The cause and the remedy of an unusable input, as a sentence that lacks only its subject."""


def format_cause(error: Exception, location: str) -> str:
    """Return a library's message in one line, without any token that may hold credentials."""
    words = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".").split()
    credential_characters = set("@?") if locations.is_url(location) else set()
    return " ".join(word for word in words if not set(word) & credential_characters)[:300]


@contextmanager
def translate_read_errors(location: str) -> Iterator[None]:
    """Convert a failure of the disk or the network to an error that names the input."""
    try:
        yield
    except StorageError, InvalidInputError, MemoryError:
        raise
    except Exception as error:  # The clients of object stores share no class of errors.
        if not (isinstance(error, OSError) or locations.is_url(location)):
            raise
        raise ReadFailedError(
            f"{locations.strip_credentials(location)} cannot be read: "
            f"{format_cause(error, location)}. Check the connection to it and the right to read it."
        ) from error


def require_range_requests(location: str) -> None:
    """Refuse a web server that responds to a range request with the entire file."""
    fs, path = locations.get_filesystem(location)
    if "http" not in fs.protocol:
        return
    try:
        with fs.open(path, cache_type="none") as file:
            file.seek(1)
            file.read(1)
    except ValueError as error:
        raise InvalidInputError(
            "is on a server that serves no ranges of bytes. Download it."
        ) from error


def read_tail(location: str, size: int) -> bytes:
    fs, path = locations.get_filesystem(location)
    return bytes(fs.cat_file(path, start=max(fs.size(path) - size, 0))[-size:])


def create_damage_error(location: str, cause: object) -> UnreadableRecordingError:
    name = locations.strip_credentials(location)
    return UnreadableRecordingError(f"{name} is damaged ({cause}). Restore it from a copy.")


def create_shrinkage_error(location: str) -> UnreadableRecordingError:
    name = locations.strip_credentials(location)
    return UnreadableRecordingError(f"{name} shrank while it was read. Run again when it is whole.")


def upsample_by_hold(records: Samples, length: int) -> Samples:
    """Upsample (record, sample) to `length` samples for each record, by zero-order hold."""
    count = records.shape[1]
    if count == 0:
        return np.full((len(records), length), np.nan)
    return records if count == length else records[:, np.arange(length) * count // length]


def require_matrix(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) != 2 or dtype.kind not in "iuf":
        raise InvalidInputError(
            f"holds {dtype} in the shape {shape}. Give real numbers in the shape (channel, time)."
        )


def require_orientation(n_channels: int, n_samples: int) -> None:
    if n_channels > max(n_samples, MAX_CHANNELS):
        raise InvalidInputError(
            f"has {n_channels} channels of {n_samples} samples, so its axes seem swapped. "
            "Give it as (channel, time), or name its axes 'channel' and 'time'."
        )


def require_local_path(location: str) -> str:
    """Return the path for a library that opens its files by name."""
    fs, path = locations.get_filesystem(location)
    if "file" not in fs.protocol:
        raise InvalidInputError(
            "is in a format that can be read only from a disk. "
            "Download it, or run `streamica convert` where it lies and store the Zarr copy."
        )
    return str(path)


def describe_truncation(n_stored: int, n_declared: int) -> tuple[str, ...]:
    """Return the warning for a file with fewer samples than its header declares."""
    if n_stored >= n_declared:
        return ()
    return (
        f"was cut short: it holds {n_stored} of {n_declared} samples, "
        "and is read as far as it goes.",
    )


def find_readable_length(reader: Reader, n_declared: int) -> int:
    """Return the number of readable samples, by bisection if the last one cannot be read."""
    low = 0
    high = n_declared
    trial = n_declared
    while low < high:
        try:
            reader.read(trial - 1, trial)
            low = trial
        except UnreadableRecordingError:
            high = trial - 1
        trial = (low + high + 1) // 2
    return low
