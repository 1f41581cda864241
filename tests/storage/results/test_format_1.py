"""Files whose reading has changed since release 0.1.0 still match its fingerprints."""

import struct

import numpy as np
import pytest

from streamica_storage.formats.dispatch import open_recording
from streamica_storage.results import format_1
from streamica_storage.results.metadata import ResultMetadata

VALUES = np.arange(1200).reshape(400, 3) ** 2 % 97 - 48


def write_table(directory):
    rows = [f"{n // 4 / 25:.2f},{a},{b},{c}" for n, (a, b, c) in enumerate(VALUES)]
    rows.insert(200, "2.00,,,,blink")
    (directory / "a.csv").write_text(
        "\n".join(["time,abd1,uni_abd2,RR [ms],note", *rows, ""]), newline=""
    )
    return directory / "a.csv"


def write_wav(directory):
    layout = struct.pack("<IHHIIHH", 16, 1, 3, 8000, 48_000, 6, 16)
    head = (
        b"RIFF" + struct.pack("<I", 636) + b"WAVEfmt " + layout + b"data" + struct.pack("<I", 600)
    )
    (directory / "a.wav").write_bytes(head + VALUES.astype("<i2").tobytes())
    return directory / "a.wav"


def write_bids_tree(directory):
    (eeg := directory / "sub-1/eeg").mkdir(parents=True)
    VALUES.astype("<i2").tofile(eeg / "sub-1_eeg.eeg")
    header = [
        *("Brain Vision Data Exchange Header File Version 1.0", "[Common Infos]"),
        *("DataFile=sub-1_eeg.eeg", "DataFormat=BINARY", "DataOrientation=MULTIPLEXED"),
        *("NumberOfChannels=3", "SamplingInterval=4000", "[Binary Infos]", "BinaryFormat=INT_16"),
        *("[Channel Infos]", "Ch1=Cz,,1,uV", "Ch2=Fz,,1,uV", "Ch3=VEO,,1,uV"),
    ]
    (eeg / "sub-1_eeg.vhdr").write_text("\n".join(header))
    (eeg / "sub-1_events.tsv").write_text("onset\tduration\ttrial_type\n0.5\t0.5\tBAD_move\n")
    (directory / "channels.tsv").write_text("name\ttype\tstatus\nCz\tEEG\tbad\n")
    return eeg / "sub-1_eeg.vhdr"


class Format1Result:
    """A result of format 1 that recalls no types, so that all are searched for."""

    def __init__(self, n_samples, fingerprint):
        self.channel = self.channel_type = self.omitted_channel = self.omitted_reason = np.array([])
        self.metadata = ResultMetadata(
            format_version=1, run="", n_samples=n_samples, fingerprint=fingerprint
        )


@pytest.mark.parametrize(
    ("write", "shape", "fingerprint"),
    [
        (write_table, (2, 401), "f5969e0b730092619d22186c28b26aad"),
        (write_wav, (3, 100), "f9e59c92a4148fe1338892c5447ee0ae"),
        (write_bids_tree, (3, 400), "60f923197cd3e5eb8a3b49dafa9eb766"),
    ],
)
def test_format_1_input_is_recognized_and_read_as_released(tmp_path, write, shape, fingerprint):
    file = open_recording(write(tmp_path))

    fitted = format_1.get_legacy_view(file)

    assert fitted.read(0, fitted.n_samples).shape == shape
    assert format_1.matches_input(Format1Result(shape[1], fingerprint), [file])
    assert not format_1.matches_input(Format1Result(shape[1], fingerprint[::-1]), [file])
