"""What a run on a cluster costs the parts that more workers cannot speed up.

    python benchmarks/driver.py --blocks 100000 --channels 4 --block 256
    python benchmarks/driver.py --blocks 128 --channels 64 --block 32768

The first has nearly as many blocks as a recording of a terabyte, but tiny ones: the driver and the
scheduler see only their number. The second has blocks of the real size, to time the workers.
Driver, scheduler and worker are processes of their own, and times are CPU seconds.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from streamica.pipeline.execution.settings import Execution
from streamica.pipeline.options import Options
from streamica.pipeline.run import run_pipeline

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
CHUNK_SAMPLES = 2**14


def write_recording(path: Path, n_channels: int, n_samples: int) -> None:
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(n_channels, n_channels))
    header = {"descr": "<f4", "fortran_order": True, "shape": (n_channels, n_samples)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, n_samples, CHUNK_SAMPLES):
            sources = rng.laplace(size=(min(CHUNK_SAMPLES, n_samples - start), n_channels))
            file.write((sources @ mixing).astype("<f4"))


@contextmanager
def start_dask_process(*arguments: str) -> Iterator[psutil.Process]:
    command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


class CpuMeter:
    """A progress callback that charges the CPU time of each process to the step in hand."""

    def __init__(self, *processes: psutil.Process) -> None:
        self.processes = processes
        self.step = "start"
        self.tasks = {"start": 0}
        self.seconds: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(processes)))
        self.last = self.read()

    def read(self) -> np.ndarray:
        return np.array([sum(process.cpu_times()[:2]) for process in self.processes])

    def __call__(self, step: str, done: int, total: int) -> None:
        if step != self.step:
            now = self.read()
            self.seconds[self.step] += now - self.last
            self.step = step
            self.last = now
            self.tasks[step] = total


def measure_run(directory: Path, block: int) -> None:
    address = str(directory / "scheduler.json")
    with (
        start_dask_process("scheduler", "--port", "0", "--scheduler-file", address) as scheduler,
        start_dask_process(
            "worker", "--nthreads", "1", "--no-nanny", "--scheduler-file", address
        ) as worker,
    ):
        meter = CpuMeter(psutil.Process(), scheduler, worker)
        execution = Execution(scheduler=address, progress=meter)
        run_pipeline(directory / "in.npy", directory / "out.zarr", Options(block=block), execution)
        meter("end", 0, 0)
        scheduler_memory = scheduler.memory_info().rss

    print(f"{'step':<10}{'tasks':>8}{'driver':>11}{'scheduler':>11}{'worker':>11}")
    rows = [(step, meter.tasks[step], seconds) for step, seconds in meter.seconds.items()]
    for step, tasks, seconds in [
        *rows,
        ("all", sum(row[1] for row in rows), sum(row[2] for row in rows)),
    ]:
        print(f"{step:<10}{tasks:>8}" + "".join(f"{second:>11.1f}" for second in seconds))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"Driver's peak {peak / 1e6:.0f} MB; scheduler at the end {scheduler_memory / 1e6:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--blocks", type=int, default=100_000)
    parser.add_argument("--channels", type=int, default=4)
    parser.add_argument("--block", type=int, default=256, help="samples in a block")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        write_recording(
            Path(directory, "in.npy"), arguments.channels, arguments.blocks * arguments.block
        )
        measure_run(Path(directory), arguments.block)


if __name__ == "__main__":
    main()
