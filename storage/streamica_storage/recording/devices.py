"""Known recording devices, whose files mix signals with counters and auxiliary sensors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    """Regular expressions that identify a device and its channels.

    Attributes
    ----------
    signature : searched in a table's preamble, and in the channel names joined by commas. It must
        match no other file, because a false positive excludes channels
    signal_pattern : matches the names of the signal channels
    unit : of those channels, if the file declares none
    columns_pattern, count_pattern, rate_pattern : extract from the preamble the column names, the
        number of leading signal columns, and the sampling rate
    """

    signature: str
    signal_pattern: str
    unit: str = ""
    columns_pattern: str = ""
    count_pattern: str = ""
    rate_pattern: str = ""


_ELECTRODE_PATTERN = r"[AFTCPOI][A-Za-z]?(\d\d?|[zZ])"
DEVICES = {
    "BioSemi, whose loose electrodes may be anywhere": Device(
        r"^(?!EXG).*,EXG\d\b", r"(?!EXG\d).*"
    ),
    "Emotiv with emokit": Device(r"\bQAF3\b", _ELECTRODE_PATTERN),
    "Emotiv TestBench": Device(
        r"\bRAW_CQ\b|units: ?emotiv",
        _ELECTRODE_PATTERN,
        "µV",
        columns_pattern=r"labels: ?([^,]+)",
        rate_pattern=r"sampling: ?(\d+)",
    ),
    "EmotivPRO": Device(r"\bEEG\.(Counter|RawCq)\b", rf"EEG\.{_ELECTRODE_PATTERN}", "µV"),
    "Muse with Mind Monitor": Device(r"\bRAW_TP9\b", r"RAW_\w+", "µV"),
    "Muse with muselsl": Device(r"TP9,AF7,AF8,TP10,Right AUX", _ELECTRODE_PATTERN, "µV"),
    "OpenBCI": Device(
        r"OpenBCI Raw E[EX]G|\bEXG Channel 0\b",
        r"E[EX]G Channel \d+",
        "µV",
        count_pattern=r"Number of channels = (\d+)",
    ),
    "OpenSignals": Device(
        r"OpenSignals Text File|\bnSeq\b",
        r"A\d|CH\d+|PORT\w+",
        columns_pattern=r'"column": ?\[(.*?)\]',
    ),
    "Unicorn": Device(r"\bValidation Indicator\b", r"EEG ?\d", "µV"),
}


def identify_device(names: Sequence[str], preamble: str = "") -> Device | None:
    texts = ",".join(names), preamble
    return next(
        (
            device
            for device in DEVICES.values()
            if any(re.search(device.signature, text) for text in texts)
        ),
        None,
    )


def extract_header_value(pattern: str, preamble: str) -> str:
    match = re.search(pattern, preamble) if pattern else None
    return match[1] if match else ""
