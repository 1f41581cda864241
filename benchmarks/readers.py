"""CPU time and peak memory of each reader and writer, on a large recording of 64 channels.

    python benchmarks/readers.py [--megabytes 1000] [--folder /tmp] [CASE ...]

Each case runs in a process of its own, imports included, on a file that is in the page cache.
Reading is opening, any one-time copy, and one pass. Writing is `convert` from Zarr.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

CHANNELS = 64
RATE = 500
PERIOD = 2**15
# Bytes a sample, by which a file's length follows from its size.
READ = {
    "zarr": 4, "edf": 2, "bdf": 3, "fif": 4, "vhdr": 4, "h5": 4, "npy": 4, "wav": 4, "flac": 1.5,
    "hea": 2, "csv": 4, "set": 4, "npz": 4, "parquet": 1.4,
}  # fmt: skip
WRITE = {"zarr": 4, "edf": 2, "fif": 4, "vhdr": 4, "set": 4, "wav": 4, "csv": 4}
MAX_MEGABYTES = 400


class Noise:
    def __init__(self) -> None:
        self.values = np.random.default_rng(0).laplace(0, 300, (CHANNELS, PERIOD)).round()

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.values.take(np.arange(start, stop), axis=1, mode="wrap").astype("f4")


def create_file(path: Path, n_samples: int) -> None:
    import h5py
    import pyarrow.parquet
    import soundfile

    from streamica_storage.formats.dispatch import open_recording
    from streamica_storage.formats.writing import WRITABLE_SUFFIXES, write_recording
    from streamica_storage.recording import SourceFile, split_range

    noise = Noise()
    shape = (CHANNELS, n_samples)
    suffix = path.suffix
    chunks = (
        (slice(*interval), noise.read(*interval)) for interval in split_range(n_samples, PERIOD)
    )
    if suffix in WRITABLE_SUFFIXES:
        short = open_recording(noise.read(0, PERIOD), sampling_rate=RATE)
        write_recording(
            replace(short, reader=noise, source_files=(SourceFile("", 0, n_samples),)), path
        )
    elif suffix == ".npy":
        array = np.lib.format.open_memmap(path, "w+", "f4", shape)
        for times, values in chunks:
            array[:, times] = values
    elif suffix == ".npz":
        create_file(inner := path.with_suffix(".npy"), n_samples)
        with zipfile.ZipFile(path, "w") as archive:
            archive.write(inner, "signal.npy")
        inner.unlink()
    elif suffix == ".parquet":
        tables = (pyarrow.table(list(values), [*map(str, range(CHANNELS))]) for _, values in chunks)
        with pyarrow.parquet.ParquetWriter(path, (first := next(tables)).schema) as file:
            for table in chain([first], tables):
                file.write_table(table)
    elif suffix == ".h5":
        with h5py.File(path, "w") as file:
            array = file.create_dataset("signal", shape, "f4", chunks=(CHANNELS, 4096))
            for times, values in chunks:
                array[:, times] = values
    elif suffix == ".flac":  # which holds eight channels at most
        with soundfile.SoundFile(path, "w", 48_000, 8) as file:
            for _, values in chunks:
                file.write(values.reshape(-1, 8).astype("i2"))
    else:
        with path.with_suffix(".dat").open("wb") as file:
            file.writelines(values.T.astype("<i2").tobytes() for _, values in chunks)
        signals = [f"{path.stem}.dat 16 200 16 0 0 0 0 c{n}\n" for n in range(CHANNELS)]
        path.write_text("".join([f"{path.stem} {CHANNELS} {RATE} {n_samples}\n", *signals]))


def read_file(path: Path) -> None:
    from streamica_storage.formats.dispatch import open_recording
    from streamica_storage.formats.staging import stage_recording
    from streamica_storage.recording import choose_chunk_length, split_range

    with stage_recording(open_recording(path), str(path.parent / "scratch")) as recording:
        step = choose_chunk_length(len(recording.channels), recording.chunk_samples)
        for interval in split_range(recording.n_samples, step):
            recording.read(*interval)


def write_file(path: Path, output: Path) -> None:
    from streamica.api.convert import convert

    convert(path, output)


def measure_in_subprocess(step: str, *arguments: object) -> tuple[float, float]:
    """Run a step in a new process, and return its CPU seconds and peak megabytes."""
    child = subprocess.Popen([sys.executable, __file__, "--step", step, *map(str, arguments)])
    _, status, used = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{step} failed")
    return used.ru_utime + used.ru_stime, used.ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


def measure_case(case: str, megabytes: float, directory: Path) -> tuple[float, float, float]:
    """Return the megabytes of the file that was read or written, CPU seconds and peak memory."""
    action, suffix = case.split("-")
    n_samples = int(megabytes * 1e6 / CHANNELS / (READ if action == "read" else WRITE)[suffix])
    (directory / "measured").mkdir()
    path = directory / "measured" / f"long.{suffix}"
    source = path if action == "read" else directory / "source.zarr"
    measure_in_subprocess("make", source, n_samples // RATE * RATE)
    cost = (
        measure_in_subprocess("write", source, path)
        if action == "write"
        else measure_in_subprocess("read", path)
    )
    files = [f for f in path.parent.rglob("*") if f.is_file() and "scratch" not in f.parts]
    return sum(file.stat().st_size for file in files) / 1e6, *cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help="such as read-edf or write-zarr; by default all")
    parser.add_argument("--megabytes", type=float, default=1000)
    parser.add_argument("--folder")
    parser.add_argument("--step", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    match options.step:
        case ["make", path, n_samples]:
            return create_file(Path(path), int(n_samples))
        case ["read", path]:
            return read_file(Path(path))
        case ["write", path, output]:
            return write_file(Path(path), Path(output))
    print("| Case | File, MB | CPU, s | Peak memory, MB |\n|---|---|---|---|")
    peaks = []
    for case in options.cases or [*(f"read-{s}" for s in READ), *(f"write-{s}" for s in WRITE)]:
        with tempfile.TemporaryDirectory(dir=options.folder) as directory:
            size, seconds, peak = measure_case(case, options.megabytes, Path(directory))
        print(f"| {case} | {size:.0f} | {seconds:.1f} | {peak:.0f} |", flush=True)
        peaks.append(peak)
    sys.exit(f"Memory passed {MAX_MEGABYTES} MB." if max(peaks) > MAX_MEGABYTES else 0)


if __name__ == "__main__":
    main()
