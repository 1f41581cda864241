"""Electrode positions from a standard MNE montage or from a file."""

from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import mne
import numpy as np

from streamica_storage.errors import UnreadableRecordingError
from streamica_storage.recording import Channel, Recording
from streamica_storage.recording.channel_types import get_electrode_name


def apply_montage(recording: Recording, montage: str) -> Recording:
    """Match the channels to a montage by name, or by order if they are only numbered."""
    positions = read_montage_positions(montage)
    names = [get_electrode_name(channel.name) for channel in recording.channels]
    if (
        len(names) == len(positions)
        and all(map(str.isdecimal, names))
        and not positions.keys() & {*names}
    ):
        names = list(positions)
    if len(positions.keys() & {*names}) < 2:
        raise UnreadableRecordingError(
            f"The montage {montage} has electrodes such as {', '.join(list(positions)[:4])}, but "
            f"{recording.name} has {', '.join(c.name for c in recording.channels[:4])}. "
            "Give the montage of its cap, or a file with its channels' names."
        )
    pairs = zip(recording.channels, names, strict=True)
    return replace(
        recording, channels=tuple(_set_position(c, positions.get(name)) for c, name in pairs)
    )


def read_montage_positions(montage: str) -> dict[str, Any]:
    """Return each electrode's position, in metres and head coordinates."""
    dig_montage = _load_montage(montage)
    to_head = mne.channels.compute_native_head_t(dig_montage, on_missing="ignore", verbose="error")
    positions = dig_montage.get_positions()["ch_pos"].items()
    return {
        get_electrode_name(name): (to_head["trans"] @ [*position, 1])[:3]
        for name, position in positions
        if np.isfinite(position).all()
    }


def _set_position(channel: Channel, position: Any) -> Channel:
    if position is None:
        return channel
    is_untyped = channel.channel_type == "signal" or (
        channel.is_type_inferred and channel.channel_type == "misc"
    )
    return replace(
        channel,
        position=tuple(position.tolist()),
        channel_type="eeg" if is_untyped else channel.channel_type,
    )


def _load_montage(montage: str) -> Any:
    path = Path(montage).expanduser()
    is_fif = path.suffix.lower() == ".fif"
    read = mne.channels.read_dig_fif if is_fif else mne.channels.read_custom_montage
    try:
        with mne.use_log_level("error"):
            return read(path) if path.is_file() else mne.channels.make_standard_montage(montage)
    except Exception as error:  # Each of MNE's parsers fails in its own way.
        if path.is_file():
            raise UnreadableRecordingError(
                f"The positions in {montage} cannot be read: {str(error).rstrip('.')}. "
                "Give a file that mne.channels.read_custom_montage reads, such as .sfp or .loc."
            ) from error
        suggestions = get_close_matches(montage, mne.channels.get_builtin_montages(), 4, cutoff=0)
        raise UnreadableRecordingError(
            f"{montage} is neither a file nor a montage of MNE, such as {', '.join(suggestions)}."
        ) from error
