"""Recordings on disk, and the time and peak memory of whole processes that work on them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import zarr

from benchmarks import mixtures

# The peak of a child counts its parent's at the fork, so a small process starts and times it.
_METER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - began, peak / 2 ** (20 if sys.platform == "darwin" else 10))
"""
PIECE = 65_536


def measure_process(*arguments: object) -> tuple[float, float]:
    """Return the seconds and the peak MiB of ``python WORDS...``."""
    line = [sys.executable, "-c", _METER, sys.executable, *map(str, arguments)]
    message = subprocess.run(
        line, check=True, stdout=subprocess.PIPE, env=os.environ | {"PREFECT_API_URL": ""}
    )
    seconds, peak = map(float, message.stdout.split())
    return seconds, peak


def measure_separate(recording: Path, *flags: object) -> tuple[float, float]:
    """Separate to `result_of(recording)`, afresh."""
    shutil.rmtree(get_result_path(recording), ignore_errors=True)
    return measure_process(
        "-m", "streamica", "separate", recording, get_result_path(recording), *flags
    )


def get_result_path(recording: Path) -> Path:
    return recording.with_name(f"{recording.stem}-result.zarr")


def write_recording(
    path: Path,
    count: int,
    length: int,
    *,
    dtype: str = "f4",
    chunks: tuple[int, int] | None = None,
    time_major: bool = False,
    gaps: float = 0,
) -> Path:
    """Write a still mixture at 250 Hz with Zarr's default compression, piece by piece.

    `gaps` is the share of the samples that are missing, in runs of 20.
    """
    rng = np.random.default_rng([count, length])
    order = -1 if time_major else 1
    mixing = mixtures.draw_mixing(rng, count)
    chunk = max(PIECE, 2**22 // count)
    array = zarr.open_group(path, mode="w", attributes={"sampling_rate": 250.0}).create_array(
        "signal",
        shape=(count, length)[::order],
        chunks=(chunks or (count, min(PIECE, 2**22 // count)))[::order],
        dtype=dtype,
        dimension_names=("channel", "time")[::order],
    )
    for start in range(0, length, chunk):
        size = min(chunk, length - start)
        values = 1000 * mixing @ mixtures.draw_sources(rng, mixtures.EASY.values(), count, size)
        values[:, np.repeat(rng.random(size // 20 + 1) < gaps, 20)[:size]] = np.nan
        position = (slice(None), slice(start, start + size))
        array[position[::order]] = values.T if time_major else values
    return path
