"""The tracker, the change point detector and the smoother, on blocks of known mixing."""

import numpy as np
import pytest
from scipy.linalg import expm

from streamica.ica.density.scores import Scores
from streamica.ica.kernels.tiled_samples import ChannelScaling, TiledSamples
from streamica.ica.measures import convert_to_decibels, interference
from streamica.ica.solver.fit import SolverSettings
from streamica.ica.tracking.change_points import (
    compute_log_likelihood_ratios,
    find_change_point_blocks,
)
from streamica.ica.tracking.state import WarmStart
from streamica.ica.tracking.temporal_smoothing import smooth_unmixing_matrices
from streamica.ica.tracking.tracker import Tracker

N_COMPONENTS = 4
BLOCK_SAMPLES = 4000
IDENTITY = np.eye(N_COMPONENTS)
GENERATOR = np.array([[0, 1, 0, 0], [-1, 0, 1, 0], [0, -1, 0, 1], [0, 0, -1, 0]])
SHEAR = IDENTITY + np.diag([0.8, 0.8, 0.8], 1)


def track_blocks(rng, mixings, lengths=None):
    """Track from the identity. The coordinates are white for an orthogonal mixing."""
    scores = Scores.from_function(np.tanh, N_COMPONENTS)
    warm_start = WarmStart.from_unmixing(IDENTITY, scores, IDENTITY, np.ones(N_COMPONENTS))
    tracker = Tracker.from_warm_start(warm_start, BLOCK_SAMPLES)
    scaling = ChannelScaling(np.zeros(N_COMPONENTS), np.ones(N_COMPONENTS))
    for mixing, length in zip(mixings, lengths or [BLOCK_SAMPLES] * len(mixings), strict=True):
        block = mixing @ rng.laplace(scale=0.5**0.5, size=(N_COMPONENTS, length))
        samples = TiledSamples.from_signal(block, scaling).with_projection(IDENTITY)
        tracker = tracker.fit_next_block(samples, SolverSettings(score=np.tanh))
    return tracker


def compute_interference_db(unmixing, mixing):
    return convert_to_decibels(interference(unmixing @ mixing).mean())


def smooth_blocks(tracker):
    normalizer = tracker.warm_start.normalizer
    return smooth_unmixing_matrices(tracker.fits, normalizer, slice(None)).unmixing


def test_tracker_stationary_mixing_keeps_the_reference(rng):
    tracker = track_blocks(rng, [IDENTITY] * 20)

    np.testing.assert_array_equal(tracker.warm_start.unmixing, IDENTITY)
    assert find_change_point_blocks(tracker.fits, tracker.warm_start.normalizer) == []


def test_tracker_single_outlying_block_does_not_move_the_reference(rng):
    tracker = track_blocks(rng, [IDENTITY] * 5 + [expm(0.3 * GENERATOR)] + [IDENTITY] * 5)

    assert tracker.fits.is_significant[5]
    np.testing.assert_array_equal(tracker.warm_start.unmixing, IDENTITY)


def test_tracker_short_block_is_not_fitted(rng):
    tracker = track_blocks(rng, [IDENTITY] * 3, [BLOCK_SAMPLES, 100, BLOCK_SAMPLES])

    assert tracker.fits.is_fitted.tolist() == [True, False, True]


def test_smoothing_stationary_blocks_pools_their_samples(rng):
    single = compute_interference_db(smooth_blocks(track_blocks(rng, [IDENTITY]))[0], IDENTITY)
    pooled = smooth_blocks(track_blocks(rng, [IDENTITY] * 40))

    assert compute_interference_db(pooled[0], IDENTITY) < single - 10


def test_smoothing_drift_follows_the_mixing_without_permutation(rng):
    mixings = [expm(angle * GENERATOR) for angle in np.linspace(0, 1.2, 40)]

    matrices = smooth_blocks(track_blocks(rng, mixings))

    for unmixing, mixing in zip(matrices, mixings, strict=True):
        assert compute_interference_db(unmixing, mixing) < -25
        assert (np.diag(unmixing @ mixing) > 0.9).all()


@pytest.mark.parametrize("change_block", [4, 15])
def test_find_change_point_blocks_locates_a_new_mixing(rng, change_block):
    tracker = track_blocks(rng, [IDENTITY] * change_block + [SHEAR] * (20 - change_block))

    (block,) = find_change_point_blocks(tracker.fits, tracker.warm_start.normalizer)

    assert block in (change_block - 1, change_block)


def test_find_change_point_blocks_ignores_amplitude_changes(rng):
    tracker = track_blocks(rng, [IDENTITY] * 10 + [np.diag([4, 0.25, 1, 1])] * 10)

    assert find_change_point_blocks(tracker.fits, tracker.warm_start.normalizer) == []


def test_log_likelihood_ratio_peaks_at_the_change(rng):
    samples = rng.normal(size=(N_COMPONENTS, 2000))
    samples[:, 700:] = SHEAR @ samples[:, 700:]

    ratios = compute_log_likelihood_ratios(samples, IDENTITY, SHEAR @ SHEAR.T)

    assert ratios.cumsum().argmax() == pytest.approx(700, abs=20)
