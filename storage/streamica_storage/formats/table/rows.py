"""Conversion of a table's cells to numbers, and selection of the rows that are samples."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streamica_storage.formats.reading import InvalidInputError
from streamica_storage.formats.table.layout import Layout

Values = NDArray[np.float64]

_TIME_OF_DAY_PATTERN = r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)"


@dataclass(frozen=True)
class Rows:
    """A (row, column) array of numbers, and the event texts of some of those rows."""

    numbers: Values
    event_texts: list[tuple[int, str]]


@dataclass
class CellParser:
    """Converts data frames to numbers, and counts the cells that held text instead."""

    layout: Layout
    n_rows: int = 0
    n_text_cells: int = 0
    first_text_cell: str = ""

    def parse_column(self, frame: pd.DataFrame, index: int) -> Values:
        """Return a column's numbers, with NaN for missing values and -inf for text."""
        cells = frame[index]
        if self.layout.columns[index].content == "text":
            return np.where(
                np.isnan(seconds := _parse_times_of_day(cells)) & cells.notna(), -np.inf, seconds
            )
        if cells.dtype.kind in "iuf":
            return np.where(np.isinf(values := cells.to_numpy(float)), np.nan, values)
        codes, texts = pd.factorize(cells)
        parsed = (self.layout.number_format.parse_cell(str(text)) for text in texts)
        # An absent cell has the code -1, and so takes the last value.
        values = np.array([*(-np.inf if value is None else value for value in parsed), np.nan])
        return np.asarray(values[codes], float)

    def parse_rows(
        self, frame: pd.DataFrame, index_columns: list[int], channel_columns: list[int]
    ) -> Rows:
        """Return the rows that are samples or events, not comments, totals or a repeated header."""
        table = np.array(
            [self.parse_column(frame, index) for index in (*index_columns, *channel_columns)]
        )
        is_text = table == -np.inf
        is_blank = ~np.isfinite(table).any(axis=0)
        has_text_index = is_text[: len(index_columns)].any(axis=0)
        is_retained = ~(has_text_index | (is_blank & (is_text.any(axis=0) | bool(index_columns))))
        for index, text_cells in zip(
            channel_columns, is_text[len(index_columns) :] & is_retained, strict=True
        ):
            if text_cells.any() and self.layout.columns[index].content == "numbers":
                row = int(text_cells.argmax())
                description = f"{frame[index].iloc[row]!r:.40} in row {self.n_rows + row + 1}"
                self.first_text_cell = (
                    self.first_text_cell or f"{description} of column {index + 1}"
                )
                self.n_text_cells += int(text_cells.sum())
        self.n_rows += len(frame)
        table[is_text] = np.nan
        return Rows(
            table.T if is_retained.all() else table.T[is_retained],
            self._extract_event_texts(frame, is_retained),
        )

    def _extract_event_texts(
        self, frame: pd.DataFrame, is_retained: NDArray[np.bool_]
    ) -> list[tuple[int, str]]:
        """A column of text that is mostly empty marks events."""
        texts: list[tuple[int, str]] = []
        for index, column in enumerate(self.layout.columns):
            if column.content != "numbers" and frame[index].dtype.kind == "O":
                cells = frame[index][is_retained].reset_index(drop=True).dropna()
                if 2 * len(cells) < is_retained.sum():
                    texts += [
                        (row, " ".join(str(cell).strip("\0").split()))
                        for row, cell in cells.items()
                    ]
        return texts

    def get_warnings(self) -> list[str]:
        if self.n_text_cells > max(self.n_rows // 20, 1):
            raise InvalidInputError(
                f"has text in {self.n_text_cells} cells among its numbers, "
                f"first {self.first_text_cell}. "
                "Write plain numbers, and leave missing values empty."
            )
        message = f"has text among its numbers, read as missing: {self.first_text_cell}"
        message += f", and {self.n_text_cells - 1} more." if self.n_text_cells > 1 else "."
        return [message] if self.n_text_cells else []


def _parse_times_of_day(cells: pd.Series) -> Values:
    """Return the seconds since midnight in texts such as ``2024-05-01 12:00:53.329``."""
    fields = cells.astype(str).str.extract(_TIME_OF_DAY_PATTERN)
    hours, minutes, seconds = (
        fields[group].str.replace(",", ".").astype(float) for group in range(3)
    )
    return np.asarray(3600 * hours.fillna(0) + 60 * minutes + seconds, float)
