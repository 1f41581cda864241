"""Selection of MNE's reader for a vendor's format, and of its arguments."""

import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import mne
import numpy as np

from streamica_storage.formats.brainvision.header import Header
from streamica_storage.formats.reading import InvalidInputError
from streamica_storage.formats.suffixes import BCI2000_SIGNATURES, split_suffix

# For each of MNE's reader names: the format's common name, and the package that it needs.
_REQUIRED_PACKAGES = {
    "ant": ("ANT Neuro", "antio"),
    "curry": ("Curry", "curryreader"),
    "egi": ("EGI's MFF", "mffpy"),
    "mef": ("MEF 3", "pymef"),
    "nedf": ("Neuroelectrics' NEDF", "defusedxml"),
}
_READERS = {".cdt": "curry", ".mff": "egi", ".mefd": "mef", ".nedf": "nedf", ".ns5": "nsx"}
_NEUROSCAN_HEADER_BYTES = 900
_NEUROSCAN_CHANNEL_BYTES = 75


def read_raw(path: Path) -> Any:
    """Dispatch an ambiguous suffix here, because MNE tries each reader, and one may crash."""
    with warnings.catch_warnings(), mne.use_log_level("error"):
        warnings.filterwarnings("ignore", module="pymatreader")
        match suffix := split_suffix(str(path))[1]:
            case ".fif" | ".fif.gz":
                return _read_fif(path)
            case ".vhdr":
                return _read_brainvision(path)
            case ".cnt":
                is_ant = _starts_with(path, b"RIFF", b"RF64")
                return _read_with_optional_package("ant", path) if is_ant else _read_neuroscan(path)
            case ".dat":
                is_bci2000 = _starts_with(path, *BCI2000_SIGNATURES)
                return _read_with_optional_package("bci2k" if is_bci2000 else "curry", path)
            case ".data":
                return mne.io.read_raw_nicolet(path, ch_type="eeg")
            case ".eeg" if not _starts_with(path, b"EEG-", b"QI-", b"DAE-"):
                raise InvalidInputError(
                    "is not of Nihon Kohden, and has no BrainVision header of its name beside it. "
                    "Give the .vhdr file, or export the recording as EDF."
                )
            case _ if suffix in _READERS:
                return _read_with_optional_package(_READERS[suffix], path)
        return mne.io.read_raw(path)


def _starts_with(path: Path, *signatures: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(16).startswith(signatures)


def _read_with_optional_package(reader: str, path: Path) -> Any:
    if reader in _REQUIRED_PACKAGES and find_spec(_REQUIRED_PACKAGES[reader][1]) is None:
        raise InvalidInputError(
            f"is in the format of {_REQUIRED_PACKAGES[reader][0]}, whose reader is not installed. "
            "Run: pip install 'streamica[vendors]'"
        )
    return getattr(mne.io, f"read_raw_{reader}")(path)


def _read_fif(path: Path) -> Any:
    try:
        return mne.io.read_raw_fif(path, allow_maxshield="yes")
    except ValueError:
        if (content := mne.what(path)) in ("raw", "unknown"):
            raise
    remedy = "End its name in -epo.fif." if content == "epochs" else "Give the recording itself."
    raise InvalidInputError(f"holds MNE's {content}, and no raw data. {remedy}")


def _read_brainvision(path: Path) -> Any:
    header = Header.read(path)
    data = header.find_file("DataFile", ".eeg") or header.find_file("DataFile", ".dat")
    if header.get_entry("DataFile") and not data:
        raise InvalidInputError(
            f"has lost its samples, {header.get_entry('DataFile')}. Put that file beside it."
        )
    return mne.io.read_raw_brainvision(path, overrides={"data_fname": data} if data else None)


def _read_neuroscan(path: Path) -> Any:
    try:
        return mne.io.read_raw_cnt(path)
    except RuntimeError as error:
        if "data_format" not in str(error):
            raise
    return mne.io.read_raw_cnt(path, data_format=detect_sample_format(path))


def detect_sample_format(path: Path) -> str:
    """Distinguish 16-bit from 32-bit samples, which the header does not declare.

    Read as 16 bits, a 32-bit sample takes two rows, so each row resembles the next but one.
    """
    n_channels = int(np.fromfile(path, "<u2", count=1, offset=370)[0])
    offset = _NEUROSCAN_HEADER_BYTES + _NEUROSCAN_CHANNEL_BYTES * n_channels
    words = np.fromfile(path, "<i2", count=1024 * n_channels, offset=offset).astype(float)
    lag_1_difference, lag_2_difference = (
        abs(words[lag:] - words[:-lag]).mean() for lag in (n_channels, 2 * n_channels)
    )
    # With an even count both rows hold low and high words alike; only low words vary much.
    low, high = sorted((words[::2].std(), words[1::2].std()), reverse=True)
    return "int32" if lag_1_difference > 1.2 * lag_2_difference or low > 8 * high else "int16"
