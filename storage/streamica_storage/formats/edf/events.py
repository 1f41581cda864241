"""The record onsets, annotations and recording restarts in EDF and BDF data records."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO

import numpy as np
from numpy.typing import NDArray

from streamica_storage.formats.edf import layout as edf
from streamica_storage.recording import Annotation, split_range

# The lowest bit of this byte of BioSemi's status rises when saving resumes.
_NEW_EPOCH_BYTE = 2


def scan_records(
    file: IO[bytes], header: edf.Header, n_records: int
) -> tuple[NDArray[np.float64], list[Annotation], list[float]]:
    """Return each record's onset, all annotations, and the restarts in units of records."""
    onsets = np.arange(n_records, dtype=np.float64) * header.record_seconds
    annotations = []
    annotation_columns = [columns for _, columns in header.get_signal_columns(annotations=True)]
    status_columns = [
        columns
        for signal, columns in header.get_signal_columns(annotations=False)
        if edf.is_status(signal, header.bytes_per_sample)
    ]
    restarts = []
    epoch_bit = np.ones(1, np.uint8)
    for first, records in _iter_record_batches(
        file, header, n_records if annotation_columns or status_columns else 0
    ):
        for record, text in enumerate(
            np.hstack([records[:, columns] for columns in annotation_columns])
            if annotation_columns
            else (),
            first,
        ):
            parsed = list(edf.parse_annotations(text.tobytes().rstrip(b"\0")))
            if parsed:
                onsets[record] = parsed[0].onset
            annotations += [annotation for annotation in parsed if annotation.text]
        for columns in status_columns[:1]:
            epoch_bit = np.r_[epoch_bit[-1], records[:, columns, _NEW_EPOCH_BYTE].ravel() & 1]
            rises = np.flatnonzero(epoch_bit[1:] > epoch_bit[:-1]) / (columns.stop - columns.start)
            restarts += (first + rises).tolist()
    # Other makers use all 24 bits for their codes.
    return onsets, annotations, restarts if 2 * len(restarts) < n_records else []


def _iter_record_batches(
    file: IO[bytes], header: edf.Header, n_records: int
) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Yield batches of records as (record, sample, byte), each with the index of its first."""
    file.seek(header.header_bytes)
    for first, last in split_range(n_records, max(2**22 // header.record_bytes, 1)):
        content = np.frombuffer(file.read((last - first) * header.record_bytes), np.uint8)
        yield first, content.reshape(last - first, -1, header.bytes_per_sample)


def decode_annotation(annotation: Annotation, fallback: str | None) -> Annotation:
    """Decode a text as UTF-8, else in the `fallback` encoding, else with replacement characters."""
    content = annotation.text.encode(errors="surrogateescape")
    text = content.decode(errors="replace")
    if fallback and text.encode() != content:
        text = content.decode(fallback, errors="replace")
    return replace(annotation, text=text)


def merge_channel_annotations(
    annotations: Sequence[Annotation], names: Sequence[str]
) -> list[Annotation]:
    """Merge the ``text@@channel`` annotations that MNE writes once for each channel."""
    merged: list[Annotation] = []
    for annotation in annotations:
        text, separator, name = annotation.text.rpartition("@@")
        if separator and name in names:
            annotation = replace(annotation, text=text, channels=(name,))
            if (
                merged
                and merged[-1].channels
                and replace(merged[-1], channels=(name,)) == annotation
            ):
                annotation = replace(annotation, channels=(*merged.pop().channels, name))
        merged.append(annotation)
    return merged
