"""Whole processes, Zarr to Zarr: beside scikit-learn, at ten times the length, and on two cores."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from distributed import LocalCluster

import streamica
from benchmarks.mixtures import print_table
from benchmarks.processes import get_result_path, measure_process, measure_separate, write_recording
from streamica.simulate import simulate_eeg

SCIKIT_LEARN = """
import sys, zarr
from sklearn.decomposition import FastICA
samples = zarr.open_array(sys.argv[1], path="signal", mode="r")[:].T
zarr.create_array(sys.argv[2], data=FastICA(random_state=0).fit_transform(samples).T)
"""


def format_cost(seconds: float, peak: float) -> str:
    return f"{seconds:.1f} s, {peak:.0f} MiB"


def compare_with_sklearn(directory: Path) -> Iterator[list[str]]:
    edf = directory / "eeg.edf"
    streamica.convert(simulate_eeg(seconds=120, n_channels=64).raw, edf)
    measure_separate(edf)  # Compiles the kernels, if they are not cached.
    yield [
        "two minutes of simulated 64-channel EEG, EDF",
        format_cost(*measure_separate(edf)),
        "",
        "under 5 s",
    ]
    recording = write_recording(directory / "middle.zarr", 64, 4_000_000)
    streamica_value = measure_separate(recording)
    peer = measure_process("-c", SCIKIT_LEARN, recording, directory / "peer.zarr")
    yield [
        "64 × 4M",
        format_cost(*streamica_value),
        format_cost(*peer),
        f"6 times; is {peer[0] / streamica_value[0]:.1f}",
    ]


def measure_command(name: str, recording: Path) -> tuple[float, float]:
    if name == "separate":
        return measure_separate(recording)
    copy = recording.with_name("copy.zarr")
    arguments = {
        "clean": [get_result_path(recording), copy, "--drop", "0,1"],
        "convert": [recording, copy],
        "report": [get_result_path(recording)],
    }
    spent = measure_process("-m", "streamica", name, *arguments[name])
    shutil.rmtree(copy, ignore_errors=True)
    return spent


def iter_length_rows(short: Path, long: Path) -> Iterator[list[str]]:
    for name in ("separate", "clean", "convert", "report"):
        few = measure_command(name, short)
        many = measure_command(name, long)
        ratios = f"{many[0] / few[0]:.1f} and {many[1] / few[1]:.2f}"
        yield [f"`{name}`", format_cost(*few), format_cost(*many), ratios]


def iter_core_rows(recording: Path) -> Iterator[list[str]]:
    def on_cluster(n_workers: int) -> float:
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=n_workers, threads_per_worker=1, **loopback) as cluster:
            return measure_separate(recording, "--scheduler", cluster.scheduler_address)[0]

    threads = [measure_separate(recording, "--workers", n)[0] for n in (1, 2)]
    for name, (one, two) in {"threads": threads, "processes": map(on_cluster, (1, 2))}.items():
        yield [name, f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        header = ["Recording", "streamica", "scikit-learn", "Target"]
        print_table("File to file", header, compare_with_sklearn(Path(directory)))
    with tempfile.TemporaryDirectory() as directory:
        short, long = (write_recording(Path(directory, f"{n}.zarr"), 64, n) for n in (10**6, 10**7))
        header = ["Command", "64 × 1M", "64 × 10M (2.6 GB)", "Ratios (targets 10 and 1.25)"]
        print_table("Ten times the length", header, iter_length_rows(short, long))
        print_table(
            "Two cores", ["64 × 10M on", "One", "Two", "Ratio (target 1.5)"], iter_core_rows(long)
        )


if __name__ == "__main__":
    main()
