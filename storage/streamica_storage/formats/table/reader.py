"""CSV and other text tables, with a column for each channel."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

import charset_normalizer
import pandas as pd

from streamica_storage.files import locations
from streamica_storage.formats import json_sidecar
from streamica_storage.formats.reading import InvalidInputError, read_tail
from streamica_storage.formats.table import spool
from streamica_storage.formats.table.layout import MISSING_VALUE_TEXTS, Layout, detect_layout
from streamica_storage.recording import Recording

_HEAD_LINES = 2000
_HEAD_CHARACTERS = 2**20
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def open_file(location: str, variable: str | None) -> Recording:
    n_declared_channels = json_sidecar.read_channel_count(location)
    ends_line = bool({*read_tail(location, 2)} & {*b"\r\n"})
    with _open_text(location) as text:
        layout = detect_layout(
            [f"{line}\n" for line in text.read(_HEAD_CHARACTERS).split("\n")[:_HEAD_LINES]]
        )
        text.seek(0)
        frames = _iter_frames(text, layout)
        recording = spool.create_recording(
            frames, layout, location, n_declared_channels=n_declared_channels, ends_line=ends_line
        )
    if layout.n_extra_cells == 1:
        return recording
    warning = f"has more than {len(layout.columns)} values in some rows. Those beyond are not read."
    return replace(recording, warnings=(*recording.warnings, warning))


@contextmanager
def _open_text(location: str) -> Iterator[IO[str]]:
    fs, path = locations.get_filesystem(location)
    compression = "gzip" if path.lower().endswith(".gz") else None
    with fs.open(path, compression=compression) as file:
        head = file.read(2**14) + file.readline() + file.read(file.tell() % 2)  # Whole characters.
    guess = charset_normalizer.from_bytes(head, cp_isolation=_ENCODINGS, threshold=9)[0]
    encoding = guess.encoding.replace("utf_8", "utf_8_sig")
    with fs.open(path, "r", compression=compression, encoding=encoding, errors="replace") as text:
        yield text


def _iter_frames(text: IO[str], layout: Layout) -> Iterator[pd.DataFrame]:
    for _ in range(layout.skipped_lines):
        text.readline()
    is_whitespace_separated = layout.separator == " "
    width = len(layout.columns) + layout.n_extra_cells
    # Where dots group thousands, pandas would take 1.234 for a fraction.
    grouping = (
        ",.".replace(layout.number_format.decimal, "") if layout.number_format.is_grouped else None
    )
    try:
        yield from pd.read_csv(
            text,
            sep=r"\s+" if is_whitespace_separated else layout.separator,
            comment="#" if is_whitespace_separated else None,
            names=range(width),
            index_col=False,
            decimal=layout.number_format.decimal,
            thousands=grouping,
            na_values=MISSING_VALUE_TEXTS,
            skipinitialspace=True,
            low_memory=False,
            chunksize=spool.CELLS_PER_BATCH // width,
        )
    except pd.errors.ParserError as error:
        cause = str(error).strip().rpartition("error: ")[2]
        raise InvalidInputError(
            f"has a row unlike the others ({cause}, counted from the first row of numbers). "
            "Give each row the same columns."
        ) from error
