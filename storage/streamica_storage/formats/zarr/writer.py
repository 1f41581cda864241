"""A Zarr 3 group that `xarray.open_zarr` reads: ``signal(channel, time)`` and its metadata."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import Crc32cCodec

from streamica_storage.formats.stream import Stream
from streamica_storage.recording import Recording, choose_chunk_length, split_range


def write(stream: Stream, path: Path) -> list[str]:
    recording = stream.recording
    group = zarr.create_group(path, zarr_format=3, attributes=_create_attributes(recording))
    for name, dims, values in _iter_metadata_arrays(recording):
        chunks = tuple(max(size, 1) for size in values.shape)
        group.create_array(name, data=values, chunks=chunks, dimension_names=dims)
    shape = len(recording.channels), recording.n_samples
    intervals = split_range(shape[1], choose_chunk_length(shape[0]))
    samples = stream.iter_chunks(intervals)
    first = next(samples)
    signal = group.create_array(
        "signal",
        shape=shape,
        chunks=first.shape,
        dtype=first.dtype,
        fill_value=np.nan,
        compressors=Crc32cCodec(),
        dimension_names=("channel", "time"),
    ).with_config({"write_empty_chunks": True})
    for (start, stop), values in zip(intervals, chain([first], samples), strict=True):
        signal[:, start:stop] = values
    return []


def _create_attributes(recording: Recording) -> dict[str, Any]:
    start_time = recording.start_time and recording.start_time.isoformat()
    attributes = {
        "sampling_rate": recording.sampling_rate,
        "start_time": start_time,
        "line_freq": recording.line_frequency,
        "history": recording.history,
    }
    return {name: value for name, value in attributes.items() if value}


def _iter_metadata_arrays(
    recording: Recording,
) -> Iterator[tuple[str, tuple[str, ...], NDArray[Any]]]:
    channels = recording.channels
    annotations = recording.annotations
    string_dtype = np.dtypes.StringDType()
    for name, values in {
        "channel": np.array([channel.name for channel in channels], string_dtype),
        "channel_type": np.array([channel.channel_type for channel in channels], string_dtype),
        "channel_unit": np.array([channel.unit for channel in channels], string_dtype),
        "channel_rate": np.array([channel.sampling_rate or np.nan for channel in channels]),
        "channel_step": np.array([channel.quantization_step for channel in channels], float),
        "channel_bad": np.array([channel.is_bad for channel in channels]),
    }.items():
        yield name, ("channel",), values
    if any(channel.position for channel in channels):
        positions = np.array([channel.position or (np.nan,) * 3 for channel in channels])
        yield "channel_position", ("channel", "xyz"), positions
    if any(channel.coil_type for channel in channels):
        yield "channel_coil", ("channel",), np.array([channel.coil_type for channel in channels])
    if any(note.channels or note.extras for note in annotations):
        details = [
            json.dumps({"channels": annotation.channels, "extras": dict(annotation.extras)})
            for annotation in annotations
        ]
        yield "annotation_details", ("annotation",), np.array(details, string_dtype)
    if annotations:
        yield (
            "annotation_onset",
            ("annotation",),
            np.array([annotation.onset for annotation in annotations], float),
        )
        yield (
            "annotation_duration",
            ("annotation",),
            np.array([annotation.duration for annotation in annotations], float),
        )
        yield (
            "annotation_text",
            ("annotation",),
            np.array([annotation.text for annotation in annotations], string_dtype),
        )
