"""BrainVision and EEGLAB as MNE and MATLAB's own reader see them."""

import os
from dataclasses import replace

import mne
import numpy as np
import pytest
from scipy.io import loadmat, savemat

import streamica
from mixtures import draw_mixing, draw_sources
from streamica.preprocess.signal import find_annotated_intervals
from streamica_storage.formats.dispatch import open_recording
from streamica_storage.formats.writing import write_recording
from streamica_storage.recording import Annotation

NAMES = ["Fp1", "T7", "O2", "Cz", "VEOG", "STI 014"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mne.use_log_level("error"):
        yield


@pytest.fixture
def raw(rng):
    trigger = np.zeros(6000)
    trigger[[100, 900]] = 5, 255
    values = np.vstack([1e-5 * draw_mixing(rng, 5) @ draw_sources(rng, 5, 6000), trigger])
    info = mne.create_info(NAMES, 256, ["eeg"] * 4 + ["eog", "stim"])
    annotations = mne.Annotations([1, 2, 5], [0, 1.5, 0], ["go, left", "BAD_move", "EDGE boundary"])
    return mne.io.RawArray(values, info).set_montage("colin27_1020").set_annotations(annotations)


@pytest.mark.parametrize("name", ["a.vhdr", "a.set"])
def test_write_is_read_by_mne_with_positions_triggers_and_bad_intervals(raw, name):
    assert streamica.convert(raw, name) == []

    back = mne.io.read_raw(name)

    np.testing.assert_allclose(back.get_data(), raw.get_data(), rtol=1e-6)
    for streamica_value, reference_value in zip(
        raw.info["chs"][:4], back.info["chs"], strict=False
    ):
        np.testing.assert_allclose(
            reference_value["loc"][:3], streamica_value["loc"][:3], atol=1e-7
        )
    assert back.get_data(reject_by_annotation="omit").shape[1] == 6000 - 384
    assert sorted(find_annotated_intervals(open_recording(name), ()).bounds.tolist()) == [
        [512, 896],
        [1280, 1280],
    ]


@pytest.mark.parametrize("suffix", [".vhdr", ".set"])
def test_write_second_copy_equals_first(raw, suffix):
    streamica.convert(raw, f"a{suffix}")
    streamica.convert(f"a{suffix}", f"b{suffix}")

    first = open_recording(f"a{suffix}")
    second = open_recording(f"b{suffix}")

    assert second.annotations == first.annotations
    assert [channel.channel_type for channel in second.channels] == raw.get_channel_types()


@pytest.mark.parametrize("suffix", [".vhdr", ".set"])
def test_write_never_overwrites_data_of_renamed_header(raw, suffix):
    streamica.convert(raw, f"a{suffix}")
    os.rename(f"a{suffix}", f"b{suffix}")

    with pytest.raises(streamica.StorageError, match="would alter the input"):
        streamica.convert(f"b{suffix}", f"a{suffix}", overwrite=True)


def test_write_joined_files_have_boundary(raw):
    raw.annotations.rename({"EDGE boundary": "Recording resumed"})
    streamica.convert([raw, raw.copy()], "a.set")

    events = loadmat("a.set", simplify_cells=True)["EEG"]["event"]

    assert [event["latency"] for event in events if event["type"] == "boundary"] == [
        1280.5,
        6000.5,
        7280.5,
    ]
    assert [event["latency"] for event in events if event["type"] == "Recording resumed"] == [
        1281,
        7281,
    ]


def test_write_eeglab_keeps_history_and_event_fields(raw):
    events = np.array([("go", 11.0, 0.43)], [("type", "O"), ("latency", "O"), ("rt", "O")])
    fields = {"data": raw.get_data(units={"eeg": "uV"})[:4], "event": events, "history": "pop_x;"}
    sizes = {"nbchan": 4.0, "pnts": 6000.0, "trials": 1.0, "srate": 256.0, "xmin": 0.0}
    savemat("a.set", {"EEG": fields | sizes | {"chanlocs": [], "etc": {}}})
    original = open_recording("a.set")
    added = (*original.annotations, Annotation(1.0, 0.5, "BAD_burst"))

    write_recording(replace(original, annotations=added), "b.set", original=original)

    held = loadmat("b.set", simplify_cells=True)["EEG"]
    assert (held["history"], held["event"][0]["rt"]) == ("pop_x;", 0.43)
    assert [(e["type"], e["latency"]) for e in held["event"]] == [("go", 11), ("BAD_burst", 257)]


def test_export_eeglab_has_decomposition_and_recording(raw):
    raw.info["bads"] = ["T7"]
    result = streamica.separate(raw, "out.zarr", highpass=0)
    streamica.mark(result, drop=[1])

    streamica.export(result, "a.set")

    held = loadmat("a.set", simplify_cells=True)["EEG"]
    data = np.fromfile("a.fdt", "<f4").reshape(-1, 6).T[held["icachansind"].astype(int) - 1]
    activations = held["icaweights"] @ held["icasphere"] @ data
    assert held["icachansind"].tolist() == [1, 3, 4]
    assert held["reject"]["gcompreject"].tolist() == [0, 1, 0]
    np.testing.assert_allclose(held["icawinv"] @ activations, data, atol=1e-3)
    assert np.corrcoef(activations, result.sources)[:3, 3:].diagonal().min() > 0.99
    assert mne.preprocessing.read_ica_eeglab("a.set").ch_names == ["Fp1", "O2", "Cz"]
