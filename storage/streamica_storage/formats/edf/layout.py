"""The layout of EDF, EDF+ and BDF files, which the reader and the writer share.

A file is a header of fixed-width text, then records that hold an equal time of each signal in turn.
Libraries for the format load BDF whole, write only from memory, or close the gaps of EDF+D.
"""

import re
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from typing import IO
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from streamica_storage.recording import Annotation
from streamica_storage.recording.channel_types import VOLTS_PER_UNIT

_SIGNAL_WIDTHS = (16, 80, 8, 8, 8, 8, 8, 80, 8, 32)
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
# A time-stamped annotation list: onset, an optional duration, and texts.
_TAL = re.compile(rb"([+-]\d+\.?\d*)(?:\x15(\d+\.?\d*))?\x14([^\x00]*)")
# The format has no field for a channel type or a bad flag, so they are stored as the transducer.
TRANSDUCER_PATTERN = re.compile(r"type: (\w+)(, marked bad)?")
_ASCII_REPLACEMENTS = str.maketrans({"μ": "u", "°": "deg", "Ω": "Ohm", "ß": "ss", "ø": "o"})


@dataclass(frozen=True)
class SignalHeader:
    label: str
    transducer: str
    unit: str
    physical_min: float
    physical_max: float
    digital_min: int
    digital_max: int
    prefiltering: str
    samples_per_record: int

    @property
    def is_annotations(self) -> bool:
        return self.label in ("EDF Annotations", "BDF Annotations")

    @property
    def gain(self) -> float:
        digital = self.digital_max - self.digital_min
        return ((self.physical_max - self.physical_min) or 1.0) / (digital or 1)

    @property
    def offset(self) -> float:
        return self.physical_min - self.digital_min * self.gain


@dataclass(frozen=True)
class Header:
    """An EDF header, without the patient and recording identification, which are never copied.

    Attributes
    ----------
    bytes_per_sample : 2 for EDF and 3 for BDF
    equipment : the program that made the file; written, and not read
    """

    signals: tuple[SignalHeader, ...]
    bytes_per_sample: int
    record_seconds: float
    n_records: int
    start_time: datetime | None
    is_continuous: bool
    equipment: str = ""

    @property
    def header_bytes(self) -> int:
        return 256 * (len(self.signals) + 1)

    @property
    def record_bytes(self) -> int:
        return self.bytes_per_sample * sum(signal.samples_per_record for signal in self.signals)

    def get_signal_columns(self, *, annotations: bool) -> list[tuple[SignalHeader, slice]]:
        """Return the annotation signals or the others, each with its slice of a record."""
        edges = pairwise(
            accumulate((signal.samples_per_record for signal in self.signals), initial=0)
        )
        pairs = zip(self.signals, edges, strict=True)
        return [
            (signal, slice(*edge)) for signal, edge in pairs if signal.is_annotations == annotations
        ]


def read_header(file: IO[bytes]) -> Header:
    fixed_fields = file.read(256).decode("latin-1")
    if len(fixed_fields) < 256 or not fixed_fields[252:].strip(" \0").isdigit():
        raise ValueError("it does not begin with an EDF header")
    n_signals = int(fixed_fields[252:].strip(" \0"))
    table = file.read(256 * n_signals).decode("latin-1").replace("\0", " ")
    if len(table) < 256 * n_signals:
        raise ValueError("it ends within its header")
    starts = accumulate(_SIGNAL_WIDTHS, initial=0)
    fields = [
        [table[start * n_signals + index * width :][:width].strip() for index in range(n_signals)]
        for start, width in zip(starts, _SIGNAL_WIDTHS, strict=False)
    ]
    width = 3 if fixed_fields[0] == "\xff" else 2
    return Header(
        signals=tuple(
            _unscale_trigger(_parse_signal_header(*index), width)
            for index in zip(*fields, strict=True)
        ),
        bytes_per_sample=width,
        record_seconds=_parse_number(fixed_fields[244:252]),
        n_records=int(_parse_number(fixed_fields[236:244])),
        start_time=_parse_start_time(fixed_fields[88:168], fixed_fields[168:184]),
        is_continuous=fixed_fields[195:197] != "+D",
    )


def _parse_number(text: str) -> float:
    return float(text.strip(" \0").replace(",", "."))


def _parse_signal_header(label: str, transducer: str, unit: str, *rest: str) -> SignalHeader:
    physical_min, physical_max, digital_min, digital_max = map(_parse_number, rest[:4])
    return SignalHeader(
        label,
        transducer,
        unit,
        physical_min,
        physical_max,
        int(digital_min),
        int(digital_max),
        rest[4],
        int(rest[5]),
    )


def is_status(signal: SignalHeader, bytes_per_sample: int) -> bool:
    return bytes_per_sample == 3 and signal.label.lower() == "status"


