"""Components that only their time structure distinguishes, through each interface."""

import threading

import mne
import numpy as np
import pytest

import streamica
from mixtures import (
    compute_gains,
    compute_interference_db,
    draw_mixing,
    draw_oscillations,
    draw_standardized,
    save_zarr_recording,
)
from streamica.pipeline.stages import temporal_refinement


@pytest.fixture
def truth(rng):
    return np.vstack(
        [draw_oscillations(rng, 4, 60_000), draw_standardized(rng, ["laplace"], 60_000)]
    )


@pytest.fixture
def mixed(rng, truth):
    return (draw_mixing(rng, 5) @ truth).astype("f4")


def test_separate_oscillations_are_independent_of_workers(truth, mixed):
    one, two = (streamica.separate(mixed, workers=workers) for workers in (1, 2))

    assert compute_interference_db(one.sources, truth, 10_000) < -30
    assert one.identifiable.all()
    assert one.reliability.max() < -30
    np.testing.assert_allclose(one.sources.std("time"), 1, atol=1e-3)
    np.testing.assert_allclose(one.unmixing, two.unmixing, atol=1e-5)


def test_separate_oscillations_survive_channel_swap(truth, mixed):
    mixed[:, 35_000:] = mixed[[1, 0, 2, 3, 4], 35_000:]

    result = streamica.separate(mixed)

    assert len(result.jumps) == 1
    sides = np.r_[:20_000, 40_000:60_000]
    assert compute_interference_db(result.sources[:, sides], truth[:, sides], 20_000) < -20


@pytest.mark.parametrize("adapt", [False, True])
def test_apply_keeps_oscillations_separate(truth, mixed, adapt):
    result = streamica.separate(mixed[:, :30_000])

    applied = streamica.apply(result, mixed[:, 30_000:], adapt=adapt)

    before = compute_gains(result.sources, truth[:, :30_000])
    np.testing.assert_allclose(compute_gains(applied.sources, truth[:, 30_000:]), before, atol=0.1)
    assert applied.identifiable.all()


def test_follow_keeps_oscillations_separate(tmp_path, truth, mixed):
    output = tmp_path / "out.zarr"
    stop = threading.Event()

    def stop_when_done(done, _):
        if done >= 50_000:
            stop.set()

    streamica.follow(
        save_zarr_recording(mixed, tmp_path / "in.zarr"),
        output,
        until=stop,
        report=stop_when_done,
        block=5000,
    )

    recorded_intervals = streamica.open(output).sources[:, :50_000]
    assert compute_interference_db(recorded_intervals, truth[:, :50_000], 10_000) < -20


def test_refinement_windows_cross_no_gap_or_discontinuity(mixed, monkeypatch):
    mixed[:, 20_000:21_000] = np.nan
    raw = mne.io.RawArray(mixed, mne.create_info(5, 100.0, "misc"), verbose="error")
    raw.annotations.append([50, 400], [0, 10], ["EDGE", "BAD"])
    recorded_intervals = []
    original = temporal_refinement.find_continuous_intervals
    monkeypatch.setattr(
        temporal_refinement,
        "find_continuous_intervals",
        lambda x: recorded_intervals.append(original(x)) or recorded_intervals[0],
    )

    streamica.separate(raw, highpass=0)

    assert recorded_intervals[0].tolist() == [
        [0, 5000],
        [5000, 20_000],
        [21_000, 40_000],
        [41_000, 60_000],
    ]
