"""A recording in any format: its metadata, and a reader for any interval of its samples."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Channel:
    """The metadata of one channel.

    Attributes
    ----------
    channel_type : MNE's channel type (``eeg``, ``mag``, ``grad``, ``eog``, ``ecg``, ``stim``,
        ``misc``...), or ``signal`` if unknown
    position : in metres, in head coordinates
    sampling_rate : in Hz, if it is below the recording's
    quantization_step : the resolution of an integer format, in the channel's unit; 0 for floats
    coil_type : MNE's code of an MEG sensor, which includes CTF's compensation grade; else 0
    is_type_inferred : whether `channel_type` was inferred from the name or unit, and not declared
        by the file
    """

    name: str
    channel_type: str = "signal"
    unit: str = ""
    position: tuple[float, float, float] | None = None
    sampling_rate: float | None = None
    quantization_step: float = 0.0
    is_bad: bool = False
    coil_type: int = 0
    is_type_inferred: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Annotation:
    """An event or a labelled interval, in seconds from the recording's first sample.

    Attributes
    ----------
    channels : the names of the channels that it applies to; empty for all
    extras : additional fields, such as a reaction time
    """

    onset: float
    duration: float
    text: str
    channels: tuple[str, ...] = ()
    extras: Mapping[str, str | float | None] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class SourceFile:
    """One file of a recording, which holds its samples `start` to `stop`.

    Attributes
    ----------
    location : an absolute path or a URL without credentials; empty for data in memory
    native_header : the format's own metadata, for a writer of the same format
    skipped_samples : the number of the file's samples that precede `start`
    data_files : further files that hold its samples
    """

    location: str
    start: int
    stop: int
    start_time: datetime | None = None
    native_header: object = field(default=None, compare=False, repr=False)
    skipped_samples: int = 0
    data_files: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True, kw_only=True)
class FileSnapshot:
    """The state of an input's files when it was opened, from which a later change is detected.

    Attributes
    ----------
    locations : the files, with any credentials that reading them needs
    content_token : hashes their sizes and their modification times or ETags
    status_token : hashes their ctimes, which change with the content but also with chmod
    fingerprint, variable : what the first location gave, and how it was opened. The fingerprint
        is empty for an object that only refers to the files
    """

    locations: tuple[str, ...] = field(repr=False)
    content_token: str
    status_token: str
    fingerprint: str = ""
    variable: str | None = None


class Reader(Protocol):
    """Reads samples. It is thread-safe and cheap to pickle, so that workers can read too."""

    def read(self, start: int, stop: int) -> Samples:
        """Return (channel, time): float32 where that loses nothing, else float64; NaN in gaps.

        The array may be a view of the user's data, and must not be written to.
        """


@dataclass(frozen=True)
class Tile:
    """A rectangle of samples that begins at channel `first_channel` and sample `start`."""

    first_channel: int
    start: int
    values: Samples


@runtime_checkable
class TiledReader(Protocol):
    """A reader of a file that may be fast to read sequentially but slow to access at random."""

    @property
    def shape(self) -> tuple[int, int]:
        """(channels, samples)"""

    @property
    def requires_staging(self) -> bool:
        """Whether a temporary copy is faster for a job that makes several passes."""

    def iter_tiles(self) -> Iterator[Tile]:
        """Yield every sample once, in the file's own order. The first tile is at (0, 0)."""


@dataclass(frozen=True, kw_only=True)
class Recording:
    """All channels of one file, or of several files that are concatenated in time.

    Attributes
    ----------
    name : the name in messages
    sampling_rate : in Hz, if known
    fingerprint : a hash of the stored samples, or of probes of a large file. It survives a move or
        a copy. Stored results depend on it, so its definition must never change
    modification_token : changes with any edit that the probes may miss, and also without one
    chunk_samples : reads are fastest when they start and stop at multiples of this
    warnings : problems that the user should know of, such as a truncated file
    line_frequency : the power line frequency in Hz, if the file declares it
    history : one line on the processing, which writers store where the format allows
    snapshots : of the files that the samples are read from
    legacy_view : the file as release 0.1.0 read it, if that differs. Results of format 1 identify
        their input by this view
    """

    name: str
    channels: tuple[Channel, ...]
    source_files: tuple[SourceFile, ...]
    sampling_rate: float | None
    reader: Reader
    fingerprint: str
    modification_token: str = ""
    annotations: tuple[Annotation, ...] = ()
    chunk_samples: int = 1
    warnings: tuple[str, ...] = ()
    line_frequency: float | None = None
    history: str = ""
    snapshots: tuple[FileSnapshot, ...] = ()
    legacy_view: Recording | None = field(default=None, repr=False)

    @property
    def n_samples(self) -> int:
        return self.source_files[-1].stop

    @property
    def start_time(self) -> datetime | None:
        return self.source_files[0].start_time

    def read(self, start: int, stop: int) -> Samples:
        return self.reader.read(start, stop)

    def apply_revision(self, **changes: Any) -> Recording:
        """Change the timing, channels or annotations, and keep the view of release 0.1.0."""
        return replace(self, **changes, legacy_view=self.legacy_view or self)


def split_range(length: int, step: int) -> list[tuple[int, int]]:
    """Split ``range(length)`` into consecutive (start, stop) intervals of at most `step`."""
    return [(start, min(start + step, length)) for start in range(0, length, step)]


def choose_chunk_length(n_channels: int, multiple: int = 1) -> int:
    """Return a multiple of `multiple` samples that take about 8 MB as float32."""
    return max(2**21 // n_channels // multiple, 1) * multiple


def make_names_unique(labels: Iterable[str]) -> list[str]:
    """Name unnamed channels by their index, and add MNE's suffixes to duplicate names."""
    names = [label or str(index) for index, label in enumerate(labels)]
    while len(counts := Counter(names)) < len(names):
        seen: Counter[str] = Counter()
        for index, name in enumerate(names):
            names[index] = f"{name}-{seen[name]}" if counts[name] > 1 else name
            seen[name] += 1
    return names
