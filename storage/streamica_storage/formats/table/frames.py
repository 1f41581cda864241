"""Data frames and Parquet files, with a column for each channel."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from streamica_storage.files import locations
from streamica_storage.formats.arrays.tree import parse_number
from streamica_storage.formats.reading import InvalidInputError, require_orientation
from streamica_storage.formats.table import spool
from streamica_storage.formats.table.layout import Column, Layout, NumberFormat, create_column
from streamica_storage.recording import Recording, split_range
from streamica_storage.recording.timing import SAMPLING_RATE_NAMES


def open_frame(frame: Any) -> Recording:
    """Read a frame of pandas, or one that converts itself, as those of Polars and Arrow do."""
    frame = frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()
    require_orientation(*frame.shape[::-1])
    intervals = split_range(len(frame), spool.CELLS_PER_BATCH // max(frame.shape[1], 1))
    return _read_frames((frame.iloc[start:stop] for start, stop in intervals), None)


def open_file(location: str, variable: str | None) -> Recording:
    from pyarrow.parquet import ParquetFile

    fs, path = locations.get_filesystem(location)
    with fs.open(path) as raw:
        file = ParquetFile(raw, buffer_size=2**16, pre_buffer=False)
        require_orientation(width := file.metadata.num_columns, file.metadata.num_rows)
        batches = file.iter_batches(spool.CELLS_PER_BATCH // max(width, 1), use_threads=False)
        return _read_frames((batch.to_pandas(use_threads=False) for batch in batches), location)


def _read_frames(frames: Iterator[pd.DataFrame], location: str | None) -> Recording:
    if (first := next(frames, None)) is None:
        raise InvalidInputError("has no rows. Give a table with a row for each sample.")
    has_time_index = first.index.nlevels == 1 and (
        first.index.dtype.kind in "fmM" or bool(first.index.name)
    )
    columns = [_describe_column(name, cells) for name, cells in first.items()]
    if has_time_index:
        columns.insert(0, _describe_column(first.index.name or "time", first.index))
    layout = Layout(",", NumberFormat(), 0, tuple(columns), _find_sampling_rate(first.attrs))
    numbered = (_convert_to_numeric(frame, has_time_index) for frame in chain([first], frames))
    return spool.create_recording(numbered, layout, location)


def _find_sampling_rate(attrs: Mapping[Any, Any]) -> float | None:
    return next(filter(None, (parse_number(attrs.get(name)) for name in SAMPLING_RATE_NAMES)), None)


def _describe_column(name: object, cells: Any) -> Column:
    if cells.dtype.kind in "mM":
        return Column(str(name), "s", "numbers")
    column = create_column(str(name), "", "numbers" if cells.dtype.kind in "iufb" else "text")
    return replace(column, fits_float32=cells.dtype in (np.float32, np.int16))


def _convert_to_numeric(frame: pd.DataFrame, has_time_index: bool) -> pd.DataFrame:
    frame = frame.reset_index(drop=not has_time_index, allow_duplicates=True)
    frame.columns = range(frame.shape[1])
    for index, dtype in enumerate(frame.dtypes):
        if not (isinstance(dtype, np.dtype) and dtype.kind in "iuf"):
            frame[index] = _convert_cells(frame[index])
    return frame


def _convert_cells(cells: pd.Series) -> Any:
    """Return dates as Unix time, and durations in seconds."""
    if cells.dtype.kind == "M":
        cells = pd.to_datetime(cells, utc=True) - pd.Timestamp(0, tz="UTC")
    if cells.dtype.kind == "m":
        cells = cells / pd.Timedelta(seconds=1)
    is_numeric = cells.dtype.kind in "iufb"
    return cells.to_numpy(float, na_value=np.nan) if is_numeric else cells.to_numpy(object)
