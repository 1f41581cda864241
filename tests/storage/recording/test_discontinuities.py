"""Where a recording was paused or cut, the filter restarts and the clock stays correct."""

import struct
from dataclasses import replace
from datetime import UTC, datetime

import edfio
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from streamica.preprocess.signal import find_annotated_intervals
from streamica_storage.errors import UnreadableRecordingError
from streamica_storage.formats.dispatch import open_recording
from streamica_storage.formats.staging import stage_recording
from streamica_storage.recording import Annotation, gap_insertion
from streamica_storage.recording.gap_insertion import RetimedReader

VALUES = np.random.default_rng(0).integers(-3000, 3000, (3, 3000)).astype("f4")
PAUSED = np.arange(3000) / 250 + 8 * (np.arange(3000) >= 1000)
GAPPED = np.insert(VALUES, [1000] * 2000, np.nan, axis=1)


def read_all(recording):
    with stage_recording(recording, None) as staged:
        return staged.read(0, staged.n_samples)


def list_annotated_bounds(recording):
    return find_annotated_intervals(recording, ()).bounds.tolist()


@pytest.mark.parametrize(
    ("text", "sample", "expected"),
    [
        ("boundary", 1000.5, [[1001, 1001]]),
        ("boundary", 1001.5, [[1002, 1002]]),
        ("-99", 1001, [[1001, 1001]]),
        ("New Segment/", 1001, [[1001, 1001]]),
        ("DC Correction/", 1001, [[1001, 1001]]),
        ("Recording resumed", 1001, [[1001, 1001]]),
        ("Comment/BAD_move", 1001, [[1001, 1501]]),
        ("Bad Interval/Userdefined", 1001, [[1001, 1501]]),
        ("Stimulus/S 99", 1001, []),
    ],
)
def test_vendor_pause_annotation_is_a_discontinuity(text, sample, expected):
    annotation = Annotation(sample / 250, 2.0, text)

    assert (
        list_annotated_bounds(
            replace(open_recording(VALUES, sampling_rate=250), annotations=(annotation,))
        )
        == expected
    )


