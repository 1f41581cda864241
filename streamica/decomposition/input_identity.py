"""Identification of the recording that a result was computed from, and reopening it."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import starmap
from typing import Any, Self
from weakref import WeakKeyDictionary

from streamica.errors import UnusableRecordingError
from streamica.preprocess.preprocessing import Preprocessing
from streamica.preprocess.signal import read_channels
from streamica_storage.errors import UnreadableRecordingError
from streamica_storage.formats.dispatch import compute_prefix_fingerprint, open_files
from streamica_storage.formats.staging import stage_recording
from streamica_storage.recording import Recording, choose_chunk_length, concatenation, split_range
from streamica_storage.recording.checksum import ChannelChecksums, compute_legacy_checksum
from streamica_storage.recording.fingerprint import UNKNOWN_MODIFICATION, compute_digest
from streamica_storage.results import format_1
from streamica_storage.results.result import Result

# Data in memory has no path to store, so it is referenced for as long as its result lives.
_IN_MEMORY: WeakKeyDictionary[Result, Any] = WeakKeyDictionary()


@dataclass(frozen=True)
class RunInput:
    """The files of a run, their concatenation, and the interval of it that is separated."""

    files: list[Recording]
    concatenated: Recording
    start: int
    stop: int

    @classmethod
    def open(cls, source: Any, *, sampling_rate: float | None, variable: str | None) -> Self:
        files = open_files(source, sampling_rate=sampling_rate, variable=variable)
        concatenated = concatenation.concatenate_recordings(files)
        return cls(files, concatenated, 0, concatenated.n_samples)

    @cached_property
    def recording(self) -> Recording:
        return concatenation.crop_recording(self.concatenated, self.start, self.stop)

    @property
    def locations(self) -> list[str]:
        return [source_file.location for source_file in self.concatenated.source_files]

    @property
    def attributes(self) -> dict[str, Any]:
        return {
            "name": self.recording.name,
            "inputs": self.locations,
            "first_sample": self.start,
            "n_samples": self.recording.n_samples,
            "fingerprint": self.recording.fingerprint,
            "stamp": self.modification_token,
        }

    @property
    def modification_token(self) -> str:
        """While this and the fingerprint are unchanged, so are each named channel's samples."""
        return compute_digest(
            self.concatenated.modification_token,
            [channel.name for channel in self.concatenated.channels],
        )

    def is_input_of(self, result: Result) -> bool:
        """Whether these are exactly the samples that were separated, whatever their metadata."""
        return self.get_view_for(result)._matches_result(result)

    def get_view_for(self, result: Result) -> Self:
        """Results of format 1, and those of a store that was followed, have no gaps for pauses."""
        if result.metadata.format_version > 1 and not result.metadata.is_followed:
            return self
        files = [format_1.get_legacy_view(file) for file in self.files]
        if all(map(operator.is_, files, self.files, strict=True)):
            return self
        concatenated = concatenation.concatenate_recordings(files)
        reaches_end = self.stop == self.concatenated.n_samples
        return type(self)(
            files, concatenated, self.start, concatenated.n_samples if reaches_end else self.stop
        )

    def _matches_result(self, result: Result) -> bool:
        metadata = result.metadata
        interval = (self.start, self.stop - self.start)
        if (
            interval != (metadata.first_sample, metadata.n_samples)
            or self.stop > self.concatenated.n_samples
        ):
            return False
        if metadata.prefix_samples is not None:
            fingerprint = compute_prefix_fingerprint(self.concatenated, metadata.prefix_samples)
        elif metadata.format_version == 1:
            return format_1.matches_input(result, self.files)
        else:
            fingerprint = self.recording.fingerprint
        if (
            fingerprint != metadata.fingerprint
            or self.concatenated.sampling_rate != result.sampling_rate
        ):
            return False
        is_unmodified = (
            self.concatenated.modification_token != UNKNOWN_MODIFICATION
            and self.modification_token == metadata.modification_token
        )
        return is_unmodified or metadata.format_version == 1 or self._has_checksum_of(result)

    def _has_checksum_of(self, result: Result) -> bool:
        channel_indices = Preprocessing.from_result(result, self.recording).channel_indices.tolist()
        if max(channel_indices) >= (n_channels := len(self.recording.channels)):
            return False
        expected = result.metadata.checksum
        with stage_recording(self.recording, None) as recording:
            intervals = split_range(
                recording.n_samples, choose_chunk_length(n_channels, recording.chunk_samples)
            )
            chunks = (
                (read_channels(recording, channel_indices, start, stop), start)
                for start, stop in intervals
            )
            if isinstance(expected, int):
                return sum(starmap(compute_legacy_checksum, chunks)) % 2**32 == expected
            checksums = (ChannelChecksums.from_samples(samples) for samples, _ in chunks)
            return bool(reduce(operator.add, checksums).compute_digest() == expected)


def remember_source(result: Result, source: Any) -> None:
    if not all(result.metadata.inputs):
        _IN_MEMORY[result] = source


def get_source(result: Result, recording: Any = None) -> Any:
    """Return the result's input, or `recording` if one is given."""
    metadata = result.metadata
    source = _IN_MEMORY.get(result, metadata.inputs) if recording is None else recording
    if source is metadata.inputs and not all(source):
        raise UnusableRecordingError(
            f"{result.location} was made from data in memory. Pass the same data as `recording`."
        )
    return source


def find_input(result: Result, recording: Any = None) -> Recording:
    """Return the separated interval, from its stored location or from `recording`, if unchanged."""
    first = result.metadata.first_sample
    options = result.metadata.options
    source = get_source(result, recording)
    try:
        run_input = RunInput.open(
            source, sampling_rate=options["rate"], variable=options["variable"]
        )
    except UnreadableRecordingError as error:
        if recording is not None:
            raise
        raise UnreadableRecordingError(
            f"{error} If it has moved, name it with --recording."
        ) from error
    run_input = replace(
        run_input.get_view_for(result), start=first, stop=first + result.metadata.n_samples
    )
    if not run_input.is_input_of(result):
        raise UnusableRecordingError(
            f"{run_input.concatenated.name} is not the recording that was separated, "
            "or has changed since. "
            "Name the original with --recording, or separate this one again."
        )
    if result.metadata.is_followed:  # A followed store keeps growing while it is read.
        return replace(run_input.recording, snapshots=())
    return run_input.recording


@contextmanager
def reopen_input(result: Result, recording: Any = None) -> Iterator[Recording]:
    """Yield the result's input, with fast random access."""
    with stage_recording(find_input(result, recording), None) as staged:
        yield staged
