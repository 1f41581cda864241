"""An MNE `Raw`, and the files that MNE opens: BrainVision, EEGLAB, FIF and the rest."""

import glob
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

import mne
import numpy as np
from mne.io.constants import FIFF

from streamica_storage.formats.brainvision.header import apply_header
from streamica_storage.formats.edf.layout import read_header
from streamica_storage.formats.mne.vendors import read_raw
from streamica_storage.formats.modification import take_snapshot
from streamica_storage.formats.reading import (
    create_damage_error,
    describe_truncation,
    find_readable_length,
    require_local_path,
)
from streamica_storage.recording import (
    Annotation,
    Channel,
    Recording,
    Samples,
    SourceFile,
    Tile,
    choose_chunk_length,
    fingerprint,
    split_range,
)
from streamica_storage.recording.channel_types import VOLTS_PER_UNIT, infer_channel_types
from streamica_storage.recording.fingerprint import Identity, compute_digest
from streamica_storage.recording.quantization import PROBE_SAMPLES, estimate_quantization_step

UNIT_NAMES = {
    FIFF.FIFF_UNIT_V: "V",
    FIFF.FIFF_UNIT_T: "T",
    FIFF.FIFF_UNIT_T_M: "T/m",
    FIFF.FIFF_UNIT_MOL: "M",
    FIFF.FIFF_UNIT_CEL: "degC",
    FIFF.FIFF_UNIT_S: "S",
    FIFF.FIFF_UNIT_SEC: "s",
    FIFF.FIFF_UNIT_M: "m",
    FIFF.FIFF_UNIT_RAD: "rad",
}
_OPEN_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False)
class RawReader:
    """Reads the user's own `Raw`."""

    raw: Any

    def read(self, start: int, stop: int) -> Samples:
        values: Samples = self.raw[:, start:stop][0]
        return values


@dataclass(frozen=True)
class FileReader:
    """Opens its file once in each process. `version` invalidates the cached `Raw` of a modified
    file.
    """

    path: str
    version: object
    shape: tuple[int, int] = (0, 0)
    requires_staging: bool = False

    @property
    def raw(self) -> Any:
        with _OPEN_LOCK:
            return _open_cached(self.path, self.version)

    def read(self, start: int, stop: int) -> Samples:
        raw = self.raw
        try:
            values = RawReader(raw).read(start, stop)
        except (ValueError, RuntimeError, AssertionError) as error:
            raise create_damage_error(self.path, error) from error
        fits_float32 = raw.orig_format in ("short", "single")
        return values.astype(np.float32) if fits_float32 else values

    def iter_tiles(self) -> Iterator[Tile]:
        for start, stop in split_range(self.shape[1], 4 * choose_chunk_length(self.shape[0])):
            yield Tile(0, start, self.read(start, stop))
        _open_cached.cache_clear()


@lru_cache(maxsize=8)
def _open_cached(path: str, version: object) -> Any:
    return read_raw(Path(path))


def open_file(location: str, variable: str | None) -> Recording:
    path = Path(require_local_path(location))
    statuses = [file.stat() for file in path.parent.glob(f"{glob.escape(path.stem)}.*")]
    reader = FileReader(
        str(path), tuple((status.st_mtime_ns, status.st_size) for status in statuses)
    )
    raw = reader.raw
    n_samples = find_readable_length(reader, int(raw.n_times))
    # MNE decodes a MATLAB file in full, and seeks in a gzipped file by reading up to the offset.
    requires_staging = raw.preload or str(raw.filenames[0]).lower().endswith((".set", ".gz"))
    reader = replace(
        reader, shape=(raw.info["nchan"], n_samples), requires_staging=requires_staging
    )
    files = [str(file) for file in raw.filenames if file and Path(file).is_file()] or [str(path)]
    identity = fingerprint.identify_files(files)
    gains = [float(channel["range"] * channel["cal"]) for channel in raw.info["chs"]]
    identity["fingerprint"] = compute_digest(identity["fingerprint"], gains)
    recording = _create_recording(raw, reader, n_samples, identity)
    recording = replace(recording, warnings=describe_truncation(n_samples, int(raw.n_times)))
    return apply_header(recording, path) if path.suffix.lower() == ".vhdr" else recording


