"""Detection of recordings, of their formats, and of the files that belong to them."""

import json
import posixpath
import re
from contextlib import suppress
from datetime import datetime
from itertools import chain, count, takewhile
from typing import Any

from streamica_storage.files import locations
from streamica_storage.formats import json_sidecar
from streamica_storage.formats.bids_inheritance import find_sidecars
from streamica_storage.formats.reading import InvalidInputError, read_tail

ZARR_METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")
BCI2000_SIGNATURES = (b"BCI2000", b"HeaderLen")
_DIRECTORY_FORMATS = (".ds", ".mff", ".mefd")
# Smaller MATLAB and NumPy files hold settings or results.
_MIN_ARRAY_FILE_BYTES = 10**5

# Each reader module is imported on first use, and its library with it.
_SUFFIXES_BY_MODULE = {
    "edf.reader": ".edf .bdf .rec",
    "arrays.hdf5": ".h5 .hdf5 .hdf .nwb .nc .mat",
    "arrays.named": ".npz",
    "table.frames": ".parquet .pq",
    "xdf": ".xdf .xdfz .xdf.gz",
    "arrays.npy": ".npy",
    "sound.reader": ".wav .flac .ogg .oga .opus .aif .aiff .w64 .rf64 .caf .mp3",
    "wfdb": ".hea",
    "table.reader": ".csv .tsv .txt .dat .tab .csv.gz .tsv.gz .txt.gz",
    "eeglab.reader": ".set",
    "mne.reader": ".fif .fif.gz .vhdr .ahdr .gdf .cnt .mff .ds .sqd .con .nxe .snirf .lay "
    ".cdt .ns3 .ns5 .nedf .eeg .data .mefd",
}
_MODULE_BY_SUFFIX = {
    suffix: module for module, listed in _SUFFIXES_BY_MODULE.items() for suffix in listed.split()
}
# A file with the key's suffix holds the samples of a header beside it with one of these.
_HEADER_SUFFIXES = {
    ".eeg": (".vhdr", ".ahdr"),
    ".vmrk": (".vhdr",),
    ".fdt": (".set",),
    ".dat": (".hea", ".vhdr", ".lay"),
    ".xyz": (".hea",),
    ".mat": (".hea",),
}
_NON_RECORDING_PATTERN = re.compile(
    r"(.*_)?(channels|events|electrodes|scans|sessions|participants|optodes)\.tsv"
    r"|(readme|license|licence|changes|notes|sha\d*sums|md5sums)\b.*|.*hypnogram\.edf|\..*"
)


def split_suffix(location: str) -> tuple[str, str]:
    """Return the location without its suffix, and the suffix in lower case."""
    stem, suffix = posixpath.splitext(location.split("?")[0] if "://" in location else location)
    if suffix.lower() == ".gz":
        stem, inner = posixpath.splitext(stem)
        suffix = inner + suffix
    return stem, suffix.lower()


def find_header_file(location: str) -> str | None:
    """Return the header file through which this file is read, if there is one."""
    stem, suffix = split_suffix(location)
    headers = [
        stem + variant
        for header_suffix in _HEADER_SUFFIXES.get(suffix, ())
        for variant in (header_suffix, header_suffix.upper())
    ]
    if suffix == ".fif" and (split_match := re.fullmatch(r"(.*)-\d+", stem)):
        headers = (
            [split_match[1] + suffix] if _is_split_fif(split_match[1] + suffix, location) else []
        )
    if suffix == ".fif" and (
        split_match := re.fullmatch(r"(.*_split-)0*([2-9]|[1-9]\d+)(_\w+)", stem)
    ):
        headers = [f"{split_match[1]}01{split_match[3]}{suffix}"]
    return next((header for header in headers if _file_exists(header)), None)


def _is_split_fif(first: str, location: str) -> bool:
    """Whether a FIF file was split, in which case its first part ends with the second's name."""
    second = posixpath.basename(split_suffix(first)[0]) + "-1.fif"
    return _file_exists(first) and second.encode() in read_tail(first, 4096)


def _file_exists(location: str) -> bool:
    fs, path = locations.get_filesystem(location)
    return bool(fs.exists(path))


