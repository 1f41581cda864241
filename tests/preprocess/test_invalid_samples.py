"""Separation of recordings with rank deficiency, gaps, flatlines, transients and line noise."""

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamica
from mixtures import compute_worst_correlation, draw_mixing, draw_sources
from streamica.errors import UnusableRecordingError
from streamica.preprocess.channel_statistics import estimate_preprocessing
from streamica.preprocess.filters import FilterBand
from streamica.preprocess.signal import Signal
from streamica_storage.formats.dispatch import open_recording

LENGTH = 30_000


@pytest.fixture
def truth(rng):
    return draw_sources(rng, 6, LENGTH)


@pytest.fixture
def mixed(rng, truth):
    return draw_mixing(rng, 6) @ truth


def list_excluded_intervals(result):
    columns = (result[f"span_{name}"].values.tolist() for name in ("start", "stop", "reason"))
    return list(zip(*columns, strict=True))


def apply_average_reference(mixed):
    seven = np.vstack([mixed, mixed[:3].sum(0) / 2])
    return seven - seven.mean(0)


@pytest.mark.parametrize(
    "corrupt",
    [
        apply_average_reference,
        lambda x: apply_average_reference(x).astype("f4") + np.float32(100),
        lambda x: (500 * apply_average_reference(x)).round().astype("i2"),
        lambda x: np.vstack([x, x[2], (x[0] + x[1]) / 2]),
        lambda x: x * np.logspace(-14, 2, 6)[:, None],
        lambda x: (x + 5000).astype("f4"),
        lambda x: (300 * x + 30_000).round().astype("i2"),
    ],
    ids=["reference", "float32", "int16", "bridged", "units", "offset", "full scale"],
)
def test_separate_rank_deficient_data_gives_no_ghost_component(mixed, truth, corrupt):
    result = streamica.separate(corrupt(mixed))

    assert result.sizes["component"] == 6
    assert compute_worst_correlation(result.sources, truth) > 0.998


def test_separate_few_local_sources_on_many_sensors_keeps_all(rng):
    truth = draw_sources(rng, 10, 12_000)
    topographies = np.exp(-((np.arange(200)[:, None] - np.arange(5, 55, 5)) ** 2) / 8)

    result = streamica.separate(
        topographies @ truth + 0.02 * rng.normal(size=(200, 12_000)), n_components=10
    )

    assert compute_worst_correlation(result.sources, truth) > 0.99
    assert 0 < result.attrs["streamica"]["discarded_variance"] < 0.01


def test_separate_flat_channels_are_omitted_by_name(mixed):
    result = streamica.separate(np.vstack([np.zeros(LENGTH), mixed, np.full(LENGTH, np.nan)]))

    assert result.omitted_channel.values.tolist() == ["0", "7"]
    assert set(result.omitted_reason.values) == {"flat"}


@pytest.mark.parametrize("value", [0, 50, np.nan])
@pytest.mark.parametrize("highpass", [0, 1])
def test_separate_dead_channel_is_interpolated(rng, truth, value, highpass):
    mixed = draw_mixing(rng, 8, 6) @ truth + 1e-3 * rng.normal(size=(8, LENGTH))
    mixed[3, 10_000:20_000] = value

    result = streamica.separate(mixed, rate=250, highpass=highpass)

    assert list_excluded_intervals(result) == [(10_000, 20_000, "dead channel")]
    assert result.span_channel.item() == 3
    assert (
        compute_worst_correlation(result.sources[:, 10_000:20_000], truth[:, 10_000:20_000]) > 0.99
    )


@pytest.mark.parametrize("highpass", [0, 1])
def test_separate_gaps_and_padding_are_recorded_and_do_not_spread(mixed, truth, highpass):
    mixed += 1000
    mixed[1, 500] = np.inf
    mixed[:, 4000:9000] = np.nan
    mixed[:, -80:] = 0

    result = streamica.separate(mixed, rate=250, highpass=highpass)

    assert list_excluded_intervals(result) == [
        (500, 501, "gap"),
        (4000, 9000, "gap"),
        (29_920, LENGTH, "padding"),
    ]
    assert np.isnan(result.sources).sum() == 6 * 5081
    assert compute_worst_correlation(result.sources, truth) > 0.99


