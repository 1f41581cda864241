"""A JSON sidecar for a WAV or CSV file, with the metadata that those formats cannot hold."""

import json
from dataclasses import replace
from datetime import datetime
from typing import Any

from streamica_storage.files import locations
from streamica_storage.recording import Annotation, Channel, Recording

SUFFIX = ".json"
_FORMAT = "streamica companion 1"


def encode_sidecar(recording: Recording) -> str:
    metadata = {
        "format": _FORMAT,
        "sampling_rate": recording.sampling_rate,
        "start_time": recording.start_time and recording.start_time.isoformat(),
        "history": recording.history,
        "channels": [_encode_channel(channel_column) for channel_column in recording.channels],
        "annotations": [_encode_annotation(annotation) for annotation in recording.annotations],
    }
    return json.dumps(metadata, indent=1)


def _encode_channel(channel: Channel) -> dict[str, Any]:
    return {
        "name": channel.name,
        "kind": channel.channel_type,
        "unit": channel.unit,
        "position": channel.position,
        "rate": channel.sampling_rate,
        "step": channel.quantization_step,
        "bad": channel.is_bad,
        "coil": channel.coil_type,
    }


def _decode_channel(entry: dict[str, Any]) -> Channel:
    return Channel(
        name=entry["name"],
        channel_type=entry["kind"],
        unit=entry["unit"],
        position=entry["position"] and tuple(entry["position"]),
        sampling_rate=entry["rate"],
        quantization_step=entry["step"],
        is_bad=entry["bad"],
        coil_type=entry.get("coil", 0),
    )


def _encode_annotation(annotation: Annotation) -> dict[str, Any]:
    return {
        "onset": annotation.onset,
        "duration": annotation.duration,
        "text": annotation.text,
        "channels": annotation.channels,
        "extras": dict(annotation.extras),
    }


def _decode_annotation(entry: dict[str, Any]) -> Annotation:
    return Annotation(
        onset=entry["onset"],
        duration=entry["duration"],
        text=entry["text"],
        channels=tuple(entry.get("channels", ())),
        extras=entry.get("extras", {}),
    )


def _read_sidecar(location: str) -> Any:
    fs, path = locations.get_filesystem(location)
    if not (path.lower().endswith((".wav", ".csv")) and fs.isfile(path + SUFFIX)):
        return None
    content = fs.cat_file(path + SUFFIX)
    return json.loads(content) if _FORMAT.encode() in content else None


def read_channel_count(location: str) -> int | None:
    metadata = _read_sidecar(location)
    return len(metadata["channels"]) if metadata else None


def apply_sidecar(recording: Recording, location: str) -> Recording:
    """Return the recording with the metadata of its sidecar, if the channel counts agree."""
    if not (metadata := _read_sidecar(location)):
        return recording
    if len(metadata["channels"]) != len(recording.channels):
        warning = f"has other channels than its {SUFFIX} file lists, which is therefore ignored."
        return replace(recording, warnings=(*recording.warnings, warning))
    start_time = metadata["start_time"] and datetime.fromisoformat(metadata["start_time"])
    return replace(
        recording,
        channels=tuple(map(_decode_channel, metadata["channels"])),
        source_files=(replace(recording.source_files[0], start_time=start_time),),
        sampling_rate=metadata["sampling_rate"],
        annotations=tuple(map(_decode_annotation, metadata["annotations"])),
        legacy_view=None,
    )
