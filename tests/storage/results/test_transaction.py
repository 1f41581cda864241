"""Writing, resuming, committing and verifying a result."""

import os
import pickle
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from small_run import (
    CHUNK,
    N_SAMPLES,
    Position,
    create_sources,
    is_consistent,
    run_small,
    run_small_growing,
    write_small_result,
)
from streamica_storage.errors import ReadFailedError, UnreadableResultError, UnwritableOutputError
from streamica_storage.results.marks import Marks, read_marks, write_marks
from streamica_storage.results.result import Result, get_status, is_result, verify_result
from streamica_storage.results.transaction import open_transaction
from streamica_storage.results.variables import VARIABLES


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out é.zarr"


def list_file_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def create_all_variables(rng):
    def create_values(variable):
        shape = [0 if dim in ("jump", "omitted") else 3 for dim in variable.dims]
        if variable.dtype == "str":
            return rng.choice(["", "Fp1", "µV <b>", "脳波"], shape)
        return (100 * rng.random(shape)).astype(variable.dtype)

    return {name: create_values(variable) for name, variable in VARIABLES.items()}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("consolidated", [False, None])
def test_xarray_reads_every_variable_as_declared(output, rng, consolidated):
    variables = create_all_variables(rng)
    with open_transaction(output, run="a") as transaction:
        transaction.writer.write_variables(variables)
        transaction.writer.set_attributes(
            {"fit": np.float32(0.5), "unknown": np.nan}, sampling_rate=np.float32(250)
        )
        result = transaction.commit()

    dataset = xr.open_zarr(output, consolidated=consolidated)

    for name, values in variables.items():
        assert dataset[name].dims == VARIABLES[name].dims
        assert dataset[name].values.tolist() == result[name].tolist() == values.tolist()
    assert dataset.sampling_rate == 250
    assert dataset.streamica == {"fit": 0.5, "unknown": None, "format_version": 2, "run": "a"}
    assert os.listdir(output.parent) == [output.name]


axis_index = st.one_of(st.integers(-2, 1), st.slices(N_SAMPLES))


@pytest.fixture(scope="module", params=["disk", "memory"])
def result(request, tmp_path_factory):
    return run_small(tmp_path_factory.mktemp("r") / "r.zarr" if request.param == "disk" else None)


@given(rows=axis_index | st.lists(st.integers(-2, 1), min_size=1), times=axis_index)
def test_result_read_equals_indexing_the_array(result, rows, times):
    expected = create_sources("first")[rows, times]

    np.testing.assert_array_equal(result.read("sources", (rows, times)), expected, strict=True)


def test_result_survives_pickling(result):
    assert is_consistent(pickle.loads(pickle.dumps(result)))
    assert result.sizes == {"component": 2, "channel": 2, "time": N_SAMPLES, "jump": 0}


def test_write_region_across_partial_chunk_is_refused(output):
    with open_transaction(output, run="a") as transaction:
        transaction.writer.create_variable("sources", (2, N_SAMPLES), (2, CHUNK))
        with pytest.raises(ValueError, match="cuts through"):
            transaction.writer.write_region(
                "sources", (slice(None), slice(0, CHUNK + 1)), np.ones((2, CHUNK + 1))
            )


def test_transaction_unfinished_is_no_result_and_resumes(output):
    with open_transaction(output, run="first") as transaction:
        write_small_result(pickle.loads(pickle.dumps(transaction.writer)), "first")
    written = {path.stat().st_ino for path in output.parent.rglob("sources/c*")}

    assert get_status(output) == {
        "complete": False,
        "growing": False,
        "draft": f"{output}.draft",
        "run": None,
    }
    assert is_result(f"{output}.draft")
    with pytest.raises(UnreadableResultError, match="unfinished"):
        Result.open(output)
    with open_transaction(output, run="first") as transaction:
        assert is_consistent(transaction.writer.get_result())
        assert write_small_result(transaction.writer, "first") == []
        assert is_consistent(transaction.commit())
    assert {path.stat().st_ino for path in output.glob("sources/c*")} == written


@pytest.mark.parametrize("overwrite", [False, True])
def test_transaction_of_complete_run_modifies_nothing(output, overwrite):
    run_small(output)
    before = list_file_times(output.parent), output.parent.stat().st_mtime_ns

    assert is_consistent(run_small(output, overwrite=overwrite))
    assert (list_file_times(output.parent), output.parent.stat().st_mtime_ns) == before


