"""Incremental separation of a growing recording."""

import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import xarray as xr
import zarr

import streamica
from mixtures import (
    compute_interference_db,
    draw_mixing,
    draw_sources,
    mix_changing,
    save_zarr_recording,
)
from streamica_storage.errors import UnreadableResultError

BLOCK = 2500
# A recorder that resizes first, and then dawdles before it writes.
RECORDER = """
import sys, time, numpy, zarr
array, signal = zarr.open_array(sys.argv[1], mode="r+"), numpy.load(sys.argv[2])
for start in range(array.shape[1], int(sys.argv[3]), 5000):
    array.resize((len(signal), start + 5000))
    time.sleep(0.15)
    array[:, start : start + 5000] = signal[:, start : start + 5000]
"""


@pytest.fixture
def truth(rng):
    return draw_sources(rng, 4, 60_000)


@pytest.fixture
def mixed(rng, truth):
    return mix_changing(rng, truth, lambda t: 0.5 * t).astype("f4")


def count_published_samples(output):
    try:
        return streamica.open(output).sizes["time"]
    except UnreadableResultError:
        return 0


def follow_until(recording, output, n_samples, **options):
    stop = threading.Event()

    def stop_when_done(done, _):
        if done >= n_samples:
            stop.set()

    streamica.follow(
        recording, output, until=stop, report=stop_when_done, poll=0.01, block=BLOCK, **options
    )
    return streamica.open(output)


def test_follow_command_keeps_up_stops_and_resumes(tmp_path, mixed, truth):
    recording = tmp_path / "live.zarr"
    output = tmp_path / "out.zarr"
    zarr.create_array(
        recording, shape=(4, 0), chunks=(4, 3000), dtype="f4", dimension_names=("channel", "time")
    )
    np.save(tmp_path / "all.npy", mixed)
    command = [sys.executable, "-m", "streamica", "separate", recording, output, "--follow"]
    seen = []
    for length in (30_000, 60_000):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as follower:
            recorder = [sys.executable, "-c", RECORDER, recording, tmp_path / "all.npy"]
            subprocess.run([*recorder, str(length)], check=True)
            deadline = time.monotonic() + 180
            while (
                count_published_samples(output) < length - 2 * BLOCK and time.monotonic() < deadline
            ):
                assert follower.poll() is None
                time.sleep(0.1)
            follower.send_signal(signal.SIGINT)
        assert follower.returncode == 0
        seen.append(streamica.open(output).sources.values)

    assert [item.shape[1] for item in seen] == [30_000, 60_000]
    np.testing.assert_array_equal(seen[1][:, :25_000], seen[0][:, :25_000])
    assert np.isfinite(seen[1]).all()
    assert compute_interference_db(seen[1], truth, width=BLOCK) < -28


def test_follow_restart_changes_nothing(tmp_path, mixed):
    recording = save_zarr_recording(mixed, tmp_path / "in.zarr")
    straight = follow_until(recording, tmp_path / "one.zarr", 30_000, highpass=1)

    follow_until(recording, tmp_path / "two.zarr", 10_000, highpass=1)
    resumed = follow_until(recording, tmp_path / "two.zarr", 30_000, highpass=1)

    np.testing.assert_array_equal(resumed.sources, straight.sources)


@pytest.mark.parametrize("length", [20_000, 20_123])
def test_follow_ended_recording_is_fully_published_and_can_grow(tmp_path, mixed, truth, length):
    recording = save_zarr_recording(mixed[:, :length], tmp_path / "in.zarr")
    ended = follow_until(recording, tmp_path / "out.zarr", 15_000, highpass=1)

    assert ended.sources.shape[1] == ended.block_stop[-1] == length
    assert compute_interference_db(ended.sources[:, -2000:], truth[:, length - 2000 : length]) < -25
    streamica.clean(tmp_path / "out.zarr", tmp_path / "clean.zarr", drop=[0])

    zarr.open_array(recording / "signal", mode="r+").append(mixed[:, length:], axis=1)
    grown, straight = (
        follow_until(recording, tmp_path / name, 30_000, highpass=1)
        for name in ("out.zarr", "straight.zarr")
    )
    for name in ("sources", "unmixing", "block_stop", "power"):
        np.testing.assert_array_equal(grown[name], straight[name])


def test_follow_channel_permutation_keeps_components(rng):
    truth = draw_sources(rng, 8, 40_000)
    mixed = draw_mixing(rng, 8) @ truth
    mixed[:, 21_000:] = mixed[::-1, 21_000:]

    ica = streamica.FastICA(random_state=0)
    actual = [ica.partial_fit(block).transform(block) for block in np.split(mixed.T, 16)]

    ends = np.vstack([actual[6], actual[-1]]).T, np.hstack(np.array(np.hsplit(truth, 16))[[6, -1]])
    assert compute_interference_db(*ends, width=BLOCK) < -25


@pytest.mark.parametrize("sources", [True, False])
def test_follow_published_part_can_be_cleaned_and_reported(tmp_path, mixed, sources):
    output = tmp_path / "out.zarr"
    result = follow_until(
        save_zarr_recording(mixed, tmp_path / "in.zarr"), output, 20_000, sources=sources
    )

    streamica.clean(output, tmp_path / "clean.zarr", drop=[0, 1, 2, 3])
    streamica.write_report(output)

    left = xr.open_zarr(tmp_path / "clean.zarr", consolidated=False).signal
    assert left.shape == result.sources.shape == (4, 20_000)
    assert left.std("time").max() < 1e-3


def test_follow_warm_up_waits_for_signal(tmp_path, mixed, truth):
    mixed[:, :11_000] = 0

    result = follow_until(
        save_zarr_recording(mixed, tmp_path / "in.zarr"), tmp_path / "out.zarr", 40_000
    )

    assert np.isnan(result.sources[:, :11_000]).all()
    assert compute_interference_db(result.sources[:, 20_000:], truth[:, 20_000:40_000], BLOCK) < -28


def test_follow_large_amplitude_increase_is_tracked(tmp_path, mixed, truth):
    mixed[:, :10_000] /= 100

    result = follow_until(
        save_zarr_recording(mixed, tmp_path / "in.zarr"), tmp_path / "out.zarr", 50_000
    )

    assert compute_interference_db(result.sources[:, 20_000:], truth[:, 20_000:50_000], BLOCK) < -28


def test_follow_change_point_is_recorded_and_recovered_from(tmp_path, rng, truth):
    mixed = mix_changing(rng, truth, lambda t: 0.6 * (t > 0.52))

    result = follow_until(
        save_zarr_recording(mixed, tmp_path / "in.zarr"), tmp_path / "out.zarr", 55_000
    )

    assert result.jumps.values.tolist() == [pytest.approx(31_400, abs=BLOCK)]
    assert compute_interference_db(result.sources[:, 40_000:], truth[:, 40_000:55_000], BLOCK) < -30


def test_follow_store_with_clock_pause_is_cleaned_without_gap(tmp_path, mixed):
    seconds = np.arange(60_000) / 250 + 9 * (np.arange(60_000) >= 30_000)
    store = xr.Dataset({"signal": (("channel", "time"), mixed)}, {"time": seconds})
    store.to_zarr(tmp_path / "in.zarr", consolidated=False)
    result = follow_until(tmp_path / "in.zarr", tmp_path / "out.zarr", 40_000, workers=1)

    streamica.clean(result, tmp_path / "clean.zarr", drop=[0])

    assert np.isfinite(xr.open_zarr(tmp_path / "clean.zarr", consolidated=False).signal).all()
