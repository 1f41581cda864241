"""FIF, through MNE, with the measurement info of the input if MNE read that."""

from datetime import UTC
from pathlib import Path
from typing import Any

import mne
import numpy as np
from mne.io.constants import FIFF

from streamica_storage.formats.edf.layout import transliterate_to_ascii
from streamica_storage.formats.mne import epochs
from streamica_storage.formats.mne.reader import UNIT_NAMES, FileReader, RawReader
from streamica_storage.formats.stream import NAN_WARNING, Stream, format_names
from streamica_storage.recording import (
    Channel,
    Recording,
    Samples,
    choose_chunk_length,
    make_names_unique,
)
from streamica_storage.recording.channel_types import VOLTS_PER_UNIT

_UNIT_CODES = {unit: code for code, unit in UNIT_NAMES.items()} | dict.fromkeys(
    VOLTS_PER_UNIT, FIFF.FIFF_UNIT_V
)
_TO_SI = VOLTS_PER_UNIT | {"fT": 1e-15, "pT": 1e-12, "fT/cm": 1e-13}
_ELECTRODE_TYPES = ("eeg", "ecog", "seeg", "dbs")
_TYPES_IN_SI_UNITS = (*_ELECTRODE_TYPES, "eog", "ecg", "emg", "mag", "grad")
_CONVERTIBLE_TYPES = {*_ELECTRODE_TYPES, "eog", "ecg", "emg", "resp", "stim", "misc"}


class _Cursor:
    """Serves the buffers that MNE requests in order, from chunks that hold several each."""

    def __init__(self, stream: Stream, buffer_samples: int) -> None:
        chunks = stream.iter_chunks(stream.split_into_chunks(buffer_samples))
        channels = stream.recording.channels
        self._chunks = chunks
        self._start = 0
        self.chunk = next(chunks)
        self._to_si = np.array(
            [
                [_TO_SI.get(channel.unit, 1.0) if channel.channel_type != "stim" else 1.0]
                for channel in channels
            ]
        )
        self.has_gaps = False

    def read(self, start: int, stop: int) -> Samples:
        while start >= self._start + self.chunk.shape[1]:
            self._start = self._start + self.chunk.shape[1]
            self.chunk = next(self._chunks)
        values: Samples = self.chunk[:, start - self._start : stop - self._start] * self._to_si
        self.has_gaps |= bool(np.isnan(values).any())
        return values


class _StreamedRaw(mne.io.BaseRaw):  # type: ignore[misc]
    @property
    def times(self) -> Samples:
        """`save` only counts these, and they would take 8 bytes for each sample."""
        return np.broadcast_to(np.nan, self.n_times)

    def _read_segment_file(
        self, data: Samples, rows: Any, file: int, start: int, stop: int, *_: object
    ) -> None:
        cursor = self._raw_extras[file]["cursor"]
        first = self._raw_extras[file]["first"]
        data[:] = cursor.read(start - first, stop - first)[rows]


