"""Arrays in memory, and in Zarr, HDF5 and npy files."""

import pickle
import shutil
from datetime import UTC, datetime

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from streamica_storage.errors import UnreadableRecordingError
from streamica_storage.formats.dispatch import (
    compute_prefix_fingerprint,
    count_readable_samples,
    open_recording,
)
from streamica_storage.formats.staging import stage_recording

VALUES = np.random.default_rng(0).integers(-3000, 3000, (5, 2000)).astype("f4")


def read_all(recording):
    return recording.read(0, recording.n_samples)


def save_hdf5(path, values, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("lab/eeg", data=values, **options)


def save_zarr(path, values, **options):
    zarr.create_array(path, data=values, **options)


STORES = {
    "plain.zarr": lambda p: save_zarr(p, VALUES, chunks=(5, 300), compressors=None),
    "tiled.zarr": lambda p: save_zarr(p, VALUES.astype("i2"), chunks=(2, 700)),
    "old.zarr": lambda p: save_zarr(p, VALUES.T.astype(">f8"), chunks=(300, 5), zarr_format=2),
    "fortran.zarr": lambda p: save_zarr(p, VALUES, chunks=(5, 300), zarr_format=2, order="F"),
    "sharded.zarr": lambda p: save_zarr(p, VALUES, chunks=(5, 100), shards=(5, 1000)),
    "plain.h5": lambda p: save_hdf5(p, VALUES),
    "packed.h5": lambda p: save_hdf5(p, VALUES.T.astype("i2"), chunks=(64, 2), compression="gzip"),
    "rows.npy": lambda p: np.save(p, VALUES),
    "columns.npy": lambda p: np.save(p, VALUES.T.astype(">i4", order="C")),
    "fortran.npy": lambda p: np.save(p, np.asfortranarray(VALUES)),
    "transposed.npy": lambda p: np.save(p, VALUES.T),
}


@pytest.fixture(scope="module", params=STORES)
def stored_array(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("stores") / request.param
    STORES[request.param](path)
    return path


@given(start=st.integers(0, 1999), length=st.integers(1, 2000))
def test_read_any_interval_after_pickling_is_correct(stored_array, start, length):
    recording = pickle.loads(pickle.dumps(open_recording(stored_array)))
    stop = min(start + length, 2000)

    np.testing.assert_array_equal(recording.read(start, stop), VALUES[:, start:stop])


def test_fingerprint_of_copy_is_equal(stored_array, tmp_path):
    (shutil.copytree if stored_array.is_dir() else shutil.copy)(
        stored_array, tmp_path / stored_array.name
    )

    assert (
        open_recording(tmp_path / stored_array.name).fingerprint
        == open_recording(stored_array).fingerprint
    )


def test_fingerprint_changes_with_one_sample(tmp_path):
    edited = VALUES.copy()
    edited[3, 777] += 1
    actual = set()
    for number, values in enumerate([VALUES, edited]):
        save_zarr(tmp_path / f"{number}.zarr", values)
        np.save(tmp_path / f"{number}.npy", values)
        sources = [values, tmp_path / f"{number}.zarr", tmp_path / f"{number}.npy"]
        actual |= {open_recording(source).fingerprint for source in sources}

    assert len(actual) == 6


def test_read_array_or_chunk_makes_no_copy(tmp_path):
    save_zarr(tmp_path / "a.zarr", VALUES, chunks=(5, 1000))
    store = open_recording(tmp_path / "a.zarr")

    assert np.shares_memory(open_recording(VALUES).read(10, 20), VALUES)
    assert np.shares_memory(store.read(0, 500), store.read(400, 600))


def test_open_dask_and_masked_arrays_reads_values():
    masked = np.ma.masked_less(VALUES, 0)

    np.testing.assert_array_equal(read_all(open_recording(da.from_array(VALUES, 300))), VALUES)
    np.testing.assert_array_equal(read_all(open_recording(masked)), masked.filled(np.nan))


@pytest.mark.parametrize("version", [None, 2, 3])
def test_open_xarray_gives_names_rate_start_and_scale(tmp_path, version):
    clock = pd.date_range("2024-05-01 12:00", periods=2000, freq="4ms")
    names = np.array(["Fp1", "Cz", "O2", "Pz", "ECG"], object)
    with_gap = np.where(np.arange(2000) == 9, np.nan, VALUES / 4)
    source = xr.Dataset({"eeg": (("time", "sensor"), with_gap.T)}, {"time": clock, "sensor": names})
    if version:
        packing = {"eeg": {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -9999}}
        source.to_zarr(tmp_path / "a", zarr_format=version, encoding=packing, consolidated=False)
        source = tmp_path / "a"

    recording = open_recording(source)

    assert [(c.name, c.channel_type) for c in recording.channels[3:]] == [
        ("Pz", "eeg"),
        ("ECG", "ecg"),
    ]
    assert (recording.sampling_rate, recording.start_time) == (
        250,
        datetime(2024, 5, 1, 12, tzinfo=UTC),
    )
    np.testing.assert_array_equal(read_all(recording), with_gap)


def test_open_nwb_is_calibrated_and_dated(tmp_path):
    with h5py.File(tmp_path / "a.nwb", "w") as file:
        file["session_start_time"] = "2024-05-01T12:00:00+00:00"
        series = file.create_group("acquisition/raw")
        series.attrs["neurodata_type"] = "ElectricalSeries"
        series["data"] = VALUES.T.astype("i2")
        series["starting_time"] = 2.0
        series["data"].attrs.update(conversion=1e-6, unit="volts")
        series["starting_time"].attrs["rate"] = 1000.0
        file["processing/position/data"] = np.zeros((5000, 2))

    with pytest.raises(UnreadableRecordingError, match=r"acquisition/raw/data.*--variable"):
        open_recording(tmp_path / "a.nwb")
    recording = open_recording(tmp_path / "a.nwb", variable="acquisition/raw")

    assert (recording.sampling_rate, recording.start_time.second, recording.channels[0].unit) == (
        1000,
        2,
        "V",
    )
    np.testing.assert_allclose(read_all(recording), VALUES * 1e-6, rtol=1e-6)


@pytest.mark.parametrize("kind", ["plain", "sharded", "hdf5"])
@pytest.mark.parametrize(("dtype", "fill"), [("i2", 0), ("f4", 0), ("f4", np.nan)])
def test_read_absent_chunk_gives_fill_value(tmp_path, kind, dtype, fill):
    path = tmp_path / "a.h5"
    layout = {"shape": (5, 2000), "chunks": (5, 500), "dtype": dtype}
    if kind == "hdf5":
        array = (file := h5py.File(path, "w")).create_dataset("signal", fillvalue=fill, **layout)
    else:
        shards = (5, 1000) if kind == "sharded" else None
        array = zarr.create_array(path, shards=shards, fill_value=fill, **layout)
    array[:, :500] = VALUES[:, :500]
    array[:, 1000:] = VALUES[:, 1000:]
    if kind == "hdf5":
        file.close()

    expected = np.where(np.arange(2000) // 500 == 1, fill, VALUES)
    np.testing.assert_array_equal(read_all(open_recording(path)), expected)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"_FillValue": -9999.0},
        {"_FillValue": 1e20},
        {"missing_value": -9999.5, "_FillValue": None},
        {"dtype": "i2", "_FillValue": -32768},
    ],
)
def test_read_cf_missing_value_is_gap(tmp_path, version, encoding):
    with_gap = np.where(np.arange(2000) % 700 == 9, np.nan, VALUES)
    store = xr.Dataset({"signal": (("channel", "time"), with_gap.copy())})
    store.to_zarr(tmp_path, zarr_format=version, encoding={"signal": encoding}, consolidated=False)

    np.testing.assert_array_equal(read_all(open_recording(tmp_path)), with_gap)


