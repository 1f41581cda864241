"""`clean` on simulated and real recordings, through each output format."""

import shutil

import edfio
import mne
import numpy as np
import pytest
import xarray as xr
from scipy.io import loadmat
from scipy.signal import butter, sosfiltfilt

import streamica
from streamica.errors import InvalidOptionError, PipelineError
from streamica.simulate import simulate_eeg
from streamica_storage.errors import StorageError, UnwritableOutputError
from streamica_storage.formats.dispatch import open_recording

EEG = slice(0, 12)


def read(path):
    recording = open_recording(path)
    return recording.read(0, recording.n_samples)


def apply_highpass(frequency_hz, signal, rate=200):
    return sosfiltfilt(butter(4, frequency_hz, "highpass", fs=rate, output="sos"), signal)


def compute_relative_norm(part, full):
    return np.linalg.norm(part) / np.linalg.norm(full)


@pytest.fixture
def cleaned(tmp_path):
    def cleaned(result, **options):
        streamica.clean(result, tmp_path / "cleaned.zarr", overwrite=True, **options)
        return read(tmp_path / "cleaned.zarr")

    return cleaned


@pytest.fixture
def mixture(rng):
    """Four sources on five channels, which leaves one to spare."""
    return rng.normal(size=(5, 4)) @ rng.laplace(size=(4, 20_000))


def test_clean_artifacts_removes_them_and_preserves_brain(separated, truth, cleaned):
    brain = np.array(truth.labels) == ""
    expected = apply_highpass(2, truth.mixing[:, brain] @ truth.sources[brain])

    after = cleaned(separated, drop="eog,ecg,line,muscle")

    assert (
        compute_relative_norm(apply_highpass(2, truth.raw.get_data("eeg")) - expected, expected) > 1
    )
    assert compute_relative_norm(apply_highpass(2, after[EEG]) - expected, expected) < 0.15


def test_clean_empty_selection_returns_the_input(separated, eeg_file, cleaned):
    np.testing.assert_array_equal(cleaned(separated), read(eeg_file))


def test_clean_keep_and_drop_sum_to_the_input(separated, cleaned):
    retained = cleaned(separated, keep=[0, 3], full_band=True)
    rest_dropped = cleaned(separated, drop=set(range(12)) - {0, 3}, full_band=True)

    assert compute_relative_norm(retained[EEG] - rest_dropped[EEG], retained[EEG]) < 1e-4


@pytest.mark.parametrize("name", ["out.zarr", "out_raw.fif", "out.edf", "out.csv"])
def test_clean_any_format_holds_the_same_channels(name, separated, truth, cleaned, tmp_path):
    expected = cleaned(separated, drop="eog")

    streamica.clean(separated, tmp_path / name, drop="eog")

    written = open_recording(tmp_path / name)
    assert [channel.name for channel in written.channels] == truth.raw.ch_names
    assert compute_relative_norm(read(tmp_path / name)[EEG] - expected[EEG], expected[EEG]) < 1e-3
    np.testing.assert_allclose(read(tmp_path / name)[-1:], truth.raw.get_data("stim"), atol=1e-3)
    if name != "out.csv":
        assert [(annotation.onset, annotation.text) for annotation in written.annotations] == [
            (12.5, "eyes closed"),
            (70.0, "cue"),
        ]


def test_clean_rotating_mixing_is_followed(rng, cleaned):
    line_noise = np.sin(np.arange(60_000) / 3) * 4
    voice = rng.laplace(size=60_000)
    angle = np.linspace(0, 0.6, 60_000)
    expected = np.array([[0.2], [1.0]]) * voice
    result = streamica.separate(
        signal := expected + line_noise * [np.cos(angle), -np.sin(angle)], block=3000
    )

    after = cleaned(result, drop=0, recording=signal)

    assert compute_relative_norm(after - expected, expected) < 0.1


def test_clean_interval_equals_slice_of_full_output(separated, cleaned, tmp_path):
    full = cleaned(separated, drop="eog")

    interval = cleaned(separated, drop="eog", start="1min", stop=15_000)

    assert compute_relative_norm(interval - full[:, 12_000:15_000], interval[EEG]) < 1e-4
    assert open_recording(tmp_path / "cleaned.zarr").annotations[0].onset == 10


def test_clean_flat_channel_is_unchanged(mixture, cleaned):
    signal = np.vstack([np.full(20_000, 7.0), mixture])

    after = cleaned(streamica.separate(signal), drop=0, recording=signal)

    assert (after[0] == 7).all()
    assert compute_relative_norm(after[1:], signal[1:]) < 0.9