def _unscale_trigger(signal: SignalHeader, bytes_per_sample: int) -> SignalHeader:
    """Remove the EEG unit and range that recorders often assign to a trigger channel."""
    if is_status(signal, bytes_per_sample):
        signal = replace(signal, physical_min=signal.digital_min, physical_max=signal.digital_max)
    is_trigger = signal.label.lower() in ("status", "trigger") and signal.unit in VOLTS_PER_UNIT
    return replace(signal, unit="") if is_trigger else signal


def _parse_start_time(identification: str, timestamp: str) -> datetime | None:
    if identification.startswith("Startdate X") and timestamp == "01.01.8500.00.00":
        return None
    try:
        day, month, year, hour, minute, second = (
            int(timestamp[i : i + 2]) for i in (0, 3, 6, 8, 11, 14)
        )
        year_match = re.match(r"Startdate \d\d-\w{3}-(\d{4})", identification)
        year = int(year_match[1]) if year_match else year + (1900 if year >= 85 else 2000)
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC)
    except ValueError:
        return None


def encode_header(header: Header) -> bytes:
    time = header.start_time
    family = "EDF" if header.bytes_per_sample == 2 else "BDF"
    date = f"{time.day:02}-{_MONTHS[time.month - 1]}-{time.year:04}" if time else "X"
    fixed_fields: list[tuple[str | float, int]] = [
        ("X X X X", 80),
        (f"Startdate {date} X X {header.equipment.replace(' ', '_') or 'X'}", 80),
        (f"{time:%d.%m.%y%H.%M.%S}" if time else "01.01.8500.00.00", 16),
        (header.header_bytes, 8),
        (f"{family}+{'C' if header.is_continuous else 'D'}", 44),
        (header.n_records, 8),
        (header.record_seconds, 8),
        (len(header.signals), 4),
    ]
    columns = zip(*((*astuple(signal), "") for signal in header.signals), strict=True)
    table = [
        (value, width)
        for column, width in zip(columns, _SIGNAL_WIDTHS, strict=True)
        for value in column
    ]
    cells = (
        (transliterate_to_ascii(value) if isinstance(value, str) else format_number(value))[
            :width
        ].ljust(width)
        for value, width in fixed_fields + table
    )
    return (b"0       " if header.bytes_per_sample == 2 else b"\xffBIOSEMI") + "".join(
        cells
    ).encode()


def transliterate_to_ascii(text: str) -> str:
    """Return the nearest text in printable ASCII, the only characters that a header may hold."""
    letters = re.sub("[\u0300-\u036f]", "", normalize("NFKD", text)).translate(_ASCII_REPLACEMENTS)
    return re.sub("[^ -~]", "_", letters)


def format_number(value: float) -> str:
    """Return the shortest exact text of a number. One read from a header fits its field."""
    positional = np.format_float_positional(float(value), trim="-")
    if len(positional) <= 8:
        return positional
    scientific = np.format_float_scientific(value, trim="-", exp_digits=1).replace("+", "")
    return min(re.sub(r"^(-?)0\.", r"\1.", positional), scientific, key=len)


def decode_samples(data: bytes, bytes_per_sample: int) -> NDArray[np.integer]:
    """Return the little-endian integers in `data`."""
    if bytes_per_sample == 2:
        return np.frombuffer(data, "<i2")
    # Read as overlapping 4-byte words, each sample is the upper three bytes of its word.
    words = np.ndarray(len(data) // 3, "<i4", b"\0" + data, strides=(3,))
    return np.asarray(words >> 8)


def encode_samples(digital: NDArray[np.integer], bytes_per_sample: int) -> NDArray[np.uint8]:
    """Return the bytes of (record, sample) as (record, byte)."""
    if bytes_per_sample == 2:
        return np.ascontiguousarray(digital, "<i2").view(np.uint8)
    words = np.ascontiguousarray(digital, "<i4").view(np.uint8)
    return words.reshape(*digital.shape, 4)[..., :3].reshape(len(digital), 3 * digital.shape[1])


def parse_annotations(data: bytes) -> Iterator[Annotation]:
    """Yield a record's annotations. The first has no text, and tells when the record begins."""
    for onset, duration, texts in _TAL.findall(data):
        for text in texts.split(b"\x14")[:-1] or [b""]:
            yield Annotation(
                float(onset), float(duration or 0), text.decode(errors="surrogateescape")
            )


def encode_annotation(annotation: Annotation) -> bytes:
    onset = np.format_float_positional(annotation.onset, precision=7, trim="-", sign=True)
    duration = np.format_float_positional(annotation.duration, precision=7, trim="-")
    timing = f"{onset}\x15{duration}" if annotation.duration > 0 else onset
    text = re.sub("[\x00\x14\x15]", " ", annotation.text)
    texts = [f"{text}@@{transliterate_to_ascii(name)[:16]}" for name in annotation.channels] or [
        text
    ]
    return "".join(f"{timing}\x14{text}\x14\x00" for text in texts).encode()
