"""Text tables and data frames, as people and devices save them."""

import gc
import gzip
import tempfile
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamica_storage.errors import UnreadableRecordingError
from streamica_storage.formats.dispatch import open_recording
from streamica_storage.formats.staging import stage_recording
from streamica_storage.formats.table import spool
from streamica_storage.recording.channels import select_channels

VALUES = np.random.default_rng(0).normal(0, 2000, (3, 300)).round(2)
NAMES = ["Fp1", "Cz", "O2"]


def create_lines(separator=",", number="{:.2f}".format, timestamp=lambda n: f"{n / 250:.3f}"):
    rows = [[timestamp(n), *map(number, row)] for n, row in enumerate(VALUES.T)]
    return [separator.join(row) for row in [["time", *NAMES], *rows]]


def open_table(tmp_path, rows, encoding="utf-8", end="\n", **options):
    path = tmp_path / "table.csv"
    path.write_bytes("".join(row + end for row in rows).encode(encoding))
    return open_recording(path, **options)


def read_all(recording):
    return recording.read(0, recording.n_samples)


def get_names(recording):
    return [channel.name for channel in recording.channels]


def use_decimal_comma(text):
    return text.translate(str.maketrans(".,", ",."))


SPELLINGS = {
    "plain": create_lines(),
    "tabs": create_lines("\t"),
    "bars": create_lines("|"),
    "spaces after commas": create_lines(", "),
    "aligned columns": create_lines(" ", "{:12.2f}".format),
    "decimal commas": [use_decimal_comma(line) for line in create_lines(";")],
    "decimal commas between spaces": [use_decimal_comma(line) for line in create_lines(" ")],
    "quoted decimal commas": create_lines(",", lambda x: use_decimal_comma(f'"{x:.2f}"')),
    "grouped thousands": create_lines("\t", "{:,.2f}".format),
    "grouped thousands with decimal commas": [
        use_decimal_comma(line) for line in create_lines(";", "{:,.2f}".format)
    ],
    "exponents": create_lines(",", "{:.8E}".format),
    "true minus signs": [line.replace("-", "−") for line in create_lines()],
    "trailing separators": [line + ";" for line in create_lines(";")],
    "titles": ["Subject 7, run 2", "2024,,,", "", *create_lines()],
    "comments": [
        "# one, two",
        "% three",
        *create_lines()[:50],
        "# paused",
        *create_lines()[50:],
        "# end",
    ],
    "commented header": ["# " + create_lines()[0], *create_lines()[1:]],
    "blank rows": [*create_lines()[:9], "", ",,,", *create_lines()[9:], ",,,", ""],
    "totals": [*create_lines(), "Total,1,2,3"],
    "repeated header": [*create_lines()[:100], create_lines()[0], *create_lines()[100:]],
    "text column": [
        f'{line},"a, ""b""\nc"' if n == 200 else line + ",x"
        for n, line in enumerate(create_lines())
    ],
    "row names of R": [f'"{n}",{line}' if n else line for n, line in enumerate(create_lines())],
    "wrapping counter": [f"{line},{n % 64 if n else 'n'}" for n, line in enumerate(create_lines())],
    "unix milliseconds": create_lines(timestamp=lambda n: str(1_700_000_000_000 + 4 * n)),
    "past midnight": create_lines(
        timestamp=lambda n: f"{pd.Timestamp(2024, 5, 1) + pd.Timedelta(4 * n - 400, 'ms')}"
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_table_any_dialect_reads_the_same(tmp_path, spelling):
    recording = open_table(tmp_path, SPELLINGS[spelling])

    assert (get_names(recording), recording.sampling_rate, recording.warnings) == (NAMES, 250, ())
    np.testing.assert_allclose(read_all(recording), VALUES)


@pytest.mark.parametrize("end", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_table_unit_row_is_read_in_any_encoding(tmp_path, encoding, end):
    header, *rows = create_lines()
    recording = open_table(tmp_path, [header, "s,µV,µV,µV", *rows], encoding, end)

    assert [
        (channel.name, channel.unit, channel.quantization_step) for channel in recording.channels
    ] == [(n, "µV", 0.01) for n in NAMES]
    np.testing.assert_allclose(read_all(recording), VALUES)


def test_table_gzipped_with_units_in_names_is_read(tmp_path):
    rows = [
        "Time (ms),Fp1 (uV),Cz [mV],O2 (left)",
        *create_lines(timestamp=lambda n: str(4 * n))[1:],
    ]
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress("\n".join(rows).encode()))

    recording = open_recording(tmp_path / "a.csv.gz")

    described = [(channel.name, channel.unit) for channel in recording.channels]
    assert described == [("Fp1", "uV"), ("Cz", "mV"), ("O2 (left)", "")]
    assert (recording.sampling_rate, recording.n_samples) == (250, 300)


@pytest.mark.parametrize("index", [True, False])
def test_table_from_pandas_without_names_is_read(tmp_path, index):
    with_gap = np.where(np.arange(300) == 7, np.nan, VALUES)
    pd.DataFrame(with_gap.T).to_csv(tmp_path / "a.csv", index=index)

    np.testing.assert_allclose(read_all(open_recording(tmp_path / "a.csv")), with_gap)


def test_table_from_numpy_is_read(tmp_path):
    np.savetxt(tmp_path / "a.txt", VALUES.T, header="sampling rate: 0.5 kHz")

    recording = open_recording(tmp_path / "a.txt")

    assert (get_names(recording), recording.sampling_rate) == (["0", "1", "2"], 500)
    np.testing.assert_allclose(read_all(recording), VALUES)


@pytest.mark.parametrize("row", [0, 2, 150])
@pytest.mark.parametrize(("cell", "warned"), [("", False), ("-", False), ("#DIV/0!", True)])
def test_table_non_numeric_cell_is_missing(tmp_path, row, cell, warned):
    rows = create_lines()
    rows[row + 1] = rows[row + 1].replace(f"{VALUES[1, row]:.2f}", cell)

    recording = open_table(tmp_path, rows)

    assert get_names(recording) == NAMES
    assert np.argwhere(np.isnan(read_all(recording))).tolist() == [[1, row]]
    assert any(cell in warning for warning in recording.warnings) == warned


def test_table_rows_missing_from_clock_are_gaps(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "CELLS_PER_BATCH", 1000)
    rows = create_lines()

    recording = open_table(tmp_path, rows[:51] + rows[54:204] + rows[224:])

    expected = VALUES.copy()
    expected[:, 50:53] = expected[:, 203:223] = np.nan
    np.testing.assert_allclose(read_all(recording), expected)
    assert "lacks 23 rows" in recording.warnings[0]


def test_table_clock_reset_opens_no_gap(tmp_path):
    recording = open_table(
        tmp_path, create_lines(timestamp=lambda n: f"{n / 250 + 3e7 * (n > 280):.3f}")
    )

    assert (recording.n_samples, recording.sampling_rate) == (300, 250)
    assert "end to end" in recording.warnings[0]


@given(rate=st.sampled_from([128, 250, 256, 500]), jitter=st.sampled_from([0, 0.2]))
def test_table_rounded_timestamps_give_round_rate(tmp_path_factory, rate, jitter):
    noise = np.random.default_rng(1).uniform(-jitter, jitter, 300)
    rows = create_lines(timestamp=lambda n: f"{1.7e9 + (n + noise[n] * (n > 0)) / rate:.4f}")

    recording = open_table(tmp_path_factory.mktemp("t"), rows)

    assert (recording.sampling_rate, recording.n_samples) == (rate, 300)
    assert recording.start_time == datetime.fromtimestamp(1.7e9, UTC)


@pytest.mark.parametrize(
    ("date", "day"),
    [("2024/05/01", 1), ("13.05.2024", 13), ("1 May 2024", 1), ("01/05/2024", None), ("", None)],
)
def test_table_date_gives_start_unless_ambiguous(tmp_path, date, day):
    recording = open_table(
        tmp_path, create_lines(timestamp=lambda n: f"{date} 12:00:{n / 250:06.3f}")
    )

    assert recording.start_time == (day and datetime(2024, 5, day, 12, tzinfo=UTC))


def test_table_clock_of_unknown_unit_gives_no_rate(tmp_path):
    assert open_table(tmp_path, create_lines(timestamp=lambda n: str(4 * n))).sampling_rate is None


def test_table_truncated_last_line_is_dropped_with_warning(tmp_path):
    (tmp_path / "a.csv").write_text("\n".join(create_lines()).rpartition(",")[0][:-2])

    recording = open_recording(tmp_path / "a.csv")

    np.testing.assert_allclose(read_all(recording), VALUES[:, :-1])
    assert "cut short" in recording.warnings[0]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["name,town", "Ada,Leeds"], "no column of numbers"),
        (create_lines()[:1], "no column of numbers"),
        ([create_lines()[0], *create_lines()[:0:-1]], "latest row first"),
        (create_lines("\t", "{:,.0f}".format, str), "decimals or thousands"),
        (create_lines(",", lambda x: f"({-x})" if x < -2000 else str(x)), "text in"),
        ([",".join(["1.5"] * 5000)] * 4, "swapped"),
        ([*create_lines()[:150], "1,2,3,4,5,6,7", *create_lines()[150:]], "fields"),
    ],
)
def test_table_refusal_leaves_no_temporary_file(tmp_path, monkeypatch, rows, cause):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    with pytest.raises(UnreadableRecordingError, match=rf"table\.csv.*{cause}"):
        open_table(tmp_path, rows)

    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_table_parsed_copy_is_removed_and_staged_copy_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with stage_recording(open_table(tmp_path, create_lines()), str(tmp_path / "scratch")) as copy:
        pass
    gc.collect()

    assert {path.name for path in tmp_path.iterdir()} == {"table.csv", "scratch"}
    np.testing.assert_allclose(read_all(copy), VALUES)


