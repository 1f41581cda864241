"""Selection of the channels to separate, and their positions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cache

import numpy as np
from numpy.typing import NDArray

from streamica_storage.errors import UnreadableRecordingError
from streamica_storage.recording import Channel, Recording
from streamica_storage.recording.channel_types import get_electrode_name

_NEURAL_TYPES = {"eeg", "mag", "grad", "ecog", "seeg", "dbs", "csd"}
_ELECTRIC_TYPES = _NEURAL_TYPES | {"eog", "ecg", "emg"}
_OPTICAL_TYPES = {"hbo", "hbr", "fnirs_cw_amplitude", "fnirs_od"}
# The first group of which a file has two channels is separated.
_DATA_TYPE_GROUPS = (
    _NEURAL_TYPES,
    _OPTICAL_TYPES,
    _ELECTRIC_TYPES | {"signal"},
    _ELECTRIC_TYPES | {"signal", "misc", "resp"},
)
_OMISSION_REASONS = {
    "stim": "trigger",
    "eog": "eye lead",
    "ecg": "heart lead",
    "emg": "muscle lead",
    "resp": "breathing sensor",
    "ref_meg": "reference sensor",
}


@dataclass(frozen=True)
class ChannelSelection:
    """The channels to separate, the EOG and ECG leads, and why each other channel is omitted."""

    separated_indices: tuple[int, ...]
    reference_indices: tuple[int, ...]
    omission_reasons: dict[str, str]


def select_channels(
    recording: Recording, *, channels: Sequence[str] = (), exclude: Sequence[str] = ()
) -> ChannelSelection:
    """Choose the data channels, or else those that `channels` names, less those of `exclude`.

    Both take names, patterns such as ``EEG*``, and types such as ``grad``.
    """
    all_channels = recording.channels
    reasons = dict.fromkeys(_match_patterns(recording, exclude), "excluded")
    unusable = {*reasons, *(index for index, channel in enumerate(all_channels) if channel.is_bad)}
    if channels:
        selected = _match_patterns(recording, channels)
        # Only its own name brings back a channel that is marked bad.
        bad = {
            index
            for index in selected
            if all_channels[index].is_bad and all_channels[index].name not in channels
        }
        unselected = {
            index: "not chosen" for index in range(len(all_channels)) if index not in selected
        }
        reasons = unselected | dict.fromkeys(bad, "marked bad") | reasons
    else:
        reasons = _find_unsuitable_channels(recording) | reasons
    separated = tuple(index for index in range(len(all_channels)) if index not in reasons)
    omitted = {all_channels[index].name: reasons[index] for index in sorted(reasons)}
    _require_two_channels(recording, separated, omitted)
    reference_indices = [
        index
        for index in sorted(reasons.keys() - unusable)
        if all_channels[index].channel_type in ("eog", "ecg")
    ]
    has_neural_channels = any(
        all_channels[index].channel_type in _NEURAL_TYPES for index in separated
    )
    return ChannelSelection(
        separated, tuple(reference_indices) if has_neural_channels else (), omitted
    )


def _find_unsuitable_channels(recording: Recording) -> dict[int, str]:
    all_channels = recording.channels
    counts = Counter(channel.channel_type for channel in all_channels if not channel.is_bad)
    present_groups = (
        channel_types
        for channel_types in _DATA_TYPE_GROUPS
        if sum(counts[channel_type] for channel_type in channel_types) > 1
    )
    channel_types = next(present_groups, _DATA_TYPE_GROUPS[-1])
    rates = Counter(
        channel.sampling_rate or np.inf
        for channel in all_channels
        if channel.channel_type in channel_types and not channel.is_bad
    )
    most_common_rate = max(
        rates, key=lambda sampling_rate: (rates[sampling_rate], sampling_rate), default=np.inf
    )
    reasons = {}
    for index, channel in enumerate(all_channels):
        if channel.is_bad:
            reasons[index] = "marked bad"
        elif channel.channel_type not in channel_types:
            reasons[index] = _OMISSION_REASONS.get(channel.channel_type, "auxiliary input")
        elif channel.sampling_rate and channel.sampling_rate < most_common_rate:
            reasons[index] = f"sampled at only {channel.sampling_rate:g} Hz"
    return reasons


def _match_patterns(recording: Recording, patterns: Sequence[str]) -> set[int]:
    indices: set[int] = set()
    for pattern in patterns:
        matches = _match_pattern(recording.channels, pattern)
        if not matches:
            names = [channel.name for channel in recording.channels]
            suggestions = get_close_matches(pattern, names, n=5) or names[:8]
            raise UnreadableRecordingError(
                f"{recording.name} has no channel {pattern!r}. "
                f"Give names such as {', '.join(map(repr, suggestions))}, or patterns with *."
            )
        indices.update(matches)
    return indices


def _match_pattern(channels: Sequence[Channel], pattern: str) -> list[int]:
    """Match by the strictest rule that finds a channel: name, glob, electrode, then type."""
    normalized = pattern.strip().lower()
    for hits in (
        [channel.name == pattern for channel in channels],
        [fnmatchcase(channel.name.lower(), normalized) for channel in channels],
        [get_electrode_name(channel.name) == normalized for channel in channels],
        [channel.channel_type == normalized for channel in channels],
    ):
        if any(hits):
            return [index for index, hit in enumerate(hits) if hit]
    return []


def _require_two_channels(
    recording: Recording, separated: Sequence[int], omitted: dict[str, str]
) -> None:
    if len(separated) > 1:
        return
    omitted_text = ", ".join(f"{name} ({reason})" for name, reason in list(omitted.items())[:6])
    remedy = (
        f"Left out: {omitted_text}. Choose others with --channels."
        if omitted
        else "Give a recording of several sensors."
    )
    count = "a single channel" if separated else "no channel"
    raise UnreadableRecordingError(
        f"{recording.name} has {count} to separate, and at least two are needed. {remedy}"
    )


def is_electrophysiology(channels: Sequence[Channel]) -> bool:
    return 2 * sum(channel.channel_type in _ELECTRIC_TYPES for channel in channels) >= max(
        len(channels), 1
    )


def get_positions(channels: Sequence[Channel]) -> NDArray[np.float64]:
    """Return (n_channels, 3) in metres: as declared, else by standard names, else NaN."""
    unknown_position = (np.nan,) * 3
    positions = np.array(
        [channel.position or unknown_position for channel in channels], float
    ).reshape(-1, 3)
    electrode_names = {
        index: get_electrode_name(channel.name)
        for index, channel in enumerate(channels)
        if channel.channel_type == "eeg"
    }
    if all(channels[index].position for index in electrode_names):
        return positions
    # On a BioSemi cap, labelled A1 to D32, C3 is not the C3 of the 10-20 system.
    names = set(electrode_names.values())
    montage_name = "biosemi128" if {"a32", "d32"} <= names and "e1" not in names else "colin27_1005"
    standard_positions = _load_standard_positions(montage_name)
    if 2 * sum(name in standard_positions for name in electrode_names.values()) > len(
        electrode_names
    ):
        for index, name in electrode_names.items():
            positions[index] = channels[index].position or standard_positions.get(
                name, unknown_position
            )
    return positions


@cache
def _load_standard_positions(name: str) -> dict[str, NDArray[np.float64]]:
    import mne

    montage = mne.channels.make_standard_montage(name)
    to_head = mne.channels.compute_native_head_t(montage, verbose="error")["trans"][:3]
    positions = montage.get_positions()["ch_pos"]
    return {label.lower(): to_head @ [*position, 1] for label, position in positions.items()}
