"""The cold fit's accuracy and its own estimate of it. Gains are components by sources."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mixtures
from streamica.ica.measures import convert_to_decibels, interference
from streamica.ica.solver.fit import (
    MAX_SUBSAMPLE_GROWTH,
    SolverSettings,
    choose_subsample_sizes,
    fit_symmetric,
)
from streamica.ica.solver.initialization import escape_saddles
from streamica.ica.solver.input_preparation import prepare_input
from streamica.ica.solver.reliability import estimate_reliability
from streamica.ica.whitening import compute_whitening


def fit_sources(rng, sources, **options):
    prepared = prepare_input(sources, rng)
    whitener = compute_whitening(prepared.samples.covariance).matrix
    start = rng.normal(size=(len(whitener),) * 2)
    fit = fit_symmetric(prepared.create_subsamples(whitener, rng), start, SolverSettings(**options))
    return fit, fit.unmixing @ whitener


def test_fit_laplace_sources_reach_cramer_rao_bound(rng):
    gains = [
        fit_sources(rng, mixtures.draw_standardized(rng, ["laplace"] * 8, 20_000))[1]
        for _ in range(12)
    ]

    bound = 7 * 2 / 3 / 20_000
    assert abs(convert_to_decibels(np.mean([interference(gain) for gain in gains]) / bound)) < 1


def test_fit_refinement_beats_orthogonality_bound(rng):
    sources = mixtures.draw_standardized(rng, ["exponential"] * 8)
    floor = convert_to_decibels(7 / (4 * sources.shape[1]))

    refined, baseline = (fit_sources(rng, sources, refine=refine)[1] for refine in (True, False))

    assert mixtures.compute_gain_interference_db(refined) < floor - 4
    assert mixtures.compute_gain_interference_db(baseline) == pytest.approx(floor, abs=2.5)
    np.testing.assert_allclose(np.corrcoef(baseline @ sources), np.eye(8), atol=1e-5)


@pytest.mark.parametrize(("kind", "leak_db"), [("rayleigh", -30), ("spikes", -60), ("counts", -60)])
def test_fit_finds_sources_that_logcosh_misses(rng, kind, leak_db):
    assert (
        mixtures.compute_gain_interference_db(
            fit_sources(rng, mixtures.draw_standardized(rng, [kind] * 6, 20_000))[1]
        )
        < leak_db
    )


def test_fit_sparse_sources_in_noise_are_separated_with_true_reliability(rng):
    mixing = mixtures.draw_square_mixing(rng, 6)
    mixed = mixing @ mixtures.draw_standardized(rng, ["spikes"] * 6, 20_000)

    fit, unmixing = fit_sources(rng, mixed + 0.05 * rng.normal(size=mixed.shape))

    leak_db = mixtures.compute_gain_interference_db(unmixing @ mixing)
    assert leak_db < -32
    assert np.median(estimate_reliability(fit.gradient).interference_db) > leak_db - 8


def test_fit_refinement_with_fixed_score_merges_no_components(rng):
    for _ in range(20):
        sources = mixtures.draw_standardized(rng, ["laplace"] * 4, 20_000)
        sources[0] = 30.0 * (rng.random(20_000) < 0.001)

        fit, _ = fit_sources(rng, mixtures.draw_square_mixing(rng, 4) @ sources, score=np.tanh)

        assert np.linalg.cond(fit.unmixing) < 5


def test_fit_long_signal_needs_few_passes(rng):
    fit, gain = fit_sources(
        rng, mixtures.draw_standardized(rng, mixtures.VARIED_DISTRIBUTIONS * 2, 300_000)
    )

    assert fit.converged
    assert fit.n_iter <= 15
    assert mixtures.compute_gain_interference_db(gain) < -50


def test_fit_started_at_saddle_point_escapes(rng):
    samples = prepare_input(
        mixtures.draw_standardized(rng, ["uniform", "uniform", "laplace"]), rng
    ).samples
    saddle = np.array([[1, 1, 0], [1, -1, 0], [0, 0, 2**0.5]]) / 2**0.5

    assert mixtures.compute_gain_interference_db(escape_saddles(samples, saddle, np.ones(3))) < -25
    assert escape_saddles(samples, np.eye(3), np.ones(3)) is None


def test_fit_source_absent_from_subsample_is_found(rng):
    sources = mixtures.draw_standardized(rng, length=200_000)
    sources[0] = 0
    sources[0, [777, 150_001]] = 10

    fit, gain = fit_sources(rng, sources)

    assert fit.converged
    assert np.abs(np.corrcoef(gain @ sources, sources[0])[-1, :-1]).max() > 0.99


@pytest.mark.parametrize(("n", "length"), [(2, 3), (8, 9), (8, 24), (64, 65), (100, 300)])
@pytest.mark.parametrize("score", [None, np.tanh])
def test_fit_too_few_samples_gives_invertible_unreliable_matrix(rng, n, length, score):
    fit, _ = fit_sources(rng, mixtures.draw_standardized(rng, ["laplace"] * n, length), score=score)

    assert np.linalg.cond(fit.unmixing) < 30
    assert not estimate_reliability(fit.gradient).identifiable.any()


@pytest.mark.parametrize(
    ("length", "hold", "options"),
    [
        (20_000, 1, {}),
        (1000, 1, {}),
        (5000, 20, {}),
        (20_000, 1, {"refine": False}),
        (20_000, 1, {"score": lambda u: u**3, "refine": False}),
    ],
)
def test_fit_predicted_interference_is_within_3_db(rng, length, hold, options):
    errors = []
    for _ in range(3):
        sources = np.repeat(
            mixtures.draw_standardized(rng, mixtures.VARIED_DISTRIBUTIONS * 4, length), hold, axis=1
        )
        fit, gain = fit_sources(rng, sources, **options)
        judged = estimate_reliability(fit.gradient, fit.unmixing if options else None)
        errors += list(judged.interference_db - 10 * np.log10(interference(gain)))

    assert abs(np.median(errors)) < 1.5
    assert np.mean(np.abs(errors) < 3) > 0.7


@pytest.mark.parametrize("n_gaussian", [1, 2, 6])
def test_fit_several_gaussian_sources_are_unidentifiable(rng, n_gaussian):
    fit, gain = fit_sources(
        rng,
        mixtures.draw_standardized(rng, mixtures.VARIED_DISTRIBUTIONS + ["gaussian"] * n_gaussian),
    )

    gaussian = np.abs(gain).argmax(1) >= 4
    assert (~estimate_reliability(fit.gradient).identifiable == gaussian & (n_gaussian > 1)).all()
    assert convert_to_decibels(interference(gain)[~gaussian].max()) < -22


@given(st.integers(1, 1024), st.integers(2, 10**9))
def test_subsample_sizes_grow_monotonically_to_all_samples(n, length):
    sizes = choose_subsample_sizes(n, length)

    assert sizes[-1] == length
    assert all(
        1.9 < after / before < MAX_SUBSAMPLE_GROWTH + 0.01 for before, after in pairwise(sizes)
    )
