"""Oscillations are separated by their spectra, and other sources are unaffected."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import mixtures
from streamica import FastICA
from streamica.ica.density.scores import Scores
from streamica.ica.kernels.score_statistics import accumulate_score_statistics
from streamica.ica.kernels.tiled_samples import ChannelScaling, TiledSamples
from streamica.ica.measures import interference
from streamica.ica.solver.fit import SolverSettings
from streamica.ica.solver.temporal_refinement import (
    WHITE_NONFLATNESS_THRESHOLD,
    fit_temporal_refinement,
)
from streamica.ica.solver.time_frequency import (
    TimeFrequencyBins,
    choose_windows,
    compute_spectral_nonflatness,
)


def fit_refinement(sources):
    n = len(sources)
    sources = sources.astype(np.float32)
    samples = TiledSamples.from_signal(sources, ChannelScaling(np.zeros(n), np.ones(n)))
    fractions = accumulate_score_statistics(
        samples, np.eye(n), Scores.from_function(np.tanh, n).table
    ).bin_probabilities

    def read(starts, width):
        return sources.take(starts[:, None] + np.arange(width), axis=1)

    runs = np.array([[0, samples.n_samples]])
    return fit_temporal_refinement(
        read, runs, Scores.fit(fractions, samples.n_samples), SolverSettings()
    )


def fit_oscillations(seed, *, refine=True):
    """Return a fit to Gaussian oscillations, its true interference in dB, and its input."""
    rng = np.random.default_rng(seed)
    mixing = mixtures.draw_square_mixing(rng, 8)
    mixed = (mixing @ mixtures.draw_oscillations(rng, 8, 40_000)).T
    ica = FastICA(random_state=0, refine=refine).fit(mixed)
    return ica, 10 * np.log10(interference(ica.components_ @ mixing)), mixed


def test_fastica_gaussian_oscillations_are_separated():
    ica, true_db, mixed = fit_oscillations(0)

    assert true_db.max() < -28
    assert ica.identifiable_.all()
    np.testing.assert_allclose(ica.transform(mixed).std(0), 1, atol=1e-4)
    assert fit_oscillations(0, refine=False)[1].mean() > -10


def test_fastica_gaussian_oscillations_predicted_interference_is_unbiased():
    """A prediction is an expected value, so it is compared with several realizations."""
    fits = [fit_oscillations(seed) for seed in range(6)]

    errors_db = [ica.interference_db_ - true_db for ica, true_db, _ in fits]

    assert abs(np.median(errors_db)) < 3


@pytest.mark.parametrize("n_identical", [2, 5])
def test_fastica_gaussian_sources_of_identical_spectrum_are_unidentifiable(n_identical):
    """Identifiability is a significance test, and rounding decides a borderline case."""
    false_positive_count = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        identical = lfilter([1], [1, 0.8], rng.normal(size=(n_identical, 20_000)))
        sources = np.vstack([mixtures.draw_oscillations(rng, 3, 20_000), identical])

        ica = FastICA(random_state=0).fit(sources.T)

        is_oscillation = np.abs(ica.components_ * sources.std(1)).argmax(1) < 3
        assert ica.identifiable_[is_oscillation].all()
        false_positive_count += ica.identifiable_[~is_oscillation].sum()
    assert false_positive_count <= 1


def test_refinement_white_sources_are_unchanged(rng):
    refinement = fit_refinement(
        mixtures.draw_standardized(
            rng, [*mixtures.VARIED_DISTRIBUTIONS, "spikes", "counts", "gaussian"]
        )
    )

    assert (refinement.matrix == np.eye(7)).all()


def test_refinement_component_with_unsampled_events_stays_separate(rng):
    sources = mixtures.draw_mixing(rng, 4, weakest=1) @ mixtures.draw_oscillations(rng, 4, 20_000)
    sources[0] *= 0.01

    matrix = fit_refinement(sources).matrix

    assert not matrix[0, 1:].any()
    assert not matrix[1:, 0].any()
    assert np.abs(matrix - np.eye(4)).max() > 0.1


def test_partial_fit_oscillations_keep_their_components(rng):
    mixing = mixtures.draw_square_mixing(rng, 6)
    blocks = np.split((mixing @ mixtures.draw_oscillations(rng, 6, 80_000)).T, 8)
    ica = FastICA(random_state=0).partial_fit(blocks[0])
    first = np.abs(ica.components_ @ mixing).argmax(1)

    for block in blocks[1:]:
        ica.partial_fit(block)

    assert (np.abs(ica.components_ @ mixing).argmax(1) == first).all()
    assert mixtures.compute_gain_interference_db(ica.components_ @ mixing) < -20


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 9000)), min_size=1, max_size=30))
def test_choose_windows_are_disjoint_and_within_intervals(gaps_and_lengths):
    runs = np.cumsum(gaps_and_lengths).reshape(-1, 2)

    starts, width = choose_windows(runs, 20_000)

    inside = (runs[:, 0] <= starts[:, None]) & (starts[:, None] + width <= runs[:, 1])
    assert inside.any(1).all()
    assert (np.diff(starts) >= width).all()
    assert len(starts) or np.diff(runs).max() < width


@pytest.mark.parametrize("width", [64, 2048])
def test_time_frequency_bins_preserve_covariance(rng, width):
    windows = (mixtures.draw_square_mixing(rng, 3) @ rng.normal(size=(3, 8192))).reshape(
        3, -1, width
    )
    windows = (windows - windows.mean(2, keepdims=True)).astype(np.float32)

    cells = np.concatenate(TimeFrequencyBins.from_windows(windows, 4).segments, axis=2)

    expected = np.einsum("iwt,jwt->ij", windows, windows)
    np.testing.assert_allclose(np.einsum("kic,kjc->ij", cells, cells), expected, atol=0.1)
    assert compute_spectral_nonflatness(windows).max() < WHITE_NONFLATNESS_THRESHOLD
