"""Run a streamica command on Dask workers that are SLURM jobs, where `sbatch` works:

    python deploy/slurm/jobqueue.py separate INPUT OUTPUT --wait 7200
    python deploy/slurm/jobqueue.py archive INPUT_DIR OUTPUT_DIR --wait 7200

Set the sizes below. The queue, account and network interface come from Dask's configuration,
under `jobqueue.slurm`.
"""

from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Client

from streamica.cli import main

N_JOBS = 4
JOB = {"cores": 16, "processes": 8, "memory": "32GiB", "walltime": "04:00:00"}


def slurm_cluster() -> SLURMCluster:
    """A scheduler runs the code of whoever reaches it, so only holders of a fresh key may."""
    return SLURMCluster(
        **JOB,
        job_name="streamica",
        security=True,
        shared_temp_directory=str(Path.home()),  # The jobs read the key from there.
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


if __name__ == "__main__":
    with slurm_cluster() as cluster, Client(cluster):
        cluster.scale(jobs=N_JOBS)
        main()