@pytest.mark.parametrize(
    ("file", "n_fitted", "n_samples", "rate"),
    [
        ("fetal_ecg/a01.csv", 4, 60_000, 1000),
        ("fetal_ecg/foetal_ecg.dat", 8, 2500, 250),
        ("formats/OpenBCI_GUI-v6-blinks-jawClench-alpha.txt", 8, 22_490, 250),
        ("formats/muselsl_subjecta-concentrating-1.csv", 4, 15_192, 256),
        ("formats/emotiv_emokit_blink.csv", 14, 10_046, pytest.approx(10_046 / 68.39, rel=0.01)),
    ],
)
def test_table_device_exports_are_recognized(recordings, file, n_fitted, n_samples, rate):
    recording = open_recording(recordings / file)

    actual = (
        len(select_channels(recording).separated_indices),
        recording.n_samples,
        recording.sampling_rate,
    )
    assert actual == (n_fitted, n_samples, rate)


@pytest.mark.parametrize(
    ("title", "header", "rate"),
    [
        ("", "FS1,FS2,FS3", None),
        ("", "Fs 1,Fs 2,Fs 3", None),
        ("# fs = 500", "a,b,c", 500),
        ("run 2, Fs 200", "a,b,c", 200),
        ("Sampling rate: 1,000 Hz", "a,b,c", 1000),
        ("run 3, srate 2.5 kHz", "a,b,c", 2500),
    ],
)
def test_table_rate_is_read_from_title_not_column_name(tmp_path, title, header, rate):
    recording = open_table(
        tmp_path, [title, header, *(x.partition(",")[2] for x in create_lines()[1:])]
    )

    assert (recording.sampling_rate, get_names(recording)) == (rate, header.split(","))