@pytest.mark.parametrize("dead", [0.0, np.nan])
def test_clean_dying_channel_stays_dead_and_spreads_no_nan(dead, mixture, rng, cleaned):
    full = mixture + 1e-3 * rng.normal(size=mixture.shape)
    dying = full.copy()
    dying[4, 12_000:] = dead
    expected = cleaned(streamica.separate(full), drop=0, recording=full)

    after = cleaned(streamica.separate(dying), drop=0, recording=dying)

    np.testing.assert_array_equal(after[4, 12_000:], dead)
    assert compute_relative_norm(after[:4] - expected[:4], expected[:4]) < 0.1


def test_clean_gaps_are_unchanged(mixture, cleaned):
    mixture[:, 5000:6000] = np.nan
    mixture[2, 9000] = np.nan

    after = cleaned(streamica.separate(mixture, rate=100, highpass=1), drop=0, recording=mixture)

    np.testing.assert_array_equal(np.isnan(after), np.isnan(mixture))


def test_clean_electrode_drift_spreads_only_with_full_band(rng, cleaned):
    raw = simulate_eeg(seconds=60, rate=200, n_channels=8).raw
    drift = 5e-3 * rng.normal(size=(8, 1)) * np.linspace(-1, 1, raw.n_times) + 0.05
    raw = mne.io.RawArray(signal := raw.get_data() + drift, raw.info, verbose="error")
    result = streamica.separate(raw)

    default, full = (cleaned(result, drop=0, recording=raw, full_band=on) for on in (False, True))

    assert np.abs(default - signal).max() < 3e-4 < np.abs(full - signal).max()


def test_clean_clinical_edf_keeps_other_channels_and_rates(tmp_path, rng):
    truth = simulate_eeg(seconds=60, rate=200, n_channels=8)
    microvolts = dict(zip(truth.raw.ch_names, truth.raw.get_data(units="uV"), strict=True))
    others = {"ECG": (200, "mV"), "SaO2": (1, "%"), "DC01": (25, "mV")}
    signals = [
        *(
            edfio.EdfSignal(values, 200, label=f"EEG {name}-Ref", physical_dimension="uV")
            for name, values in microvolts.items()
        ),
        *(
            edfio.EdfSignal(rng.normal(size=60 * rate), rate, label=name, physical_dimension=unit)
            for name, (rate, unit) in others.items()
        ),
    ]
    edfio.Edf(signals).write(tmp_path / "night.edf")

    streamica.clean(streamica.separate(tmp_path / "night.edf"), tmp_path / "out.edf", drop="eog")

    before, after = (edfio.read_edf(tmp_path / name) for name in ("night.edf", "out.edf"))
    for name in others:
        np.testing.assert_array_equal(after.get_signal(name).data, before.get_signal(name).data)
    assert after.signals[0].data.std() < 0.8 * before.signals[0].data.std()


def test_clean_real_headset_removes_blinks_and_adds_no_power(recordings, cleaned):
    path = next(recordings.glob("formats/OpenBCI*"))
    rows = [row for row, one in enumerate(open_recording(path).channels) if "EXG" in one.name]

    result = streamica.separate(path)
    # Its few blinks score too low for a label, so take the components at the forehead.
    forehead = np.flatnonzero(np.abs(result.mean_mixing.values).argmax(axis=0) < 2).tolist()

    before = read(path)[rows]
    after = cleaned(result, drop=forehead)[rows]

    slow = butter(4, [1, 10], "bandpass", fs=250, output="sos")
    old, new = (sosfiltfilt(slow, signal)[:, 500:] for signal in (before, after))
    at_forehead_alone = np.abs(old[:2]).min(axis=0) - np.abs(old[2:]).max(axis=0)
    blinks = at_forehead_alone > np.quantile(at_forehead_alone, 0.99)
    assert compute_relative_norm(new[:2, blinks], old[:2, blinks]) < 0.2
    assert (after.std(axis=1) < 1.01 * before.std(axis=1)).all()