@pytest.mark.parametrize("highpass", [0, 1])
def test_separate_transients_are_unmixed_but_not_fitted(rng, mixed, truth, highpass):
    mixed[:, 7000:7040] += 1000 * rng.normal(size=(6, 1))
    baseline_signal = np.r_[:6900, 7140:LENGTH]

    result = streamica.separate(mixed, rate=250, highpass=highpass)

    [(start, stop, reason)] = list_excluded_intervals(result)
    assert (reason, start < 7000, stop > 7040) == ("burst", True, True)
    assert 100 < abs(result.sources[:, 7000:7040]).max() < np.inf
    assert (
        compute_worst_correlation(result.sources[:, baseline_signal], truth[:, baseline_signal])
        > 0.99
    )


def test_separate_annotated_intervals_are_excluded(rng, mixed, truth):
    mixed[:, 2500:5000] += 5 * rng.normal(size=(6, 2500))
    raw = mne.io.RawArray(mixed, mne.create_info(6, 250.0, "eeg"), verbose="error")
    raw.set_annotations(
        mne.Annotations([10, 40, 60], [10, 2, 2], ["Seizure 1", "BAD_move", "task"])
    )

    result = streamica.separate(raw, skip=["seizure*"])

    assert list_excluded_intervals(result) == [
        (2500, 5000, "annotated"),
        (10_000, 10_500, "annotated"),
    ]
    assert compute_worst_correlation(result.sources[:, 5000:], truth[:, 5000:]) > 0.99


@pytest.mark.parametrize("count", [2, 4, 8])
def test_separate_alternating_channels_are_not_dead(rng, count):
    tracks = rng.laplace(size=(count, count * 10_000)) * np.repeat(np.eye(count), 10_000, axis=1)

    assert compute_worst_correlation(streamica.separate(tracks).sources, tracks) > 0.999


def test_separate_wav_with_alternating_tracks_succeeds(recordings):
    result = streamica.separate(recordings / "formats" / "43_8ch.flac")

    topographies = np.abs(result.mean_mixing.values)
    assert sorted(topographies.argmax(0)) == list(range(8))
    assert (np.sort(topographies, axis=0)[-2] < 0.05 * topographies.max(0)).all()


def test_separate_mostly_missing_recording_finds_sources(mixed, truth):
    sparse = np.full((6, 1_000_000), np.nan, "f4")
    sparse[:, 610_000:620_000] = mixed[:, :10_000]

    actual = streamica.separate(sparse).sources[:, 610_000:620_000]

    assert compute_worst_correlation(actual, truth[:, :10_000]) > 0.99


@pytest.mark.parametrize("value", [0.0, 3.0, np.nan])
def test_separate_recording_without_signal_is_refused(value):
    with pytest.raises(UnusableRecordingError, match="holds no signal"):
        streamica.separate(np.full((4, 5000), value))


def test_separate_gaussian_sources_are_flagged_and_others_recovered(rng, truth):
    truth[:2] = rng.normal(size=(2, LENGTH))

    result = streamica.separate(draw_mixing(rng, 6) @ truth)

    assert (~result.identifiable).sum() == 2
    assert compute_worst_correlation(result.sources[result.identifiable.values], truth[2:]) > 0.998


def test_explained_variance_is_of_sources_not_principal_axes(truth):
    angle = np.radians(20)
    topographies = np.array([[1, np.cos(angle)], [0, np.sin(angle)]]) * [3, 1]

    result = streamica.separate(topographies @ truth[:2])

    np.testing.assert_allclose(result.explained_variance, [0.9, 0.1], atol=0.015)


