"""Opening any supported input as a `Recording`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from math import isclose, isfinite
from typing import Any

from streamica_storage.errors import InputChangedError, StorageError, UnreadableRecordingError
from streamica_storage.files import locations
from streamica_storage.formats import bids, json_sidecar, suffixes
from streamica_storage.formats.arrays import memory
from streamica_storage.formats.arrays.matrix import MatrixReader
from streamica_storage.formats.modification import take_snapshot
from streamica_storage.formats.reading import (
    InvalidInputError,
    format_cause,
    require_range_requests,
    translate_read_errors,
)
from streamica_storage.recording import Recording, concatenation, fingerprint, make_names_unique

_REMEDIES = {
    PermissionError: "Ask for the right to read it.",
    FileNotFoundError: "Keep all files of a recording together, under their own names.",
    BlockingIOError: "Run again when the program that writes to it has closed it.",
    ImportError: "Run: pip install 'streamica[vendors]'",
    NotImplementedError: "Export it as EDF, FIF or binary BrainVision from its own program.",
    Exception: "If its own program opens it, export it from there in another format, such as EDF. "
    "If not, it is damaged or misnamed.",
}


def open_recording(
    source: Any,
    *,
    sampling_rate: float | None = None,
    variable: str | None = None,
    appendable: bool = False,
    with_sidecars: bool = True,
) -> Recording:
    """Read a recording's metadata, without loading its samples.

    Parameters
    ----------
    source : a path or URL, a NumPy or Dask array of (channel, time), an xarray object, a data
        frame, an MNE `Raw` or `Epochs`, or a list of these to be joined in time
    sampling_rate : in Hz, for a source that does not state it
    variable : the array to read, for a source that holds several
    appendable : for a Zarr store that is being appended to. It may hold no samples yet, and only
        `compute_prefix_fingerprint` identifies it
    with_sidecars : whether the BIDS sidecars of a file are applied
    """
    if sampling_rate is not None and not (isfinite(sampling_rate) and sampling_rate > 0):
        raise UnreadableRecordingError(
            f"rate={sampling_rate} is not a valid sampling rate. Give it in Hz."
        )
    if appendable:
        return _open_appendable(source, sampling_rate, variable)
    if isinstance(source, Recording):
        return source
    if isinstance(source, list | tuple):
        return concatenation.concatenate_recordings(
            open_files(source, sampling_rate=sampling_rate, variable=variable)
        )
    if isinstance(source, str | os.PathLike):
        return _open_location(
            locations.resolve_location(source), sampling_rate, variable, with_sidecars=with_sidecars
        )
    name = f"The {type(source).__name__.replace('ndarray', 'array')}"
    with _translate_errors(name):
        return _finalize_recording(_open_object(source, variable), name, sampling_rate)


def open_files(
    source: Any, *, sampling_rate: float | None, variable: str | None
) -> list[Recording]:
    """Open each file of a source, in the order of concatenation."""
    if not isinstance(source, list | tuple):
        return [open_recording(source, sampling_rate=sampling_rate, variable=variable)]
    if not source:
        raise UnreadableRecordingError("The list of recordings is empty. Check its file pattern.")
    return concatenation.sort_by_start_time(
        [open_recording(item, sampling_rate=sampling_rate, variable=variable) for item in source]
    )


def require_unchanged(recording: Recording) -> None:
    """Raise if a file of the recording was modified after it was opened."""
    for snapshot in recording.snapshots:
        location = snapshot.locations[0]
        with translate_read_errors(location):
            current = take_snapshot(snapshot.locations)
        is_unchanged = current.content_token == snapshot.content_token
        if is_unchanged and current.status_token != snapshot.status_token:
            reopened = snapshot.fingerprint and open_recording(location, variable=snapshot.variable)
            is_unchanged = bool(reopened and reopened.fingerprint == snapshot.fingerprint)
        if not is_unchanged:
            raise InputChangedError(
                f"{locations.strip_credentials(location)} was modified while it was being read, "
                "so nothing was stored. Run the command again when the file is complete."
            )


def compute_prefix_fingerprint(recording: Recording, n_samples: int) -> str:
    """Hash the first `n_samples` of a recording, however far it has grown since."""
    names = [channel.name for channel in recording.channels]
    return fingerprint.compute_digest(names, fingerprint.hash_windows(recording.reader, n_samples))


def count_readable_samples(recording: Recording) -> int:
    """Return the number of written samples of a growing store, which a recorder resizes first."""
    from streamica_storage.formats.zarr.reader import count_written_samples

    reader = recording.reader
    if isinstance(reader, MatrixReader) and recording.n_samples:
        return count_written_samples(reader)
    return recording.n_samples


def _open_location(
    location: str, sampling_rate: float | None, variable: str | None, *, with_sidecars: bool
) -> Recording:
    name = locations.strip_credentials(location)
    with _translate_errors(name):
        with translate_read_errors(location):
            location = suffixes.find_header_file(location) or location
            module_name = suffixes.find_reader_module(location)
            if module_name not in ("table.reader", "zarr.reader"):
                require_range_requests(location)
            snapshot = take_snapshot([location])
        module = import_module(f"{__package__}.{module_name}")
        recording = json_sidecar.apply_sidecar(module.open_file(location, variable), location)
        snapshots = [snapshot]
        # A header may name a data file of another stem.
        if others := sorted(set(recording.source_files[0].data_files) - {location}):
            snapshots.append(take_snapshot([location, *others]))
        snapshots = [
            replace(snapshot, fingerprint=recording.fingerprint, variable=variable)
            for snapshot in snapshots
        ]
        recording = replace(recording, snapshots=tuple(snapshots))
        if with_sidecars:
            recording = bids.apply_sidecars(recording, location)
        return _finalize_recording(recording, name, sampling_rate, location)


def _open_appendable(source: Any, sampling_rate: float | None, variable: str | None) -> Recording:
    from streamica_storage.formats.zarr.reader import open_file

    if not isinstance(source, str | os.PathLike):
        raise UnreadableRecordingError("Only one Zarr store can be followed. Give its path or URL.")
    location = locations.resolve_location(source)
    name = locations.strip_credentials(location)
    with _translate_errors(name):
        with translate_read_errors(location):
            if suffixes.find_reader_module(location) != "zarr.reader":
                raise InvalidInputError(
                    "is not a Zarr store, so it cannot be followed. Separate it when complete."
                )
        recording = open_file(location, variable, appendable=True)
        return _assign_names(recording, name, sampling_rate, location)


def _open_object(source: Any, variable: str | None) -> Recording:
    # Inspecting the module names avoids importing the libraries.
    libraries = {cls.__module__.partition(".")[0] for cls in type(source).__mro__}
    if "mne" in libraries and hasattr(source, "drop_log"):
        from streamica_storage.formats.mne.epochs import open_epochs

        return open_epochs(source)
    if "mne" in libraries and hasattr(source, "n_times"):
        from streamica_storage.formats.mne.reader import open_raw

        return open_raw(source)
    if "xarray" in libraries:
        return memory.open_xarray(source, variable)
    if libraries & {"pandas", "polars", "pyarrow"} and hasattr(source, "columns"):
        from streamica_storage.formats.table.frames import open_frame

        return open_frame(source)
    if libraries & {"numpy", "dask"}:
        return memory.open_array(source)
    raise InvalidInputError(
        "is not a recording. Give a path, a NumPy or Dask array of (channel, time), "
        "an xarray object, a data frame, or an MNE Raw or Epochs."
    )


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    """Convert any parsing error of a format's library to one that names the input."""
    try:
        yield
    except InvalidInputError as invalid_input:
        raise UnreadableRecordingError(f"{name} {invalid_input}") from None
    except StorageError, ConnectionError, TimeoutError, MemoryError:
        raise
    except Exception as error:
        cause = format_cause(error, name)
        remedy = next(
            text for error_type, text in _REMEDIES.items() if isinstance(error, error_type)
        )
        raise UnreadableRecordingError(f"{name} cannot be read: {cause}. {remedy}") from error


