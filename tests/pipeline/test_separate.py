"""Separation of stationary mixtures, and its options."""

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
from streamica.errors import InvalidOptionError, UnusableRecordingError
from streamica.pipeline import plan
from streamica.preprocess import blocks
from streamica_storage.errors import UnreadableRecordingError, UnwritableOutputError


@pytest.fixture(scope="module")
def truth():
    return draw_sources(np.random.default_rng(1), 6, 60_000)


@pytest.fixture(scope="module")
def mixed(truth):
    return draw_mixing(np.random.default_rng(2), 6) @ truth + np.arange(6)[:, None]


@pytest.fixture(scope="module")
def result(mixed):
    return streamica.separate(mixed)


def test_separate_recovers_sources_with_unit_variance(result, truth):
    assert compute_interference_db(result.sources, truth) < -38
    np.testing.assert_allclose(result.sources.var("time"), 1, atol=0.01)
    np.testing.assert_allclose(result.sources.mean("time"), 0, atol=1e-4)
    assert result.converged.all()
    assert result.n_iter.median() <= 2


def test_separate_stored_matrices_and_offsets_reconstruct_input(result, mixed):
    rebuilt = result.mean_mixing.values @ result.sources.values + result.offset.values.T

    np.testing.assert_allclose(rebuilt, mixed, atol=1e-4)
    identities = result.unmixing.values @ result.mixing.values
    np.testing.assert_allclose(identities - np.eye(6), 0, atol=1e-10)


def test_separate_orders_by_variance_with_positive_peaks(result):
    topographies = result.mean_mixing.values

    assert (np.diff(result.explained_variance) <= 0).all()
    assert result.explained_variance.sum() == pytest.approx(1, abs=0.02)
    assert (topographies.max(0) > -topographies.min(0)).all()


def test_separate_reliability_predicts_interference(result, truth):
    predicted = 10 * np.log10(np.mean(10 ** (result.reliability.values / 10)))

    assert predicted == pytest.approx(compute_interference_db(result.sources, truth), abs=3)


def test_result_opens_in_xarray_and_has_time_in_seconds(mixed, result, tmp_path):
    streamica.separate(save_zarr_recording(mixed, tmp_path / "in.zarr"), tmp_path / "out.zarr")

    baseline = xr.open_zarr(tmp_path / "out.zarr", consolidated=False)
    np.testing.assert_allclose(baseline.sources, result.sources, atol=1e-3)
    assert streamica.open(tmp_path / "out.zarr").sources.sel(time=slice(1, 2)).shape == (6, 251)


@pytest.mark.parametrize("version", [2, 3])
def test_separate_is_independent_of_chunks_axis_order_and_workers(mixed, result, tmp_path, version):
    zarr.create_array(tmp_path / "in.zarr", data=mixed.T, chunks=(7001, 2), zarr_format=version)

    other = streamica.separate(tmp_path / "in.zarr", workers=1)

    np.testing.assert_allclose(other.sources, result.sources, atol=1e-3)


@pytest.mark.parametrize("fun", ["logcosh", "exp", "cube"])
@pytest.mark.parametrize("refine", [True, False])
def test_separate_with_fixed_contrast_recovers_sources(mixed, truth, fun, refine):
    actual = streamica.separate(mixed, fun=fun, refine=refine)

    assert compute_interference_db(actual.sources, truth) < -28


def test_separate_streamed_large_block_gives_same_result(mixed, monkeypatch):
    held = streamica.separate(mixed, block="all")
    monkeypatch.setattr(blocks, "MAX_BLOCK_ELEMENTS", 2**13)

    streamed = streamica.separate(mixed, block="all")

    assert streamed.sizes["block"] == 1
    np.testing.assert_allclose(streamed.sources, held.sources, atol=2e-3)


def test_separate_interval_equals_cropped_recording(mixed):
    interval = streamica.separate(mixed, rate=100, start="1min", stop=30_000)

    alone = streamica.separate(mixed[:, 6000:30_000], rate=100)
    np.testing.assert_array_equal(interval.sources, alone.sources)


