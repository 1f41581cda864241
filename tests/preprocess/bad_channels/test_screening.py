"""Bad electrodes are located in channel and time, and physiological events are not flagged."""

import mne
import numpy as np
import pytest

import streamica
from streamica.decomposition.bad_channels import get_bad_intervals, get_omitted_bad_channels
from streamica.preprocess.channel_statistics import estimate_preprocessing
from streamica.preprocess.signal import Signal
from streamica.simulate import simulate_eeg
from streamica_storage.formats.dispatch import open_recording
from streamica_storage.results.dataset import resolve_result

RATE = 125
BAD_INTERVAL = slice(20 * RATE, 32 * RATE)


@pytest.fixture(scope="module")
def intact_raw():
    return simulate_eeg(seconds=60, rate=RATE, n_channels=19, drift=0, artifacts=["eog"]).raw


def add_contact_noise(values, rng):
    values[3, BAD_INTERVAL] += rng.normal(0, 300e-6, 12 * RATE)


def remove_contact(values, rng):
    values[3, BAD_INTERVAL] = rng.normal(0, 0.3e-6, 12 * RATE)


def add_electrode_pops(values, rng):
    values[3, BAD_INTERVAL] += np.tile(1e-3 * np.exp(-np.arange(2 * RATE) / 30), 6)


def add_seizure(values, rng):
    """Largest at C4, and less than half as large at two neighbours."""
    wave = 400e-6 * np.sin(2 * np.pi * 3 * np.arange(12 * RATE) / RATE)
    values[[3, 14, 16], BAD_INTERVAL] += np.outer([1, 0.4, 0.3], wave)


def swap_channels(values, rng):
    values[[0, 7], 45 * RATE :] = values[[7, 0], 45 * RATE :]


def modify_raw(raw, fault, *, average=False):
    values = raw.get_data()
    fault(values, np.random.default_rng(0))
    return mne.io.RawArray(values - average * values.mean(0), raw.info, verbose="error")


def create_signal(raw):
    recording = open_recording(raw)
    filters = {"highpass": "auto", "notch": "auto", "lowpass": 0}
    statistics = estimate_preprocessing(recording, range(19), **filters, omit_bad_channels=True)
    assert not len(statistics.bad_indices)
    return Signal(recording, statistics.preprocessing)


@pytest.mark.parametrize("fault", [add_contact_noise, remove_contact, add_electrode_pops])
def test_signal_bad_electrode_is_located_in_channel_and_time(intact_raw, fault):
    ((start, stop, channel),) = (
        create_signal(modify_raw(intact_raw, fault)).read(0, len(intact_raw)).excluded_intervals
    )

    assert channel == 3
    assert -3 * RATE < start - BAD_INTERVAL.start <= 0
    assert -RATE < stop - BAD_INTERVAL.stop < 3 * RATE


@pytest.mark.parametrize("event", [add_seizure, swap_channels])
def test_signal_event_with_scalp_field_is_not_excluded(intact_raw, event):
    assert not len(
        create_signal(modify_raw(intact_raw, event)).read(0, len(intact_raw)).excluded_intervals
    )


def test_signal_bad_intervals_are_independent_of_chunking(intact_raw):
    signal = create_signal(modify_raw(intact_raw, add_electrode_pops))
    cuts = np.arange(0, len(intact_raw) + 1, 375)

    chunks = [signal.read(start, start + 375).is_usable for start in cuts[:-1].tolist()]

    np.testing.assert_array_equal(np.hstack(chunks), signal.read(0, len(intact_raw)).is_usable)


@pytest.mark.parametrize("average", [False, True])
def test_separate_bad_interval_enters_no_component(intact_raw, average):
    result = streamica.separate(modify_raw(intact_raw, add_contact_noise, average=average))

    assert get_bad_intervals(resolve_result(result)).channels.tolist() == [3]
    assert result.sources[:, BAD_INTERVAL].std("time").max() < 4


@pytest.mark.parametrize(("size", "fault"), [(500e-6, "noisy"), (0.3e-6, "no contact")])
def test_separate_permanently_bad_channel_is_omitted(intact_raw, size, fault):
    def apply_throughout(values, rng):
        values[3] = rng.normal(0, size, values.shape[1])

    result = resolve_result(streamica.separate(modify_raw(intact_raw, apply_throughout)))

    assert get_omitted_bad_channels(result) == {"C4": fault}
    assert "C4" not in result["channel"]
