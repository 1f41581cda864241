"""TSV output in which users' text cannot run as a spreadsheet formula."""

import csv
import io
from collections.abc import Iterable, Sequence


def escape_cell_text(text: str) -> str:
    """Collapse whitespace, and quote a text that a spreadsheet would run as a formula."""
    text = " ".join(text.split())
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def encode_tsv(rows: Iterable[Sequence[object]]) -> bytes:
    """Encode a table in the BIDS dialect, with ``n/a`` for an empty cell."""
    file = io.StringIO()
    csv.writer(file, delimiter="\t", lineterminator="\n").writerows(
        map(_format_cell, row) for row in rows
    )
    return file.getvalue().encode(errors="replace")


def _format_cell(value: object) -> object:
    if isinstance(value, str):
        return escape_cell_text(value) or "n/a"
    return "n/a" if value is None else value
