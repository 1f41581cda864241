"""A plain table: one row of names, then the time in seconds and a column for each channel."""

import csv
from functools import partial
from pathlib import Path

import numpy as np

from streamica_storage.formats.stream import Stream, write_json_sidecar
from streamica_storage.formats.table.tsv import escape_cell_text
from streamica_storage.recording import Samples, choose_chunk_length, split_range


def write(stream: Stream, path: Path) -> list[str]:
    recording = stream.recording
    names = [escape_cell_text(channel.name) for channel in recording.channels]
    if recording.sampling_rate:
        names.insert(0, "time")
    # A number takes about eight times the memory on its way to text.
    intervals = split_range(recording.n_samples, choose_chunk_length(8 * len(names)))
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL).writerow(names)
        file.writelines(
            stream.map_chunks(partial(_format_lines, recording.sampling_rate), intervals)
        )
    write_json_sidecar(recording, path)
    return []


def _format_lines(sampling_rate: float | None, values: Samples, start: int) -> str:
    n_channels, length = values.shape
    cells = ["%.9g" if values.dtype == np.float32 else "%r"] * n_channels
    if sampling_rate:
        cells = ["%r", *cells]
        values = np.vstack([np.arange(start, start + length) / sampling_rate, values])
    text: str = (",".join(cells) + "\n") * length % tuple(values.T.ravel().tolist())
    return text
