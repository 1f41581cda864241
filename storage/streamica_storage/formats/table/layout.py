"""Detection of a text table's dialect, column names, units and first data row."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mode
from unicodedata import normalize

from streamica_storage.formats.reading import InvalidInputError
from streamica_storage.recording.channel_types import VOLTS_PER_UNIT
from streamica_storage.recording.timing import SECONDS_PER_UNIT

MISSING_VALUE_TEXTS = frozenset(
    spelling
    for word in (
        "",
        "-",
        "--",
        "–",
        "—",
        ".",
        "?",
        "NA",
        "N/A",
        "#N/A",
        "NaN",
        "-nan",
        "null",
        "None",
    )
    for spelling in (word, word.lower(), word.upper())
)
_MAX_COLUMNS = 4096
_COMMENT_PATTERN = re.compile(r"\s*(#(?!N/A)|%|//)+\s*")
_UNITS = {
    *VOLTS_PER_UNIT,
    *SECONDS_PER_UNIT,
    "T",
    "fT",
    "pT",
    "g",
    "Pa",
    "Hz",
    "%",
    "a.u.",
    "au",
    "counts",
    "bpm",
}
_SAMPLING_RATE_PATTERN = re.compile(
    r"\b(?:sampl\w*[ _]?(?:rate|freq\w*)|srate|sfreq|fs(?=\b|[\d.]+ ?k?hz))"
    r"\W*(?:hz\W*|eeg_)?(\d+(?:[.,]\d+)?(?:e\+?\d+)?) ?(k?)",
    re.IGNORECASE,
)
_GROUPED_NUMBER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")
Row = list[str]


@dataclass(frozen=True)
class NumberFormat:
    """The decimal separator, and whether the other separator groups thousands."""

    decimal: str = "."
    is_grouped: bool = False

    def parse_cell(self, cell: str) -> float | None:
        """Return NaN for a missing value, and None for text."""
        cell = cell.strip().strip("'")
        if cell in MISSING_VALUE_TEXTS:
            return float("nan")
        cell = normalize("NFKC", cell).replace("−", "-")
        cell = re.sub(r"(?<=\d)[ '’](?=\d{3}(?!\d))", "", cell)
        if self.is_grouped:
            cell = re.sub(
                r"[.,](?=\d{3}(?!\d))", lambda match: match[0] * (match[0] == self.decimal), cell
            )
        try:
            return None if "_" in cell else float(cell.replace(",", "."))
        except ValueError:
            return None


@dataclass(frozen=True)
class Column:
    """A column's heading, and what the first lines show of its content.

    Attributes
    ----------
    content : ``numbers``, ``text`` or ``nothing``
    fits_float32 : whether float32 represents its numbers exactly
    """

    name: str
    unit: str
    content: str
    fits_float32: bool = False


@dataclass(frozen=True)
class Layout:
    """How the rows are parsed.

    Attributes
    ----------
    separator : a space stands for any run of whitespace
    preamble : the lines before the data
    sampling_rate : as the preamble declares it
    n_extra_cells : how many more cells than `columns` a row may have
    """

    separator: str
    number_format: NumberFormat
    skipped_lines: int
    columns: tuple[Column, ...]
    sampling_rate: float | None
    preamble: str = ""
    n_extra_cells: int = 1


def detect_layout(lines: Sequence[str]) -> Layout:
    data_lines = [
        line for line in lines if re.search(r"\d", line) and not _COMMENT_PATTERN.match(line)
    ]
    body = data_lines[len(data_lines) // 3 :][:100]
    separator = _detect_separator(body)
    rows = [_split_cells(line, separator) for line in body]
    width = mode(map(len, rows)) if rows else 0
    if width > _MAX_COLUMNS:
        raise InvalidInputError(
            f"has lines of {width} values or more, so its axes seem swapped. "
            "Save it with a column for each channel and a row for each sample."
        )
    rows = [row for row in rows if len(row) == width]
    number_format = _detect_number_format(rows)
    contents = [_classify_column(cells, number_format) for cells in zip(*rows, strict=True)]
    if "numbers" not in contents:
        raise InvalidInputError(
            "holds no column of numbers. Give a table with a column for each channel."
        )
    first = _find_first_data_row(lines, separator, contents, number_format)
    names, units = _parse_headings(lines[:first], separator, contents)
    contents += ["nothing"] * (len(names) - width)
    columns = tuple(map(create_column, names, units, contents, strict=True))
    preamble = "".join(lines[:first])
    # A slower sensor may add its values to some rows. A single long row is an error.
    widths = Counter(len(_split_cells(line, separator)) for line in lines[first:][:500])
    max_width = max(width for width in widths if widths[width] > 2 or width == min(widths))
    n_extra_cells = max(max_width - len(columns), 1)
    return Layout(
        separator,
        number_format,
        first,
        columns,
        _parse_sampling_rate(preamble),
        preamble,
        n_extra_cells,
    )


def _parse_sampling_rate(preamble: str) -> float | None:
    """A line with ``Fs 1`` and ``Fs 2`` names channels."""
    lines = (line for line in preamble.split("\n") if len(re.findall(r"(?i)\bfs\W+\d", line)) < 2)
    if not (match := _SAMPLING_RATE_PATTERN.search("\n".join(lines))):
        return None
    is_grouped = re.fullmatch(r"\d\d?,\d\d\d", match[1]) and not match[2]
    return (
        float(match[1].replace(",", "" if is_grouped else ".")) * (1000 if match[2] else 1) or None
    )


def _detect_separator(body: Sequence[str]) -> str:
    sniffer = csv.Sniffer()
    # A comma is a decimal mark wherever one of the others is as regular.
    sniffer.preferred = ["\t", ";", "|", ","]
    unquoted = "".join(re.sub(r'"[^"]*"|\'', "", line[:100_000]) for line in body[:40])
    try:
        separator = sniffer.sniff(unquoted, "".join(sniffer.preferred)).delimiter
    except csv.Error:
        separator = next(
            (
                candidate
                for candidate in sniffer.preferred
                if all(candidate in line for line in body)
            ),
            " ",
        )
    return " " if separator == "," and re.search(r",\d+ +-?\d+,\d+\s", unquoted) else separator


def _split_cells(line: str, separator: str) -> Row:
    line = " ".join(line.split()) if separator == " " else line.rstrip("\n")
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [re.sub(r"^'(.*)'$", r"\1", cell.strip()) for cell in row]


def _detect_number_format(rows: Sequence[Row]) -> NumberFormat:
    cells = [cell for row in rows for cell in row if re.fullmatch(r"[-+−\d.,eE \xa0\u202f]+", cell)]
    for cell in cells:
        if match := re.search(r"\d\.\d{3}(,)\d|\d,\d{3}(\.)\d", cell):
            return NumberFormat(match[1] or match[2], is_grouped=True)
    comma_cells = [cell for cell in cells if "," in cell]
    if comma_cells and all(map(_GROUPED_NUMBER_PATTERN.fullmatch, comma_cells)):
        if any(cell.count(",") > 1 for cell in comma_cells) or any("." in cell for cell in cells):
            return NumberFormat(is_grouped=True)
        if any(
            len({"," in cell for cell in column if cell not in MISSING_VALUE_TEXTS}) > 1
            for column in zip(*rows, strict=True)
        ):
            raise InvalidInputError(
                f"has numbers such as {comma_cells[0]!r}, whose comma may mark decimals or "
                "thousands. "
                "Save it with decimal points and without grouping."
            )
    return NumberFormat("," if comma_cells else ".")


def _classify_column(cells: Sequence[str], number_format: NumberFormat) -> str:
    values = [number_format.parse_cell(cell) for cell in cells if cell not in MISSING_VALUE_TEXTS]
    if not values:
        return "nothing"
    return "text" if 2 * values.count(None) >= len(values) else "numbers"


def _find_first_data_row(
    lines: Sequence[str], separator: str, contents: list[str], number_format: NumberFormat
) -> int:
    """Return the line where three rows, mostly of numbers, first follow one another."""
    indices = [index for index, content in enumerate(contents) if content == "numbers"]
    numeric_lines: list[int] = []
    for line_index, line in enumerate(lines):
        row = _split_cells(line, separator)
        if not any(row) or (numeric_lines and _COMMENT_PATTERN.match(line)):
            continue
        cells = [row[index] for index in indices if index < len(row)]
        values = [
            number_format.parse_cell(cell) for cell in cells if cell not in MISSING_VALUE_TEXTS
        ]
        is_numeric = len(cells) == len(indices) and 2 * values.count(None) <= len(values)
        is_heading = (
            _COMMENT_PATTERN.match(line)
            or _SAMPLING_RATE_PATTERN.search(line)
            or (not numeric_lines and _is_numbering(row))
        )
        numeric_lines = [*numeric_lines, line_index] if is_numeric and not is_heading else []
        if len(numeric_lines) == 3:
            break
    if not numeric_lines:
        raise InvalidInputError(
            "holds no rows of numbers. Give a table with a row for each sample."
        )
    return numeric_lines[0]


def _is_numbering(row: Row) -> bool:
    """Whether the row numbers the columns, as ``0,1,2`` and ``time,1,2,Trigger`` do."""
    integers = [int(cell) for cell in row if cell.isdecimal()]
    names = [cell for cell in row if not cell.isdecimal()]
    if not integers or any(re.fullmatch(r"[-+\d.,eE]+", cell) for cell in names):
        return False
    first = integers[0] if names else 0
    return first <= 1 and integers == list(range(first, first + len(integers)))


def _parse_headings(lines: Sequence[str], separator: str, contents: list[str]) -> tuple[Row, Row]:
    width = len(contents)
    n_numeric = contents.count("numbers")
    plain_rows: list[Row] = []
    comments: list[Row] = []
    for line in lines:
        marker = _COMMENT_PATTERN.match(line)
        row = _split_cells(line[marker.end() :] if marker else line, separator)
        if len(row) == width - 1 and contents[-1] != "nothing" and not marker:
            row = ["", *row]  # R leaves out the heading of its row names.
        has_expected_width = len(row) == width or (
            separator != " " and not marker and len(row) >= width - 1
        )
        if has_expected_width and (2 * sum(map(bool, row)) > n_numeric or _are_units(row)):
            (comments if marker else plain_rows).append(row)
    rows = plain_rows or comments
    units = rows.pop() if len(rows) > 1 and _are_units(rows[-1]) else []
    names = rows[-1] if rows else []
    width = max(width, len(names))
    return names + [""] * (width - len(names)), (units + [""] * width)[:width]


def _are_units(row: Row) -> bool:
    cells = [cell for cell in row if cell not in MISSING_VALUE_TEXTS]
    n_known = sum(cell in _UNITS or cell[0] + cell[-1] in ("()", "[]") for cell in cells)
    return n_known > 0 and (2 * n_known >= len(cells) or len(set(cells)) < len(cells))


def create_column(name: str, unit: str, content: str) -> Column:
    column = Column(name, "" if unit in MISSING_VALUE_TEXTS else unit.strip("()[]"), content)
    unit_match = re.fullmatch(r"(.+?) ?[(\[](.+)[)\]]", name)
    if unit_match and unit_match[2] in _UNITS:
        return replace(column, name=unit_match[1], unit=unit_match[2])
    return column