def test_separate_unstored_sources_are_computed_on_demand(rng, truth, tmp_path):
    recording = save_zarr_recording(mix_changing(rng, truth, lambda t: t), tmp_path / "in.zarr")
    full = streamica.separate(recording, highpass=2)

    streamica.separate(recording, tmp_path / "out.zarr", highpass=2, sources=False)

    assert not (tmp_path / "out.zarr" / "sources").exists()
    np.testing.assert_allclose(
        streamica.open(tmp_path / "out.zarr").sources, full.sources, atol=1e-4
    )


def test_separate_joined_files_have_own_offsets_and_filters(mixed, truth):
    files = [mixed[:, :25_000] + 500, mixed[:, 25_000:] - 300]

    baseline, filtered = (streamica.separate(files, rate=250, highpass=f) for f in (0, 1))

    np.testing.assert_allclose(baseline.offset[0] - baseline.offset[1], 800, atol=0.05)
    assert baseline.file_stop.values.tolist() == [25_000, 60_000]
    assert compute_interference_db(baseline.sources, truth) < -38
    assert abs(filtered.sources[:, 24_900:25_100]).max() < 10


def test_separate_other_run_needs_overwrite(mixed, tmp_path):
    streamica.separate(mixed, tmp_path / "out.zarr")

    with pytest.raises(UnwritableOutputError, match="--overwrite"):
        streamica.separate(mixed, tmp_path / "out.zarr", block=5000)
    assert (
        streamica.separate(mixed, tmp_path / "out.zarr", block=5000, overwrite=True).block.size
        == 12
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"block": "soon"}, "not a valid duration"),
        ({"block": 10}, "too short"),
        ({"block": "5s"}, "no sampling rate"),
        ({"n_components": 7}, "only 6 independent"),
        ({"n_components": 0}, "n_components=0 is invalid"),
        ({"highpass": 1}, "no sampling rate"),
        ({"highpass": 60, "rate": 100}, "below half its rate"),
        ({"highpass": -1}, "frequency in Hz"),
        ({"start": 70_000}, "no samples between"),
        ({"blocks": 5000}, "no option blocks"),
    ],
)
def test_separate_invalid_option_is_refused_and_writes_nothing(mixed, tmp_path, options, cause):
    with pytest.raises(InvalidOptionError, match=cause):
        streamica.separate(mixed, tmp_path / "out.zarr", **options)

    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("shape", "cause"), [((500, 4), "swapped"), ((1025, 2000), "limit is 1024")]
)
def test_separate_input_past_limits_is_refused(rng, shape, cause):
    with pytest.raises((UnusableRecordingError, UnreadableRecordingError), match=cause):
        streamica.separate(rng.normal(size=shape))


@pytest.mark.parametrize(("n_channels", "length"), [(2, 5), (2, 60), (8, 9), (20, 70), (40, 400)])
def test_separate_very_few_samples_gives_finite_result(rng, n_channels, length):
    actual = streamica.separate(rng.laplace(size=(n_channels, length)))

    np.testing.assert_allclose(actual.sources.var("time"), 1, atol=0.02)
    assert np.isfinite(actual.reliability).all()


def test_separate_long_recording_with_sampled_whitening_finds_all_exclusions(
    mixed, truth, monkeypatch
):
    monkeypatch.setattr(plan, "choose_chunk_length", lambda n_channels: 1024)
    with_gaps = np.tile(mixed, 2)
    tasks = {}
    with_gaps[:, 100:110] = np.nan

    result = streamica.separate(
        with_gaps, progress=lambda step, _, total: tasks.update({step: total})
    )

    assert tasks["whiten"] == 12
    assert (result.span_start.item(), result.span_stop.item()) == (100, 110)
    assert compute_interference_db(result.sources, np.tile(truth, 2)) < -38
    np.testing.assert_allclose(result.sources.var("time"), 1, atol=0.02)
