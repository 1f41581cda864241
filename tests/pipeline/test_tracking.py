"""Tracking of a mixing that drifts or changes abruptly."""

import numpy as np
import pytest

import streamica
from mixtures import compute_gains, compute_interference_db, draw_mixing, draw_sources, mix_changing
from streamica.decomposition.input_identity import find_input
from streamica.decomposition.projection import Decomposition
from streamica.pipeline.stages import fit as lanes
from streamica_storage.results.dataset import resolve_result


@pytest.fixture
def truth(rng):
    return draw_sources(rng, 6, 120_000)


@pytest.mark.parametrize("hold", [1, 10])
def test_tracking_stationary_mixing_matches_one_fit(rng, truth, hold):
    truth = np.repeat(truth[:, ::hold], hold, axis=1)
    mixed = draw_mixing(rng, 6) @ truth

    blocked, full = (streamica.separate(mixed, block=block) for block in ("auto", "all"))

    assert (
        compute_interference_db(blocked.sources, truth)
        < compute_interference_db(full.sources, truth) + 2
    )
    assert blocked.sizes["jump"] == 0
    assert blocked.map_change.max() == 0


def test_tracking_drift_is_followed_continuously(rng, truth):
    mixed = mix_changing(rng, truth, lambda t: t + 0.1 * np.sin(7 * t), step=20)

    result = streamica.separate(mixed)

    assert compute_interference_db(result.sources, truth, width=2000) < -35
    assert result.sizes["jump"] == 0
    np.testing.assert_allclose(result.sources.var("time"), 1, atol=0.02)
    for edge in result.block_start.values[1::8]:
        sides = np.s_[:, edge - 20 : edge], np.s_[:, edge : edge + 20]
        before, after = (compute_gains(result.sources.values[side], truth[side]) for side in sides)
        assert np.abs(after - before).max() < 2e-3


def test_tracking_drift_back_projection_reconstructs_input(rng, truth):
    mixed = mix_changing(rng, truth, lambda t: t)
    result = resolve_result(streamica.separate(mixed, block=10_000))
    decomposition = Decomposition(result, find_input(result))

    rebuilt = decomposition.back_project_with_gaps(
        decomposition.read_sources(777, 99_000), range(6), 777
    )

    np.testing.assert_allclose(rebuilt + result["offset"].T, mixed[:, 777:99_000], atol=1e-3)


@pytest.mark.parametrize("moment", [0.31, 0.5, 0.77])
def test_tracking_change_point_is_found_and_not_smoothed(rng, truth, moment):
    mixed = mix_changing(rng, truth, lambda t: 0.6 * (t >= moment))

    result = streamica.separate(mixed)

    assert result.jumps.values.tolist() == [pytest.approx(moment * 120_000, abs=100)]
    assert result.block_start[result.map_change.max("component").argmax("block")] == result.jumps
    assert compute_interference_db(result.sources, truth, width=2000) < -33


def test_tracking_full_rotation_over_1000_blocks_keeps_identity(rng):
    truth = draw_sources(rng, 3, 500_000)
    mixed = mix_changing(rng, truth, lambda t: 2 * np.pi * t, rotation=True, step=100)

    result = streamica.separate(mixed, block=500)

    assert compute_interference_db(result.sources, truth, width=2000) < -30


def test_tracking_permuted_block_groups_are_aligned(rng, truth, monkeypatch):
    mixed = draw_mixing(rng, 6) @ truth
    anchor_at = lanes.InitialFit.load_warm_start_at

    def load_permuted_warm_start(seed, records, time):
        warm_start = anchor_at(seed, records, time)
        random_generator = np.random.default_rng(time)
        order = random_generator.permutation(6)
        signs = random_generator.choice([-1.0, 1.0], 6)
        unmixing = warm_start.normalizer.normalize_unmixing(
            signs[:, None] * warm_start.unmixing[order]
        )
        return type(warm_start)(
            unmixing, warm_start.scores.reorder_components(order, signs), warm_start.normalizer
        )

    monkeypatch.setattr(lanes.InitialFit, "load_warm_start_at", load_permuted_warm_start)

    assert compute_interference_db(streamica.separate(mixed).sources, truth, width=2000) < -38


def test_tracking_preserves_source_amplitude_changes(rng, truth):
    truth[0, 40_000:80_000] = 0
    truth[1, 40_000:80_000] *= 3

    result = streamica.separate(draw_mixing(rng, 6) @ truth)

    actual = result.sources.values
    silent, high_power = actual[np.abs(compute_gains(actual, truth)).argmax(0)[:2]]
    assert silent[40_000:80_000].std() < 0.03 * silent[:40_000].std()
    assert high_power[40_000:80_000].std() == pytest.approx(3 * high_power[:40_000].std(), rel=0.03)
    assert compute_interference_db(actual[:, 80_000:], truth[:, 80_000:]) < -35


