"""Run the main job with the streamica that this interpreter has installed, far from its source."""

import json
import subprocess
import sysconfig
import tempfile
from importlib.metadata import files
from pathlib import Path

import numpy as np
import xarray as xr

import streamica_flows.recording

PACKAGES = {"streamica", "streamica_flows", "streamica_storage"}


def streamica(*arguments: str, folder: Path) -> str:
    command = Path(sysconfig.get_path("scripts"), "streamica")
    return subprocess.check_output([command, *arguments], cwd=folder, text=True)


def check_contents() -> None:
    """Users' Prefect projects have top-level folders called flows and storage of their own."""
    tops = {path.parts[0] for path in files("streamica") or ()} - {".."}
    assert {top for top in tops if not top.endswith(".dist-info")} == PACKAGES, tops
    assert Path(streamica_flows.__file__).is_relative_to(sysconfig.get_path("purelib"))


def check_main_job(folder: Path) -> None:
    rng = np.random.default_rng(0)
    truth = rng.laplace(size=(4, 50_000))
    signal = ("channel", "time"), rng.normal(size=(4, 4)) @ truth
    recording = xr.Dataset({"signal": signal}, attrs={"sampling_rate": 250})
    recording.to_zarr(folder / "in.zarr", consolidated=False)

    streamica("separate", "in.zarr", "out.zarr", folder=folder)
    streamica("report", "out.zarr", folder=folder)

    assert json.loads(streamica("info", "out.zarr", "--json", folder=folder))["complete"]
    sources = xr.open_zarr(folder / "out.zarr").sources.values
    worst = np.abs(np.corrcoef(truth, sources)[:4, 4:]).max(axis=1).min()
    assert worst > 0.99, worst
    print(f"The wheel works: each source came back with a correlation of {worst:.4f} or more.")


check_contents()
with tempfile.TemporaryDirectory() as scratch:
    check_main_job(Path(scratch))
