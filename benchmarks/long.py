"""Separating, labelling, reporting and cleaning long recordings, as whole processes."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zarr

from benchmarks.mixtures import print_table
from benchmarks.processes import get_result_path, measure_process, measure_separate
from streamica.simulate import simulate_eeg

# The type and number of the sensors, the rate in Hz, and the minutes.
CASES = {
    "8 h of 64-channel EEG at 250 Hz": ("eeg", 64, 250, 480),
    "10 min of 306-channel MEG at 1 kHz": ("mag", 306, 1000, 10),
    "20 min of 32-channel EEG at 5 kHz": ("eeg", 32, 5000, 20),
}


def write_long_recording(path: Path, kind: str, count: int, rate: int, minutes: int) -> Path:
    """Repeat a simulated minute, with each source shifted anew and fresh sensor noise."""
    rng = np.random.default_rng(0)
    simulated = simulate_eeg(seconds=60, rate=rate, n_channels=min(count, 64), drift=0)
    sources = simulated.sources.astype("f4")
    names = simulated.raw.ch_names
    topographies = np.linalg.lstsq(sources.T, simulated.raw.get_data("eeg").T)[0].T
    if kind == "mag":
        topographies = 1e-8 * rng.normal(size=(count, len(topographies))) @ topographies
        names = range(count)
    noise = 0.03 * np.median(np.linalg.norm(topographies * sources.std(1), axis=1))
    length = 60 * rate
    group = zarr.open_group(path, mode="w", attributes={"sampling_rate": rate})
    for name, texts in {"channel": names[:count], "channel_type": [kind] * count}.items():
        group.create_array(name, data=np.array(list(map(str, texts)), np.dtypes.StringDType()))
    signal = group.create_array(
        "signal",
        shape=(count, minutes * length),
        chunks=(count, 15_000),
        dtype="f4",
        dimension_names=("channel", "time"),
    )
    for start in range(0, signal.shape[1], length):
        shifted = np.array([np.roll(row, rng.integers(length)) for row in sources])
        values = topographies.astype("f4") @ shifted + noise * rng.standard_normal(
            (count, length), "f4"
        )
        signal[:, start : start + length] = values
    return path


def iter_rows(expected: list[str]) -> Iterator[list[str]]:
    for name, case in CASES.items():
        if expected and not any(word in name for word in expected):
            continue
        with tempfile.TemporaryDirectory() as directory:
            recording = write_long_recording(Path(directory, "in.zarr"), *case)
            cleaned = Path(directory, "clean.zarr")
            costs = [measure_separate(recording)]
            result = get_result_path(recording)
            costs += [
                measure_process("-m", "streamica", command, result)
                for command in ("label", "report")
            ]
            costs.append(
                measure_process("-m", "streamica", "clean", result, cleaned, "--drop", "artifacts")
            )
        yield [name, *(f"{seconds:.1f} s, {peak:.0f} MiB" for seconds, peak in costs)]


def main() -> None:
    header = ["Recording", "`separate`", "`label`", "`report`", "`clean --drop artifacts`"]
    print_table("Long recordings", header, iter_rows(sys.argv[1:]))


if __name__ == "__main__":
    main()
