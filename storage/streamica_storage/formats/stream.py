"""The stream of samples that the writers of all formats consume."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamica_storage.formats import json_sidecar
from streamica_storage.recording import Reader, Recording, Samples, choose_chunk_length, split_range

Interval = tuple[int, int]
MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
NAN_WARNING = "holds NaN where the recording has gaps."


class UnsupportedFormatError(Exception):
    """Why a format cannot hold a recording, and the remedy, as a sentence without its subject."""


@dataclass(frozen=True)
class Stream:
    """A recording that is being written, and the one that it was computed from."""

    recording: Recording
    original: Recording
    map_function: MapFunction

    @property
    def native_header(self) -> object:
        """The input format's own metadata, unless several files are concatenated."""
        first, *others = self.recording.source_files
        return None if others else first.native_header

    def find_source_file(self, suffix: str) -> Path | None:
        """Return the one file that the recording comes from, if it has this suffix."""
        first, *others = self.recording.source_files
        path = Path(first.location)
        return path if not others and path.suffix.lower() == suffix and path.is_file() else None

    def require_sampling_rate(self) -> float:
        if self.recording.sampling_rate is None:
            raise UnsupportedFormatError(
                f"needs a sampling rate, and {self.recording.name} states none. "
                "Give --rate, or write Zarr or CSV."
            )
        return self.recording.sampling_rate

    def split_into_chunks(self, multiple: int = 1) -> list[Interval]:
        length = choose_chunk_length(len(self.recording.channels), multiple)
        return split_range(self.recording.n_samples, length)

    def map_chunks[Value](
        self, function: Callable[[Samples, int], Value], intervals: Sequence[Interval]
    ) -> Iterator[Value]:
        """Yield `function` of each chunk's samples and start, computed by the chunk's reader."""
        return self.map_function(
            partial(_read_and_apply, self.recording.reader, function), intervals
        )

    def iter_chunks(self, intervals: Sequence[Interval]) -> Iterator[Samples]:
        return self.map_chunks(_return_samples, intervals)


def _read_and_apply[Value](
    reader: Reader, function: Callable[[Samples, int], Value], interval: Interval
) -> Value:
    return function(reader.read(*interval), interval[0])


def _return_samples(values: Samples, start: int) -> Samples:
    return values


def write_frames(stream: Stream, path: Path, gains: Sequence[float]) -> list[str]:
    """Write interleaved float32 samples, with each channel multiplied by its gain."""
    has_gaps = False
    with path.open("wb") as file:
        for frames in stream.map_chunks(
            partial(_interleave_frames, np.array(gains)), stream.split_into_chunks()
        ):
            has_gaps |= bool(np.isnan(frames.min()))
            file.write(frames.data)
    return [NAN_WARNING] if has_gaps else []


def _interleave_frames(gains: Samples, values: Samples, start: int) -> Samples:
    frames = np.empty(values.shape[::-1], "<f4")
    for first, last in split_range(len(frames), 1024):  # A transposition is quick within the cache.
        np.multiply(values[:, first:last].T, gains, out=frames[first:last], casting="same_kind")
    return frames


def write_json_sidecar(recording: Recording, path: Path) -> None:
    Path(f"{path}{json_sidecar.SUFFIX}").write_text(json_sidecar.encode_sidecar(recording))


def format_names(names: Sequence[str]) -> str:
    """List the first few names for a message."""
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
