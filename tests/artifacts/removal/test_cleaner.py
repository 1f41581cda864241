"""Each removal method, against a known brain signal."""

import pickle

import mne
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import butter, sosfiltfilt

import streamica
from streamica.artifacts.removal import cleaner, low_frequency
from streamica.artifacts.removal.ecg_template import EcgTemplate
from streamica.artifacts.removal.line_noise import LineNoiseModel
from streamica.artifacts.removal.overlap_add import iter_frames
from streamica.artifacts.removal.spectral_gate import SpectralGate, find_emg_correlates
from streamica.artifacts.selection import select_components
from streamica.decomposition.input_identity import reopen_input
from streamica.decomposition.projection import Decomposition
from streamica.pipeline.clean import create_cleaned_recording
from streamica.simulate import simulate_eeg
from streamica_storage.results.dataset import resolve_result

RATE = 200
TIME = np.arange(90 * RATE) / RATE


def apply_filter(values, frequency_hz, kind):
    return sosfiltfilt(butter(2, frequency_hz, kind, fs=RATE, output="sos"), values)


def compute_relative_norm(part, full):
    return np.linalg.norm(part) / np.linalg.norm(full)


def create_raw(values, info):
    return mne.io.RawArray(values, info.copy(), verbose="error")


def clean_raw(raw, drop):
    return streamica.clean(streamica.separate(raw), drop=drop, recording=raw)


@pytest.fixture(scope="module")
def ocular_simulation():
    """The recording's info, its brain signal, and its eyes' signal."""
    truth = simulate_eeg(seconds=90, rate=RATE, n_channels=19, artifacts=["eog"], drift=0)
    selected = np.array(truth.labels) == "eog"
    signal = truth.mixing[:, selected] @ truth.sources[selected]
    return truth.raw.info, truth.raw.get_data() - signal, signal


@given(st.integers(0, 50), st.integers(1, 500), st.floats(1, 300), st.data())
def test_iter_frames_weights_sum_to_one(first, size, length, data):
    start = data.draw(st.integers(first, first + size - 1))
    stop = data.draw(st.integers(start + 1, first + size))
    total = np.zeros(stop - start)

    for _, (low, high), weights in iter_frames((first, first + size), 10 + length, (start, stop)):
        total[low - start : high - start] += weights

    np.testing.assert_allclose(total, 1, atol=1e-6)


def test_cleaner_output_is_independent_of_chunking(truth, rng, monkeypatch):
    monkeypatch.setattr(low_frequency, "FRAME_PERIODS", 50)
    monkeypatch.setattr(cleaner, "ECG_FRAME_SECONDS_BOUNDS", (35, 35))
    values = truth.raw.get_data("eeg")
    values[3, 4000:9000] = 0
    values[5, 6000:6500] = np.nan
    values[:, 15_000:15_400] = np.nan
    values[:, 20_000] = np.nan
    raw = create_raw(values, mne.pick_info(truth.raw.info, range(12)))
    result = resolve_result(streamica.separate(raw, block="30s"))
    with reopen_input(result, raw) as recording:
        made = create_cleaned_recording(
            Decomposition(result, recording), drop="artifacts"
        ).recording
        full = made.read(0, made.n_samples)

        @settings(max_examples=25, deadline=None, derandomize=True)
        @given(st.integers(0, made.n_samples - 1), st.integers(1, 4000))
        def check_weights(start, length):
            chunk = made.read(start, min(start + length, made.n_samples))
            np.testing.assert_allclose(chunk, full[:, start : start + length], atol=2e-9)

        check_weights()
    assert compute_relative_norm(np.nan_to_num(full - values), np.nan_to_num(values)) > 0.3


def test_cleaner_with_cached_models_can_be_pickled(separated):
    result = resolve_result(separated)
    with reopen_input(result, None) as recording:
        made = create_cleaned_recording(
            Decomposition(result, recording), drop="artifacts"
        ).recording
        here = made.read(500, 900)

        np.testing.assert_array_equal(pickle.loads(pickle.dumps(made.reader)).read(500, 900), here)


def test_clean_eog_removes_low_frequencies(ocular_simulation):
    info, brain, signal = ocular_simulation

    error = clean_raw(create_raw(brain + signal, info), "eog").get_data() - brain

    left, full = (apply_filter(item, [0.05, 0.5], "bandpass") for item in (error, signal))
    assert compute_relative_norm(left, full) < 0.1


