"""Tracking with more sources than channels, and with transient physiological events."""

import mne
import numpy as np
import pytest

import streamica
from benchmarks.changes import (
    CASES,
    EVENT,
    EVENTS,
    JUMPS,
    MOMENT,
    RATE,
    Scenario,
    compute_blink_correlation,
)


@pytest.fixture
def scenario(rng):
    return Scenario.draw_random(rng)


@pytest.mark.parametrize("name", EVENTS)
def test_tracking_event_is_no_change_point_and_keeps_blink_topography(scenario, name):
    result = streamica.separate(EVENTS[name](scenario))

    blink = np.abs(np.corrcoef(scenario.courses[0], result.sources)[0, 1:]).argmax()
    assert result.sizes["jump"] == 0
    assert result.map_change[:, blink].max() < 1
    assert compute_blink_correlation(result, scenario) > 0.95


def test_tracking_seizure_does_not_enter_blink_component(scenario):
    signal = CASES["a seizure"](scenario)

    result = streamica.separate(signal)

    blink = np.abs(np.corrcoef(scenario.courses[0], result.sources)[0, 1:]).argmax()
    fraction = np.outer(result.mean_mixing[:, blink], result.sources[blink, EVENT])
    seizure = (signal - scenario.project_sources())[:, EVENT]
    assert np.abs(np.sum(fraction * seizure, 1) / np.sum(seizure**2, 1)).max() < 0.1


@pytest.mark.parametrize("name", JUMPS)
def test_tracking_blinks_keep_component_across_change_point(scenario, name):
    result = streamica.separate(JUMPS[name](scenario))

    assert result.jumps.values.tolist() == [pytest.approx(MOMENT, abs=RATE)]
    assert compute_blink_correlation(result, scenario) > 0.95


def test_tracking_real_eeg_keeps_components_after_channel_permutation(recordings, rng):
    runs = [
        mne.io.read_raw(path, verbose="error")
        for path in sorted(recordings.glob("eeg/*R0[3-6].edf"))
    ]
    eeg = np.hstack([run.get_data()[::2, :-160] for run in runs])
    moment = 45_678
    order = rng.permutation(len(eeg))

    result = streamica.separate(np.c_[eeg[:, :moment], eeg[order, moment:]], rate=160, highpass=1)

    assert result.jumps.values.tolist() == [pytest.approx(moment, abs=160)]
    before, after = result.mixing.values[[0, -1]]
    correlation = np.corrcoef(before[order].T, after.T).diagonal(len(eeg))
    assert correlation.min() > 0.8