def find_reader_module(location: str) -> str:
    fs, path = locations.get_filesystem(location)
    suffix = split_suffix(location)[1]
    entry = _get_file_info(location)
    # A web server presents a directory as a page, or not at all.
    has_known_suffix = entry and entry["type"] == "file" and suffix in _MODULE_BY_SUFFIX
    if not has_known_suffix and any(fs.exists(f"{path}/{name}") for name in ZARR_METADATA_FILES):
        return "zarr.reader"
    if entry is None:
        raise InvalidInputError("does not exist. Check the path.")
    if entry["type"] == "directory":
        if suffix in _DIRECTORY_FORMATS:
            return "mne.reader"
        raise InvalidInputError(
            "is a directory but not a Zarr store. "
            "Name the files in it, or use `streamica archive` to separate each of them."
        )
    if entry["size"] == 0:
        raise InvalidInputError("is empty. Check that it was saved or copied whole.")
    if re.search(r"[-_]epo\.fif(\.gz)?$", path.lower()):
        return "mne.epochs"
    if suffix == ".dat" and _is_vendor_dat_file(location):
        return "mne.reader"
    if suffix not in _MODULE_BY_SUFFIX:
        raise InvalidInputError(
            "is in no known format. Save it as EDF, BDF, FIF, BrainVision, EEGLAB, XDF, Zarr, "
            "HDF5, NWB, MATLAB, npy, WAV, FLAC, WFDB, Parquet or CSV, with the usual suffix."
        )
    return _MODULE_BY_SUFFIX[suffix]


def _get_file_info(location: str) -> dict[str, Any] | None:
    fs, path = locations.get_filesystem(location)
    with suppress(FileNotFoundError, NotADirectoryError):
        return dict(fs.info(path))
    return None


def _is_vendor_dat_file(location: str) -> bool:
    """Whether a ``.dat`` file is in the format of Curry 7 or BCI2000, and not a table."""
    fs, path = locations.get_filesystem(location)
    is_curry = _file_exists(f"{split_suffix(location)[0]}.dap")
    return is_curry or fs.cat_file(path, start=0, end=9).startswith(BCI2000_SIGNATURES)


def is_recording(location: str) -> bool:
    """Whether a directory entry is meant as a recording, even if it is damaged."""
    fs, path = locations.get_filesystem(location)
    suffix = split_suffix(location)[1]
    if _NON_RECORDING_PATTERN.fullmatch(posixpath.basename(path).lower()):
        return False
    if (entry := _get_file_info(location) or {"type": "file", "size": 0})["type"] != "directory":
        is_too_small = suffix in (".mat", ".npz") and entry["size"] < _MIN_ARRAY_FILE_BYTES
        return (
            suffix in _MODULE_BY_SUFFIX and not is_too_small and find_header_file(location) is None
        )
    if fs.exists(f"{path}/zarr.json"):
        try:
            return "streamica" not in json.loads(fs.cat_file(f"{path}/zarr.json"))["attributes"]
        except ValueError, KeyError:
            return True
    return suffix in _DIRECTORY_FORMATS or any(
        fs.exists(f"{path}/{name}") for name in ZARR_METADATA_FILES
    )


def list_recording_files(location: str) -> dict[str, dict[str, Any]]:
    """Return the file system's entry for each file that holds a part of a recording, by path."""
    fs, path = locations.get_filesystem(location)
    stem, suffix = split_suffix(path)
    others = [
        stem + data_suffix for data_suffix, headers in _HEADER_SUFFIXES.items() if suffix in headers
    ]
    if suffix in (".wav", ".csv"):
        others.append(path + json_sidecar.SUFFIX)
    if suffix == ".fif":
        others += takewhile(fs.exists, (f"{stem}-{number}.fif" for number in count(1)))
    entry = fs.info(path)
    entries = fs.find(path, detail=True) if entry["type"] == "directory" else {path: entry}
    for other in others:
        with suppress(FileNotFoundError):
            entries[other] = fs.info(other)
    return dict(entries)


def get_modification_time(location: str, *, with_sidecars: bool = True) -> float:
    """Return when the recording or any file of it last changed, in seconds since 1970."""
    fs = locations.get_filesystem(location)[0]
    entries = list_recording_files(location)
    if with_sidecars:
        for file in chain.from_iterable(find_sidecars(location).values()):
            path = locations.get_filesystem(file)[1]
            with suppress(FileNotFoundError):
                entries[path] = fs.info(path)
    times = [
        entry.get("mtime") or entry.get("LastModified") or fs.modified(name)
        for name, entry in entries.items()
    ]
    return max(
        (time.timestamp() if isinstance(time, datetime) else float(time) for time in times),
        default=0.0,
    )