def test_biosemi_status_marks_resumed_recording(tmp_path):
    status = 2**20 + 2**16 * np.isin(np.arange(3000) // 250, [0, 6])
    scale = {"physical_range": (-(2**23), 2**23 - 1)}
    rows = {"A1": VALUES[0], "Status": status}
    signals = [edfio.BdfSignal(row * 1.0, 250, label=name, **scale) for name, row in rows.items()]
    edfio.Bdf(signals).write(tmp_path / "a.bdf")

    assert list_annotated_bounds(open_recording(tmp_path / "a.bdf")) == [[1500, 1500]]


def test_table_clock_jump_is_a_discontinuity(tmp_path):
    timestamps = np.arange(3000) // 10 / 25 + 60 * (np.arange(3000) >= 1000)
    pd.DataFrame(VALUES.T, pd.Index(timestamps, name="time")).to_csv(tmp_path / "a.csv")

    assert list_annotated_bounds(open_recording(tmp_path / "a.csv")) == [[1000, 1000]]


@pytest.mark.parametrize("chunk", [1000, 700])
def test_nwb_timestamps_give_start_pauses_and_invalid_times(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(gap_insertion, "_TIMESTAMPS_PER_READ", chunk)
    with h5py.File(tmp_path / "a.nwb", "w") as file:
        file.attrs["neurodata_type"] = "NWBFile"
        file["session_start_time"] = "2024-05-01T12:00:00+00:00"
        file["acquisition/raw/data"] = VALUES.T
        file["acquisition/raw/timestamps"] = 5 + PAUSED
        file["intervals/invalid_times/start_time"] = [1.0, 19.0]
        file["intervals/invalid_times/stop_time"] = [2.0, 20.0]

    recording = open_recording(tmp_path / "a.nwb")

    np.testing.assert_array_equal(read_all(recording), GAPPED)
    assert recording.start_time == datetime(2024, 5, 1, 12, 0, 5, tzinfo=UTC)
    assert (list_annotated_bounds(recording), recording.legacy_view.n_samples) == (
        [[3500, 3750]],
        3000,
    )


def test_xarray_time_coordinate_gives_start_and_pauses(tmp_path):
    time = pd.Timestamp(2024, 5, 1, 12) + pd.to_timedelta(np.rint(1000 * PAUSED), "ms")
    store = xr.Dataset({"signal": (("channel", "time"), VALUES)}, {"time": time})
    units = {"time": {"units": "milliseconds since 1970-01-01", "dtype": "i8"}}
    store.to_zarr(tmp_path, encoding=units, consolidated=False)

    for recording in map(open_recording, (store, tmp_path)):
        np.testing.assert_array_equal(read_all(recording), GAPPED)
        assert recording.start_time == datetime(2024, 5, 1, 12, tzinfo=UTC)


@given(start=st.integers(0, 4999), length=st.integers(1, 5000))
def test_read_any_interval_across_gaps_is_correct(start, length):
    reader = RetimedReader.from_gaps(open_recording(VALUES).reader, 3000, [1000], [2000])
    stop = min(start + length, 5000)

    np.testing.assert_array_equal(reader.read(start, stop), GAPPED[:, start:stop])


def encode_xdf_chunk(tag, content):
    return struct.pack("<BIH", 4, len(content) + 2, tag) + content


def encode_xdf_stream(number, name, kind, rate, timestamps, samples, channels=""):
    text = isinstance(samples[0], str)
    header = (
        f"<info><name>{name}</name><type>{kind}</type><nominal_srate>{rate}</nominal_srate>"
        f"<channel_count>{1 if text else len(samples[0])}</channel_count>"
        f"<channel_format>{'string' if text else 'float32'}</channel_format>"
        f"<desc><channels>{channels}</channels></desc></info>"
    )
    cells = [
        bytes([1, len(sample)]) + sample.encode() if text else sample.tobytes()
        for sample in samples
    ]
    body = b"".join(
        struct.pack("<Bd", 8, t) + sample for t, sample in zip(timestamps, cells, strict=True)
    )
    counted = struct.pack("<IBI", number, 4, len(timestamps)) + body
    return encode_xdf_chunk(2, struct.pack("<I", number) + header.encode()) + encode_xdf_chunk(
        3, counted
    )


def test_open_xdf_gives_eeg_with_marker_stream(tmp_path):
    described = "".join(
        f"<channel><label>{label}</label><unit>microvolts</unit><type>{kind}</type></channel>"
        for label, kind in [("Cz", "EEG"), ("Pz", "EEG"), ("left", "EOG")]
    )
    streams = [
        encode_xdf_stream(1, "motion", "Accelerometer", 50, np.arange(99) / 50, VALUES.T[:99]),
        encode_xdf_stream(2, "cap", "EEG", 250, 900 + PAUSED, VALUES.T, described),
        encode_xdf_stream(3, "task", "Markers", 0, [800, 901, 915], ["early", "go", "stop"]),
    ]
    head = b"XDF:" + encode_xdf_chunk(1, b"<info><version>1.0</version></info>")
    (tmp_path / "a.xdf").write_bytes(head + b"".join(streams))

    recording = open_recording(tmp_path / "a.xdf")

    np.testing.assert_array_equal(read_all(recording), GAPPED)
    assert [(c.name, c.channel_type) for c in recording.channels[1:]] == [
        ("Pz", "eeg"),
        ("left", "eog"),
    ]
    assert {
        annotation.text: annotation.onset for annotation in recording.annotations
    } == pytest.approx({"go": 1, "stop": 15})
    assert open_recording(tmp_path / "a.xdf", variable="motion").sampling_rate == 50
    with pytest.raises(UnreadableRecordingError, match=r"2 cap \(3 channels\).*--variable"):
        open_recording(tmp_path / "a.xdf", variable="eyes")