@pytest.mark.parametrize("name", ["RR [ms]", "transit time"])
def test_table_measured_duration_is_a_channel(tmp_path, name):
    recording = open_table(tmp_path, [f"time,a,b,{name}", *create_lines()[1:]])

    np.testing.assert_allclose(read_all(recording), VALUES)
    assert get_names(recording.legacy_view) == ["a", "b"]


ROW = np.arange(300)
SLOW = np.random.default_rng(1).normal(size=(3, 30)).repeat(10, axis=1)
UNIX = 1_614_679_200 + ROW / 250
DEVICES = {
    "OpenBCI 4": (
        ["%OpenBCI Raw EEG Data", "%Number of channels = 3", "%Sample Rate = 250.0 Hz"],
        [ROW % 256, *VALUES, *VALUES[:, ::-1], 1000 * UNIX],
    ),
    "BrainFlow": ([], [2 * ROW % 256, *VALUES, *SLOW, SLOW[0] * (ROW % 10 == 0), UNIX]),
    "Emotiv": (
        ["title:a, sampling:250, labels:COUNTER AF3 T7 Pz RAW_CQ GYROX, units:emotiv"],
        [ROW % 128, *VALUES, *VALUES[:2, ::-1]],
    ),
    "EmotivPRO": (
        ["title:a, sampling rate:eeg_250;mot_32", "EEG.Counter,EEG.AF3,EEG.T7,EEG.Pz,PM.Focus"],
        [ROW % 128, *VALUES, VALUES[0, ::-1]],
    ),
    "OpenSignals": (
        [
            "# OpenSignals Text File Format",
            '# {"a": {"column": ["nSeq", "I1", "I2", "A1", "A2", "A3"], "sampling rate": 250}}',
        ],
        [ROW % 16, *(VALUES[:2] > 0), *VALUES],
    ),
}