@pytest.mark.parametrize(("drift", "rate", "expected"), [(0, 250, 0), (30, 250, 1), (30, 5, 0)])
def test_auto_highpass_is_on_if_drift_dominates(rng, mixed, drift, rate, expected):
    slow = drift * np.sin(np.arange(LENGTH) / rng.uniform(2000, 5000, (6, 1)))

    assert streamica.separate(mixed + slow, rate=rate).attrs["streamica"]["highpass"] == expected


@pytest.mark.parametrize(("line_noise", "expected"), [(0.1, 0), (10, 50)])
def test_auto_notch_is_on_only_if_line_noise_dominates(rng, mixed, line_noise, expected):
    mains = line_noise * np.sin(
        2 * np.pi * 50 / 250 * np.arange(LENGTH) + rng.uniform(0, 6, (6, 1))
    )
    raw = mne.io.RawArray(mixed + mains, mne.create_info(6, 250.0, "eeg"), verbose="error")

    assert streamica.separate(raw).attrs["streamica"]["notch"] == expected


@pytest.mark.parametrize(("phases", "expected"), [(0, 0), (1, 50)])
def test_auto_notch_is_on_for_weak_high_rank_line_noise(rng, phases, expected):
    signal = rng.laplace(size=(6, LENGTH))
    signal[:2] += 4 * np.sin(2 * np.pi * 50 / 250 * np.arange(LENGTH) + [[0], [1.5 * phases]])
    raw = mne.io.RawArray(signal, mne.create_info(6, 250.0, "eeg"), verbose="error")

    assert streamica.separate(raw).attrs["streamica"]["notch"] == expected


@pytest.mark.parametrize(
    ("frequency_hz", "gain"),
    [(0.1, 0), (0.5, 0.5), (1, 0.94), (10, 1), (48.5, 0.5), (50, 0), (70, 1)],
)
def test_filters_have_stated_gain_and_zero_phase(frequency_hz, gain):
    wave = np.sin(2 * np.pi * frequency_hz / 250 * np.arange(10_000))[None]

    filtered = FilterBand(1, 50).apply_filter(wave, 250, np.array([0, 10_000]))

    np.testing.assert_allclose(filtered[:, 2000:-2000], gain * wave[:, 2000:-2000], atol=0.02)


@given(cut=st.integers(1, 11_999), highpass=st.sampled_from([0.0, 1.0]), seed=st.integers(0, 99))
def test_signal_is_independent_of_read_boundaries(cut, highpass, seed):
    rng = np.random.default_rng(seed)
    raw = rng.normal(size=(3, 12_000)) + 50
    gap, dead, burst = (cut + rng.integers(-400, 400, 3)).clip(0)
    raw[:, gap : gap + 30] = np.nan
    raw[1, dead : dead + 300] = 0
    raw[:, burst : burst + 5] += 1e4
    recording = open_recording(raw, sampling_rate=100)
    actual = estimate_preprocessing(
        recording, range(3), highpass=highpass, notch=0, omit_bad_channels=False
    )
    signal = Signal(recording, actual.preprocessing).replace_preprocessing(
        offsets=np.full((1, 3), 50.0),
        allows_flatlines=False,
        transient_thresholds=np.full(3, 100.0),
    )

    full = signal.read(0, 12_000)
    halves = [signal.read(0, cut), signal.read(cut, 12_000)]

    np.testing.assert_allclose(
        np.hstack([halve.values for halve in halves]), full.values, 1e-5, 1e-3
    )
    np.testing.assert_array_equal(np.hstack([halve.is_usable for halve in halves]), full.is_usable)


def test_separate_coarsely_quantized_channel_is_no_source(mixed, truth):
    gains = np.array([1, 300, 300, 300, 300, 300])[:, None] / mixed.std(1, keepdims=True)
    counts = (gains * mixed).round()

    best = np.linalg.lstsq(counts.T, truth.T)[0].T @ counts
    assert compute_worst_correlation(streamica.separate(counts).sources, truth) > (
        compute_worst_correlation(best, truth) - 0.02
    )
