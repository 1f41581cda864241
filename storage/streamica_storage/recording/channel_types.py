"""Inference of channel types from names, units and the other channels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from streamica_storage.recording import Channel
from streamica_storage.recording.devices import Device, identify_device

VOLTS_PER_UNIT = {
    **dict.fromkeys(("V", "v", "volt", "volts", "Volt", "Volts"), 1.0),
    **dict.fromkeys(("mV", "mv", "millivolts"), 1e-3),
    # The last two are µV in Shift JIS and in UTF-8, as Latin-1 shows them.
    **dict.fromkeys(("uV", "uv", "UV", "µV", "μV", "microvolts", "\x83\xcaV", "ÂµV"), 1e-6),
    "nV": 1e-9,
}

_MEG_TYPE_BY_UNIT = {"T": "mag", "fT": "mag", "pT": "mag", "T/m": "grad", "fT/cm": "grad"}
# The first match counts. Names are in lower case, with spaces between words and numbers.
_UNAMBIGUOUS_PATTERNS = {
    "stim": r"\b(status|trig(ger)?s?|sti|stim|stimulus|events?|markers?|mkr|ttl|digital"
    r"|annotations?|labels?|responses?)\b",
    "eog": r"eog|\b([hv]eo[lrub]?|[lr][hv]e|eyes?(?!.*(track|gaze|pupil|\b[xy]\b)))\b"
    r"|^io$|^e [12] [ma] [12]$",
    "ecg": r"ecg|ekg",
    "emg": r"emg|\b(chin|tibialis|submental)\b",
    "resp": r"\b(resp\w*|airflow|cannula|effort|snore|snoring)\b",
    "misc": r"\b(s[ap]o 2|pleth|ppg|gsr|eda|aux|dc|analog|accel\w*|gyro(scope|[xyz])?|imu|ergo?"
    r"|magnetometer|(acc|mag) ?[xyz]|photic|battery|quality|cq|impedance|counter|timestamps?"
    r"|not used|unused|misc)\b",
}
# These also name electrode sites: ACC1 to ACC8 are in the cingulate cortex, and abd1 to abd24 on
# the abdomen.
_AMBIGUOUS_PATTERNS = {
    "eog": r"^(eeg |pol )?(loc|roc|lo [12]|io [12]|so [12])\b",
    "emg": r"\blegs?\b",
    "resp": r"\b(flow|nasal|thor(ax|acic)?|abd(o|omen|ominal)?|chest)\b",
    "misc": r"\b(pulse|hr|temp(erature)?|acc|position|light|time|clock|index|packet|sync)\b",
}
_BAND_POWER_PATTERN = re.compile(r"\b(delta|theta|alpha|beta|gamma|pow(er)?)[hl]?\b")
_ELECTRODE_PATTERN = re.compile(
    r"(fp|af|f|ft|fc|t|c|tp|cp|p|po|o|i|n|cb|afp|aff|fft|ffc|ftt|fcc|ttp|ccp|tpp|cpp|ppo|poo|oi)"
    r"(z|10|[1-9])h?|[am][12]"
)
_NONSTANDARD_ELECTRODE_PATTERN = re.compile(
    r"(e|ch|chan|channel)? ?\d+|(f|ft|tp|p|po)1[12]|[lr]m|.*mastoid.*"
)
_LIMB_LEAD_PATTERN = re.compile(r"(lead ?)?(ii|iii|av[rlf]|mlii)")
_ECG_LEAD_PATTERN = re.compile(r"(lead ?)?(i{1,3}|av[rlf]|mli{1,3}|v[1-9xyz])")
_TRUNK_LEAD_PATTERN = re.compile(r"(.* )?(abd|tho|chest|direct)[a-z]* \d+")
_MIN_ARRAY_CONTACTS = 4  # contacts that are numbered under one name


def get_electrode_name(name: str) -> str:
    """Return the electrode that a label names: ``fp1`` for ``EEG Fp1-Ref`` or ``Fp1.``."""
    bare = re.sub(r"^((eeg|pol|raw)[\s._:-]+)+", "", name.strip().lower())
    return re.split(r"[\s.:_(\[-]", bare)[0]


def is_electrode(name: str) -> bool:
    return bool(_ELECTRODE_PATTERN.fullmatch(get_electrode_name(name)))


def infer_channel_types(
    channels: Sequence[Channel], device: Device | None = None
) -> tuple[Channel, ...]:
    """Infer the type of each channel whose format gives only ``signal``, ``misc`` or ``eeg``."""
    device = device or identify_device([channel.name for channel in channels])
    if device and any(re.fullmatch(device.signal_pattern, channel.name) for channel in channels):
        channels = [_apply_device_rules(channel, device) for channel in channels]
    untyped_indices = [
        index for index, c in enumerate(channels) if c.channel_type in ("signal", "eeg", "misc")
    ]
    array_indices = _find_array_contacts(channels)
    has_voltages = any(channel.unit in VOLTS_PER_UNIT for channel in channels)
    channel_types = {
        index: _infer_type_from_name(channels[index].name, index in array_indices)
        or _infer_type_from_unit(channels[index], has_voltages)
        for index in untyped_indices
    }
    scalp_indices = _find_scalp_electrodes(
        channels, [index for index in untyped_indices if channel_types[index] is None]
    )
    channel_types |= dict.fromkeys(scalp_indices, "eeg")
    channel_types |= dict.fromkeys(
        _find_ecg_leads(channels, untyped_indices, on_trunk=not scalp_indices), "ecg"
    )
    remaining = [index for index in untyped_indices if channel_types[index] is None]
    if scalp_indices:
        # A few scalp electrodes are often recorded beside many within the skull.
        implanted = (
            array_indices
            if len(array_indices.intersection(remaining)) > len(scalp_indices)
            else set()
        )
        channel_types |= {
            index: "misc"
            for index in remaining
            if index not in implanted and not _is_on_cap(channels[index])
        }
    elif len(remaining) <= sum(
        channel_type in ("ecg", "emg") for channel_type in channel_types.values()
    ):
        channel_types |= dict.fromkeys(remaining, "signal")  # A voltage among such leads is no EEG.
    return tuple(
        replace(
            c,
            channel_type=channel_types.get(index) or c.channel_type,
            is_type_inferred=index in channel_types,
        )
        for index, c in enumerate(channels)
    )


def _apply_device_rules(channel: Channel, device: Device) -> Channel:
    if re.fullmatch(device.signal_pattern, channel.name):
        return replace(channel, unit=channel.unit or device.unit)
    return (
        replace(channel, channel_type="misc")
        if channel.channel_type in ("signal", "eeg")
        else channel
    )


def _normalize_name(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+|\d+", name.lower()))


def _find_array_contacts(channels: Sequence[Channel]) -> set[int]:
    """Return the channels that are numbered under one name, as on a strip, shaft or belt."""
    stems = {
        index: match[1]
        for index, channel in enumerate(channels)
        if (match := re.match(r"(\D+)\d", _normalize_name(channel.name)))
    }
    counts = Counter(stems.values())
    return {index for index, stem in stems.items() if counts[stem] >= _MIN_ARRAY_CONTACTS}


def _infer_type_from_name(name: str, is_array_contact: bool) -> str | None:
    patterns = [
        *_UNAMBIGUOUS_PATTERNS.items(),
        *(() if is_array_contact else _AMBIGUOUS_PATTERNS.items()),
    ]
    return next(
        (
            channel_type
            for channel_type, pattern in patterns
            if re.search(pattern, _normalize_name(name))
        ),
        None,
    )


def _infer_type_from_unit(channel: Channel, among_voltages: bool) -> str | None:
    # A unit that ends in V is a voltage whose prefix an encoding has garbled.
    is_voltage = channel.unit in VOLTS_PER_UNIT or channel.unit.endswith("V")
    has_other_unit = among_voltages and channel.unit and not is_voltage
    return _MEG_TYPE_BY_UNIT.get(
        channel.unit, "misc" if has_other_unit or channel.channel_type == "misc" else None
    )


def _find_scalp_electrodes(channels: Sequence[Channel], indices: Sequence[int]) -> set[int]:
    """Return the channels whose names identify them as scalp EEG."""
    indices = [
        index
        for index in indices
        if not _BAND_POWER_PATTERN.search(_normalize_name(channels[index].name))
    ]
    declared = {
        index for index in indices if re.match(r"eeg|exg channel", channels[index].name.lower())
    }
    matches = {
        index: _ELECTRODE_PATTERN.fullmatch(get_electrode_name(channels[index].name))
        for index in indices
    }
    regions = {match[1] for match in matches.values() if match}
    # Columns c1, c2, c3 are no electrodes, nor are C1 to C6 of a cap numbered from A1 to H32.
    standard = {index for index, match in matches.items() if match}
    is_standard_montage = len(regions) > 1 and 2 * len(standard) > len(indices)
    return declared | standard if declared or is_standard_montage else set()


def _is_on_cap(channel: Channel) -> bool:
    names = channel.name.lower(), get_electrode_name(channel.name)
    return bool(channel.position or any(map(_NONSTANDARD_ELECTRODE_PATTERN.fullmatch, names)))


def _find_ecg_leads(
    channels: Sequence[Channel], indices: Sequence[int], *, on_trunk: bool
) -> list[int]:
    has_limb_leads = any(_LIMB_LEAD_PATTERN.fullmatch(channel.name.lower()) for channel in channels)
    return [
        index
        for index in indices
        if (has_limb_leads and _ECG_LEAD_PATTERN.fullmatch(channels[index].name.lower()))
        or (on_trunk and _TRUNK_LEAD_PATTERN.fullmatch(_normalize_name(channels[index].name)))
    ]
