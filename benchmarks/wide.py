"""`streamica separate` on inputs of many shapes, to show up any that is unduly slow or large."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.mixtures import print_table
from benchmarks.processes import measure_separate, write_recording

DEFAULT_SHAPE = 32, 2_000_000
# What is special, the shape, how the store is written, and the command's flags.
CASES: list[tuple[str, tuple[int, int], dict, str]] = [
    ("tiny", (8, 1000), {}, ""),
    ("two channels", (2, 100_000_000), {}, ""),
    ("MEG's width", (306, 600_000), {}, ""),
    ("the widest", (1024, 200_000), {}, ""),
    ("the widest, reduced", (1024, 200_000), {}, "--n-components 64"),
    ("usual", DEFAULT_SHAPE, {}, ""),
    ("high-passed", DEFAULT_SHAPE, {}, "--highpass 1"),
    ("one block", DEFAULT_SHAPE, {}, "--block all"),
    ("short blocks", DEFAULT_SHAPE, {}, "--block 2000"),
    ("a fixed score", DEFAULT_SHAPE, {}, "--fun logcosh"),
    ("orthogonal", DEFAULT_SHAPE, {}, "--no-refine"),
    ("no sources", DEFAULT_SHAPE, {}, "--no-sources"),
    ("float64", DEFAULT_SHAPE, {"dtype": "f8"}, ""),
    ("int16", DEFAULT_SHAPE, {"dtype": "i2"}, ""),
    ("time-major", DEFAULT_SHAPE, {"time_major": True}, ""),
    ("a chunk for each channel", DEFAULT_SHAPE, {"chunks": (1, DEFAULT_SHAPE[1])}, ""),
    ("chunks of 5 × 1,000", DEFAULT_SHAPE, {"chunks": (5, 1000)}, ""),
    ("20,000 gaps", DEFAULT_SHAPE, {"gaps": 0.3}, "--highpass 1"),
]


def iter_rows(expected: list[str]) -> Iterator[list[str]]:
    for name, (count, length), layout, flags in CASES:
        if name in expected or not expected:
            with tempfile.TemporaryDirectory() as directory:
                recording = write_recording(Path(directory, "in.zarr"), count, length, **layout)
                seconds, peak = measure_separate(recording, *flags.split())
            case = f"{name}, `{flags}`" if flags else name
            yield [case, f"{count:,} × {length:,}", f"{seconds:.1f}", f"{peak:.0f}"]


def main() -> None:
    print_table("Other inputs", ["Case", "Shape", "Seconds", "Peak MiB"], iter_rows(sys.argv[1:]))


if __name__ == "__main__":
    main()
