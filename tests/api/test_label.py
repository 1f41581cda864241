"""Labels and summaries, as a whole separation gives them."""

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamica
from streamica.decomposition.window_sampling import fit_windows
from streamica.pipeline.stages.summaries import MAX_EXCERPT_POINTS, decimate_min_max
from streamica.preprocess.intervals import Intervals
from streamica.simulate import simulate_eeg


def find_expected_labels(result, truth):
    """For each component, the label of the true source that it is most like."""
    count = result.sizes["component"]
    correlation = np.corrcoef(np.diff(result.sources.values), np.diff(truth.sources))[
        :count, count:
    ]
    return [truth.labels[source] or "brain" for source in np.abs(correlation).argmax(axis=1)]


def test_label_simulated_artifacts_get_labels_and_evidence(separated, truth):
    result = streamica.open(separated)

    assert [one or "brain" for one in result.label.values] == find_expected_labels(result, truth)
    assert set(result.label.values) >= {"brain", "eog", "ecg", "line", "muscle"}
    assert result.label_score.sum("label_name").max() < 1.001
    assert result.label_score.sel(label_name="eog")[0] > 0.9
    assert ((result.label == "") == (result.label_evidence == "")).all()


@pytest.mark.parametrize(("n_channels", "rate"), [(8, 250), (19, 128), (8, 128)])
def test_label_few_channels_or_low_rate_finds_eog_and_ecg(n_channels, rate):
    truth = simulate_eeg(seconds=100, rate=rate, n_channels=n_channels, artifacts=["eog", "ecg"])

    result = streamica.separate(truth.raw)

    labels = result.label.values
    assert ((labels == find_expected_labels(result, truth)) | (labels == "")).all()
    assert labels[0] == "eog"
    assert "ecg" in labels


@pytest.mark.parametrize(("seed", "n_channels"), [(0, 8), (1, 8), (2, 19)])
def test_label_artifact_free_recording_gets_no_artifact_label(seed, n_channels):
    raw = simulate_eeg(seconds=60, n_channels=n_channels, artifacts=[], rng=seed).raw

    assert set(streamica.separate(raw).label.values) <= {"", "brain"}


def test_apply_recording_without_blinks_inherits_labels(separated):
    artifact_free = simulate_eeg(seconds=20, rate=200, n_channels=12, artifacts=[]).raw

    applied = streamica.apply(separated, artifact_free)

    assert applied.label.values.tolist() == streamica.open(separated).label.values.tolist()


def test_label_eog_lead_is_named_as_evidence():
    truth = simulate_eeg(seconds=60, n_channels=8, artifacts=["eog"])
    lead = mne.io.RawArray(1e-4 * truth.sources[:1], mne.create_info(["VEOG"], 250, "eog"))

    result = streamica.separate(truth.raw.add_channels([lead], force_update_info=True))

    assert "follows the lead VEOG" in result.label_evidence.values[0]


def test_label_by_iclabel_is_reversible():
    pytest.importorskip("mne_icalabel")
    result = streamica.separate(simulate_eeg(seconds=60, n_channels=19).raw)
    own = result.label_score.values

    reference_value = streamica.label(result, by="iclabel")

    assert reference_value.label.values[0] == "eog"
    assert reference_value.label_evidence.values[0].startswith("ICLabel")
    assert reference_value.label_score.sel(label_name="eog")[0] > 0.5
    np.testing.assert_allclose(streamica.label(reference_value).label_score, own, atol=1e-4)


@pytest.mark.parametrize(("by", "cause"), [("iclabel", "with positions"), ("eye", "no labeller")])
def test_label_unsuitable_labeller_raises_with_cause(by, cause, rng):
    result = streamica.separate(rng.laplace(size=(3, 2000)), rate=200)

    with pytest.raises(ValueError, match=cause):
        streamica.label(result, by=by)


def test_label_rare_blinks_in_long_recording_are_found():
    truth = simulate_eeg(seconds=1500, rate=64, n_channels=8, artifacts=["eog"], drift=0)
    eyes = np.array(truth.labels) == "eog"
    is_blink_free = np.abs(truth.raw.times - 100) > 25  # Between two of the evenly spread windows.
    values = truth.raw.get_data() - truth.mixing[:, eyes] @ truth.sources[eyes] * is_blink_free

    result = streamica.separate(mne.io.RawArray(values, truth.raw.info, verbose="error"))

    blinks = np.abs(result.sources.values @ (truth.sources[0] * ~is_blink_free)).argmax()
    assert result.label.values[blinks] == "eog"


@pytest.mark.xfail(reason="Without positions, three brief trains of blinks score too low.")
def test_label_real_headset_blinks_are_eog(recordings):
    result = streamica.separate(next(recordings.glob("formats/OpenBCI*")))

    topographies = result.mean_mixing.values[:, result.label.values == "eog"]

    assert topographies.size
    assert set(np.abs(topographies).argmax(axis=0)) <= {0, 1}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("rate", [None, 0.01, 250, 48_000])
@pytest.mark.parametrize("shape", [(2, 100), (3, 5000)])
def test_summaries_unusual_sampling_rates_are_finite(shape, rate, rng):
    signal = rng.laplace(size=shape)
    signal[:, 40:50] = np.nan

    result = streamica.separate(signal, rate=rate)

    assert set(result.label.values) == {""}
    assert all(np.isfinite(result[name]).all() for name in ("spectrum", "histogram", "excerpt"))


@given(
    lengths=st.lists(st.integers(1, 5000), min_size=1, max_size=30),
    width=st.integers(1, 3000),
    count=st.integers(1, 16),
)
def test_fit_windows_returns_disjoint_windows_in_usable_intervals(lengths, width, count):
    stops = np.cumsum(np.add(lengths, 7))
    starts = stops - lengths

    selected, actual = fit_windows(
        Intervals.from_bounds(np.column_stack([starts, stops])), width=width, total=count * width
    )

    interval = np.searchsorted(starts, selected, side="right") - 1
    assert 0 < len(selected) * actual <= count * width
    assert (selected + actual <= stops[interval]).all()
    assert (np.diff(selected) >= actual).all()


@given(length=st.integers(1, 20_000))
def test_decimation_keeps_the_extremes(length):
    time_series = np.random.default_rng(length).standard_cauchy(length)

    thinned = decimate_min_max(time_series)

    assert len(thinned) == min(length, MAX_EXCERPT_POINTS)
    assert (thinned.min(), thinned.max()) == (time_series.min(), time_series.max())


def test_separate_with_many_bad_annotations_samples_within_the_recording():
    """Most usable intervals are shorter than a window, and the largest blinks are at the end."""
    raw = simulate_eeg(seconds=480, rate=100, n_channels=8, artifacts=["eog"]).raw
    raw[:, -800:] = 5 * raw.get_data(start=raw.n_times - 800)
    raw.annotations.append(np.arange(130, 476, 4.0), 0.3, "BAD_blink")

    assert "eog" in streamica.separate(raw).label.values
