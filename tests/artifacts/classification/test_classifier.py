"""Labels and their scores, on sources that are known without a separation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import butter, sosfiltfilt

from streamica.artifacts.classification.classifier import (
    assign_labels,
    explain_label,
    predict_probabilities,
)
from streamica.artifacts.classification.features import (
    LEAD_BANDS_HZ,
    ComponentFeatures,
    ReferenceLead,
    list_possible_labels,
)
from streamica.artifacts.classification.temporal_features import correlate_with_leads
from streamica.decomposition.scalp import Scalp
from streamica.preprocess.spectra import WindowedSpectra
from streamica.simulate import simulate_eeg
from streamica_storage.recording import Channel
from streamica_storage.recording.channels import get_positions

RATE = 250.0
WINDOWS = 12
TIME = np.arange(WINDOWS * 10 * RATE) / RATE
CAP = simulate_eeg(seconds=1, n_channels=19).raw.ch_names


def create_spectra(*rows, rate=RATE):
    values = np.array([(row - row.mean()) / row.std() for row in rows], "f4")
    return WindowedSpectra.from_windows(
        values.reshape(len(rows), WINDOWS, -1), rate, np.ones(WINDOWS)
    )


def classify_sources(spectra, topographies, *, names=CAP, rate=RATE, kind="eeg", leads=()):
    """Return each source's label, where that is not the brain's, and its evidence."""
    kinds = np.array([kind] * len(names))
    evidence = ComponentFeatures.from_spectra(
        create_spectra(*spectra, rate=rate),
        topographies,
        names=np.array(names),
        scalp=Scalp.from_positions(kinds, get_positions([Channel(name, kind) for name in names])),
        possible_labels=list_possible_labels(kinds, rate),
        leads=leads,
    )
    labels = [
        label.replace("brain", "") for label in assign_labels(predict_probabilities(evidence))
    ]
    return [(label, explain_label(evidence, number, label)) for number, label in enumerate(labels)]


def classify_source(time_series, weights, *, lead=None, **setting):
    """Judge one source, of twice the size of the noise that each channel has of its own."""
    noise = np.random.default_rng(0).normal(size=(len(CAP), len(time_series)))
    rows = [time_series, *noise]
    leads = ()
    if lead:
        name, kind, values = lead
        correlation = correlate_with_leads(
            create_spectra(*rows), create_spectra(values), *LEAD_BANDS_HZ[kind]
        )
        leads = (ReferenceLead(name, kind, correlation[:, 0]),)
    topographies = np.vstack([2 * weights / np.abs(weights).max(), np.eye(len(CAP))])
    return classify_sources(rows, topographies, leads=leads, **setting)[0]


def apply_bandpass(time_series, rate, low, high):
    return sosfiltfilt(butter(2, [low, high], "bandpass", fs=rate, output="sos"), time_series)


def create_topography(**weights):
    return np.array([weights.get(name, 0.0) for name in CAP])


def get_simulated_source(name):
    simulation = simulate_eeg(seconds=120, n_channels=19)
    index = simulation.names.index(name)
    return simulation.sources[index], simulation.mixing[:, index]


@given(
    seed=st.integers(0, 1000),
    n_channels=st.sampled_from([8, 19]),
    rate=st.sampled_from([128.0, 250.0]),
    mains=st.sampled_from([50.0, 60.0]),
    sign=st.sampled_from([-1, 1]),
)
def test_classify_simulated_sources_get_their_labels(seed, n_channels, rate, mains, sign):
    truth = simulate_eeg(seconds=120, rate=rate, n_channels=n_channels, mains=mains, rng=seed)

    spectra = apply_bandpass(sign * truth.sources, rate, 0.5, 0.49 * rate)

    actual = classify_sources(
        spectra, sign * 1e6 * truth.mixing.T, names=truth.raw.ch_names, rate=rate
    )

    assert tuple(label for label, _ in actual) == truth.labels


def test_classify_blinks_without_positions_are_eog():
    names = [f"EXG {number}" for number in range(len(CAP))]

    name, evidence = classify_source(*get_simulated_source("blinks"), names=names)

    assert name == "eog"
    assert "largest at EXG" in evidence


def test_classify_eyelid_flutter_is_eog(rng):
    trains = (TIME % 15 < 1.2) * np.sin(5 * np.pi * TIME) ** 4
    time_series = apply_bandpass(trains + 0.03 * rng.normal(size=len(TIME)), RATE, 0.5, 100)

    assert classify_source(time_series, create_topography(Fp1=1, Fp2=1))[0] == "eog"


@given(frequency_hz=st.floats(3, 7), seed=st.integers(0, 1000))
def test_classify_frontal_theta_bursts_are_not_artifacts(frequency_hz, seed):
    bursts = (
        (TIME % 15 < 2) * np.sin(np.pi * (TIME % 15) / 2) * np.sin(2 * np.pi * frequency_hz * TIME)
    )
    noise = 0.05 * np.random.default_rng(seed).normal(size=len(TIME))

    frontal = create_topography(Fp1=1, Fp2=1, F3=0.9, F4=0.9, Fz=1, F7=0.5, F8=0.5, Cz=0.4)

    assert classify_source(bursts + noise, frontal) == ("", "")


def test_explain_ecg_states_heart_rate():
    assert classify_source(*get_simulated_source("heartbeat")) == (
        "ecg",
        "sharp, steady pulses at 68 beats a minute",
    )


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        pytest.param(
            "blinks", create_topography(O1=1, O2=0.9, Pz=0.4), id="slow waves at the back"
        ),
        pytest.param(
            "glances", create_topography(Fp1=1, F7=-0.5, Fp2=-0.8, F8=0.3), id="a ragged map"
        ),
        pytest.param(
            "heartbeat", create_topography(C3=1, P3=0.4, F3=0.3), id="periodic discharges"
        ),
        pytest.param(
            "right beta", create_topography(T8=1, C4=0.3), id="fast activity at the temple"
        ),
        pytest.param(
            "frontal theta", create_topography(Fp1=1, Fp2=1, Fz=0.6), id="a rhythm at the forehead"
        ),
    ],
)
def test_classify_artifact_like_brain_activity_is_not_artifact(name, weights):
    assert classify_source(get_simulated_source(name)[0], weights) == ("", "")


def test_classify_single_electrode_pulses_are_not_eog():
    assert classify_source(get_simulated_source("blinks")[0], create_topography(Fp1=1)) == (
        "channel",
        "in Fp1 alone",
    )


@pytest.mark.parametrize(
    ("kind", "labels"), [("ecg", ["ecg", "fecg"]), ("eeg", ["ecg", "ecg"])], ids=["belly", "head"]
)
def test_classify_faster_of_two_hearts_is_foetal_except_on_head(kind, labels, rng):
    hearts = [
        np.exp(-(((TIME % period - 0.2) / 0.012) ** 2)) + 0.02 * rng.normal(size=len(TIME))
        for period in (0.77, 0.43)
    ]

    actual = classify_sources(hearts, rng.normal(size=(2, 8)), names=list("abcdefgh"), kind=kind)

    assert [label for label, _ in actual] == labels
    assert "140 beats" in actual[1][1]


def test_classify_noisy_sensor_is_not_muscle(rng):
    assert classify_source(rng.normal(size=len(TIME)), create_topography(T7=1))[0] in (
        "",
        "channel",
    )


def test_classify_oscillation_near_line_frequency_is_not_line():
    assert classify_source(np.sin(2 * np.pi * 40 * TIME), create_topography(Cz=1, Pz=1)) == ("", "")


def test_classify_atypical_eye_movement_with_eog_lead_is_eog(rng):
    wander = apply_bandpass(rng.normal(size=len(TIME)), RATE, 1, 3)
    lead = "VEOG", "eog", wander + 0.05 * rng.normal(size=len(TIME))
    forehead = create_topography(Fp1=1, Fp2=1)
    names = [f"EXG {number}" for number in range(len(CAP))]

    assert classify_source(wander, forehead, names=names)[0] == ""
    assert classify_source(wander, forehead, names=names, lead=lead)[1].startswith(
        "follows the lead VEOG"
    )


@pytest.mark.parametrize("kind", ["eog", "ecg"])
def test_classify_brain_signal_in_eog_lead_is_not_eog(kind):
    time_series, weights = get_simulated_source("left alpha")

    assert classify_source(time_series, weights, lead=("lead", kind, time_series)) == ("", "")
