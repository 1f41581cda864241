"""A result that still follows its recording is reviewed and cleaned as far as it has got."""

import threading
from pathlib import Path

import numpy as np
import xarray as xr
import zarr

import streamica
from streamica.simulate import simulate_eeg


def test_growing_result_can_be_reported_marked_and_cleaned(tmp_path):
    raw = simulate_eeg(seconds=200, rate=128, n_channels=8).raw
    live = tmp_path / "live.zarr"
    result = tmp_path / "out.zarr"
    enough = threading.Event()
    streamica.convert(raw, live)

    def stop_midway(published, _):
        if published >= 100 * 128:
            enough.set()

    streamica.follow(live, result, block="20s", poll=0, until=enough, report=stop_midway)
    zarr.open_array(live / "signal").append(raw.get_data(stop=1000), axis=1)

    page = Path(streamica.write_report(result)).read_text()
    streamica.mark(result, drop="eog")
    streamica.clean(result, tmp_path / "clean.zarr", drop="marked")

    forehead = xr.open_zarr(tmp_path / "clean.zarr", consolidated=False).signal[0].values
    assert "still growing" in page
    assert "over 1 min 40 s" in page
    assert len(forehead) == 100 * 128
    assert np.ptp(forehead) < 0.7 * np.ptp(raw.get_data("Fp1"))
    assert streamica.to_mne(result).exclude == [0]