def test_transaction_other_run_needs_overwrite_and_commits_atomically(output):
    old = run_small(output)
    (output / "notes.txt").write_text("mine")
    with pytest.raises(UnwritableOutputError, match="--overwrite"):
        run_small(output, "second")

    with open_transaction(output, run="second", overwrite=True) as transaction:
        write_small_result(transaction.writer, "second")
        assert is_consistent(Result.open(output))
        assert get_status(output)["complete"]
        assert get_status(output)["draft"]
        assert transaction.commit()["label"][0] == "second"

    assert (output / "notes.txt").read_text() == "mine"
    with pytest.raises(UnreadableResultError, match="replaced"):
        old["sources"]


def test_transaction_discarded_run_keeps_other_unfinished_run(output):
    with open_transaction(output, run="first") as transaction:
        write_small_result(transaction.writer, "first")
    with open_transaction(output, run="mistake") as transaction:
        assert transaction.writer.open_checkpoints().existing_names == set()
        transaction.discard()
    with open_transaction(output, run="first") as transaction:
        transaction.discard()
    with open_transaction(output, run="first") as transaction:
        assert write_small_result(transaction.writer, "first") == []


@pytest.mark.parametrize("name", ["file", "folder", "in.zarr", "in.zarr/x", "link", ".", "copy"])
def test_transaction_never_replaces_foreign_files(tmp_path, name):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "folder" / "sources").mkdir(parents=True)
    run_small(tmp_path / "in.zarr")
    (tmp_path / "link").symlink_to(tmp_path / "in.zarr")
    xr.Dataset({"a": ("x", [1])}).to_zarr(tmp_path / "copy", consolidated=False)
    before = list_file_times(tmp_path)

    with pytest.raises(UnwritableOutputError, match="Name another output"):
        run_small(tmp_path / name, "second", inputs=[str(tmp_path / "in.zarr")], overwrite=True)
    assert list_file_times(tmp_path) == before


def test_transaction_accepts_empty_directory_or_link(tmp_path):
    (tmp_path / "far").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "far")

    run_small(tmp_path / "link")
    run_small(tmp_path / "link", "second", overwrite=True)

    assert Result.open(tmp_path / "far").attributes["run"] == "second"


def test_transaction_discard_leaves_nothing(tmp_path):
    with open_transaction(tmp_path / "new" / "folders" / "out.zarr", run="first") as transaction:
        write_small_result(transaction.writer, "first")
        transaction.discard()

    assert os.listdir(tmp_path) == []


def test_writer_after_commit_cannot_write(output):
    with open_transaction(output, run="first") as transaction:
        write_small_result(transaction.writer, "first")
        stale_writer = pickle.loads(pickle.dumps(transaction.writer))
        transaction.commit()
    before = list_file_times(output.parent)

    with pytest.raises(UnwritableOutputError):
        stale_writer.write_region("sources", (), np.zeros((2, N_SAMPLES)))
    with pytest.raises(UnwritableOutputError):
        stale_writer.open_checkpoints().save("late", Position(0))
    assert list_file_times(output.parent) == before


@dataclass
class NestedRecord:
    matrix: np.ndarray
    names: np.ndarray
    position: Position


@pytest.mark.parametrize("name", [None, "out.zarr"])
def test_checkpoints_keep_names_types_and_shapes(tmp_path, name):
    record = NestedRecord(np.eye(2, dtype="f4"), np.array(["µV"]), Position(3))
    with open_transaction(name and tmp_path / name, run="a") as transaction:
        checkpoints = transaction.writer.open_checkpoints()
        checkpoints.save("group/0 é", record)
        loaded = checkpoints.load("group/0 é", NestedRecord)
        if name:
            assert transaction.writer.open_checkpoints().existing_names == {"group/0 é"}

    np.testing.assert_array_equal(loaded.matrix, record.matrix, strict=True)
    np.testing.assert_array_equal(loaded.names, record.names, strict=True)
    assert loaded.position == Position(3)


def test_checkpoint_damaged_is_reported_and_redone(output):
    with open_transaction(output, run="first") as transaction:
        write_small_result(transaction.writer, "first")
    next(output.parent.rglob("4.npz")).write_bytes(b"")
    with (
        pytest.raises(ReadFailedError, match="damaged"),
        open_transaction(output, run="first") as transaction,
    ):
        transaction.writer.open_checkpoints().load("4", Position)
    with open_transaction(output, run="first") as transaction:
        assert write_small_result(transaction.writer, "first") == [0, 4, 8]


