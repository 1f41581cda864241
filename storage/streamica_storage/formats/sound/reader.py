"""WAV, FLAC, Ogg and whatever else libsndfile decodes, with full scale at 1."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any

import soundfile

from streamica_storage.files import locations
from streamica_storage.formats.reading import (
    TRUNCATION_WARNING,
    create_damage_error,
    describe_truncation,
    find_readable_length,
    translate_read_errors,
)
from streamica_storage.recording import (
    Channel,
    Recording,
    Samples,
    SourceFile,
    Tile,
    choose_chunk_length,
    fingerprint,
    split_range,
)

BITS_BY_SUBTYPE = {"PCM_S8": 8, "PCM_U8": 8, "PCM_16": 16, "PCM_24": 24, "PCM_32": 32}
_COMPRESSED_FORMATS = ("FLAC", "OGG", "MP3")
_BYTES_BY_SUBTYPE = {name: bits // 8 for name, bits in BITS_BY_SUBTYPE.items()} | {
    "FLOAT": 4,
    "DOUBLE": 8,
}
# What may follow the samples: another chunk, a tag or padding.
_TRAILER_PATTERN = re.compile(rb"(?s)[\w ]{4}...\0|ID3|TAG|\0{8}")
_MAX_TRAILER_BYTES = 2**24


@dataclass(frozen=True)
class SoundReader:
    location: str
    shape: tuple[int, int]
    dtype: str
    requires_staging: bool
    raw_layout: _RawLayout | None

    def read(self, start: int, stop: int) -> Samples:
        with self._open_file() as file:
            file.seek(start)
            return self._read_frames(file, stop - start)

    def iter_tiles(self) -> Iterator[Tile]:
        with self._open_file() as file:
            for start, stop in split_range(self.shape[1], choose_chunk_length(self.shape[0])):
                yield Tile(0, start, self._read_frames(file, stop - start))

    def _read_frames(self, file: Any, length: int) -> Samples:
        frames: Samples = file.read(length, self.dtype, always_2d=True)
        if len(frames) < length:
            raise EOFError("its samples end early")
        return frames.T

    @contextmanager
    def _open_file(self) -> Iterator[Any]:
        with translate_read_errors(self.location):
            try:
                with _open_sound_file(self.location, self.raw_layout) as file:
                    yield file
            except (soundfile.LibsndfileError, EOFError) as error:
                raise create_damage_error(self.location, error) from error


@dataclass(frozen=True)
class _RawLayout:
    """The layout of the samples, from byte `offset` on, of a WAV file with a wrong data size."""

    offset: int
    declared_bytes: int
    channels: int
    samplerate: int
    subtype: str


class _OffsetFile:
    """A view of a file from `offset` on."""

    def __init__(self, file: IO[bytes], offset: int) -> None:
        self._file = file
        self._offset = offset
        self.read = file.read
        file.seek(offset)

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(position + self._offset * (whence == os.SEEK_SET), whence)

    def tell(self) -> int:
        return self._file.tell() - self._offset


@contextmanager
def _open_sound_file(location: str, raw_layout: _RawLayout | None = None) -> Iterator[Any]:
    fs, path = locations.get_filesystem(location)
    with fs.open(path) as raw:
        # Given a path, libsndfile reads without calling back into Python.
        arguments: list[Any] = [raw if locations.is_url(location) else path]
        if raw_layout:
            layout = raw_layout.samplerate, raw_layout.channels, raw_layout.subtype, "LITTLE", "RAW"
            arguments = [_OffsetFile(raw, raw_layout.offset), "r", *layout]
        with soundfile.SoundFile(*arguments) as file:
            yield file


def _detect_raw_layout(location: str) -> _RawLayout | None:
    """Detect more samples than a WAV header declares.

    A killed recorder leaves a size of 0 or a stale one, and 32 bits cannot count beyond 4 GiB.
    """
    fs, path = locations.get_filesystem(location)
    with fs.open(path) as raw:
        head = raw.read(12)
        if head[:4] + head[8:] != b"RIFFWAVE":
            return None
        while len(chunk := raw.read(8)) == 8 and chunk[:4] != b"data":
            raw.seek((int.from_bytes(chunk[4:], "little") + 1) // 2 * 2, os.SEEK_CUR)
        offset = raw.tell()
        declared = int.from_bytes(chunk[4:], "little")
        trailing_bytes = raw.seek(0, os.SEEK_END) - offset - (declared + 1) // 2 * 2
        if trailing_bytes <= 8:
            return None
        raw.seek(-trailing_bytes, os.SEEK_END)
        if declared and trailing_bytes < _MAX_TRAILER_BYTES and _TRAILER_PATTERN.match(raw.read(8)):
            return None
    with _open_sound_file(location) as file:
        is_uncompressed = file.subtype in _BYTES_BY_SUBTYPE
        return (
            _RawLayout(offset, declared, file.channels, file.samplerate, file.subtype)
            if is_uncompressed
            else None
        )


def open_file(location: str, variable: str | None) -> Recording:
    with _open_sound_file(location, raw_layout := _detect_raw_layout(location)) as file:
        n_channels = file.channels
        declared = file.frames
        sampling_rate = float(file.samplerate)
        subtype = file.subtype
        log = file.extra_info
        dtype = "float64" if subtype in ("DOUBLE", "PCM_32") else "float32"
        is_compressed = file.format in _COMPRESSED_FORMATS
        reader = SoundReader(location, (n_channels, declared), dtype, is_compressed, raw_layout)
    n_samples = find_readable_length(reader, declared)
    # libsndfile corrects the length of a truncated file, and reports that only in its log. The
    # maximum size is what a program writes to a pipe.
    is_truncated = re.search(r"^data : (?!4294967295)\d+ \(should be \d+\)", log, re.MULTILINE)
    step = 2.0 ** (1 - BITS_BY_SUBTYPE[subtype]) if subtype in BITS_BY_SUBTYPE else 0.0
    recording = Recording(
        name="",
        channels=tuple(Channel(str(index), quantization_step=step) for index in range(n_channels)),
        source_files=(SourceFile("", 0, n_samples, native_header=subtype),),
        sampling_rate=sampling_rate,
        reader=replace(reader, shape=(n_channels, n_samples)),
        **fingerprint.identify_files([location]),
        warnings=(TRUNCATION_WARNING,)
        if is_truncated
        else describe_truncation(n_samples, declared),
    )
    if not raw_layout:
        return recording
    n_declared = min(
        (raw_layout.declared_bytes or 2**32 - 1) // (n_channels * _BYTES_BY_SUBTYPE[subtype]),
        n_samples,
    )
    legacy = replace(recording, source_files=(replace(recording.source_files[0], stop=n_declared),))
    return replace(recording, legacy_view=legacy)
