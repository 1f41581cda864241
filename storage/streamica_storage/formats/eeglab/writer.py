"""An EEGLAB data set: its fields in the ``.set`` file, and its samples in an ``.fdt`` file."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import atan2, degrees, hypot
from pathlib import Path

import numpy as np
from scipy.io import savemat

from streamica_storage.formats.eeglab.fields import (
    Fields,
    create_struct_array,
    read_fields,
    split_struct_array,
)
from streamica_storage.formats.stream import Stream, format_names, write_frames
from streamica_storage.recording import Annotation, Channel, Recording, Samples, discontinuities
from streamica_storage.recording.channel_types import VOLTS_PER_UNIT

_TEXT_FIELDS = "subject group condition comments filepath splinefile icasplinefile history"
_EMPTY_FIELDS = (
    "session times icaact icawinv icasphere icaweights icachansind urchanlocs urevent epoch "
    "eventdescription epochdescription reject stats specdata specicaact dipfit etc"
)
# These texts carry no information beyond "boundary".
_PLAIN_BOUNDARY_PATTERN = re.compile(r"boundary$|^-99|^edge|^new segment/$", re.IGNORECASE)
# A biopotential changes by less than this in volts, and by more in microvolts.
_MAX_DIFFERENCE_VOLTS = 0.1


@dataclass(frozen=True)
class IcaFields:
    """A decomposition of some channels, in their own units, and the `rejected` components."""

    channel_indices: Sequence[int]
    unmixing: Samples
    mixing: Samples
    rejected: Sequence[int]


def write(stream: Stream, path: Path, components: IcaFields | None = None) -> list[str]:
    recording = stream.recording
    sampling_rate = stream.require_sampling_rate()
    data = path.with_suffix(".fdt")
    gains, warnings = _compute_gains(stream)
    warnings += write_frames(stream, data, gains)
    fields = _create_fields(recording, sampling_rate, path.stem) | _inherit_fields(
        stream, sampling_rate
    )
    fields |= {"filename": path.name, "filepath": "", "data": data.name, "datfile": data.name}
    if recording.history:
        earlier = "".join(np.ravel(fields["history"]))
        fields["history"] = f"{earlier}\n% {recording.history}".lstrip()
    if components:
        fields |= _create_ica_fields(components, np.take(gains, components.channel_indices))
    savemat(path, {"EEG": fields}, appendmat=False, long_field_names=True, oned_as="row")
    return warnings


def _compute_gains(stream: Stream) -> tuple[list[float], list[str]]:
    """EEGLAB stores no units. Its readers assume millionths of each channel's SI unit."""
    channels = stream.recording.channels
    gains = [1e6 * VOLTS_PER_UNIT.get(channel.unit, 1.0) for channel in channels]
    unknown = [
        index
        for index, channel in enumerate(channels)
        if channel.channel_type in ("eeg", "signal") and not channel.unit
    ]
    if not unknown:
        return gains, []
    first_chunk = stream.original.read(*stream.split_into_chunks()[0])[unknown]
    is_in_volts = np.abs(np.nan_to_num(np.diff(first_chunk))).max(initial=0) < _MAX_DIFFERENCE_VOLTS
    for index in unknown:
        gains[index] = 1e6 if is_in_volts else 1.0
    names = format_names([channels[index].name for index in unknown])
    unit = "volts" if is_in_volts else "microvolts"
    return gains, [f"has {names} in an unknown unit, which by their size are taken for {unit}."]


def _create_fields(recording: Recording, sampling_rate: float, name: str) -> Fields:
    fields: Fields = dict.fromkeys(_TEXT_FIELDS.split(), "")
    fields |= dict.fromkeys(_EMPTY_FIELDS.split(), np.zeros((0, 0)))
    if start := recording.start_time:
        seconds = start.second + start.microsecond / 1e6
        fields["etc"] = {"T0": [*map(float, start.timetuple()[:5]), seconds]}
    return fields | {
        "setname": name,
        "nbchan": float(len(recording.channels)),
        "trials": 1.0,
        "pnts": float(recording.n_samples),
        "srate": sampling_rate,
        "xmin": 0.0,
        "xmax": (recording.n_samples - 1) / sampling_rate,
        "ref": "common",
        "saved": "yes",
        "chaninfo": {"nosedir": "+X"},
        "chanlocs": create_struct_array(
            [_create_channel_location(channel) for channel in recording.channels]
        ),
        "event": _sort_events(_create_events(recording, sampling_rate)),
    }


