"""Results in object stores, which have no rename."""

import itertools
from contextlib import suppress

import numpy as np
import pytest
import xarray as xr
from fsspec.implementations.memory import MemoryFileSystem

import streamica
from small_run import (
    create_sources,
    is_consistent,
    open_if_published,
    run_small,
    write_small_result,
)
from streamica_storage.errors import UnwritableOutputError, WriteFailedError
from streamica_storage.files import lease
from streamica_storage.files.stores import open_store
from streamica_storage.results.marks import read_marks, write_marks
from streamica_storage.results.result import get_status, verify_result
from streamica_storage.results.transaction import open_transaction


def test_s3_result_is_resumed_replaced_and_read_by_xarray(bucket):
    output = f"{bucket}/sub [1] é/out.zarr"
    with open_transaction(output, run="first") as transaction:
        write_small_result(transaction.writer, "first")
    assert not get_status(output)["complete"]

    with open_transaction(output, run="first") as transaction:
        assert write_small_result(transaction.writer, "first") == []
        write_marks(transaction.commit(), drop=[1], keep=[])
    with pytest.raises(UnwritableOutputError, match="--overwrite"):
        run_small(output, "second")
    result = run_small(output, "second", overwrite=True)

    np.testing.assert_array_equal(xr.open_zarr(output).sources, create_sources("second"))
    assert read_marks(result).drop == (1,)
    assert verify_result(output) == []
    assert open_store(bucket).list_names("sub [1] é") == {"out.zarr"}


def test_s3_separation_equals_local_separation(s3, bucket, tmp_path, rng):
    signal = ("channel", "time"), rng.normal(size=(3, 3)) @ rng.laplace(size=(3, 5000))
    xr.Dataset({"signal": signal}).to_zarr(tmp_path / "in.zarr", consolidated=False)
    s3.put(str(tmp_path / "in.zarr"), f"{bucket}/in.zarr", recursive=True)

    remote = streamica.separate(f"{bucket}/in.zarr", f"{bucket}/out.zarr")

    np.testing.assert_array_equal(remote.sources, streamica.separate(tmp_path / "in.zarr").sources)
    assert open_store(bucket).list_names() == {"in.zarr", "out.zarr"}


def test_s3_lock_is_granted_to_one_run(bucket):
    assert [open_store(bucket).create_exclusively("lock", name) for name in (b"a", b"b")] == [
        True,
        False,
    ]

    with (
        open_transaction(f"{bucket}/out.zarr", run="first"),
        pytest.raises(UnwritableOutputError, match="being"),
    ):
        run_small(f"{bucket}/out.zarr", "second")


def test_s3_foreign_objects_are_never_replaced(s3, bucket):
    s3.pipe({f"{bucket}/object": b"mine", f"{bucket}/prefix/sources/c": b"mine"})

    for name in ("object", "prefix"):
        with pytest.raises(UnwritableOutputError, match="not a result"):
            run_small(f"{bucket}/{name}", overwrite=True)
    assert list(s3.cat(s3.find(bucket)).values()) == [b"mine", b"mine"]


def test_s3_name_is_not_a_glob_pattern(s3, bucket):
    s3.pipe({f"{bucket}/{name}/file": b"mine" for name in ("run1", "run[1]")})

    open_store(f"{bucket}/run[1]").remove("file")

    assert open_store(bucket).list_names() == {"run1"}


def test_s3_missing_bucket_is_named(s3):
    with pytest.raises(WriteFailedError, match=r"s3://mistyped/.*bucket does not exist"):
        run_small("s3://mistyped/out.zarr")


def test_s3_bucket_root_is_refused_as_output(s3, bucket):
    with pytest.raises(UnwritableOutputError, match="inside it"):
        run_small(bucket)


def fail_from_step(patch, step):
    """Fail every change from the `step`-th on, as a lost network or a kill does."""
    changes = itertools.count()

    def wrap_method(change):
        def run_attempt(*arguments, **options):
            if next(changes) >= step:
                raise ConnectionError("the network is down")
            return change(*arguments, **options)

        return run_attempt

    for name in ("pipe_file", "cp_file", "rm_file"):
        patch.setattr(MemoryFileSystem, name, wrap_method(getattr(MemoryFileSystem, name)))
    return lambda: next(changes) > step


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("replacing", [False, True])
def test_object_store_run_resumes_after_error_at_any_step(monkeypatch, replacing, in_memory):
    monkeypatch.setattr(lease, "HEARTBEAT_TIMEOUT_SECONDS", 0)
    for step in itertools.count():
        monkeypatch.setattr(MemoryFileSystem, "store", {})
        output = "memory://bucket/out.zarr"
        if replacing:
            write_marks(run_small(output, "old"), drop=[1], keep=[])
            open_store(output).write("notes.txt", b"added by the user")
        with monkeypatch.context() as patch, suppress(WriteFailedError):
            was_struck = fail_from_step(patch, step)
            run_small(output, "new", overwrite=True, in_memory=in_memory)
        if not was_struck():
            break
        left = open_if_published(output)
        assert left is None or is_consistent(left)

        assert is_consistent(run_small(output, "new", overwrite=True, in_memory=in_memory))
        assert open_store("memory://bucket").list_names() == {"out.zarr"}
    assert step > (10 if in_memory else 30)


def test_transaction_output_with_only_marks_left_is_replaced(monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    output = "memory://bucket/out.zarr"
    write_marks(run_small(output, "old"), drop=[1], keep=[])
    for name in open_store(output).list_names() - {"marks"}:
        open_store(output).remove(name)

    assert read_marks(run_small(output, "new", in_memory=True)).drop == (1,)
