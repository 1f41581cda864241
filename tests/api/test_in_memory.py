"""The Python interface with MNE, NumPy and xarray objects."""

import inspect
import sys

import mne
import numpy as np
import pytest
import xarray as xr

import streamica
from mixtures import compute_worst_correlation, draw_mixing, draw_sources
from streamica.errors import InvalidOptionError
from streamica.preprocess.filters import FilterBand
from streamica_storage.errors import UnreadableRecordingError

NAMES = ["Fp1", "Fp2", "C3", "C4", "O1", "O2"]
RATE = 100.0

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def suppress_mne_log():
    with mne.use_log_level("error"):
        yield


@pytest.fixture
def truth(rng):
    return draw_sources(rng, 6, 12_000)


@pytest.fixture
def signal(rng, truth):
    return 1e-5 * draw_mixing(rng, 6) @ truth


def create_raw(signal, names=NAMES, kind="eeg"):
    return mne.io.RawArray(signal, mne.create_info(names, RATE, kind), first_samp=50)


def create_epochs(signal):
    data = signal.reshape(6, -1, 400).swapaxes(0, 1).copy()
    return mne.EpochsArray(data, mne.create_info(NAMES, RATE, "eeg"), tmin=-1)


KINDS = {
    "array": (np.copy, np.asarray),
    "Raw": (create_raw, lambda raw: raw.get_data()),
    "Epochs": (create_epochs, lambda epochs: np.hstack(epochs.get_data())),
    "DataArray": (lambda x: xr.DataArray(x.T, dims=("time", "channel")), lambda x: x.values.T),
    "Dataset": (lambda x: xr.Dataset({"eeg": (("channel", "time"), x)}), lambda x: x.eeg.values),
    "list": (lambda x: np.hsplit(x, 2), np.hstack),
}


@pytest.mark.parametrize("kind", KINDS)
def test_clean_without_output_returns_copy_of_input_type(kind, signal, tmp_path):
    wrap, values_of = KINDS[kind]
    source = wrap(signal.copy())
    result = streamica.separate(source, highpass=0)

    copy = streamica.clean(result, drop=[0])

    files = streamica.clean(result, tmp_path / "clean.zarr", drop=[0]).outputs
    written = np.hstack([xr.open_zarr(file, consolidated=False).signal for file in files])
    assert type(copy) is type(source)
    np.testing.assert_allclose(values_of(copy), written, atol=1e-10)
    np.testing.assert_array_equal(values_of(source), signal)
    assert np.std(written - signal) > 1e-6


def test_clean_raw_copy_is_cropped_to_interval(signal):
    raw = create_raw(signal)
    result = streamica.separate(raw, start="10s")

    copy = streamica.clean(result, recording=raw, start="5s", stop="20s")

    assert copy.first_samp == raw.first_samp + 1500
    np.testing.assert_array_equal(copy.get_data(), signal[:, 1500:3000])


def test_clean_file_without_output_is_refused(signal, tmp_path):
    np.save(tmp_path / "in.npy", signal)

    with pytest.raises(InvalidOptionError, match="needs an output"):
        streamica.clean(streamica.separate(tmp_path / "in.npy"), drop=[0])


def test_separate_epochs_filters_within_each_and_writes_one_file(rng, signal, tmp_path):
    steps = 2e-5 * rng.normal(size=(6, 30)).repeat(400, axis=1)
    create_epochs(signal + steps).save(tmp_path / "a-epo.fif", fmt="double")

    level = streamica.separate(create_epochs(signal))
    stepped = streamica.separate(tmp_path / "a-epo.fif")
    streamica.clean(stepped, tmp_path / "clean-epo.fif", drop=[0])

    assert compute_worst_correlation(stepped.sources, level.sources.values) > 0.999
    cleaned = mne.read_epochs(tmp_path / "clean-epo.fif")
    assert (len(cleaned), cleaned.tmin) == (30, -1)


@pytest.mark.parametrize("fraction", [0.5, 0.9, 0.99])
def test_n_components_fraction_keeps_fewest_directions(signal, fraction):
    variances = np.cumsum(np.linalg.eigvalsh(np.cov(signal))[::-1])

    result = streamica.separate(signal, n_components=fraction)

    assert result.sizes["component"] == np.sum(variances < fraction * variances[-1]) + 1