def test_appendable_store_waits_for_signal_chunks_but_not_trigger(tmp_path):
    array = zarr.create_array(tmp_path / "a.zarr", shape=(6, 2000), chunks=(1, 500), dtype="f4")
    array[5, 100] = 7
    array[:5, :1500] = VALUES[:, :1500]
    array[:3, 1500:] = VALUES[:3, 1500:]
    lengths = [count_readable_samples(open_recording(tmp_path / "a.zarr", appendable=True))]
    array[3:5, 1500:] = VALUES[3:, 1500:]
    lengths.append(count_readable_samples(open_recording(tmp_path / "a.zarr", appendable=True)))

    assert lengths == [1500, 2000]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, lambda p, **a: savemat(p, a)])
@pytest.mark.parametrize("values", [VALUES, VALUES.T, np.ascontiguousarray(VALUES.T, "i2")])
def test_open_named_arrays_gives_samples_rate_and_names(tmp_path, save, values):
    path = tmp_path / f"a.{'npz' if 'savez' in save.__name__ else 'mat'}"
    names = [*"abcd", "ECG"]
    save(path, eeg=values, Fs=[[250.0]], labels=names, places=np.eye(5, 3), t=np.arange(2000))

    with stage_recording(open_recording(path), None) as recording:
        np.testing.assert_array_equal(read_all(pickle.loads(pickle.dumps(recording))), VALUES)
    assert (recording.sampling_rate, [channel.name for channel in recording.channels]) == (
        250,
        names,
    )


