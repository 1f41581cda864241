"""A result as an xarray Dataset, and the handling of locations."""

import pickle

import dask.array
import numpy as np
import pytest
import xarray as xr

from small_run import N_SAMPLES, create_sources, is_consistent, run_small
from streamica_storage.errors import UnreadableResultError
from streamica_storage.files.locations import resolve_location, strip_credentials
from streamica_storage.results.dataset import convert_to_dataset, resolve_result
from streamica_storage.results.time_axis import create_time_coordinate
from streamica_storage.results.transaction import open_transaction


def test_dataset_of_stored_result_is_lazy_and_verified(tmp_path):
    dataset = pickle.loads(pickle.dumps(convert_to_dataset(run_small(tmp_path / "out.zarr"))))
    (tmp_path / "out.zarr" / "sources" / "c.0.2").unlink()

    np.testing.assert_array_equal(dataset.sources[:, 1:7], create_sources("first")[:, 1:7])
    with pytest.raises(UnreadableResultError, match="missing"):
        dataset.sources.load()


def test_dataset_in_memory_holds_numpy_and_resolves_to_result():
    dataset = convert_to_dataset(run_small(None))

    assert isinstance(dataset.sources.data, np.ndarray)
    assert is_consistent(resolve_result(dataset.copy(deep=True)))


@pytest.mark.parametrize("selection", [{"component": [1, 0]}, {"component": 0}, {"time": [0]}])
def test_resolve_result_sliced_dataset_is_refused(selection):
    with pytest.raises(UnreadableResultError, match="not a whole result"):
        resolve_result(convert_to_dataset(run_small(None)).isel(selection))


def test_dataset_with_a_year_of_lazy_sources_can_be_sliced():
    n_samples = 365 * 86_400 * 1000
    with open_transaction(None, run="a") as transaction:
        transaction.writer.write_variables({"label": ["", ""]})
        transaction.writer.set_attributes({"n_samples": n_samples}, sampling_rate=1000)
        result = transaction.commit()

    dataset = convert_to_dataset(result, sources=dask.array.ones((2, n_samples), chunks=(2, 10**8)))

    assert dataset.sources.sel(time=slice(86_400, 86_401)).shape == (2, 1001)
    assert resolve_result(dataset) is result


@pytest.mark.parametrize("interval", [(0.1, 0.3), (None, 0.25), (0.7, None), (-5, -1), (0.5, 99)])
def test_time_coordinate_selects_as_loaded_one(interval):
    lazy = xr.DataArray(np.arange(N_SAMPLES), create_time_coordinate(N_SAMPLES, 10), "time")
    loaded = xr.DataArray(np.arange(N_SAMPLES), {"time": np.arange(N_SAMPLES) / 10})

    actual, expected = (array[1:].sel(time=slice(*interval)).values for array in (lazy, loaded))

    np.testing.assert_array_equal(actual, expected)
    assert lazy.sel(time=0.3) == 3


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("s3://key:se/cr@et@bucket/a.zarr", "s3://bucket/a.zarr"),
        ("https://token@example.org/a.edf?signature=x", "https://example.org/a.edf"),
        ("https://example.org:8443/run@2.edf", "https://example.org:8443/run@2.edf"),
        ("s3://bucket/run@2.zarr", "s3://bucket/run@2.zarr"),
        ("/data/who?@home.edf", "/data/who?@home.edf"),
    ],
)
def test_strip_credentials_keeps_names(location, shown):
    assert strip_credentials(location) == shown


def test_resolve_location_is_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert (
        resolve_location("a.zarr/")
        == resolve_location(f"file://{tmp_path}/a.zarr")
        == str(tmp_path / "a.zarr")
    )
    assert resolve_location("s3://bucket/a.zarr/") == "s3://bucket/a.zarr"
