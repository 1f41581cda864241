"""What the libraries would cost in place of the plumbing that is written by hand.

    python -m benchmarks.plumbing

A long and a short recording in Zarr are separated, while the calls to each part are noted. Each
part and its library are then timed on those calls. All times are CPU seconds, without imports. A
part stays only while its library would add a tenth to such a run.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import zarr
from scipy.signal import butter, sosfiltfilt

import streamica
from streamica.preprocess.filters import FilterBand
from streamica_storage.files.stores import LocalStore
from streamica_storage.formats.zarr.matrix import ZarrMatrix
from streamica_storage.results.arrays import StoredArray

RATE = 500
SIZES = ((32, 2_000_000), (19, 60_000))
Calls = list[tuple]


def measure_cpu_seconds(run_item: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start_time = time.process_time()
        run_item()
        times.append(time.process_time() - start_time)
    return min(times)


def write_recording(path: Path, n_channels: int, n_samples: int) -> zarr.Array:
    """As most programs would: with zarr-python's own codecs, in chunks of 8 MB."""
    rng = np.random.default_rng(0)
    width = 2**21 // n_channels
    mixing = rng.normal(size=(n_channels, n_channels))
    array = zarr.create_array(
        path, shape=(n_channels, n_samples), chunks=(n_channels, width), dtype="f4"
    )
    for start in range(0, n_samples, width):
        sources = rng.laplace(size=(n_channels, min(width, n_samples - start)))
        array[:, start : start + width] = mixing @ sources
    return array


def record_calls(run: Callable[[], object]) -> dict[str, Calls]:
    """Return what a run asks of each part, with arrays reduced to their shapes."""
    calls: dict[str, Calls] = {"__getitem__": [], "read": [], "write": [], "apply_filter": []}

    def patch_method(owner: type, name: str):
        original = getattr(owner, name)

        def method(*arguments):
            calls[name].append(
                tuple(
                    argument.shape if isinstance(argument, np.ndarray) else argument
                    for argument in arguments
                )
            )
            return original(*arguments)

        return patch.object(owner, name, method)

    with (
        patch_method(ZarrMatrix, "__getitem__"),
        patch_method(StoredArray, "read"),
        patch_method(StoredArray, "write"),
        patch_method(FilterBand, "apply_filter"),
    ):
        run()
    return calls


def time_reading(array: zarr.Array, path: Path, calls: Calls) -> tuple[float, float]:
    def through(matrix) -> None:
        for _, index in calls:
            matrix[index]

    return measure_cpu_seconds(
        lambda: through(ZarrMatrix.from_array(array, str(path)))
    ), measure_cpu_seconds(lambda: through(array))


def time_storing(result: Path, reads: Calls, writes: Calls) -> tuple[float, float]:
    """Both sides read and rewrite the finished result, in the pieces in which the run did."""
    directory = LocalStore(str(result))
    noise = np.random.default_rng(0).normal(size=2**24).astype("f4")
    used = {array.name: array for array, *_ in reads + writes if (result / array.name).exists()}
    own_seconds = {
        name: StoredArray(directory, name, a.shape, a.chunks) for name, a in used.items()
    }

    def values(name: str, box: tuple, shape: tuple) -> np.ndarray:
        return (
            noise[: np.prod(shape)].reshape(shape)
            if name == "sources"
            else own_seconds[name].read(box)
        )

    written = [
        (a.name, box, values(a.name, box, n)) for a, box, n in writes if a.name in own_seconds
    ]
    read = [(array.name, box) for array, box in reads if array.name in own_seconds]

    def by_hand() -> None:
        for array in own_seconds.values():
            array.write_metadata()
        for name, box, values in written:
            own_seconds[name].write(box, values)
        for name, box in read:
            own_seconds[name].read(box)

    def by_library() -> None:
        library_seconds = {name: zarr.open_array(result / name, mode="r+") for name in own_seconds}
        for name, box, values in written:
            library_seconds[name].with_config({"write_empty_chunks": True})[box] = values
        for name, box in read:
            library_seconds[name][box]

    return measure_cpu_seconds(by_hand), measure_cpu_seconds(by_library)


def time_filtering(calls: Calls) -> tuple[float, float]:
    band = calls[0][0]
    own_seconds = 0.0
    library_seconds = 0.0
    sections = butter(2, band.highpass / 2, "highpass", fs=RATE, output="sos")
    for shape, count in Counter(shape for _, shape, *_ in calls).items():
        values = np.random.default_rng(0).normal(size=shape).astype("f4")
        edges = np.r_[0, shape[1]]
        padding = min(band.compute_settling_samples(RATE) // 2, shape[1] - 1)
        own_seconds += count * measure_cpu_seconds(partial(band.apply_filter, values, RATE, edges))
        scipy_filter = partial(sosfiltfilt, sections, values, padtype="even", padlen=padding)
        library_seconds += count * measure_cpu_seconds(scipy_filter)
    return own_seconds, library_seconds


def measure_run(directory: Path, n_channels: int, n_samples: int) -> None:
    path = directory / "in.zarr"
    options = {"rate": RATE, "highpass": 1, "workers": 1}
    array = write_recording(path, n_channels, n_samples)
    calls = record_calls(lambda: streamica.separate(path, directory / "first.zarr", **options))
    run = measure_cpu_seconds(
        lambda: streamica.separate(path, directory / "second.zarr", **options), 1
    )
    parts = {
        "formats/zarr/matrix.py | zarr-python": time_reading(array, path, calls["__getitem__"]),
        "results/arrays.py | zarr-python": time_storing(
            directory / "first.zarr", calls["read"], calls["write"]
        ),
        "preprocess/filters.py | SciPy": time_filtering(calls["apply_filter"]),
    }
    for name, (own_seconds, library_seconds) in parts.items():
        added_fraction = (library_seconds - own_seconds) / run
        times = f"{run:.2f} | {name} | {own_seconds:.3f} | {library_seconds:.3f}"
        print(f"| {n_channels} × {n_samples:,} | {times} | {added_fraction:.0%} |")


def main() -> None:
    zarr.config.set({"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"})
    print("| Recording | Run | Part | Library | By hand | By library | Added to the run |")
    print("|---" * 7 + "|")
    for size in SIZES:
        with tempfile.TemporaryDirectory() as directory:
            measure_run(Path(directory), *size)


if __name__ == "__main__":
    main()