@pytest.fixture(scope="module")
def joined(truth, tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    for number in range(3):
        run = truth.raw.copy().crop(40 * number, 40 * number + 40 - 1 / 200)
        run.save(directory / f"run{number}_raw.fif", verbose="error")
    return streamica.separate(sorted(directory.iterdir()))


def test_clean_joined_inputs_get_one_file_each(joined, truth, tmp_path):
    written = streamica.clean(joined, tmp_path / "cleaned", drop="eog")

    files = sorted((tmp_path / "cleaned").iterdir())
    assert [file.name for file in files] == [f"run{number}_raw.fif" for number in range(3)]
    assert written.outputs == tuple(map(str, files))
    forehead = np.concatenate([read(file)[0] for file in files])
    assert (
        compute_relative_norm(
            apply_highpass(2, forehead), apply_highpass(2, truth.raw.get_data("Fp1"))
        )
        < 0.7
    )


def test_clean_interval_writes_only_overlapping_files(joined, tmp_path):
    streamica.clean(joined, tmp_path / "clean.zarr", start="50s", stop="85s")

    lengths = {path.name: read(path).shape[1] for path in tmp_path.iterdir()}
    assert lengths == {"run1_raw_clean.zarr": 6000, "run2_raw_clean.zarr": 1000}


def test_clean_output_equal_to_input_is_refused(joined):
    directory = joined.file_location.values[0].removesuffix("run0_raw.fif")

    with pytest.raises(UnwritableOutputError, match="would alter the input"):
        streamica.clean(joined, directory, drop="eog", overwrite=True)


def test_clean_result_without_sources_gives_same_output(separated, eeg_file, cleaned, tmp_path):
    streamica.separate(eeg_file, tmp_path / "lean.zarr", block="30s", sources=False)

    assert "sources" not in xr.open_zarr(tmp_path / "lean.zarr")
    np.testing.assert_allclose(
        cleaned(tmp_path / "lean.zarr", drop="eog"), cleaned(separated, drop="eog"), atol=1e-9
    )


def test_clean_moved_input_is_accepted_and_changed_input_refused(mixture, cleaned, tmp_path):
    np.save(tmp_path / "in.npy", mixture)
    result = streamica.separate(tmp_path / "in.npy")
    expected = cleaned(result, drop=0)
    moved = shutil.move(tmp_path / "in.npy", tmp_path / "moved.npy")

    with pytest.raises((StorageError, PipelineError), match="--recording"):
        cleaned(result, drop=0)
    np.testing.assert_array_equal(cleaned(result, drop=0, recording=moved), expected)
    np.save(moved, mixture[::-1])
    with pytest.raises((StorageError, PipelineError), match=r"moved\.npy"):
        cleaned(result, drop=0, recording=moved)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": "blinks"}, "'blinks' is not a component selector"),
        ({"drop": -1}, "'-1' is not a component selector"),
        ({"drop": 12}, "Choose from 0 to 11"),
        ({"drop": "marked"}, "There are no marks"),
        ({"drop": 0, "keep": 1}, "not both"),
        ({"start": "3min"}, r"within 24000 samples \(120 s\)"),
        ({"start": 50, "stop": 50}, "Choose a start before the stop"),
    ],
)
def test_clean_invalid_request_writes_nothing(options, message, separated, tmp_path):
    with pytest.raises(InvalidOptionError, match=message):
        streamica.clean(separated, tmp_path / "out.zarr", **options)

    assert not any(tmp_path.iterdir())


def test_clean_existing_output_needs_overwrite(separated, tmp_path):
    (tmp_path / "notes.csv").write_text("mine")

    with pytest.raises(UnwritableOutputError, match="--overwrite"):
        streamica.clean(separated, tmp_path / "notes.csv")
    with pytest.raises(UnwritableOutputError, match="would alter the input"):
        streamica.clean(separated, separated, overwrite=True)

    assert (tmp_path / "notes.csv").read_text() == "mine"


def test_clean_unassigned_label_warns(mixture, tmp_path):
    result = streamica.separate(mixture)

    written = streamica.clean(result, tmp_path / "out.zarr", drop="ecg", recording=mixture)

    assert written.components == ()
    assert "is labelled ecg. Labels need a sampling rate" in written.warnings[0]


def test_clean_on_cluster_gives_same_output(separated, cleaned):
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **loopback) as cluster:
        remote = cleaned(separated, drop="eog", scheduler=cluster.scheduler_address)

    np.testing.assert_array_equal(remote, cleaned(separated, drop="eog", workers=1))


HISTORIES = {
    "out.zarr": lambda path: xr.open_zarr(path, consolidated=False).attrs["history"],
    "out_raw.fif": lambda path: mne.io.read_info(path)["description"],
    "out.edf": lambda path: edfio.read_edf(path).recording.equipment_code.replace("_", " "),
    "out.csv": lambda path: path.with_suffix(".csv.json").read_text(),
    "out.vhdr": lambda path: path.read_text(),
    "out.set": lambda path: loadmat(path, simplify_cells=True)["EEG"]["history"],
}


@pytest.mark.parametrize("name", HISTORIES)
def test_clean_output_history_names_components_and_version(name, separated, tmp_path):
    written = streamica.clean(separated, tmp_path / name, drop="eyes", stop="10s")

    numbers = ",".join(map(str, written.components))
    message = f"streamica {streamica.__version__} removed eog {numbers} (fit "
    assert message in HISTORIES[name](tmp_path / name)
