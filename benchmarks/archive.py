"""Time an archive of two-minute EEGs, and the rerun of a vast one in which nothing has changed.

Run it on an idle machine: python -m benchmarks.archive [--files 100] [--entries 100000]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import streamica
from benchmarks.processes import measure_process
from streamica.archive.jobs import JobOutcome, run_job_in_subprocess
from streamica.archive.planner import Archive
from streamica.simulate import simulate_eeg

FEW = 10


def write_archive(directory: Path, n_files: int) -> None:
    settled = time.time() - 3600
    for number in range(n_files):
        path = directory / f"sub-{number // 10}" / f"run-{number % 10}.edf"
        streamica.convert(simulate_eeg(seconds=120, n_channels=19, rng=number).raw, path)
        os.utime(path, (settled, settled))


def measure_throughput(n_files: int, directory: Path) -> None:
    """The difference between a larger run and a smaller, so that starting does not count."""
    write_archive(directory / "few", FEW)
    write_archive(directory / "many", FEW + n_files)
    measure_process("-m", "streamica", "archive", directory / "few", directory / "warm")
    for workers in sorted({1, os.cpu_count() or 1}):
        few, many = (
            measure_process(
                "-m", "streamica", "archive", item, f"{item}-{workers}", "--workers", workers
            )[0]
            for item in (directory / "few", directory / "many")
        )
        print(f"--workers {workers}: {(many - few) / n_files:.3f} s for each recording")


def measure_large_rerun(n_entries: int, directory: Path) -> None:
    """A BIDS tree of empty files. A rerun opens none, so one real entry stands in for all."""
    write_archive(directory / "one", 1)
    one = Archive(directory / "one", directory / "one-out", streamica.Options())
    line = run_job_in_subprocess(one.request, 1, next(one.plan_jobs("file"))).record
    for number in range(n_entries):
        subject = f"sub-{number // 4}"
        backdate_file(
            directory / "vast" / subject / "eeg" / f"{subject}_task-a_run-{number % 4}_eeg.edf"
        )
    (directory / "vast/dataset_description.json").write_text("{}")
    archive = Archive(directory / "vast", directory / "vast-out", streamica.Options())
    for job in list(archive.plan_jobs("file")):
        backdate_file(Path(archive.output, job.item.report))
        backdate_file(Path(archive.output, job.item.result, "zarr.json"))
        cache_key = archive.request.compute_cache_key(
            job.item, job.input_token, archive.request.compute_marks_digest(job.item)
        )
        archive.record_outcome(job, JobOutcome("separated", line._replace(cache_key=cache_key)))
    archive.write_index()
    before = sum(os.times()[2:4])
    seconds, peak = measure_process("-m", "streamica", "archive", archive.input, archive.output)
    print(
        f"A rerun over {n_entries:,} recordings: {seconds:.0f} s, "
        f"{sum(os.times()[2:4]) - before:.0f} s of CPU and {peak:.0f} MiB; "
        f"its index has {os.path.getsize(archive.index) / 1e6:.0f} MB"
    )


def backdate_file(file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()
    os.utime(file, (1e9, 1e9))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100)
    parser.add_argument("--entries", type=int, default=100_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.environ["PREFECT_HOME"] = f"{scratch}/prefect"
        for measure, size in (
            (measure_throughput, given.files),
            (measure_large_rerun, given.entries),
        ):
            if size:
                measure(size, Path(scratch))
