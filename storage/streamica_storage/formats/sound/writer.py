"""WAV output: in the input's integer format if that does not clip, else in floats."""

from pathlib import Path

import numpy as np
import soundfile

from streamica_storage.formats.sound.reader import BITS_BY_SUBTYPE
from streamica_storage.formats.stream import Stream, UnsupportedFormatError, write_json_sidecar
from streamica_storage.recording import Samples

_MAX_CHANNELS = 1024
_MAX_RIFF_DATA_BYTES = 2**32 - 2**16


class _ClippingError(Exception):
    pass


def write(stream: Stream, path: Path) -> list[str]:
    recording = stream.recording
    sampling_rate = stream.require_sampling_rate()
    if len(recording.channels) > _MAX_CHANNELS:
        raise UnsupportedFormatError(
            f"cannot hold more than {_MAX_CHANNELS} channels. Write Zarr or FIF."
        )
    float_subtype = "DOUBLE" if stream.original.read(0, 1).dtype == np.float64 else "FLOAT"
    bits = (
        BITS_BY_SUBTYPE.get(stream.native_header) if isinstance(stream.native_header, str) else None
    )
    try:
        warnings = _write_samples(stream, path, f"PCM_{max(bits, 16)}" if bits else float_subtype)
    except _ClippingError:
        warnings = [f"holds floats, since {bits}-bit integers would clip."]
        warnings += _write_samples(stream, path, float_subtype)
    if sampling_rate != _round_sampling_rate(sampling_rate):
        warnings.append(
            f"states {_round_sampling_rate(sampling_rate)} Hz for {sampling_rate:g} Hz, "
            "since WAV stores only integer rates."
        )
    write_json_sidecar(recording, path)
    return warnings


def _round_sampling_rate(sampling_rate: float) -> int:
    return max(round(sampling_rate), 1)


def _write_samples(stream: Stream, path: Path, subtype: str) -> list[str]:
    recording = stream.recording
    bits = BITS_BY_SUBTYPE.get(subtype)
    n_channels = len(recording.channels)
    n_missing = 0
    peak = 0.0
    size = n_channels * recording.n_samples * (bits or (32 if subtype == "FLOAT" else 64)) // 8
    container = "WAV" if size < _MAX_RIFF_DATA_BYTES else "RF64"
    sampling_rate = _round_sampling_rate(stream.require_sampling_rate())
    try:
        with soundfile.SoundFile(
            path, "w", sampling_rate, n_channels, subtype, format=container
        ) as file:
            for values in stream.iter_chunks(stream.split_into_chunks()):
                is_finite = np.isfinite(values)
                frames = np.where(is_finite, values, 0).T
                n_missing += is_finite.size - int(np.count_nonzero(is_finite))
                peak = max(peak, frames.max(), -frames.min())
                file.write(_quantize_frames(frames, bits) if bits else frames)
    except soundfile.LibsndfileError as error:
        raise OSError(f"{error.error_string.rstrip('.')} (is the disk full?)") from error
    warnings = [f"holds zeros for {n_missing} missing values."] if n_missing else []
    if peak > 1:
        warnings.append(f"peaks at {peak:.3g} times full scale: lower the gain to listen to it.")
    return warnings


def _quantize_frames(frames: Samples, bits: int) -> np.typing.NDArray[np.int32]:
    """Round here: libsndfile reads with a scale of 2¹⁵ but would write with 2¹⁵ − 1."""
    full_scale = 2 ** (bits - 1)
    levels = np.rint(frames * full_scale)
    if float(levels.max()) >= full_scale or float(levels.min()) < -full_scale:
        raise _ClippingError
    return np.asarray(levels.astype(np.int32) << 32 - bits)