@pytest.mark.parametrize("device", DEVICES)
def test_table_device_export_separates_only_signals(tmp_path, device):
    title, columns = DEVICES[device]
    rows = [",".join(f"{x:.4f}" for x in row) for row in np.transpose(columns)]

    recording = open_table(tmp_path, [*title, *rows])

    assert recording.sampling_rate == 250
    np.testing.assert_allclose(
        read_all(recording)[list(select_channels(recording).separated_indices)], VALUES
    )


def test_table_event_row_is_not_a_sample(tmp_path):
    _, *rows = create_lines()
    for row in (200, 100):
        rows.insert(row, f"{row / 250:.3f},,,,blink")

    recording = open_table(tmp_path, ["time,Fp1,Cz,O2,Elements", *rows])

    with stage_recording(recording, None) as staged:
        np.testing.assert_allclose(read_all(staged), VALUES)
    assert [(annotation.onset, annotation.text) for annotation in recording.annotations] == [
        (0.4, "blink"),
        (0.8, "blink"),
    ]


def test_table_events_keep_their_rows_at_given_rate(tmp_path):
    rows = [row.partition(",")[2] + ",go" * (n == 101) for n, row in enumerate(create_lines())]

    recording = open_table(tmp_path, ["Fp1,Cz,O2,note", *rows[1:]], sampling_rate=200)

    assert [(annotation.onset, annotation.text) for annotation in recording.annotations] == [
        (0.5, "go")
    ]


def test_table_jittered_timestamps_are_a_clock(tmp_path, rng):
    recording = open_table(
        tmp_path, create_lines(timestamp=lambda n: f"{(n + rng.normal(0, 3)) / 250:.4f}")
    )

    assert (get_names(recording), recording.sampling_rate) == (NAMES, pytest.approx(250, rel=0.03))


def test_table_ragged_extra_values_are_skipped_with_warning(tmp_path):
    rows = [row + ",1,2,3" * (n % 10 == 7) for n, row in enumerate(create_lines())]

    recording = open_table(tmp_path, rows)

    np.testing.assert_allclose(read_all(recording), VALUES)
    assert "not read" in recording.warnings[0]


@pytest.mark.parametrize("parquet", [False, True])
@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024-05-01", periods=300, freq="4ms", tz="Europe/Berlin"),
        pd.to_timedelta(4 * ROW, "ms"),
        pd.Index(ROW / 250),
    ],
    ids=["dates", "durations", "seconds"],
)
def test_data_frame_is_timed_by_its_index(tmp_path, index, parquet):
    frame = pd.DataFrame(VALUES.T, index, NAMES).assign(subject="a")
    frame.to_parquet(tmp_path / "a.parquet")

    recording = open_recording(tmp_path / "a.parquet" if parquet else frame)

    assert (get_names(recording), recording.sampling_rate, recording.warnings) == (NAMES, 250, ())
    np.testing.assert_array_equal(read_all(recording), VALUES)
