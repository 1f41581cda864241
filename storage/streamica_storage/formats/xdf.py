"""XDF, as Lab Streaming Layer records it: one stream of samples, with the others' markers."""

from collections.abc import Iterator, Sequence
from math import isclose
from typing import Any

import numpy as np
import pyxdf

from streamica_storage.formats.arrays.matrix import MatrixReader
from streamica_storage.formats.arrays.npy import FileMatrix
from streamica_storage.formats.reading import InvalidInputError, require_local_path
from streamica_storage.recording import Annotation, Channel, Recording, SourceFile, fingerprint
from streamica_storage.recording.channel_types import infer_channel_types
from streamica_storage.recording.gap_insertion import apply_timestamps
from streamica_storage.recording.timing import Clock

_ELECTRODE_TYPES = {"eeg", "ecog", "eog", "ecg", "emg"}
_AUXILIARY_TYPES = {
    "aux": "misc",
    "misc": "misc",
    "trigger": "stim",
    "marker": "stim",
    "stim": "stim",
}


def open_file(location: str, variable: str | None) -> Recording:
    path = require_local_path(location)
    stream_infos = pyxdf.resolve_streams(path)
    stream_id = _select_stream(
        [entry for entry in stream_infos if not _is_marker_stream(entry)], variable
    )
    stream_ids = [
        stream_id,
        *(entry["stream_id"] for entry in stream_infos if _is_marker_stream(entry)),
    ]
    streams = {entry["info"]["stream_id"]: entry for entry in pyxdf.load_xdf(path, stream_ids)[0]}
    stream = streams.pop(stream_id)
    info = stream["info"]
    timestamps = stream["time_stamps"]
    if len(timestamps) < 2:
        raise InvalidInputError(
            f"has no samples in its stream {_get_field(info, 'name')}. Choose another."
        )
    nominal = float(_get_field(info, "nominal_srate"))
    measured = float(info["effective_srate"])
    is_nominal_correct = isclose(nominal, measured, rel_tol=0.01) or not measured
    warning = (
        f"states {nominal:g} Hz, but is read at the {measured:g} Hz that its time stamps give."
    )
    sampling_rate = nominal if is_nominal_correct else measured
    matrix = FileMatrix.from_array(stream["time_series"])
    recording = Recording(
        name="",
        channels=infer_channel_types(list(_create_channels(info, matrix.shape[1], matrix.dtype))),
        source_files=(SourceFile("", 0, len(timestamps)),),
        sampling_rate=sampling_rate,
        reader=MatrixReader(matrix, time_first=True),
        **fingerprint.identify_member(location, stream_id),
        warnings=() if is_nominal_correct else (warning,),
    )
    markers = sorted(
        _convert_markers(streams.values(), timestamps[0]), key=lambda annotation: annotation.onset
    )
    return apply_timestamps(
        recording, timestamps, Clock(1.0, sampling_rate, is_regular=True), markers
    )


def _is_marker_stream(stream: dict[str, Any]) -> bool:
    is_irregular = not stream["nominal_srate"] and stream["channel_count"] == 1
    return bool(is_irregular or stream["channel_format"] == "string")


def _select_stream(streams: Sequence[dict[str, Any]], variable: str | None) -> int:
    regular = [stream for stream in streams if stream["nominal_srate"]]
    if variable is None:
        multichannel = [stream for stream in regular if stream["channel_count"] > 1]
        candidates = [
            stream for stream in multichannel if str(stream["type"]).lower() == "eeg"
        ] or multichannel
    else:
        candidates = [
            stream for stream in regular if variable in (stream["name"], str(stream["stream_id"]))
        ]
    if len(candidates) == 1:
        return int(candidates[0]["stream_id"])
    if not regular:
        raise InvalidInputError(
            "has no stream of numbers at a regular rate. Give a recording of signals."
        )
    names = (
        f"{stream['stream_id']} {stream['name']} ({stream['channel_count']} channels)"
        for stream in regular
    )
    raise InvalidInputError(
        f"has the streams {', '.join(names)}. Choose one with --variable, by name or number."
    )


def _get_field(element: Any, *path: str) -> Any:
    """Follow pyxdf's rendering of XML, where each child is a list."""
    for name in path:
        element = (element.get(name) or [""])[0] if isinstance(element, dict) else ""
    return element or ""


def _create_channels(info: Any, count: int, dtype: np.dtype[Any]) -> Iterator[Channel]:
    entries = (_get_field(info, "desc", "channels") or {}).get("channel", [])
    for entry in entries if len(entries) == count else [{}] * count:
        declared = (_get_field(entry, "type") or _get_field(info, "type")).lower()
        channel_type = (
            declared if declared in _ELECTRODE_TYPES else _AUXILIARY_TYPES.get(declared, "signal")
        )
        unit = _get_field(entry, "unit")
        yield Channel(
            _get_field(entry, "label"),
            channel_type,
            unit,
            quantization_step=float(dtype.kind != "f"),
        )


def _convert_markers(streams: Any, origin: float) -> Iterator[Annotation]:
    for stream in streams:
        for timestamp, cells in zip(stream["time_stamps"], stream["time_series"], strict=True):
            texts = (cell if isinstance(cell, str) else f"{cell:.15g}" for cell in cells)
            yield Annotation(float(timestamp - origin), 0.0, " ".join(texts).strip())
