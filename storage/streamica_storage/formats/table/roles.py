"""Classification of a table's columns as clocks, counters, signals or auxiliary measurements."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from dateutil.parser import parse

from streamica_storage.formats.reading import InvalidInputError
from streamica_storage.formats.table.layout import Column
from streamica_storage.formats.table.rows import CellParser, Values
from streamica_storage.recording.timing import (
    SECONDS_PER_DAY,
    SECONDS_PER_UNIT,
    Clock,
    estimate_sampling_rate,
)

_TIME_WORDS = {"time", "times", "timestamp", "timestamps", "elapsed", "datetime", "date", "zeit"}
_COUNT_WORDS = {"index", "idx", "counter", "sample", "samples", "frame", "packet", "row", "id"}
# A column must behave alike in all sections, since a channel may be dead in some.
_SECTION_COUNT = 8


@dataclass(frozen=True)
class ColumnRoles:
    """Column indices by role.

    Attributes
    ----------
    index_columns : the columns that number the rows, with the clock first
    channel_columns : the columns that are read
    duration_columns : the channels that are named like a clock, but are measurements
    """

    index_columns: list[int]
    channel_columns: list[int]
    duration_columns: Sequence[int] = ()
    clock: Clock | None = None
    start_time: datetime | None = None


def classify_columns(
    frame: pd.DataFrame, cells: CellParser, n_declared_channels: int | None
) -> ColumnRoles:
    """Classify by the first rows, unless a sidecar declares the channel count."""
    columns = cells.layout.columns
    if n_declared_channels and len(columns) - n_declared_channels in (0, 1):
        return ColumnRoles([], list(range(len(columns) - n_declared_channels, len(columns))))
    index_values: dict[int, Values] = {}
    channels: list[int] = []
    for index, column in enumerate(columns):
        if column.content != "text":
            values = cells.parse_column(frame, index)
            if _is_index(column, values, is_leading=not channels):
                index_values[index] = values
            else:
                channels.append(index)
        elif np.isfinite(cells.parse_column(frame[:16], index)).mean() > 0.5:
            index_values[index] = cells.parse_column(frame, index)
    if not channels:
        raise InvalidInputError(
            "holds times or counts but no signals. Give the recording that they describe."
        )
    counters = [index for index in index_values if columns[index].content == "numbers"]
    durations = [index for index in channels if _has_time_name(columns[index])]
    for index, values in index_values.items():
        if clock_and_start := _create_clock(columns[index], values, frame[index]):
            return ColumnRoles([index, *counters], channels, durations, *clock_and_start)
    return ColumnRoles(counters, channels, durations)


def _tokenize_name(column: Column) -> list[str]:
    return re.findall(r"[a-zµ]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name).lower())


def _has_time_name(column: Column) -> bool:
    return bool(_TIME_WORDS.intersection(_tokenize_name(column))) or column.unit in SECONDS_PER_UNIT


def _compute_differences(values: Values) -> Values:
    return np.diff(values[np.isfinite(values)])


def _is_index(column: Column, values: Values, *, is_leading: bool) -> bool:
    """Whether a column of numbers is a clock or a counter, by its name and by how it rises."""
    tokens = set(_tokenize_name(column))
    steps = _compute_differences(values)
    if _has_time_name(column):
        rises = np.sum(steps > 0)
        falls = np.sum(steps < 0)
        sections = np.array_split(steps, _SECTION_COUNT)  # Stamps may jitter by more than a step.
        return bool(
            min(rises, falls) <= (rises + falls) / 4
            or all(section.sum() > 0 for section in sections)
        )
    if len(steps) < 2:
        return False
    if tokens & _COUNT_WORDS or (len(tokens) == 1 and tokens & {"t", *SECONDS_PER_UNIT}):
        return bool(np.mean(steps >= 0) > 0.9)
    median_step = np.median(steps)
    is_uniform = (
        median_step > 0
        and np.mean(abs(steps - median_step) < median_step / 2) > 0.99
        and steps.min() >= 0
    )
    return bool((is_leading and is_uniform) or (len(steps) > 8 and np.mean(steps == 1) > 0.95))


def detect_auxiliary_channels(head: Values) -> list[bool]:
    """Mark the rows of (channel, time) that do not behave like signals.

    A row that never decreases is a clock, and integers that seldom do are a counter. A row that is
    mostly constant or empty, while others change at every sample, comes from a slower sensor.
    """
    if head.shape[1] < 32 * _SECTION_COUNT:
        return [False] * len(head)
    steps = np.diff(head)
    rises = (steps > 0).sum(axis=1)
    falls = (steps < 0).sum(axis=1)
    change_fractions = np.array(
        [section.mean(axis=1) for section in np.array_split(abs(steps) > 0, _SECTION_COUNT, axis=1)]
    )
    varies = np.fmax.reduce(head, axis=1) > np.fmin.reduce(head, axis=1)
    is_integer = ~(head % 1 > 0).any(axis=1)
    is_counter = (rises > 8) & ((falls == 0) | (is_integer & (falls < rises / 20)))
    is_signal = (np.median(change_fractions, axis=0) > 0.8) & ~is_counter
    is_slow_sensor = varies & (change_fractions.max(axis=0) < 0.55) & (is_signal.sum() > 1)
    return list((is_counter | is_slow_sensor).tolist())


def estimate_rate_from_unix_time(values: Values) -> float | None:
    """Return the rate that a column without a name gives, if it holds Unix time."""
    finite_values = values[np.isfinite(values)]
    unit, start_time = _infer_time_unit(Column("", "", "numbers"), finite_values)
    return estimate_sampling_rate((finite_values - finite_values[0]) * unit) if start_time else None


def _create_clock(
    column: Column, values: Values, cells: pd.Series
) -> tuple[Clock, datetime | None] | None:
    """Return the clock of a column that gives a rate in known units, and its start."""
    finite_values = values[np.isfinite(values)]
    if len(finite_values) < 2:
        return None
    if np.mean(np.diff(finite_values) < 0) > 0.9:
        raise InvalidInputError("has its latest row first. Sort the rows by time.")
    if column.content == "text":
        unit = 1.0
        finite_values = np.unwrap(finite_values, period=SECONDS_PER_DAY)
        start_time = _parse_date(str(cells.iloc[np.isfinite(values).argmax()]))
    else:
        unit, start_time = _infer_time_unit(column, finite_values)
    sampling_rate = unit and estimate_sampling_rate((finite_values - finite_values[0]) * unit)
    return (
        (Clock.from_timestamps(finite_values, unit, sampling_rate), start_time)
        if sampling_rate
        else None
    )


def _infer_time_unit(column: Column, values: Values) -> tuple[float, datetime | None]:
    """Return a column's unit in seconds, or 0 if ambiguous, and the start if it is Unix time."""
    declared = next(
        (
            SECONDS_PER_UNIT[token]
            for token in (column.unit, *_tokenize_name(column)[::-1])
            if token in SECONDS_PER_UNIT
        ),
        None,
    )
    first = float(values[0])
    for unit in [declared] if declared else [1.0, 1e-3, 1e-6, 1e-9]:
        if 9e8 < first * unit < 4e9:
            return unit, datetime.fromtimestamp(first * unit, UTC)
    # Steps of 1 or more may be samples or milliseconds as well as seconds.
    has_fractions = (values % 1).any() and np.median(np.diff(values)) < 1
    return declared or float(has_fractions), None


def _parse_date(text: str) -> datetime | None:
    """Parse a date, unless the text lacks one or its day and month are ambiguous."""
    try:
        interpretations = {
            parse(text, default=default, dayfirst=dayfirst and not re.match(r"\s*\d{4}", text))
            for dayfirst, default in ((False, datetime(2000, 1, 1)), (True, datetime(2001, 2, 2)))
        }
    except ValueError, OverflowError:
        return None
    time = interpretations.pop()
    return None if interpretations else time.replace(tzinfo=time.tzinfo or UTC)
