"""MNE's ICA object, and the components as files."""

import matplotlib
import mne
import numpy as np
import pytest
import soundfile
from matplotlib import pyplot

import streamica
from mixtures import draw_sources, mix_changing
from streamica.errors import InvalidOptionError
from streamica_storage.errors import UnwritableOutputError
from streamica_storage.formats.dispatch import open_recording

matplotlib.use("agg")


@pytest.fixture(scope="module")
def raw(eeg_file):
    return mne.io.read_raw(eeg_file, preload=True, verbose="error")


def is_close(actual, expected):
    return np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize("n_components", [None, 5, 1])
def test_to_mne_sources_and_cleaning_match(n_components, raw, tmp_path):
    result = streamica.separate(raw, block="all", highpass=0, n_components=n_components)
    streamica.clean(result, tmp_path / "ours_raw.fif", drop=0, recording=raw, full_band=True)
    streamica.export(result, tmp_path / "rest-ica.fif")

    streamica_value = mne.io.read_raw(tmp_path / "ours_raw.fif").get_data("eeg")
    for ica in (streamica.to_mne(result), mne.preprocessing.read_ica(tmp_path / "rest-ica.fif")):
        assert is_close(ica.get_sources(raw).get_data(), result.sources.values)
        assert is_close(ica.apply(raw.copy(), exclude=[0]).get_data("eeg"), streamica_value)


def test_to_mne_highpassed_fit_matches_full_band_cleaning(raw, tmp_path):
    result = streamica.separate(raw, block="all")

    streamica.clean(result, tmp_path / "ours_raw.fif", drop=[0, 2], recording=raw, full_band=True)

    reference_value = streamica.to_mne(result).apply(raw.copy(), exclude=[0, 2]).get_data("eeg")
    streamica_value = mne.io.read_raw(tmp_path / "ours_raw.fif").get_data("eeg")
    assert is_close(
        streamica_value - streamica_value[:, :1], reference_value - reference_value[:, :1]
    )  # MNE moves the offsets too.


def test_to_mne_has_labels_and_can_plot(separated, raw):
    ica = streamica.to_mne(separated)

    figures = [ica.plot_components(show=False, res=16), ica.plot_sources(raw, show=False)]

    assert set(ica.labels_) == {"eog", "ecg", "line", "muscle", "brain"}
    assert len(figures[0].axes) == 12
    pyplot.close("all")


def test_to_mne_block_gives_its_matrix_in_info_order(separated, raw):
    result = streamica.open(separated)
    shuffled = raw.copy().reorder_channels(raw.ch_names[::-1])

    sources = streamica.to_mne(result, block=2, info=shuffled.info).get_sources(shuffled).get_data()

    assert is_close(sources, result.unmixing[2].values @ raw.get_data("eeg"))
    with pytest.raises(InvalidOptionError, match="Choose from 0 to 3"):
        streamica.to_mne(result, block=4)


def test_to_mne_changing_mixing_warns_with_error_size(rng, caplog):
    result = streamica.separate(mix_changing(rng, draw_sources(rng, 4, 50_000), lambda t: 0.6 * t))

    streamica.to_mne(result, block=0)
    assert "changes with time" not in caplog.text
    streamica.to_mne(result)
    assert "% of their amplitude" in caplog.text


def test_export_fif_non_ascii_channel_name_is_refused(tmp_path, rng):
    raw = mne.io.RawArray(rng.laplace(size=(2, 500)), mne.create_info(["Ω", "b"], 100, "eeg"))

    with pytest.raises(UnwritableOutputError, match="'Ω'"):
        streamica.export(streamica.separate(raw), tmp_path / "a-ica.fif")


@pytest.mark.parametrize("name", ["parts.csv", "parts.edf", "parts.zarr"])
def test_export_components_are_named_by_label(name, separated, tmp_path):
    result = streamica.open(separated)

    (heart,) = streamica.export(result, tmp_path / name, components="ecg").components

    written = open_recording(tmp_path / name)
    assert [channel.name for channel in written.channels] == [f"ICA{heart:03d} ecg"]
    np.testing.assert_allclose(written.read(0, 24_000)[0], result.sources[heart], atol=1e-3)


def test_export_wav_is_normalized_without_clipping(separated, tmp_path):
    streamica.export(separated, tmp_path / "parts.wav")

    sound, rate = soundfile.read(tmp_path / "parts.wav")

    assert rate == 200
    np.testing.assert_allclose(np.abs(sound).max(axis=0), np.full(12, 0.9), atol=1e-3)


def test_export_unstored_sources_are_computed(separated, eeg_file, tmp_path):
    streamica.separate(eeg_file, tmp_path / "lean.zarr", block="30s", sources=False)

    streamica.export(tmp_path / "lean.zarr", tmp_path / "parts.zarr")

    exported = open_recording(tmp_path / "parts.zarr").read(0, 24_000)
    assert is_close(exported, streamica.open(separated).sources.values)


@pytest.mark.parametrize(
    ("name", "options"), [("a-ica.fif", {"components": 0}), ("a.wav", {"block": 0})]
)
def test_export_option_of_other_format_is_refused(name, options, separated, tmp_path):
    with pytest.raises(InvalidOptionError, match="take a block"):
        streamica.export(separated, tmp_path / name, **options)