@pytest.mark.parametrize("shape", ["own", "common"])
def test_clean_electrode_drift_stays_in_its_channel(shape, ocular_simulation, rng):
    info, brain, signal = ocular_simulation
    drift = np.zeros_like(brain)
    drift[0] = 2e-3 * np.sin(2 * np.pi * 0.02 * TIME)
    if shape == "common":
        drift = 2e-3 * rng.normal(size=(len(brain), 1)) * TIME / TIME[-1]

    after = clean_raw(create_raw(brain + signal + drift, info), "eog").get_data()

    assert (after - brain - drift).std(1).max() < 0.3 * signal.std(1).max() + 0.02 * drift.std(
        1
    ).max()


def test_spectral_gate_has_no_pre_saccade_ringing(rng):
    """An average over glances leaves what a gate does to their edges."""
    onsets = np.arange(2 * RATE, len(TIME) - 3 * RATE, 4 * RATE) + rng.integers(RATE, size=22)
    saccades = sum(abs(TIME - at / RATE - 0.5) < 0.5 for at in onsets) * 8.0
    brain = apply_filter(rng.normal(size=len(TIME)), 15, "lowpass") * 2.5
    time_series = apply_filter(saccades + brain, 0.5, "highpass").astype(np.float32)[None]
    gate = SpectralGate.fit(time_series.reshape(1, 9, -1), np.array(["eog"]), RATE)

    left = (time_series - gate.extract_artifacts(time_series, 0))[0]

    assert abs(np.mean([left[at - 60 : at + 60] for at in onsets], axis=0)).max() < 0.03 * 8
    assert left.std() > 0.3 * brain.std()


@pytest.mark.parametrize("channels", [[0], list(range(0, 19, 2))])
def test_clean_transient_does_not_spread_to_other_channels(channels, ocular_simulation, rng):
    info, brain, signal = ocular_simulation
    values = brain + signal
    burst = slice(8000, 8400)
    values[channels, burst] += rng.normal(0, 10e-3, (len(channels), 400))
    sound = np.setdiff1d(range(19), channels)

    after = clean_raw(create_raw(values, info), "eog").get_data()

    assert abs(after - brain)[sound].max() <= 1.1 * abs(signal[sound]).max()
    assert compute_relative_norm((after - brain)[sound, :7500], signal[sound, :7500]) < 0.2


def test_clean_bad_interval_is_interpolated_only_on_request(ocular_simulation):
    info, brain, signal = ocular_simulation
    values = brain + signal
    interval = slice(20 * RATE, 35 * RATE)
    values[10, interval.stop :] += 5e-4  # The electrode comes back at another level.
    values[10, interval] = 0.1
    raw = create_raw(values, info)

    left = clean_raw(raw, "eog")
    repaired = clean_raw(raw, "artifacts")

    assert (left.get_data()[10, interval] == 0.1).all()
    assert not len(left.annotations)
    annotations = [
        (annotation["onset"], annotation["duration"], annotation["description"])
        for annotation in repaired.annotations
    ]
    assert (20, 15, "repaired Fz") in annotations
    time_series = repaired.get_data()[10]
    error, expected = (
        apply_filter(item, 1, "highpass")[interval] for item in (time_series - brain[10], brain[10])
    )
    sound = apply_filter(brain + signal, 1, "highpass")
    others = np.delete(sound, 10, axis=0)
    minimum = sound[10] - np.linalg.lstsq(others.T, sound[10])[0] @ others
    assert error.std() < min(1.1 * minimum.std(), expected.std())
    assert abs(np.diff(time_series)).max() < 5e-5


