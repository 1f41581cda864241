"""A real kill, or a full disk, at each change that a small run makes to the disk."""

import errno
import itertools
import json
import os
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from small_run import (
    N_SAMPLES,
    create_sources,
    is_consistent,
    open_if_published,
    run_small,
    run_small_growing,
    write_small_result,
)
from streamica_storage.errors import UnwritableOutputError, WriteFailedError
from streamica_storage.files import lease
from streamica_storage.results.marks import read_marks, write_marks
from streamica_storage.results.result import Result, verify_result
from streamica_storage.results.transaction import open_transaction

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

EXIT_COMPLETED = 0
EXIT_FAULT_INJECTED = 10
EXIT_UNEXPECTED = 11


def kill_process():
    os._exit(EXIT_FAULT_INJECTED)


def raise_disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def inject_fault(job, fault, step):
    """Run `job` in a child whose `step`-th change fails. Return whether it got that far."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code != EXIT_UNEXPECTED
        return code == EXIT_FAULT_INJECTED
    changes = itertools.count()

    def audit_event(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        change = writes or event in ("os.rename", "os.mkdir", "os.remove", "os.rmdir")
        if change and next(changes) == step:
            fault()

    sys.addaudithook(audit_event)
    try:
        job()
    except WriteFailedError as error:
        os._exit(EXIT_FAULT_INJECTED if "Free some space" in str(error) else EXIT_UNEXPECTED)
    except BaseException:
        traceback.print_exc()
        os._exit(EXIT_UNEXPECTED)
    os._exit(EXIT_FAULT_INJECTED if next(changes) > step else EXIT_COMPLETED)


@pytest.fixture
def quick_lease(monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(lease, "HEARTBEAT_TIMEOUT_SECONDS", 0.2)


@pytest.mark.parametrize("fault", [kill_process, raise_disk_full])
@pytest.mark.parametrize("replacing", [False, True])
def test_transaction_resumes_after_fault_at_any_step(tmp_path, fault, replacing):
    steps_without_result = 0
    for step in itertools.count():
        output = tmp_path / str(step) / "out.zarr"
        if replacing:
            write_marks(run_small(output, "old"), drop=[1], keep=[])
        job = partial(run_small, output, "new", overwrite=replacing)
        if not inject_fault(job, fault, step):
            break
        left = open_if_published(output)
        assert left is None or is_consistent(left)
        steps_without_result += left is None
        finished = {int(path.stem) for path in output.parent.rglob("*.npz")}

        with open_transaction(output, run="new", overwrite=replacing) as transaction:
            assert transaction.is_complete or finished.isdisjoint(
                write_small_result(transaction.writer, "new")
            )
            result = transaction.commit()

        assert result.attributes["run"] == "new"
        assert is_consistent(result)
        assert verify_result(output) == []
        assert read_marks(result).drop == ((1,) if replacing else ())
        assert os.listdir(output.parent) == ["out.zarr"]
        assert not list(output.rglob("*.partial"))
    assert step > 40
    if replacing:  # Only between the two renames.
        assert steps_without_result <= 1


@pytest.mark.parametrize("fault", [kill_process, raise_disk_full])
def test_growing_transaction_resumes_after_fault_at_any_step(tmp_path, fault):
    for step in itertools.count():
        output = tmp_path / str(step) / "out.zarr"
        if not inject_fault(partial(run_small_growing, output), fault, step):
            break
        if left := open_if_published(output):
            expected = create_sources("first")[:, : left.attributes["n_samples"]]
            np.testing.assert_array_equal(left["sources"], expected)

        run_small_growing(output)

        np.testing.assert_array_equal(Result.open(output)["sources"], create_sources("first"))
        assert Result.open(output)["block_start"].tolist() == list(range(0, N_SAMPLES, 3))
        assert os.listdir(output.parent) == ["out.zarr"]
        assert not list(output.rglob("*.partial"))
    assert step > 40


def test_lease_of_live_run_excludes_others(tmp_path):
    with open_transaction(tmp_path / "out.zarr", run="first") as transaction:
        with pytest.raises(UnwritableOutputError, match=f"being written by process {os.getpid()}"):
            run_small(tmp_path / "out.zarr", "second", overwrite=True)
        write_small_result(transaction.writer, "first")
        assert is_consistent(transaction.commit())


def test_lease_of_dead_remote_run_expires(tmp_path, quick_lease):
    (tmp_path / "out.zarr.draft").mkdir()
    (tmp_path / "out.zarr.draft" / "lock-1").write_text(json.dumps({"host": "far", "pid": 1}))

    assert is_consistent(run_small(tmp_path / "out.zarr"))
    assert os.listdir(tmp_path) == ["out.zarr"]


def test_transaction_with_lost_lease_cannot_commit(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_TIMEOUT_SECONDS", 0)
    with open_transaction(tmp_path / "out.zarr", run="first") as paused:
        write_small_result(paused.writer, "first")
        with open_transaction(tmp_path / "out.zarr", run="second") as transaction:
            write_small_result(transaction.writer, "second")
            with pytest.raises(UnwritableOutputError, match="took over"):
                paused.commit()
            paused.discard()
            assert is_consistent(transaction.commit())


def test_concurrent_transactions_leave_one_complete_result(tmp_path):
    output = tmp_path / "out.zarr"
    barrier = threading.Barrier(4)

    def run_attempt(run):
        barrier.wait()
        try:
            return run_small(output, run).attributes["run"]
        except UnwritableOutputError:
            return None

    with ThreadPoolExecutor(4) as pool:
        winners = list(filter(None, pool.map(run_attempt, "abcd")))

    assert winners == [Result.open(output).attributes["run"]]
    assert is_consistent(Result.open(output))
