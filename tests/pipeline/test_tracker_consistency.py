"""`separate`, `apply`, `follow` and `partial_fit` treat defective blocks in the same way."""

import threading

import numpy as np
import pytest
from scipy.linalg import expm

import streamica
from mixtures import compute_interference_db, draw_mixing, draw_sources, save_zarr_recording

BLOCK = 2500
LENGTH = 50_000
DEFECTIVE_INTERVAL = slice(20_000, None)
JUDGED = slice(42_500, 45_000)


def zero_channel(signal):
    signal[2, DEFECTIVE_INTERVAL] = 0


def quantize_channel(signal):
    signal[2] = signal[2].std() * np.round(signal[2] / signal[2].std())


def zero_blocks(signal):
    signal[:, 20_000:27_500] = 0


def shorten_block(signal):
    signal[:, 20_100:22_500] = 0


def follow_to_end(path, output, **options):
    stop = threading.Event()

    def stop_when_done(published, _):
        if published >= JUDGED.stop:
            stop.set()

    streamica.follow(path, output, until=stop, report=stop_when_done, poll=0.01, **options)
    return streamica.open(output)


@pytest.mark.parametrize("defect", [zero_channel, quantize_channel, zero_blocks, shorten_block])
def test_tracking_every_interface_fits_same_blocks_and_follows_drift(defect, rng, tmp_path):
    truth = draw_sources(rng, 4, LENGTH)
    mixing = draw_mixing(rng, 8, 4)
    refinement = np.triu(np.full((4, 4), 0.2), 1)
    steps = range(0, LENGTH, 100)
    signal = np.hstack(
        [
            mixing @ expm((refinement - refinement.T) * step / LENGTH) @ truth[:, step : step + 100]
            for step in steps
        ]
    )
    signal += 0.005 * rng.normal(size=signal.shape)
    defect(signal)
    path = save_zarr_recording(signal, tmp_path / "in.zarr")
    options = {"block": BLOCK, "n_components": 4}

    first = streamica.separate(path, stop=4 * BLOCK, **options)
    results = [
        streamica.separate(path, **options),
        streamica.apply(first, path, adapt=True, block=BLOCK),
        follow_to_end(path, tmp_path / "out.zarr", **options),
    ]
    ica = streamica.FastICA(4, random_state=0)
    seen = [0]
    for start in range(0, JUDGED.stop, BLOCK):
        seen.append(ica.partial_fit(signal[:, start : start + BLOCK].T).n_samples_seen_)

    fitted = np.diff(seen) > 0
    assert fitted.all() == (defect in (zero_channel, quantize_channel))
    for result in results:
        np.testing.assert_array_equal(result.n_iter[: len(fitted)] > 0, fitted)
        assert compute_interference_db(result.sources[:, JUDGED], truth[:, JUDGED]) < -22
    if defect is not zero_channel:  # One matrix cannot stand in for a channel.
        assert compute_interference_db(ica.transform(signal[:, JUDGED].T).T, truth[:, JUDGED]) < -22
