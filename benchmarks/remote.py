"""What a recording costs the driver, the scheduler and S3, on a cluster with 20 ms of delay.

python -m benchmarks.remote [--workers 4]. It needs Linux, root, iproute2 and SeaweedFS's `weed`.
Each figure is the difference between a larger run and a smaller, so that starting does not count.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks import network
from benchmarks.archive import backdate_file, write_archive
from benchmarks.processes import write_recording

HEADS = "Requests", "MB sent", "MB fetched", "Wall s", "Driver CPU ms", "Scheduler CPU ms"
N_EMPTY = 2000
# The command, with workers that answer at once: the driver and the scheduler then set the pace.
WITHOUT_WORK = """
from streamica.archive import jobs, ledger
jobs.work_apart = lambda *_, done=jobs.Done("separated", ledger.Line(), seconds=0): done
from streamica.cli import main
main()
"""


def main(n_workers: int, n_files: int, delay: float, directory: Path) -> None:
    import s3fs

    os.environ.update(PREFECT_HOME=str(directory / "prefect"), PREFECT_API_URL="")
    with (
        network.start_object_store(directory / "store", delay) as proxy,
        network.start_cluster(n_workers, delay) as (address, pid),
    ):

        def read_totals() -> np.ndarray:
            counts = proxy.counts
            scheduler = sum(psutil.Process(pid).cpu_times()[:2])
            traffic = counts["requests"], counts["up"] / 1e6, counts["down"] / 1e6
            return np.array([*traffic, time.time(), 1e3 * sum(os.times()[2:4]), 1e3 * scheduler])

        def cost(verb: str, name: str, output: str, *program: str) -> np.ndarray:
            root = directory if program else "s3://lab"
            before = read_totals()
            arguments = (verb, f"{root}/{name}", f"{root}/{output}")
            line = [
                sys.executable,
                *(program or ("-m", "streamica")),
                *arguments,
                "--scheduler",
                address,
            ]
            subprocess.run(line, check=True, capture_output=True)
            return read_totals() - before

        def print_row(run_item: str, costs: np.ndarray) -> None:
            print(f"| {run_item} | {' | '.join(f'{value:.4g}' for value in costs)} |", flush=True)

        print(f"| {n_workers} workers | {' | '.join(HEADS)} |\n{'|---' * (len(HEADS) + 1)}|")
        for name, n_empty in (("few", n_workers), ("many", n_workers + N_EMPTY)):
            for number in range(n_empty):
                backdate_file(directory / name / f"{number}.edf")
        few, many = (cost("archive", n, f"out/{n}", "-c", WITHOUT_WORK) for n in ("few", "many"))
        print_row("A recording that takes no time", (many - few) / N_EMPTY)
        if not n_files:
            return

        write_archive(directory / "in/few", n_workers)
        write_archive(directory / "in/many", n_workers + n_files)
        for name, length in (("short", 2**19), ("long", 2**19 + 2**21)):
            write_recording(directory / f"in/{name}.zarr", 64, length)
        s3fs.S3FileSystem().put(f"{directory}/in/", "lab", recursive=True)
        settled = time.time() + 61
        cost("separate", "short.zarr", "warm.zarr")
        short, long = (cost("separate", f"{n}.zarr", f"out/{n}.zarr") for n in ("short", "long"))
        print_row("A gigabyte more of 64 channels", (long - short) * 1e9 / (64 * 2**21 * 4))
        time.sleep(max(settled - time.time(), 0))
        cost("archive", "few", "warm")
        for run_item in ("A two-minute EEG", "The same, up to date"):
            few, many = (cost("archive", name, f"out/{name}") for name in ("few", "many"))
            print_row(run_item, (many - few) / n_files)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--files", type=int, default=100)
    parser.add_argument("--delay", type=float, default=0.02, help="of a round trip, in seconds")
    given = parser.parse_args()
    network.enter_namespace("benchmarks.remote")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        main(given.workers, given.files, given.delay, Path(scratch))
