"""The timing of a named array: sampling rate, start time, pauses and annotations."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from math import isclose
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamica_storage.formats.arrays.tree import Group, Node, decode_text, parse_number
from streamica_storage.recording import Annotation, Recording
from streamica_storage.recording.gap_insertion import apply_timestamps
from streamica_storage.recording.timing import (
    SAMPLING_RATE_NAMES,
    SECONDS_PER_UNIT,
    Clock,
    estimate_sampling_rate,
)

_RATE_ESTIMATION_TIMESTAMPS = 2**16


@dataclass(frozen=True)
class _NumericTimestamps:
    """A time coordinate as numbers. NumPy's dates and durations count nanoseconds."""

    data: Any

    def __getitem__(self, index: slice) -> NDArray[Any]:
        values = np.asarray(self.data[index])
        dtype_kind = values.dtype.kind
        values = values.astype(f"{dtype_kind}8[ns]") if dtype_kind in "mM" else values
        return values if dtype_kind == "f" else values.astype(np.int64)


@dataclass(frozen=True)
class ArrayTiming:
    """`attrs` are those of the array and its groups, in lower case."""

    attrs: Mapping[str, Any]
    group: Group
    coordinate: Node | None

    @cached_property
    def _leading_timestamps(self) -> NDArray[Any]:
        data = self.coordinate.data if self.coordinate else None
        is_usable = data is not None and len(data.shape) == 1 and data.dtype.kind in "iufmM"
        return _NumericTimestamps(data)[:_RATE_ESTIMATION_TIMESTAMPS] if is_usable else np.zeros(0)

    @cached_property
    def _units(self) -> str:
        attrs = self.coordinate.attrs if self.coordinate and len(self._leading_timestamps) else {}
        return decode_text(attrs.get("units", attrs.get("unit", "")))

    @cached_property
    def _clock(self) -> Clock | None:
        if not (self.coordinate and len(head := self._leading_timestamps)):
            return None
        is_datetime = self.coordinate.data.dtype.kind in "mM"
        # Whole numbers without a unit count samples.
        unit = (
            1e-9
            if is_datetime
            else SECONDS_PER_UNIT.get(self._units.split(" since ")[0], (head % 1).any())
        )
        sampling_rate = estimate_sampling_rate((head - head[0]) * float(unit))
        return Clock.from_timestamps(head, float(unit), sampling_rate) if sampling_rate else None

    @cached_property
    def sampling_rate(self) -> float | None:
        declared = (parse_number(self.attrs.get(name)) for name in SAMPLING_RATE_NAMES)
        sibling_values = (
            parse_number(self.group.read_scalar(name)) for name in (*SAMPLING_RATE_NAMES, "Fs")
        )
        sampling_rate = next(filter(None, declared), None) or (
            self._clock and self._clock.sampling_rate
        )
        return sampling_rate or next(filter(None, sibling_values), None)

    @property
    def _first_sample_seconds(self) -> float:
        """The time of the first sample, in seconds on NWB's clock."""
        declared = parse_number(self.group.read_scalar("starting_time"))
        return declared or next(map(parse_number, self._leading_timestamps), None) or 0.0

    @property
    def start_time(self) -> datetime | None:
        declared = self.attrs.get("start_time")
        offset_seconds = 0.0
        if "neurodata_type" in self.attrs:
            root = Group(self.group.tree, "")
            offset_seconds = self._first_sample_seconds
            declared = root.read_scalar("timestamps_reference_time") or root.read_scalar(
                "session_start_time"
            )
        try:
            start = datetime.fromisoformat(
                decode_text(declared or self._decode_start_date())
            ) + timedelta(0, offset_seconds)
        except ValueError, OverflowError:
            return None
        return start if start.tzinfo else start.replace(tzinfo=UTC)

    def _decode_start_date(self) -> np.datetime64 | None:
        if not (self.coordinate and len(self._leading_timestamps)):
            return None
        first = np.asarray(self.coordinate.data[:1])
        if " since " in self._units:
            import xarray as xr  # Slow to import, and dates are rare.

            first = xr.decode_cf(xr.Dataset({"t": ("n", first, {"units": self._units})})).t.values
        return np.datetime64(first[0], "us") if first.dtype.kind == "M" else None

    @property
    def annotations(self) -> tuple[Annotation, ...]:
        columns = [
            self.group.read_values(f"annotation_{name}") for name in ("onset", "duration", "text")
        ]
        rows = list(zip(*(() if column is None else column for column in columns), strict=False))
        stored = self.group.read_values("annotation_details", len(rows)) if rows else None
        details = [{}] * len(rows) if stored is None else [json.loads(text) for text in stored]
        return tuple(
            Annotation(
                *(float(onset), float(duration), decode_text(text)),
                *(tuple(detail.get("channels", ())), detail.get("extras", {})),
            )
            for (onset, duration, text), detail in zip(rows, details, strict=True)
        )

    def apply_pauses(self, recording: Recording) -> Recording:
        """Return the recording with its pauses, and with NWB's invalid intervals as annotations."""
        clock = self._clock
        invalid = self._read_invalid_intervals()
        timestamps: Any = self.coordinate and self.coordinate.data
        covers_recording = clock and timestamps.shape == (recording.n_samples,)
        if (
            clock
            and covers_recording
            and self.sampling_rate
            and isclose(clock.sampling_rate, self.sampling_rate, rel_tol=0.02)
        ):
            return apply_timestamps(
                recording,
                _NumericTimestamps(timestamps),
                replace(clock, sampling_rate=self.sampling_rate),
                invalid,
            )
        annotations = (*recording.annotations, *invalid)
        return recording.apply_revision(annotations=annotations) if invalid else recording

    def _read_invalid_intervals(self) -> list[Annotation]:
        table = Group(self.group.tree, "intervals/invalid_times")
        if "neurodata_type" not in self.attrs or table.get_node("start_time") is None:
            return []
        declared = np.array([table.read_values(name) for name in ("start_time", "stop_time")])
        times = np.maximum(declared - self._first_sample_seconds, 0)
        return [
            Annotation(start, stop - start, "BAD_invalid_time")
            for start, stop in times.T.tolist()
            if start < stop
        ]