def _finalize_recording(
    recording: Recording, name: str, sampling_rate: float | None, location: str = ""
) -> Recording:
    if not (recording.channels and recording.n_samples):
        raise InvalidInputError("holds no samples. Check that it was saved or copied whole.")
    return _assign_names(recording, name, sampling_rate, location)


def _assign_names(
    recording: Recording, name: str, sampling_rate: float | None, location: str
) -> Recording:
    recording = _override_sampling_rate(recording, sampling_rate) if sampling_rate else recording
    names = make_names_unique(channel.name for channel in recording.channels)
    channels = tuple(
        replace(channel, name=unique_name)
        for channel, unique_name in zip(recording.channels, names, strict=True)
    )
    return replace(
        recording,
        name=name,
        channels=channels,
        source_files=(
            replace(recording.source_files[0], location=locations.strip_credentials(location)),
        ),
        legacy_view=recording.legacy_view
        and _assign_names(recording.legacy_view, name, sampling_rate, location),
        warnings=tuple(f"{name} {warning}" for warning in recording.warnings),
    )


def _override_sampling_rate(recording: Recording, sampling_rate: float) -> Recording:
    """Replace the sampling rate by the user's. Annotations stay on their samples."""
    declared = recording.sampling_rate or sampling_rate
    # Where a file states no rate, the events that a reader derives from its rows count samples.
    time_scale = (
        1 / sampling_rate
        if recording.legacy_view and not recording.sampling_rate
        else declared / sampling_rate
    )
    warnings = list(recording.warnings)
    if not isclose(declared, sampling_rate, rel_tol=0.01):
        warnings.append(
            f"states a rate of {declared:g} Hz, but is read at {sampling_rate:g} Hz as asked."
        )
    return replace(
        recording,
        sampling_rate=float(sampling_rate),
        channels=tuple(
            replace(
                channel_column,
                sampling_rate=channel_column.sampling_rate
                and channel_column.sampling_rate / time_scale,
            )
            for channel_column in recording.channels
        ),
        annotations=tuple(
            replace(
                annotation,
                onset=annotation.onset * time_scale,
                duration=annotation.duration * time_scale,
            )
            for annotation in recording.annotations
        ),
        warnings=tuple(warnings),
    )
