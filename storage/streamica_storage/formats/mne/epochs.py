"""MNE's `Epochs` and epoch files, as one recording with a discontinuity at each epoch's edge."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mne
import numpy as np

from streamica_storage.formats.mne.reader import open_raw
from streamica_storage.formats.reading import require_local_path
from streamica_storage.formats.stream import Stream, UnsupportedFormatError
from streamica_storage.recording import (
    Annotation,
    Recording,
    Samples,
    SourceFile,
    Tile,
    choose_chunk_length,
    fingerprint,
    split_range,
)
from streamica_storage.recording.channel_types import infer_channel_types
from streamica_storage.recording.fingerprint import Identity

EPOCH_EDGE_TEXT = "EDGE epoch"


@dataclass(frozen=True, eq=False)
class EpochsReader:
    """Concatenates epochs. `source` is the user's `Epochs`, or a file's path."""

    source: Any
    shape: tuple[int, int]

    @property
    def requires_staging(self) -> bool:
        return isinstance(self.source, str)

    @property
    def epochs(self) -> Any:
        return _read_epochs(self.source) if self.requires_staging else self.source

    def read(self, start: int, stop: int) -> Samples:
        return _read_interval(self.epochs, start, stop)

    def iter_tiles(self) -> Iterator[Tile]:
        epochs = self.epochs
        for start, stop in split_range(
            self.shape[1], choose_chunk_length(self.shape[0], len(epochs.times))
        ):
            yield Tile(0, start, _read_interval(epochs, start, stop))


def open_epochs(epochs: Any) -> Recording:
    loaded = epochs if epochs.preload else epochs.copy().load_data()
    content_hash = fingerprint.hash_array(loaded.get_data(copy=False).reshape(len(loaded), -1))
    return _create_recording(
        loaded, loaded, Identity(fingerprint=content_hash, modification_token="")
    )


def open_file(location: str, variable: str | None) -> Recording:
    path = Path(require_local_path(location))
    files = [str(file) for file in dict.fromkeys([path, path.with_suffix(".fdt")]) if file.exists()]
    recording = _create_recording(
        _read_epochs(str(path)), str(path), fingerprint.identify_files(files)
    )
    return (
        replace(recording, channels=infer_channel_types(recording.channels))
        if _is_eeglab(str(path))
        else recording
    )


def copy_epochs_with_samples(epochs: Any, values: Samples) -> Any:
    """Return a copy of `epochs` that holds these concatenated samples."""
    copy = epochs.copy().load_data()
    copy.get_data(copy=False)[:] = values.reshape(len(values), len(copy), -1).swapaxes(0, 1)
    return copy


def write(stream: Stream, path: Path, reader: EpochsReader) -> list[str]:
    """Write epochs as the input had them. MNE saves them from memory only."""
    if stream.recording.n_samples != reader.shape[1]:
        raise UnsupportedFormatError(
            "would hold epochs that are cut in two. Leave out the start and the stop."
        )
    values = np.hstack(list(stream.iter_chunks(stream.split_into_chunks())))
    epochs = copy_epochs_with_samples(reader.epochs, values)
    append_history(epochs.info, stream.recording)
    epochs.save(path, fmt="double", verbose="error")
    return []


def append_history(info: Any, recording: Recording) -> None:
    if recording.history:
        info["description"] = "\n".join(filter(None, [info["description"], recording.history]))


def _is_eeglab(path: str) -> bool:
    return path.lower().endswith(".set")


def _read_epochs(path: str) -> Any:
    if _is_eeglab(path):
        return mne.read_epochs_eeglab(path, verbose="error")
    return mne.read_epochs(path, proj=False, preload=False, verbose="error")


def _read_interval(epochs: Any, start: int, stop: int) -> Samples:
    length = len(epochs.times)
    selected = epochs.get_data(item=slice(start // length, -(-stop // length)), verbose="error")
    values: Samples = np.hstack(selected)[:, start % length :][:, : stop - start]
    return values


def _create_recording(epochs: Any, source: Any, identity: Identity) -> Recording:
    info = epochs.info
    duration = len(epochs.times) / epochs.info["sfreq"]
    reader = EpochsReader(source, (info["nchan"], len(epochs) * len(epochs.times)))
    names = {code: name for name, code in epochs.event_id.items()}
    annotations = [
        Annotation(index * duration, 0.0, EPOCH_EDGE_TEXT) for index in range(1, len(epochs))
    ]
    if epochs.tmin <= 0 <= epochs.tmax:
        annotations += [
            Annotation(index * duration - float(epochs.tmin), 0.0, str(names[code]))
            for index, code in enumerate(epochs.events[:, 2])
        ]
    empty_raw = mne.io.RawArray(np.zeros((info["nchan"], 1)), info, verbose="error")
    return Recording(
        name="",
        channels=open_raw(empty_raw).channels,
        source_files=(SourceFile("", 0, reader.shape[1], native_header=reader),),
        sampling_rate=float(info["sfreq"]),
        reader=reader,
        **identity,
        annotations=tuple(sorted(annotations, key=lambda annotation: annotation.onset)),
    )
