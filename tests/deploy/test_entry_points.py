"""The deployments call streamica as it is today."""

import os
import runpy
import subprocess
import sysconfig
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name

import dask
import numpy as np
import psutil
import pytest
import yaml

from streamica_storage.results.result import get_status

DEPLOY = Path(__file__).parents[2] / "deploy"
DEPLOYMENTS = yaml.safe_load((DEPLOY / "prefect.yaml").read_text())["deployments"]


@pytest.mark.parametrize("deployment", DEPLOYMENTS, ids=lambda deployment: deployment["name"])
def test_deployment_names_a_flow_and_its_parameters(deployment):
    parameters = signature(resolve_name(deployment["entrypoint"]).fn).parameters
    required = {name for name, item in parameters.items() if item.default is item.empty}

    assert deployment["parameters"].keys() <= parameters.keys()
    if "schedules" in deployment:
        assert required <= deployment["parameters"].keys()
        assert deployment["concurrency_limit"] == {"limit": 1, "collision_strategy": "CANCEL_NEW"}


def test_slurm_batch_script_separates_a_recording(tmp_path, rng):
    np.save(tmp_path / "my input.npy", rng.normal(size=(3, 3)) @ rng.laplace(size=(3, 3000)))
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    job = os.environ | {"SLURM_CPUS_PER_TASK": "1", "PATH": path, "PREFECT_API_URL": ""}
    command = ["bash", DEPLOY / "slurm" / "separate.sbatch", "my input.npy", "out.zarr"]

    subprocess.run(command, cwd=tmp_path, env=job, check=True)

    assert get_status(tmp_path / "out.zarr")["complete"]


def test_slurm_workers_need_a_key_to_join(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    loopback = next(name for name in psutil.net_if_addrs() if name.startswith("lo"))
    slurm_cluster = runpy.run_path(DEPLOY / "slurm" / "jobqueue.py")["slurm_cluster"]

    with dask.config.set({"jobqueue.slurm.interface": loopback}), slurm_cluster() as cluster:
        script = cluster.job_script()

        assert cluster.scheduler_address.startswith("tls://127.0.0.1:")
        assert cluster.security.require_encryption
        assert f"--tls-key {tmp_path}" in script