@pytest.mark.parametrize("placed", [True, False])
def test_clean_marked_bad_channel_is_interpolated(placed, rng, tmp_path):
    names = simulate_eeg(seconds=1, n_channels=19).raw.ch_names
    info = mne.create_info(names, RATE, "eeg").set_montage("spherical_1005")
    positions = np.array([channel["loc"][:3] for channel in info["chs"]])
    brain = 1e-4 * positions @ rng.laplace(size=(3, len(TIME))) + rng.normal(
        0, 1e-7, (19, len(TIME))
    )
    raw = create_raw(
        brain, info if placed else mne.create_info([f"x{name}" for name in names], RATE, "eeg")
    )
    raw[2] = raw[2][0] + rng.normal(0, 3e-5, len(TIME))
    raw.info["bads"] = raw.ch_names[2:3]
    expected = 1e-4 * positions[2] @ np.linalg.lstsq(1e-4 * positions[3:], brain[3:])[0]

    streamica.clean(streamica.separate(raw), tmp_path / "a_raw.fif", drop="channel", recording=raw)

    after = mne.io.read_raw(tmp_path / "a_raw.fif", verbose="error")
    assert compute_relative_norm(after.get_data()[2] - expected, expected) < 0.3
    assert after.info["bads"] == []
    assert f"repaired {raw.ch_names[2]}" in after.annotations.description


@pytest.mark.parametrize("lines", [(50.0,), (49.8,), (60.1,)])
def test_line_noise_model_removes_lines_and_keeps_neighbours(lines, rng):
    rest = rng.normal(size=(4, len(TIME))) + 1e3 * TIME / 90 + np.sin(2 * np.pi * 46 * TIME)
    swell = 20 * (1 + 0.3 * np.sin(0.2 * TIME))
    line_noise = swell * np.cos(2 * np.pi * lines[0] * TIME + rng.uniform(0, 6, (4, 1)))
    values = (rest + line_noise).astype(np.float32)

    actual = LineNoiseModel.detect(np.split(values, 9, axis=1), 10 * RATE, RATE)

    assert actual.frequencies == pytest.approx(lines, abs=0.03)
    assert (actual.estimate_line_noise(values, 0) - line_noise).std() < 0.2


def test_line_noise_model_without_lines_detects_none(rng):
    steep = apply_filter(
        apply_filter(rng.normal(size=(64, len(TIME))), 48, "lowpass"), 48, "lowpass"
    )

    assert LineNoiseModel.detect(np.split(steep, 9, axis=1), 10 * RATE, RATE) is None


def test_ecg_template_removes_maternal_and_keeps_foetal_beats(rng):
    def generate_beats(period, width):
        """Two views of a heart, whose beats vary in size and fall between samples."""
        peaks = np.cumsum(rng.normal(period, 0.03 * period, int(90 / period)))
        since = (TIME[:, None] - peaks) / width
        pulses = (1 + 0.2 * np.sin(peaks)) * np.exp(-(since**2))
        return rng.normal(size=(4, 2)) @ [pulses.sum(1), (since * pulses).sum(1)]

    mother = 20 * generate_beats(0.8, 0.02)
    rest = 2 * generate_beats(0.43, 0.01)
    rest += rng.normal(0, 0.2, rest.shape)
    leads = (mother + rest).astype(np.float32)

    model = EcgTemplate.fit(leads, leads[:2], RATE)

    assert compute_relative_norm(leads - model.synthesize_ecg(0, len(TIME)) - rest, rest) < 0.5
    assert compute_relative_norm(mother, rest) > 5


def test_spectral_gate_removes_emg_bursts_and_keeps_oscillations(rng):
    tense = TIME % 10 < 2
    muscle = 10 * apply_filter(rng.normal(size=len(TIME)), 20, "highpass") * tense
    brain = apply_filter(rng.normal(size=(3, len(TIME))), 10, "lowpass") * 3
    activations = (brain + np.outer([1, 0.2, 0], muscle)).astype(np.float32)
    windows = activations.reshape(3, 9, -1)

    active = SpectralGate.fit(windows[:1], np.array(["muscle"]), RATE).extract_artifacts(
        activations[:1], 0
    )[0]

    assert compute_relative_norm(active - muscle, muscle) < 0.12
    assert find_emg_correlates(windows, np.array([True, False, False]), RATE).tolist() == [
        True,
        True,
        False,
    ]


def test_select_components_accepts_artifacts_and_aliases(separated):
    result = resolve_result(separated)

    all_values = select_components(result, "Artifacts", to="drop")

    assert (
        all_values.components
        == select_components(result, "eyes heart mains muscle electrode").components
    )
    assert len(all_values.components) >= 3
    assert not all_values.warnings