def test_open_matlab_structs_and_cells_finds_arrays(tmp_path):
    trials = np.empty(2, object)
    trials[:] = [VALUES, -VALUES]
    data = {"trial": trials, "fsample": 500.0, "label": np.array([*"abcde"], object)}
    savemat(tmp_path / "a.mat", {"data": data}, do_compression=True)

    with pytest.raises(UnreadableRecordingError, match=r"data/trial/1 .*--variable"):
        open_recording(tmp_path / "a.mat")
    recording = open_recording(tmp_path / "a.mat", variable="data.trial.2")

    assert (recording.sampling_rate, recording.channels[4].name) == (500, "e")
    np.testing.assert_array_equal(read_all(recording), -VALUES)


def test_read_damaged_chunk_is_named(tmp_path):
    save_zarr(tmp_path / "a.zarr", VALUES, chunks=(5, 500))
    (tmp_path / "a.zarr/c/0/1").write_bytes(b"rubbish")

    with pytest.raises(UnreadableRecordingError, match=r"a\.zarr has a damaged chunk"):
        read_all(open_recording(tmp_path / "a.zarr"))


def test_appendable_store_keeps_prefix_fingerprint(tmp_path):
    array = zarr.create_array(tmp_path / "a.zarr", shape=(5, 2000), chunks=(5, 500), dtype="f4")
    array[:, :1200] = VALUES[:, :1200]
    early = open_recording(tmp_path / "a.zarr")
    length = count_readable_samples(early)
    head = compute_prefix_fingerprint(early, 1200)
    array[:, 1200:] = VALUES[:, 1200:]
    late = open_recording(tmp_path / "a.zarr")

    assert (length, count_readable_samples(late), compute_prefix_fingerprint(late, 1200)) == (
        1200,
        2000,
        head,
    )


@pytest.mark.parametrize("dims", [None, ("channel", "time")])
def test_appendable_store_is_empty_until_axes_are_unambiguous(tmp_path, dims):
    layout = {"shape": (5, 0), "chunks": (5, 500), "dtype": "f4", "dimension_names": dims}
    array = zarr.create_array(tmp_path / "a.zarr", **layout)
    lengths = []
    for length in (0, 3, 2000):
        array.append(VALUES[:, array.shape[1] : length], axis=1)
        lengths.append(count_readable_samples(open_recording(tmp_path / "a.zarr", appendable=True)))
    np.save(tmp_path / "a.npy", VALUES)

    assert lengths == [0, 3 if dims else 0, 2000]
    with pytest.raises(UnreadableRecordingError, match=r"a\.npy is not a Zarr store"):
        open_recording(tmp_path / "a.npy", appendable=True)


def test_stage_store_chunked_by_channel_copies_once(tmp_path, monkeypatch):
    monkeypatch.setattr("streamica_storage.formats.arrays.matrix.MAX_SLAB_ELEMENTS", 4000)
    save_zarr(tmp_path / "a.zarr", VALUES, chunks=(1, 2000))
    recording = open_recording(tmp_path / "a.zarr")
    with stage_recording(recording, str(tmp_path / "scratch")):
        shutil.rmtree(tmp_path / "a.zarr")

    with stage_recording(recording, str(tmp_path / "scratch")) as copy:
        np.testing.assert_array_equal(read_all(copy), VALUES)


def test_open_truncated_npy_reads_what_is_there(tmp_path):
    for name in ("columns.npy", "rows.npy"):
        STORES[name](tmp_path / name)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-1990])

    recording = open_recording(tmp_path / "columns.npy")

    np.testing.assert_array_equal(read_all(recording), VALUES[:, :1900])
    assert "cut short" in recording.warnings[0]
    with pytest.raises(UnreadableRecordingError, match="lost whole channels"):
        open_recording(tmp_path / "rows.npy")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (VALUES.T, "swapped"),
        (VALUES[0], "shape"),
        (VALUES * 1j, "real numbers"),
        (VALUES[:, :0], "no samples"),
        ([], "empty"),
        ({"signal": VALUES}, "not a recording"),
    ],
)
def test_open_unusable_object_is_refused(source, cause):
    with pytest.raises(UnreadableRecordingError, match=cause):
        open_recording(source)
