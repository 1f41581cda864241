"""Conversion of a table's data frames to a recording.

Text has no random access, so the rows are parsed once into a temporary binary file.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streamica_storage.formats.arrays.matrix import MatrixReader
from streamica_storage.formats.arrays.npy import FileMatrix
from streamica_storage.formats.reading import TRUNCATION_WARNING
from streamica_storage.formats.scratch import ScratchFile
from streamica_storage.formats.stream import format_names
from streamica_storage.formats.table.layout import Layout
from streamica_storage.formats.table.roles import (
    ColumnRoles,
    classify_columns,
    detect_auxiliary_channels,
    estimate_rate_from_unix_time,
)
from streamica_storage.formats.table.rows import CellParser, Rows, Values
from streamica_storage.recording import (
    Annotation,
    Channel,
    Recording,
    Samples,
    SourceFile,
    Tile,
    devices,
    fingerprint,
)
from streamica_storage.recording.channel_types import infer_channel_types, is_electrode
from streamica_storage.recording.discontinuities import add_discontinuities
from streamica_storage.recording.gap_insertion import RetimedReader
from streamica_storage.recording.timing import estimate_sampling_rate

CELLS_PER_BATCH = 2**20


@dataclass(frozen=True, eq=False)
class TableReader:
    """Reads some channels of the temporary file."""

    parsed: MatrixReader
    channel_indices: list[int]
    requires_staging: bool = True

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.channel_indices), self.parsed.shape[1]

    def read(self, start: int, stop: int) -> Samples:
        return self.parsed.read(start, stop)[self.channel_indices]

    def iter_tiles(self) -> Iterator[Tile]:
        return (
            Tile(0, tile.start, tile.values[self.channel_indices])
            for tile in self.parsed.iter_tiles()
        )


@dataclass
class _Spool:
    """The channels' values, row after row, with NaN for the rows that the clock shows to be
    missing.

    Attributes
    ----------
    column_lengths : the row after each column's last number
    event_texts : (row, text) of each event
    event_only_rows : the rows that hold an event and no sample
    first_rows : (column, row) of the first samples, including the index columns
    """

    file: IO[bytes]
    roles: ColumnRoles
    dtype: np.dtype[Any]
    n_rows: int = 0
    n_missing_rows: int = 0
    column_lengths: Values = field(default_factory=lambda: np.zeros(1))
    event_texts: list[tuple[int, str]] = field(default_factory=list)
    event_only_rows: set[int] = field(default_factory=set)
    first_rows: Values = field(default_factory=lambda: np.zeros((0, 0)))

    def append_rows(self, rows: Rows) -> None:
        clock = self.roles.clock
        values = rows.numbers[:, len(self.roles.index_columns) :]
        missing_counts = (
            clock.count_missing_samples(rows.numbers[:, 0]) if clock else np.zeros(len(values), int)
        )
        gap_rows = np.flatnonzero(missing_counts)
        for count, segment in zip(
            [0, *missing_counts[gap_rows]], np.split(values, gap_rows), strict=True
        ):
            for _ in range(count):
                self.file.write(np.full(values.shape[1], np.nan, self.dtype).data)
            self.file.write(np.ascontiguousarray(segment, self.dtype).data)
        is_finite = np.isfinite(values)
        row_stops = self.n_rows + np.cumsum(missing_counts + 1)
        last = row_stops[::-1][is_finite[::-1].argmax(axis=0)]
        self.column_lengths = np.where(is_finite.any(axis=0), last, self.column_lengths)
        self.event_texts += [(int(row_stops[row]) - 1, text) for row, text in rows.event_texts]
        # With a regular clock, an empty row is a missing sample.
        event_only = [
            row
            for row, _ in rows.event_texts
            if not (is_finite[row].any() or (clock and clock.is_regular))
        ]
        self.event_only_rows.update((row_stops[event_only] - 1).tolist())
        if not self.n_rows:
            self.first_rows = np.delete(rows.numbers, event_only, axis=0).T
        self.n_rows = int(row_stops[-1])
        self.n_missing_rows = self.n_missing_rows + int(missing_counts.sum())


def create_recording(
    frames: Iterator[pd.DataFrame],
    layout: Layout,
    location: str | None,
    *,
    n_declared_channels: int | None = None,
    ends_line: bool = True,
) -> Recording:
    """Read frames whose columns are numbered. `n_declared_channels` may be unknown."""
    parser = CellParser(layout)
    first = next(frames)
    scratch = ScratchFile()
    with scratch.open_for_writing() as file:
        roles = classify_columns(first, parser, n_declared_channels)
        fits_float32 = all(layout.columns[index].fits_float32 for index in roles.channel_columns)
        spool = _Spool(file, roles, np.dtype("f4" if fits_float32 else "f8"))
        for frame in chain([first], frames):
            if len(
                (
                    rows := parser.parse_rows(frame, roles.index_columns, roles.channel_columns)
                ).numbers
            ):
                spool.append_rows(rows)
        warnings = [*parser.get_warnings(), *_describe_timing_problems(spool, layout)]
    nonempty = [row for row, end in enumerate(spool.column_lengths) if end or n_declared_channels]
    n_samples = (
        spool.n_rows
        if roles.index_columns or n_declared_channels
        else int(spool.column_lengths.max())
    )
    is_last_row_truncated = (
        spool.column_lengths[nonempty[-1:]].tolist() == [n_samples - 1] and not ends_line
    )
    shape = n_samples - is_last_row_truncated, len(roles.channel_columns)
    matrix = FileMatrix(scratch.path, 0, shape, spool.dtype, scratch=scratch)
    parsed = MatrixReader(matrix, time_first=True)
    legacy_channels = [
        row for row in nonempty if roles.channel_columns[row] not in roles.duration_columns
    ]
    recording = Recording(
        name="",
        channels=infer_channel_types(_create_channels(layout, spool, legacy_channels)),
        source_files=(SourceFile("", 0, shape[0], roles.start_time),),
        sampling_rate=layout.sampling_rate or (roles.clock.sampling_rate if roles.clock else None),
        reader=TableReader(parsed, legacy_channels),
        **fingerprint.identify_files([location or scratch.path]),
        warnings=(*warnings, TRUNCATION_WARNING) if is_last_row_truncated else tuple(warnings),
    )
    if n_declared_channels or not nonempty:
        return recording
    return _extract_events(
        _identify_channels(recording, layout, spool, TableReader(parsed, nonempty)), layout, spool
    )


def _create_channels(layout: Layout, spool: _Spool, rows: Sequence[int]) -> list[Channel]:
    columns = [layout.columns[spool.roles.channel_columns[row]] for row in rows]
    leading_values = (spool.first_rows[len(spool.roles.index_columns) + row, :4096] for row in rows)
    return [
        Channel(column.name, unit=column.unit, quantization_step=_estimate_decimal_step(values))
        for column, values in zip(columns, leading_values, strict=True)
    ]


def _estimate_decimal_step(values: Values) -> float:
    """Return the value of the last decimal place in use, or 0 if there are ten or more."""
    finite_values = values[np.isfinite(values)]
    for decimals in range(10 if finite_values.any() else 0):
        scaled = finite_values * 10**decimals
        if (abs(scaled - np.rint(scaled)) <= 1e-14 * abs(scaled)).all():
            return 10.0**-decimals
    return 0.0


def _identify_channels(
    recording: Recording, layout: Layout, spool: _Spool, reader: TableReader
) -> Recording:
    """Name the channels as their device does, and type those that are not signals as ``misc``."""
    indices = [spool.roles.channel_columns[row] for row in reader.channel_indices]
    channels = _create_channels(layout, spool, reader.channel_indices)
    device = devices.identify_device([column.name for column in layout.columns], layout.preamble)
    if device and (names := _parse_preamble_names(device, layout, indices)):
        channels = [
            replace(channel, name=name) for channel, name in zip(channels, names, strict=True)
        ]
    head = spool.first_rows[len(spool.roles.index_columns) :][reader.channel_indices]
    is_auxiliary = [
        flag and not is_electrode(channel.name)
        for channel, flag in zip(channels, detect_auxiliary_channels(head), strict=True)
    ]
    typed_channels = [
        replace(channel, channel_type="misc") if flag else channel
        for channel, flag in zip(channels, is_auxiliary, strict=True)
    ]
    unnamed = [
        str(row)
        for row, channel in enumerate(typed_channels)
        if is_auxiliary[row] and not channel.name
    ]
    warnings = list(recording.warnings)
    if unnamed:
        warnings.append(
            f"has no names for its columns. The channels {format_names(unnamed)} "
            "behave as counters or "
            "slower sensors, and are not separated unless --channels names them."
        )
    declared = devices.extract_header_value(device.rate_pattern, layout.preamble) if device else ""
    rates = (
        estimate_rate_from_unix_time(values)
        for values, flag in zip(head, is_auxiliary, strict=True)
        if flag
    )
    sampling_rate = (
        float(declared) if declared else recording.sampling_rate or next(filter(None, rates), None)
    )
    if sampling_rate and not (declared or recording.sampling_rate):
        warnings.append(_describe_irregular_timestamps(sampling_rate))
    return recording.apply_revision(
        channels=infer_channel_types(typed_channels, device),
        sampling_rate=sampling_rate,
        reader=reader,
        warnings=tuple(warnings),
    )


def _parse_preamble_names(
    device: devices.Device, layout: Layout, indices: Sequence[int]
) -> list[str]:
    names = re.findall(
        r"\w+", devices.extract_header_value(device.columns_pattern, layout.preamble)
    )
    if len(names) > max(indices):
        return [names[index] for index in indices]
    count = int(devices.extract_header_value(device.count_pattern, layout.preamble) or 0)
    if not count or any(column.name for column in layout.columns):
        return []
    return [
        f"EXG Channel {index}" if index < count else f"Aux {index - count}"
        for index in range(len(indices))
    ]


def _extract_events(recording: Recording, layout: Layout, spool: _Spool) -> Recording:
    """Remove the rows that are only events, and annotate those and the clock's jumps."""
    event_rows = np.array(
        sorted(row for row in spool.event_only_rows if row < recording.n_samples), np.int64
    )
    clock = spool.roles.clock
    sampling_rate = recording.sampling_rate
    if len(event_rows):
        reader = RetimedReader.from_deleted_samples(
            recording.reader, recording.n_samples, event_rows
        )
        timestamps = spool.first_rows[0][np.isfinite(spool.first_rows[0])]
        if clock and not layout.sampling_rate:
            sampling_rate = (
                estimate_sampling_rate((timestamps - timestamps[0]) * clock.seconds_per_unit)
                or sampling_rate
            )
        recording = replace(reader.apply_to(recording), sampling_rate=sampling_rate)
    annotations = [
        Annotation(_get_sample_index(row, event_rows) / (sampling_rate or 1), 0.0, text)
        for row, text in spool.event_texts
    ]
    jumps = [_get_sample_index(row, event_rows) for row in clock.jumps] if clock else []
    return replace(
        recording, annotations=add_discontinuities(annotations, jumps, sampling_rate or 1)
    )


def _get_sample_index(row: int, event_rows: NDArray[np.int64]) -> int:
    return row - int(np.searchsorted(event_rows, row))


def _describe_irregular_timestamps(sampling_rate: float) -> str:
    return f"has irregular time stamps, which suggest {sampling_rate:g} Hz. --rate overrides that."


def _describe_timing_problems(spool: _Spool, layout: Layout) -> Iterator[str]:
    if not (clock := spool.roles.clock):
        return
    if not (clock.is_regular or layout.sampling_rate):
        yield _describe_irregular_timestamps(clock.sampling_rate)
    if (
        clock.is_regular
        and layout.sampling_rate
        and abs(clock.sampling_rate / layout.sampling_rate - 1) > 0.02
    ):
        yield (
            f"states {layout.sampling_rate:g} Hz, at which it is read, but its time column gives "
            f"{clock.sampling_rate:g} Hz. --rate overrides that."
        )
    if spool.n_missing_rows:
        yield f"lacks {spool.n_missing_rows} rows by its time column. They are read as gaps."
    yield from clock.get_warnings()
