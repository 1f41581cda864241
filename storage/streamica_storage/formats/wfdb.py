"""PhysioNet's WFDB records, in the physical units that their headers state."""

from dataclasses import dataclass
from datetime import UTC
from itertools import accumulate
from pathlib import Path

import numpy as np
import wfdb

from streamica_storage.formats.reading import (
    InvalidInputError,
    create_damage_error,
    describe_truncation,
    find_readable_length,
    require_local_path,
    upsample_by_hold,
)
from streamica_storage.recording import (
    Annotation,
    Channel,
    Recording,
    Samples,
    SourceFile,
    fingerprint,
)
from streamica_storage.recording.channel_types import infer_channel_types
from streamica_storage.recording.discontinuities import add_discontinuities


@dataclass(frozen=True)
class WfdbReader:
    """Reads all signals at the highest rate. A slower signal is upsampled by zero-order hold."""

    header: str
    samples_per_frame: int
    dtype: str

    def read(self, start: int, stop: int) -> Samples:
        first = start // self.samples_per_frame
        last = -(-stop // self.samples_per_frame)
        try:
            record = wfdb.read_record(self.header, layout="expanded", start=first, stop=last)
        except (ValueError, IndexError, RuntimeError) as error:
            raise create_damage_error(self.header, error) from error
        samples = np.empty(
            (len(record.signals.values), last - first, self.samples_per_frame), self.dtype
        )
        for row, signal in zip(samples, record.signals.values, strict=True):
            row[:] = upsample_by_hold(signal.reshape(last - first, -1), self.samples_per_frame)
        return samples.reshape(len(samples), -1)[:, start % self.samples_per_frame :][
            :, : stop - start
        ]


def open_file(location: str, variable: str | None) -> Recording:
    path = Path(require_local_path(location))
    header = wfdb.rdheader(str(path.with_suffix("")), rd_segments=True)
    if not header.n_sig:
        raise InvalidInputError("describes no signals. Give the record that holds them.")
    segments = list(filter(None, getattr(header, "segments", [header])))
    layout = segments[0]
    samples_per_frame = max(layout.samps_per_frame)
    needs_float64 = {"24", "32", "524"} & {fmt for segment in segments for fmt in segment.fmt}
    reader = WfdbReader(str(path), samples_per_frame, "f8" if needs_float64 else "f4")
    sampling_rate = float(header.fs * samples_per_frame)
    names = dict.fromkeys(name for segment in segments for name in segment.file_name if name != "~")
    identity = fingerprint.identify_files([str(path), *(str(path.parent / name) for name in names)])
    declared = (header.sig_len or 0) * samples_per_frame
    # A header need not state the length. No format has fewer than a byte for each sample.
    max_samples = declared or sum((path.parent / name).stat().st_size for name in names)
    n_samples = find_readable_length(reader, max_samples)
    segment_starts = accumulate(
        count * samples_per_frame for count in getattr(header, "seg_len", [])[:-1]
    )
    start_time = header.base_datetime and header.base_datetime.replace(tzinfo=UTC)
    signal_fields = zip(
        layout.sig_name, layout.units, layout.samps_per_frame, layout.adc_gain, strict=True
    )
    channels = [
        Channel(
            name=name or "",
            unit=unit,
            sampling_rate=float(header.fs * count) if count < samples_per_frame else None,
            quantization_step=1 / abs(gain),
        )
        for name, unit, count, gain in signal_fields
    ]
    recording = Recording(
        name="",
        channels=infer_channel_types(channels),
        source_files=(SourceFile("", 0, n_samples, start_time),),
        sampling_rate=sampling_rate,
        reader=reader,
        **identity,
        annotations=_read_annotations(path, header.fs),
        warnings=describe_truncation(n_samples, declared),
    )
    return recording.apply_revision(
        annotations=add_discontinuities(recording.annotations, segment_starts, sampling_rate)
    )


def _read_annotations(path: Path, frame_rate: float) -> tuple[Annotation, ...]:
    """Read the reference annotations, which by custom are in the ``.atr`` file."""
    if not path.with_suffix(".atr").exists():
        return ()
    labels = wfdb.read_annotations(path.with_suffix(""), annotator="atr")
    return tuple(
        Annotation(
            float(sample / (labels.fs or frame_rate)), 0.0, f"{symbol} {aux_note}".strip(" \0")
        )
        for sample, symbol, aux_note in zip(
            labels.sample, labels.symbol, labels.aux_note, strict=True
        )
    )
