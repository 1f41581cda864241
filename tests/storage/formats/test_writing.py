"""Atomicity, memory and overwrite protection of the writers."""

import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pytest

from streamica.api.convert import convert
from streamica_storage.errors import UnwritableOutputError
from streamica_storage.formats.dispatch import open_recording
from streamica_storage.formats.writing import WRITABLE_SUFFIXES, write_recording
from streamica_storage.recording import SourceFile

VALUES = np.random.default_rng(0).normal(0, 0.1, (4, 1000)).astype("f4")


@dataclass
class GeneratingReader:
    """Repeats VALUES, and raises `fault` when asked for anything past `limit`."""

    limit: float = np.inf
    fault: BaseException | None = None

    def read(self, start, stop):
        if stop > self.limit:
            raise self.fault
        return VALUES[:, np.arange(start, stop) % 1000]


def create_generated_recording(n_samples, **fault):
    short = open_recording(VALUES, sampling_rate=1000)
    return replace(
        short, reader=GeneratingReader(**fault), source_files=(SourceFile("", 0, n_samples),)
    )


def read_files(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    for module in ("stream", "zarr.writer", "table.writer", "edf.writer"):
        name = f"streamica_storage.formats.{module}.choose_chunk_length"
        monkeypatch.setattr(name, lambda n, multiple=1: max(4000 // multiple, 1) * multiple)


@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
def test_write_failure_leaves_only_old_output(tmp_path, suffix):
    output = tmp_path / f"a{suffix}"
    write_recording(create_generated_recording(1000), output)
    before = read_files(tmp_path)

    with pytest.raises(KeyboardInterrupt):
        write_recording(
            create_generated_recording(9000, limit=5000, fault=KeyboardInterrupt()),
            output,
            overwrite=True,
        )
    with pytest.raises(UnwritableOutputError, match="--overwrite"):
        write_recording(create_generated_recording(2000), output)

    assert read_files(tmp_path) == before
    write_recording(create_generated_recording(2000), output, overwrite=True)
    assert open_recording(output).n_samples == 2000


@pytest.mark.parametrize("suffix", [".zarr", ".fif", ".edf", ".wav"])
def test_write_memory_is_independent_of_length(tmp_path, suffix):
    def measure_peak_memory(n_samples):
        tracemalloc.start()
        write_recording(
            create_generated_recording(n_samples), tmp_path / f"a{suffix}", overwrite=True
        )
        maximum = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return maximum

    measure_peak_memory(1000)
    assert measure_peak_memory(400_000) < measure_peak_memory(20_000) + 400_000


def test_write_over_input_under_any_name_is_refused(tmp_path):
    convert(VALUES, tmp_path / "in.zarr", rate=100)
    (tmp_path / "link.zarr").symlink_to(tmp_path / "in.zarr")
    before = read_files(tmp_path)

    for name in ("in.zarr", "link.zarr", "in.zarr/inner.edf", "in.zarr/../in.zarr"):
        with pytest.raises(UnwritableOutputError, match="would alter the input"):
            convert(tmp_path / "in.zarr", tmp_path / name, overwrite=True)

    assert read_files(tmp_path) == before


def test_write_over_foreign_file_is_refused(tmp_path):
    (tmp_path / "papers.zarr").mkdir()
    (tmp_path / "papers.zarr/thesis.txt").write_text("years of work")
    (tmp_path / "a.csv.json").write_text("{}")

    with pytest.raises(UnwritableOutputError, match="never replaced"):
        convert(VALUES, tmp_path / "papers.zarr", overwrite=True)
    with pytest.raises(UnwritableOutputError, match=r"a\.csv\.json exists"):
        convert(VALUES, tmp_path / "a.csv")

    assert {path.name for path in tmp_path.iterdir()} == {"papers.zarr", "a.csv.json"}


@pytest.mark.parametrize(
    ("name", "cause"), [("a.mp3", r"\.zarr, \.fif"), ("file/a.zarr", "cannot be written")]
)
def test_write_invalid_output_is_named(tmp_path, name, cause):
    (tmp_path / "file").touch()

    with pytest.raises(UnwritableOutputError, match=f"{name}.*{cause}"):
        convert(VALUES, tmp_path / name)


def test_write_removes_leftovers_of_killed_write(tmp_path):
    (tmp_path / ".a.zarr.k1ll3d00.partial/new").mkdir(parents=True)

    convert(VALUES, tmp_path / "a.zarr")

    assert [path.name for path in tmp_path.iterdir()] == ["a.zarr"]