@pytest.mark.parametrize("value", [0, -1, 2.5])
def test_n_components_invalid_fraction_is_refused(signal, value):
    with pytest.raises(InvalidOptionError, match="fraction of the variance"):
        streamica.separate(signal, n_components=value)


@pytest.mark.parametrize(("frequency_hz", "gain"), [(10, 1), (40, 16 / 17), (60, 0)])
def test_lowpass_has_stated_gain_and_zero_phase(frequency_hz, gain):
    wave = np.sin(2 * np.pi * frequency_hz * np.arange(2000) / 250)[None]

    filtered = FilterBand(lowpass=40).apply_filter(wave, 250, np.array([0, 2000]))

    np.testing.assert_allclose(filtered[:, 200:-200], gain * wave[:, 200:-200], atol=0.005)


def test_lowpass_bounds_fitted_and_applied_band(signal):
    result = streamica.separate(create_raw(signal), lowpass=15)

    for item in (result, streamica.apply(result, create_raw(signal))):
        power = np.abs(np.fft.rfft(item.sources.values)) ** 2
        assert power[:, np.fft.rfftfreq(12_000, 1 / RATE) > 25].sum() < 1e-4 * power.sum()


def test_montage_positions_electrodes_by_name_or_order(signal, tmp_path):
    positions = np.eye(6, 3) + np.arange(6)[:, None] / 10
    file = tmp_path / "cap.tsv"
    rows = [f"s{n}\t" + "\t".join(map(str, position)) for n, position in enumerate(positions)]
    file.write_text("\n".join(["name\tx\ty\tz", *rows]))
    net = create_raw(signal, [f"E{n}" for n in range(1, 7)])

    named = streamica.separate(net, montage="GSN-HydroCel-128")
    numbered = streamica.separate(signal, montage=file)

    assert np.isfinite(named.channel_position).all()
    assert np.isfinite(streamica.apply(named, net).channel_position).all()
    np.testing.assert_allclose(numbered.channel_position, positions)
    assert set(numbered.channel_type.values) == {"eeg"}


@pytest.mark.parametrize(
    ("montage", "cause"), [("biosemi65", "biosemi64"), ("GSN-HydroCel-32", "has Fp1")]
)
def test_montage_invalid_is_named(signal, montage, cause):
    with pytest.raises(UnreadableRecordingError, match=cause):
        streamica.separate(create_raw(signal), montage=montage)


def test_components_returns_table_with_marks(signal):
    result = streamica.separate(create_raw(signal))
    streamica.mark(result, drop=[2], keep=[0])

    table = streamica.components(result)

    assert table["mark"].tolist() == ["keep", "", "drop", "", "", ""]
    np.testing.assert_array_equal(table["explained_variance"], result.explained_variance)
    assert table["peak_channel"][0] == NAMES[np.abs(result.mean_mixing.values[:, 0]).argmax()]


def test_separate_signature_lists_options_and_notebook_shows_progress(signal, monkeypatch, capsys):
    assert (
        streamica.Options.model_fields.keys()
        <= inspect.signature(streamica.separate).parameters.keys()
    )
    assert "lowpass : default=0\n    Zero-phase" in streamica.separate.__doc__
    streamica.separate(signal)
    assert not capsys.readouterr().err

    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    streamica.separate(signal)

    assert "whiten" in capsys.readouterr().err


def test_to_mne_has_no_offset_and_matches_standardized_names(signal):
    raw = create_raw(signal + 0.01, [f"{name.lower()}." for name in NAMES])
    result = streamica.separate(raw)
    raw.rename_channels(dict(zip(raw.ch_names, NAMES, strict=True))).filter(1, None)

    cleaned = streamica.to_mne(result, info=raw.info).apply(raw, exclude=[0])

    assert np.abs(cleaned.get_data().mean(axis=1)).max() < 1e-6


def test_to_mne_has_compensation_grade(signal):
    raw = create_raw(1e-8 * signal, [f"MLC{n}" for n in range(6)], "mag")
    for channel in raw.info["chs"]:
        channel["coil_type"] = 5001 + (3 << 16)

    assert streamica.to_mne(streamica.separate(raw)).info.compensation_grade == 3