def write(stream: Stream, path: Path) -> list[str]:
    recording = stream.recording
    sampling_rate = stream.require_sampling_rate()
    native = stream.native_header
    if isinstance(native, epochs.EpochsReader) and not path.name.endswith("raw.fif"):
        return epochs.write(stream, path, native)
    buffer_samples = min(int(np.ceil(sampling_rate)), choose_chunk_length(len(recording.channels)))
    cursor = _Cursor(stream, buffer_samples)
    with mne.use_log_level("error"):
        original_raw = isinstance(native, FileReader | RawReader) and native.raw
        info, first = (
            _inherit_info(original_raw, recording) if original_raw else (_create_info(recording), 0)
        )
        epochs.append_history(info, recording)
        raw = _StreamedRaw(
            info,
            first_samps=(first,),
            last_samps=(first + recording.n_samples - 1,),
            raw_extras=[{"cursor": cursor, "first": first}],
        )
        raw.set_annotations(_convert_annotations(recording))
        ascii_names = zip(
            raw.ch_names, make_names_unique(map(transliterate_to_ascii, raw.ch_names)), strict=True
        )
        raw.rename_channels(renamed := {old: new for old, new in ascii_names if old != new})
        precision = "double" if cursor.chunk.dtype == np.float64 else "single"
        # MNE rounds the buffer up to whole samples, and takes the suffix in lower case only.
        saved = raw.save(
            path.with_suffix(".fif"),
            buffer_size_sec=(buffer_samples - 0.5) / sampling_rate,
            fmt=precision,
        )
    Path(saved[0]).rename(path)
    warnings = [NAN_WARNING] if cursor.has_gaps else []
    if renamed:
        warnings.append(
            f"respells {format_names([*renamed])}, since MNE writes names in ASCII only."
        )
    units = _TO_SI.keys() | _UNIT_CODES.keys()
    if unitless := [
        channel_column.name
        for channel_column in recording.channels
        if channel_column.channel_type in _TYPES_IN_SI_UNITS and channel_column.unit not in units
    ]:
        warnings.append(
            f"has {format_names(unitless)} in an unknown unit, which MNE will take for SI."
        )
    return warnings


def _convert_annotations(recording: Recording) -> Any:
    annotations = recording.annotations
    names = {channel.name for channel in recording.channels}
    return mne.Annotations(
        [annotation.onset for annotation in annotations],
        [annotation.duration for annotation in annotations],
        [annotation.text for annotation in annotations],
        ch_names=[
            [name for name in annotation.channels if name in names] for annotation in annotations
        ],
        extras=[dict(annotation.extras) for annotation in annotations],
    )


def _inherit_info(raw: Any, recording: Recording) -> tuple[Any, int]:
    """Return the input's info, and the first sample's index in the input's numbering."""
    if raw.info["sfreq"] != recording.sampling_rate:
        return _create_info(recording), 0
    info = mne.pick_info(
        raw.info, [raw.ch_names.index(channel_column.name) for channel_column in recording.channels]
    )
    _update_info(info, recording)
    return info, raw.first_samp + recording.source_files[0].skipped_samples


def _create_info(recording: Recording) -> Any:
    channels = recording.channels
    start = recording.start_time
    info = mne.create_info(
        [c.name for c in channels], recording.sampling_rate, list(map(_get_mne_type, channels))
    )
    # FIF counts seconds since 1970 in 32 bits.
    if start and abs(start.timestamp()) < 2**31:
        info.set_meas_date(start.astimezone(UTC))
    for entry, channel in zip(info["chs"], channels, strict=True):
        entry["unit"] = _UNIT_CODES.get(channel.unit, entry["unit"])
        entry["coil_type"] = channel.coil_type or entry["coil_type"]
        if channel.position:
            entry["loc"][:3] = channel.position
    _update_info(info, recording)
    return info


def _get_mne_type(channel: Channel) -> str:
    return (
        channel.channel_type
        if channel.channel_type in mne.io.get_channel_type_constants()
        else "misc"
    )


def _update_info(info: Any, recording: Recording) -> None:
    """Add the metadata from sidecars, which do not accompany the new file."""
    channels = recording.channels
    info["bads"] = [channel.name for channel in channels if channel.is_bad]
    info["line_freq"] = recording.line_frequency
    # MNE lets no channel of a projector change its type.
    projected = {name for projector in info["projs"] for name in projector["data"]["col_names"]}
    retyped = {
        channel.name: channel.channel_type
        for channel, channel_type in zip(channels, info.get_channel_types(), strict=True)
        if channel.channel_type != channel_type
        and {channel.channel_type, channel_type} <= _CONVERTIBLE_TYPES
        and not (channel.is_type_inferred or channel.name in projected)
    }
    info.set_channel_types(retyped, on_unit_change="ignore")
    positions = {
        channel.name: channel.position
        for channel in channels
        if channel.position and channel.channel_type in _ELECTRODE_TYPES
    }
    if positions and not info["dig"]:
        montage = mne.channels.make_dig_montage(positions, coord_frame="head")
        info.set_montage(montage, on_missing="ignore")