def open_raw(raw: Any) -> Recording:
    reader = RawReader(raw)
    n_samples = int(raw.n_times)
    if raw.preload:
        content_hash = fingerprint.hash_samples(reader.read, (raw.info["nchan"], n_samples))
        recording = _create_recording(
            raw, reader, n_samples, Identity(fingerprint=content_hash, modification_token="")
        )
        return replace(
            recording, channels=tuple(_restore_quantization_steps(raw, recording.channels))
        )
    snapshot = take_snapshot(map(str, raw.filenames))
    identity = fingerprint.identify_files(map(str, raw.filenames))
    windows_hash = fingerprint.hash_windows(reader, n_samples)
    identity["fingerprint"] = compute_digest(identity["fingerprint"], windows_hash)
    return replace(_create_recording(raw, reader, n_samples, identity), snapshots=(snapshot,))


def _restore_quantization_steps(raw: Any, channels: Sequence[Channel]) -> Iterator[Channel]:
    """Filtered samples are no longer quantized, but still contain the quantization noise."""
    is_integer = raw.orig_format in ("short", "int")
    file = raw.filenames[0]
    steps = {
        channel["ch_name"]: abs(channel["cal"] * channel["range"]) * is_integer
        for channel in raw.info["chs"]
    }
    # MNE does not expose these gains.
    if file and Path(file).suffix.lower() in (".edf", ".bdf"):
        with suppress(OSError, ValueError), open(file, "rb") as content:
            steps = {
                signal.label: abs(signal.gain) * VOLTS_PER_UNIT.get(signal.unit, 1)
                for signal in read_header(content).signals
            }
    for channel, values in zip(channels, _read_probe(raw, raw.n_times), strict=True):
        original_step = float(steps.get(channel.name, 0))
        yield replace(
            channel,
            quantization_step=max(
                channel.quantization_step, original_step * bool(values.std() > 4 * original_step)
            ),
        )


def _read_probe(raw: Any, n_samples: int) -> Samples:
    first = max(n_samples - PROBE_SAMPLES, 0) // 2
    return RawReader(raw).read(first, min(first + PROBE_SAMPLES, n_samples))


def _create_recording(
    raw: Any, reader: RawReader | FileReader, n_samples: int, identity: Identity
) -> Recording:
    # FIF and the user declare each channel's type. In other formats MNE defaults to EEG.
    probe = _read_probe(raw, n_samples) if n_samples else ()
    channels = tuple(_create_channels(raw, probe))
    date = raw.info["meas_date"]
    files = tuple(str(file) for file in raw.filenames if file)
    start_time = date and date + timedelta(seconds=raw.first_time)
    return Recording(
        name="",
        channels=channels
        if isinstance(raw, mne.io.Raw | mne.io.RawArray)
        else infer_channel_types(channels),
        source_files=(
            SourceFile("", 0, n_samples, start_time, native_header=reader, data_files=files),
        ),
        sampling_rate=float(raw.info["sfreq"]),
        reader=reader,
        **identity,
        annotations=tuple(_convert_annotations(raw)),
        line_frequency=raw.info["line_freq"],
    )


def _convert_annotations(raw: Any) -> Iterator[Annotation]:
    annotations = raw.annotations
    columns = (
        annotations.onset - raw.first_time,
        annotations.duration,
        annotations.description,
        annotations.ch_names,
    )
    for onset, duration, text, names, extras in zip(*columns, annotations.extras, strict=True):
        yield Annotation(float(onset), float(duration), str(text), tuple(names), dict(extras))


def _create_channels(raw: Any, probe: Iterable[Samples]) -> Iterator[Channel]:
    """Quantization steps are estimated, since some readers rescale and some formats hold floats."""
    for channel, channel_type, values in zip(
        raw.info["chs"], raw.get_channel_types(), probe, strict=False
    ):
        yield Channel(
            name=channel["ch_name"],
            channel_type=channel_type,
            unit=UNIT_NAMES.get(channel["unit"], ""),
            position=_get_position(channel, raw.info["dev_head_t"]),
            quantization_step=estimate_quantization_step(
                values, abs(channel["cal"] * channel["range"])
            ),
            coil_type=int(channel["coil_type"])
            if channel_type in ("mag", "grad", "ref_meg")
            else 0,
            is_bad=channel["ch_name"] in raw.info["bads"],
        )


def _get_position(
    channel: dict[str, Any], device_to_head: Any
) -> tuple[float, float, float] | None:
    position = channel["loc"][:3]
    if not (np.isfinite(position).all() and position.any()):
        return None
    if channel["coord_frame"] == FIFF.FIFFV_COORD_DEVICE and device_to_head is not None:
        position = device_to_head["trans"][:3] @ [*position, 1]
    return float(position[0]), float(position[1]), float(position[2])
