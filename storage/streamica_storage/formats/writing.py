"""Writing a recording in the format that the output's suffix names."""

import os
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from streamica_storage.errors import UnwritableOutputError
from streamica_storage.files import locations
from streamica_storage.files.atomic_write import require_disjoint, stage_output
from streamica_storage.formats.dispatch import require_unchanged
from streamica_storage.formats.edf.status import mask_status_bits
from streamica_storage.formats.stream import MapFunction, Stream, UnsupportedFormatError
from streamica_storage.formats.suffixes import find_header_file, is_recording
from streamica_storage.recording import Recording
from streamica_storage.recording.discontinuities import add_discontinuities

# Whether existing files may be replaced: all, none, or those whose locations it contains.
type Overwrite = bool | Container[str]

# Each writer module is imported on first use, and its library with it.
_MODULE_BY_SUFFIX = {
    ".zarr": "zarr.writer",
    ".fif": "mne.writer",
    ".edf": "edf.writer",
    ".bdf": "edf.writer",
    ".vhdr": "brainvision.writer",
    ".set": "eeglab.writer",
    ".wav": "sound.writer",
    ".csv": "table.writer",
}
WRITABLE_SUFFIXES = tuple(_MODULE_BY_SUFFIX)
_STATUS_BITS = {".edf": 16, ".fif": 17, ".vhdr": 17, ".set": 17}  # MNE keeps 17.
_FORMATS_WITHOUT_EXTRAS = (".edf", ".bdf", ".vhdr")


def write_recording(
    recording: Recording,
    output: str | os.PathLike[str],
    *,
    overwrite: Overwrite = False,
    register: Callable[[Iterable[Path]], None] | None = None,
    map_function: MapFunction = map,
    original: Recording | None = None,
    **extras: object,
) -> list[str]:
    """Write a recording atomically, chunk by chunk, and return any warnings.

    Parameters
    ----------
    register : called with the finished files, before they are moved to the output
    map_function : maps a function over items in order, as `map` does, perhaps on other workers
    original : what the recording was computed from
    extras : for the writer of one format, such as EEGLAB's `components`
    """
    location = locations.resolve_location(output)
    name = locations.strip_credentials(location)
    inputs = [
        file
        for source_file in (original or recording).source_files
        for file in (source_file.location, *source_file.data_files)
    ]
    require_writable(location, inputs, overwrite=overwrite)
    suffix = _get_suffix(location)
    original = original or recording
    module = import_module(f"{__package__}.{_MODULE_BY_SUFFIX[suffix]}")
    if suffix in _STATUS_BITS:
        recording = mask_status_bits(recording, _STATUS_BITS[suffix])
    file_starts = [part.start for part in recording.source_files]
    annotations = add_discontinuities(
        recording.annotations, file_starts, recording.sampling_rate or 1.0
    )
    stream = Stream(replace(recording, annotations=annotations), original, map_function)

    def before_commit(targets: dict[Path, str]) -> None:
        require_unchanged(original)
        for target in targets.values():
            _require_available(target, inputs, overwrite=overwrite)
        if register:
            register(targets)

    try:
        with stage_output(location, before_commit) as path:
            warnings = module.write(stream, path, **extras)
    except UnsupportedFormatError as error:
        raise UnwritableOutputError(f"{name} {error}") from None
    if suffix in _FORMATS_WITHOUT_EXTRAS and any(annotation.extras for annotation in annotations):
        warnings.append("has no place for the extras of annotations. FIF and Zarr keep them.")
    return [f"{name} {warning}" for warning in warnings]


def require_writable(location: str, inputs: Sequence[str], *, overwrite: Overwrite) -> None:
    """Refuse an output of an unknown format, one that exists, and one that is an input."""
    if _get_suffix(location) not in _MODULE_BY_SUFFIX:
        raise UnwritableOutputError(
            f"{locations.strip_credentials(location)} names no format that can be written. "
            f"End the name with one of {', '.join(WRITABLE_SUFFIXES)}."
        )
    _require_available(location, inputs, overwrite=overwrite)


def _get_suffix(location: str) -> str:
    return os.path.splitext(locations.strip_credentials(location))[1].lower()


def _require_available(location: str, inputs: Sequence[str], *, overwrite: Overwrite) -> None:
    name = locations.strip_credentials(location)
    (fs, path) = locations.get_filesystem(location)
    for altered in filter(None, [location, find_header_file(location)]):
        require_disjoint(altered, inputs)
    if not fs.exists(path):
        return
    is_store = _get_suffix(location) == ".zarr" and is_recording(location)
    if fs.isdir(path) and fs.ls(path) and not is_store:
        raise UnwritableOutputError(
            f"{name} is a directory but not a recording, so it is never replaced. "
            "Name another output."
        )
    require_replaceable(location, overwrite)


def require_replaceable(location: str, overwrite: Overwrite) -> None:
    """Raise unless `overwrite` allows replacing an existing file."""
    name = locations.strip_credentials(location)
    if overwrite is False:
        raise UnwritableOutputError(f"{name} exists. Name another output, or pass --overwrite.")
    if overwrite is not True and location not in overwrite:
        raise UnwritableOutputError(
            f"{name} exists, and was written by another program or edited since streamica wrote "
            "it. Move it elsewhere, or pass --overwrite."
        )