def _inherit_fields(stream: Stream, sampling_rate: float) -> Fields:
    """An uncropped EEGLAB input keeps its history, its epochs and all fields of its events."""
    recording = stream.recording
    source = stream.find_source_file(".set")
    fields = read_fields(source) if source else {}
    declared = [np.ravel(fields.get(name, 0))[0] for name in ("pnts", "trials", "srate")]
    if (declared[0] * declared[1], declared[2]) != (recording.n_samples, sampling_rate):
        return {}
    if not any(np.size(row.get("X", ())) for row in split_struct_array(fields.get("chanlocs"))):
        fields = {name: fields[name] for name in fields if name not in ("chanlocs", "chaninfo")}
    if declared[1] == 1:
        events = [
            row
            for row in split_struct_array(fields.get("event"))
            if np.size(row.get("latency", ()))
        ]
        known = {_get_event_key(event) for event in events}
        current_events = _create_events(recording, sampling_rate)
        fields["event"] = _sort_events(
            [*events, *(event for event in current_events if _get_event_key(event) not in known)]
        )
    return fields


def _get_event_key(event: Fields) -> tuple[int, str]:
    latency, event_type = (np.append(event.get(name, ""), "")[0] for name in ("latency", "type"))
    return int(max(np.nan_to_num(float(latency)), 1) + 0.25), str(event_type).removesuffix(".0")


def _create_events(recording: Recording, sampling_rate: float) -> list[Fields]:
    """Samples count from 1, and a boundary lies halfway between two of them."""
    events = []
    boundaries = {}
    for annotation in recording.annotations:
        is_boundary = discontinuities.is_discontinuity(annotation)
        sample = discontinuities.get_sample_interval(annotation, sampling_rate)[0]
        if is_boundary and (sample or annotation.text == "boundary"):
            event_type = annotation.text if annotation.text.startswith("-99") else "boundary"
            removed_samples = round(annotation.duration * sampling_rate, 3) * (
                annotation.text == event_type
            )
            boundaries[sample] = {
                "type": event_type,
                "latency": sample + 0.5,
                "duration": float(removed_samples),
            }
        if not (is_boundary and _PLAIN_BOUNDARY_PATTERN.search(annotation.text)):
            events.append(_create_event(annotation, sampling_rate, recording))
    return [*events, *boundaries.values()]


def _create_event(annotation: Annotation, sampling_rate: float, recording: Recording) -> Fields:
    latency = round(annotation.onset * sampling_rate, 3) + 1.0
    duration = round(float(annotation.duration * sampling_rate), 3)
    event: Fields = {"type": annotation.text, "latency": latency, "duration": duration}
    if annotation.channels:
        numbered = enumerate(recording.channels, 1)
        event["channel"] = [
            float(number) for number, channel in numbered if channel.name in annotation.channels
        ]
    extras = {
        key: value
        for key, value in annotation.extras.items()
        if key.isidentifier() and value is not None
    }
    return {**event, **extras, **event}


def _sort_events(events: Iterable[Fields]) -> object:
    return create_struct_array(sorted(events, key=lambda event: np.ravel(event["latency"])[0]))


def _create_channel_location(channel: Channel) -> Fields:
    """EEGLAB's X points to the nose and its Y to the left ear, in millimetres."""
    axes = ("X", "Y", "Z", "sph_theta", "sph_phi", "sph_radius", "theta", "radius")
    values: Sequence[object] = [np.zeros((0, 0))] * len(axes)
    if channel.position:
        right, front, up = (1e3 * value for value in channel.position)
        azimuth = degrees(atan2(-right, front))
        elevation = degrees(atan2(up, hypot(right, front)))
        spherical = azimuth, elevation, hypot(right, front, up)
        values = front, -right, up, *spherical, -azimuth, 0.5 - elevation / 180
    return {
        "labels": channel.name,
        "type": "" if channel.channel_type == "signal" else channel.channel_type.upper(),
        **dict(zip(axes, values, strict=True)),
        "status": "bad" if channel.is_bad else "good",
    }


def _create_ica_fields(components: IcaFields, gains: Samples) -> Fields:
    """Activations are ``icaweights * icasphere * data(icachansind, :)``."""
    rejected = np.isin(np.arange(len(components.unmixing)), components.rejected)
    return {
        "icaweights": np.asarray(components.unmixing / gains, float),
        "icasphere": np.eye(len(gains)),
        "icawinv": np.asarray(components.mixing * gains[:, None], float),
        "icachansind": np.add(components.channel_indices, 1.0),
        "reject": {"gcompreject": rejected.astype(float)},
        "dipfit": np.zeros((0, 0)),
    }
