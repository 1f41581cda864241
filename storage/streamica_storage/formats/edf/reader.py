"""EDF, EDF+ and BDF, with voltages in volts as MNE gives them."""

from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from streamica_storage.files import locations
from streamica_storage.formats.edf import events
from streamica_storage.formats.edf import layout as edf
from streamica_storage.formats.reading import (
    InvalidInputError,
    create_shrinkage_error,
    describe_truncation,
    translate_read_errors,
    upsample_by_hold,
)
from streamica_storage.recording import Channel, Recording, Samples, SourceFile, fingerprint
from streamica_storage.recording.channel_types import VOLTS_PER_UNIT, infer_channel_types
from streamica_storage.recording.discontinuities import add_discontinuities
from streamica_storage.recording.gap_insertion import RetimedReader


@dataclass(frozen=True, eq=False)
class EdfReader:
    """Reads all signals at the highest rate. A slower signal is upsampled by zero-order hold."""

    location: str
    header: edf.Header
    samples_per_record: int

    def read(self, start: int, stop: int) -> Samples:
        values = self._read_records(
            start // self.samples_per_record, -(-stop // self.samples_per_record)
        )
        return values[:, start % self.samples_per_record :][:, : stop - start]

    def _allocate_samples(self, n_samples: int) -> Samples:
        signals = [signal for signal in self.header.signals if not signal.is_annotations]
        # Far from zero, float32 is too coarse even for 16 bits.
        needs_float64 = self.header.bytes_per_sample > 2 or any(
            abs(signal.offset / signal.gain) > 2**20 for signal in signals
        )
        return np.empty((len(signals), n_samples), "f8" if needs_float64 else "f4")

    def _read_records(self, first: int, last: int) -> Samples:
        header = self.header
        (fs, path) = locations.get_filesystem(self.location)
        begin, end = (
            header.header_bytes + record * header.record_bytes for record in (first, last)
        )
        with translate_read_errors(self.location):
            data = fs.cat_file(path, start=begin, end=end)
        if len(data) < end - begin:
            raise create_shrinkage_error(self.location)
        digital = edf.decode_samples(data, header.bytes_per_sample).reshape(last - first, -1)
        samples = self._allocate_samples((last - first) * self.samples_per_record)
        for row, (signal, columns) in zip(
            samples, header.get_signal_columns(annotations=False), strict=True
        ):
            values = digital[:, columns] * signal.gain
            values += signal.offset
            volts = VOLTS_PER_UNIT.get(signal.unit, 1.0)
            np.multiply(
                upsample_by_hold(values, self.samples_per_record),
                volts,
                out=row.reshape(-1, self.samples_per_record),
            )
        return samples


def open_file(location: str, variable: str | None) -> Recording:
    fs, path = locations.get_filesystem(location)
    with fs.open(path) as file:
        header = edf.read_header(file)
        signals = [signal for signal, _ in header.get_signal_columns(annotations=False)]
        if not signals or header.record_seconds <= 0:
            raise InvalidInputError(
                "holds annotations but no signals. Give the recording that they describe."
            )
        entry = getattr(file, "details", None) or fs.info(path)
        n_stored_records = (entry["size"] - header.header_bytes) // header.record_bytes
        # A recorder that is stopped by force leaves the count of records at -1 or 0.
        n_records = (
            min(n_stored_records, header.n_records) if header.n_records > 0 else n_stored_records
        )
        if n_records < 1:
            raise InvalidInputError("ends before its first record. Restore it from a copy.")
        onsets, annotations, restarts = events.scan_records(file, header, n_records)
    samples_per_record = max(signal.samples_per_record for signal in signals)
    sampling_rate = float(f"{samples_per_record / header.record_seconds:.12g}")
    start_time = header.start_time and header.start_time + timedelta(seconds=onsets[0])
    annotations = [
        replace(annotation, onset=annotation.onset - float(onsets[0])) for annotation in annotations
    ]
    channels = infer_channel_types(
        [_create_channel(signal, samples_per_record, sampling_rate) for signal in signals]
    )
    recording = Recording(
        name="",
        channels=tuple(map(_restore_type_and_bad_flag, channels, signals, strict=True)),
        source_files=(
            SourceFile("", 0, n_records * samples_per_record, start_time, native_header=header),
        ),
        sampling_rate=sampling_rate,
        reader=EdfReader(location, header, samples_per_record),
        **fingerprint.identify_listing(fs, {path: entry}),
        annotations=tuple(events.decode_annotation(annotation, None) for annotation in annotations),
        chunk_samples=samples_per_record,
        warnings=describe_truncation(
            n_records * samples_per_record, header.n_records * samples_per_record
        ),
    )
    gaps = _count_missing_samples(onsets, samples_per_record, sampling_rate)
    gap_records = np.flatnonzero(gaps)
    discontinuities = [round(record * samples_per_record) for record in restarts]
    # Record onsets that contradict this are marked as discontinuities, without gaps.
    if header.is_continuous:
        discontinuities += (
            ((gap_records + 1) * samples_per_record).tolist()
            if 2 * len(gap_records) < n_records
            else []
        )
    elif (gaps < 0).any():
        raise InvalidInputError(
            "has records that overlap in time. Export it again from the recorder."
        )
    elif len(gap_records):
        gap_starts = (gap_records + 1) * samples_per_record
        reader = RetimedReader.from_gaps(
            recording.reader, recording.n_samples, gap_starts, gaps[gap_records]
        )
        recording = reader.apply_to(recording)
        discontinuities = []
    annotations = [events.decode_annotation(annotation, "cp1252") for annotation in annotations]
    annotations = events.merge_channel_annotations(
        annotations, [signal.label for signal in signals]
    )
    return recording.apply_revision(
        annotations=add_discontinuities(annotations, discontinuities, sampling_rate)
    )


def _create_channel(
    signal: edf.SignalHeader, samples_per_record: int, sampling_rate: float
) -> Channel:
    is_voltage = signal.unit in VOLTS_PER_UNIT
    return Channel(
        name=signal.label,
        channel_type="eeg" if is_voltage else "signal",
        unit="V" if is_voltage else signal.unit,
        sampling_rate=sampling_rate * signal.samples_per_record / samples_per_record
        if signal.samples_per_record < samples_per_record
        else None,
        quantization_step=abs(signal.gain) * VOLTS_PER_UNIT.get(signal.unit, 1.0),
    )


def _restore_type_and_bad_flag(channel: Channel, signal: edf.SignalHeader) -> Channel:
    match = edf.TRANSDUCER_PATTERN.fullmatch(signal.transducer)
    return replace(channel, channel_type=match[1], is_bad=bool(match[2])) if match else channel


def _count_missing_samples(
    onsets: NDArray[np.float64], samples_per_record: int, sampling_rate: float
) -> NDArray[np.int64]:
    """Return how many samples are missing after each record."""
    gaps = np.rint(np.diff(onsets) * sampling_rate - samples_per_record).astype(np.int64)
    # Onsets are rounded decimals, often to a millisecond: less than that is no gap.
    gaps[abs(gaps) <= 1e-3 * sampling_rate] = 0
    return gaps