def test_transaction_with_lost_chunk_is_not_committed(output):
    with open_transaction(output, run="first") as transaction:
        write_small_result(transaction.writer, "first")
    next(output.parent.rglob("c.0.1")).unlink()

    with pytest.raises(UnwritableOutputError, match=r"lost sources/c\.0\.1"):
        run_small(output)
    assert is_consistent(run_small(output))


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[5] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage_file", [os.remove, flip_bit, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize("key", ["sources/c.0.1", "label/c.0"])
def test_result_damaged_raises_and_same_run_repairs_it(output, damage_file, key):
    write_marks(run_small(output), drop=[1], keep=[])
    damage_file(output / key)

    with pytest.raises(UnreadableResultError, match=key):
        is_consistent(Result.open(output))
    assert [key in line for line in verify_result(output)] == [True]

    (output / key).unlink(missing_ok=True)
    assert read_marks(run_small(output)) == Marks((1,), reviewed=True)
    assert verify_result(output) == []


def test_verify_result_finds_altered_metadata(output):
    run_small(output)
    shutil.copy(output / "label" / "zarr.json", output / "sources")

    assert ["sources/zarr.json" in line for line in verify_result(output)] == [True]


def test_newer_format_is_neither_read_nor_replaced(output):
    run_small(output)
    root = output / "zarr.json"
    root.write_text(root.read_text().replace('"format_version": 2', '"format_version": 99'))

    for attempt in (Result.open, lambda path: run_small(path, "second", overwrite=True)):
        with pytest.raises(UnreadableResultError, match="format 99"):
            attempt(output)


@pytest.mark.filterwarnings("error")
def test_marks_after_refit_are_stale(output):
    assert read_marks(run_small(output)) == Marks()
    write_marks(Result.open(output), drop=np.array([1]), keep=[0])
    assert "sources" in xr.open_zarr(output, consolidated=False)

    refit = run_small(output, "second", overwrite=True)
    assert read_marks(refit) == Marks((1,), (0,), stale=True)
    write_marks(refit, drop=[], keep=[])
    assert read_marks(refit) == Marks(reviewed=True)
    assert read_marks(run_small(output, overwrite=True)) == Marks((1,), (0,), reviewed=True)


@pytest.mark.parametrize(("drop", "keep"), [([2], []), ([-1], []), ([0], [0])])
def test_write_marks_invalid_indices_are_refused(result, drop, keep):
    with pytest.raises(ValueError, match="distinct components"):
        write_marks(result, drop=drop, keep=keep)


@pytest.mark.filterwarnings("error")
def test_growing_result_shows_only_published_data(output):
    with open_transaction(output, run="first", is_growing=True) as transaction:
        transaction.writer.append_variables({"sources": create_sources("first")[:, :3]}, "time")
        transaction.writer.append_variables({"block_start": [0]}, "block")
        transaction.writer.open_checkpoints().save("at 3", Position(3))
        assert not output.exists()
        transaction.writer.update_attributes({"n_samples": 3})
        transaction.publish()
        transaction.writer.append_variables({"sources": np.zeros((2, 5))}, "time")
        early = Result.open(output)
    assert get_status(output) == {"complete": False, "growing": True, "draft": None, "run": "first"}

    run_small_growing(output)

    np.testing.assert_array_equal(early["sources"], create_sources("first")[:, :3])
    dataset = xr.open_zarr(output, consolidated=False)
    np.testing.assert_array_equal(dataset.sources, create_sources("first"))
    assert dataset.block_start.values.tolist() == [0, 3, 6, 9]


def test_append_variables_crosses_chunks_from_empty(output):
    with open_transaction(output, run="a", is_growing=True) as transaction:
        transaction.writer.write_variables({"span_reason": []})
        for count in (0, 255, 1, 300):
            transaction.writer.append_variables({"span_reason": [f"{count}"] * count}, "span")
            transaction.writer.update_attributes({})
            transaction.publish()
        reasons = transaction.commit()["span_reason"]

    assert reasons.tolist() == ["255"] * 255 + ["1"] + ["300"] * 300
    assert get_status(output)["complete"]