def test_tracking_empty_and_tiny_blocks_are_interpolated(rng, truth):
    truth = np.repeat(truth[:, ::20], 20, axis=1)[:, :100_100]
    mixed = draw_mixing(rng, 6) @ truth
    mixed[:, 30_000:50_000] = np.nan

    result = streamica.separate(mixed, block=5000)

    assert result.block_usable[[6, 9, -1]].values.tolist() == [0, 0, 100]
    assert result.map_change.max() < 1
    assert compute_interference_db(result.sources, truth) < -22


def test_tracking_changed_density_is_refitted(rng, truth):
    truth[:2, 60_000:] = truth[1::-1, :60_000]

    result = streamica.separate(draw_mixing(rng, 6) @ truth)

    assert compute_interference_db(result.sources, truth) < -38


def test_tracking_intermittent_source_is_followed_while_weak(rng, truth):
    truth[0, 30_000:90_000] *= 30

    result = streamica.separate(mix_changing(rng, truth, lambda t: float(t > 0.5)))

    quiet = truth[:, :25_000] / truth[:, :25_000].std(1, keepdims=True)
    assert compute_interference_db(result.sources[:, :25_000], quiet) < -33


def test_tracking_transient_at_change_point_counts_in_variance(rng, truth):
    truth[0, 61_000:61_300] *= 15

    result = streamica.separate(mix_changing(rng, truth, lambda t: float(t > 0.51)))

    np.testing.assert_allclose(result.sources.var("time"), 1, atol=0.02)


def test_tracking_silenced_source_under_drift_is_no_change_point(rng, truth):
    truth[0, 40_000:80_000] = 0
    mixed = mix_changing(rng, truth, lambda t: 0.7 * t) + 0.003 * rng.normal(size=truth.shape)

    assert streamica.separate(mixed).sizes["jump"] == 0


def test_tracking_continues_while_redundant_channel_is_dead(rng, truth):
    mixed = draw_mixing(rng, 12, 6) @ mix_changing(rng, truth, lambda t: t)
    mixed[3, 50_000:] = 0

    assert compute_interference_db(streamica.separate(mixed).sources, truth, width=2000) < -33


def test_tracking_stationary_long_recording_gets_one_matrix(rng):
    truth = draw_sources(rng, 4, 300_000)
    mixed = draw_mixing(rng, 4) @ truth

    blocked, full = (streamica.separate(mixed, block=block) for block in (500, "all"))

    assert blocked.map_change.max() == 0
    actual = compute_interference_db(blocked.sources, truth)
    assert actual < compute_interference_db(full.sources, truth) + 2
    assert blocked.reliability.mean() == pytest.approx(actual, abs=5)


def test_tracking_drift_slower_than_window_is_followed(rng):
    truth = draw_sources(rng, 4, 300_000)

    result = streamica.separate(mix_changing(rng, truth, lambda t: 0.1 * t), block=500)

    assert compute_interference_db(result.sources, truth, width=10_000) < -40


@pytest.mark.parametrize("moments", [(0.03,), (0.975,), (0.5, 0.545)], ids=str)
def test_tracking_finds_change_points_near_ends_and_close_together(rng, truth, moments):
    mixed = mix_changing(rng, truth, lambda t: np.searchsorted(moments, t, "right") % 2)

    result = streamica.separate(mixed)

    np.testing.assert_allclose(result.jumps, np.multiply(moments, 120_000), atol=100)
    np.testing.assert_array_equal(result.block_usable, result.block_stop - result.block_start)
    assert compute_interference_db(result.sources, truth, width=2000) < -28


def test_tracking_amplitude_modulation_is_no_change_point(rng, truth):
    truth[0, 50_000:] = truth[1, :50_000] = 0
    truth[2, 50_000:90_000] *= 30

    result = streamica.separate(mix_changing(rng, truth, lambda t: 0.3 * t))

    assert result.sizes["jump"] == 0


def test_power_bins_are_at_their_time_and_empty_in_gaps(rng, truth):
    truth[0, 48_000:50_000] *= 5
    mixed = draw_mixing(rng, 6) @ truth
    mixed[:, 40_000:46_000] = np.nan

    result = streamica.separate(mixed, block=10_000)

    stretches = np.split(result.sources.values, result.stretch_start.values[1:], axis=1)
    expected = [
        np.nansum(item**2, 1) / (np.isfinite(item[0]).sum() or np.nan) for item in stretches
    ]
    np.testing.assert_allclose(result.power, np.transpose(expected), rtol=0.03)


def test_reliability_includes_loss_from_dead_channel(rng, truth):
    mixed = draw_mixing(rng, 6) @ truth
    mixed[2, 80_000:] = 0

    result = streamica.separate(mixed)

    correlation = np.abs(np.corrcoef(result.sources, truth)[:6, 6:]).max(1)
    np.testing.assert_allclose(result.reliability, 10 * np.log10(1 / correlation**2 - 1), atol=3)
