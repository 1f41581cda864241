"""The runner, on threads and on a Dask cluster."""

import json
import logging
import operator
import os
import signal
import socket
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info, threadpool_limits

import streamica
from streamica.errors import ClusterUnavailableError, UnusableRecordingError
from streamica.pipeline.execution import cluster as cluster_backend
from streamica.pipeline.execution.runner import open_runner
from streamica.pipeline.execution.subprocess_pool import Crash
from streamica_storage.errors import WriteFailedError

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "silence_logs": logging.CRITICAL,
}


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as pool:
        yield pool


@pytest.fixture
def empty_cluster():
    """Its workers, once there are any, are threads of this process."""
    options = {"n_workers": 0, "threads_per_worker": 1, "protocol": "tcp://"}
    with LocalCluster(processes=False, **options, **LOOPBACK) as pool:
        yield pool


@pytest.fixture(params=["threads", "cluster"])
def target(request):
    if request.param == "threads":
        return {"workers": 2}
    pool = request.getfixturevalue("cluster")
    pool.wait_for_workers(2)
    return {"scheduler": pool.scheduler_address}


def get_blas_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def test_runner_operations_give_same_values_on_threads_and_cluster(target):
    table = np.arange(50_000)
    seen = []
    with open_runner(**target, progress=lambda *update: seen.append(update)) as runner:
        assert runner.map(repr, [(len, "a"), ["b"]], stage="a") == [repr((len, "a")), "['b']"]
        assert runner.map(repr, [], stage="none") == []
        assert runner.call(partial(divmod, 7, 2), stage="b") == (3, 1)
        assert runner.reduce(str, [1], operator.add, stage="c") == "1"
        assert runner.reduce(str, range(5), "({}{})".format, stage="d") == "(((01)(23))4)"
        assert runner.map(partial(np.take, table), range(3), stage="e") == [0, 1, 2]
        assert list(runner.stream(partial(np.take, table), range(9), stage="f")) == [*range(9)]
        assert (runner.n_workers, runner.is_distributed) == (2, "scheduler" in target)

    for stage, total in {"a": 2, "d": 5, "f": 9}.items():
        counts = [update[1:] for update in seen if update[0] == stage]
        assert counts == [(done, total) for done in range(total + 1)]


def test_reduce_holds_few_values_at_once():
    alive = weakref.WeakValueDictionary()
    alive_counts = []

    def create_array(*_):
        array = np.zeros(1)
        alive[id(array)] = array
        alive_counts.append(len(alive))
        return array

    with open_runner(workers=2) as runner:
        runner.reduce(create_array, range(1000), create_array, stage="sum")

    assert max(alive_counts) < 40


def test_stream_has_bounded_lookahead():
    started = []
    with open_runner(workers=2) as runner:
        assert next(runner.stream(started.append, range(100), stage="write")) is None

    assert len(started) <= 4


@pytest.mark.parametrize("kind", [UnusableRecordingError, WriteFailedError])
def test_runner_errors_keep_their_type(target, kind):
    def raise_error(item):
        raise kind(f"item {item} is bad")

    with open_runner(**target) as runner:
        with pytest.raises(kind, match=r"^item 1 is bad$"):
            runner.map(raise_error, [1], stage="fit")
        with pytest.raises(kind, match="is bad"):
            runner.reduce(int, range(4), lambda a, b: raise_error(a), stage="fit")


@pytest.mark.parametrize("method", ["map", "stream"])
def test_runner_after_cancellation_runs_no_task(target, tmp_path, method):
    def run_item(item):
        (tmp_path / f"{item}.begun").touch()
        time.sleep(0.5 if item else 0.1)
        (tmp_path / f"{item}.ended").touch()

    def raise_interrupt(stage, done, total):
        if done:
            raise KeyboardInterrupt

    with (
        pytest.raises(KeyboardInterrupt),
        open_runner(**target, progress=raise_interrupt) as runner,
    ):
        list(getattr(runner, method)(run_item, range(40), stage="write"))
    left = sorted(os.listdir(tmp_path))
    time.sleep(0.6)

    assert sorted(os.listdir(tmp_path)) == left
    assert len(left) < 40


def test_blas_limit_lasts_until_last_runner_closes():
    opened = threading.Event()
    closed = threading.Event()

    def open_second_runner():
        with open_runner(workers=1) as runner:
            opened.set()
            closed.wait()
            return get_blas_thread_counts(), runner.call(get_blas_thread_counts, stage="fit")

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        with open_runner(workers=1):
            during = pool.submit(open_second_runner)
            opened.wait()
        closed.set()

        assert during.result() == ({1}, {1})
        assert get_blas_thread_counts() == {2}


def test_open_runner_uses_active_client_and_leaves_it_open(cluster):
    with Client(cluster) as client:
        with open_runner() as runner:
            assert runner.call(os.getpid, stage="who") != os.getpid()
        with open_runner(local=True) as runner:
            assert runner.call(os.getpid, stage="who") == os.getpid()
        assert client.submit(int).result() == 0


def test_open_runner_accepts_scheduler_file(cluster, tmp_path):
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": cluster.scheduler_address}))

    with open_runner(scheduler=str(tmp_path / "scheduler.json")) as runner:
        assert runner.call(os.getpid, stage="who") != os.getpid()


def test_map_killed_worker_repeats_only_its_task(cluster, tmp_path):
    def run_item(item):
        time.sleep(0.1)
        with (tmp_path / "log").open("a") as log:
            print(item, file=log)
        if item == 8 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return item

    with open_runner(scheduler=cluster.scheduler_address) as runner:
        assert runner.map(run_item, range(12), stage="fit") == list(range(12))

    # The value of the task just before may not have been fetched yet.
    assert len((tmp_path / "log").read_text().split()) in (13, 14)


def test_separate_with_killed_worker_equals_one_thread(cluster, tmp_path, rng):
    recording = tmp_path / "in.npy"
    np.save(recording, rng.normal(size=(3, 3)) @ rng.laplace(size=(3, 32_000)))
    cluster.wait_for_workers(2)
    with Client(cluster) as client:
        killed_pid = min(client.run(os.getpid).values())

    def kill_worker(stage, done, total):
        if (stage, done) == ("fit", 1):
            os.kill(killed_pid, signal.SIGKILL)

    separate = partial(streamica.separate, recording, block=500)
    remote = separate(
        tmp_path / "far.zarr", scheduler=cluster.scheduler_address, progress=kill_worker
    )

    np.testing.assert_allclose(
        remote.sources, separate(tmp_path / "near.zarr", workers=1).sources, atol=1e-3
    )
    assert not psutil.pid_exists(killed_pid)


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{port}", "{folder}/none.json", "odd://x"])
def test_open_runner_unreachable_scheduler_is_named(address, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_backend, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        address = address.format(port=unconnected_socket.getsockname()[1], folder=tmp_path)

        with pytest.raises(ClusterUnavailableError, match=address), open_runner(scheduler=address):
            pass


def test_open_runner_worker_without_streamica_is_named(cluster):
    module = "streamica.pipeline.execution.worker"
    with Client(cluster) as client:
        client.run(lambda: sys.modules.update({module: None}))
        try:
            with pytest.raises(ClusterUnavailableError, match="Install streamica"), open_runner():
                pass
        finally:
            client.run(lambda: sys.modules.pop(module, None))


def test_open_runner_worker_without_file_access_is_named(cluster):
    import fsspec

    # This filesystem lives in one process, as a laptop's disk does on one machine.
    fsspec.filesystem("memory").pipe_file("/private/in.zarr", b"samples")
    options = {"scheduler": cluster.scheduler_address, "locations": ["memory://private/in.zarr"]}

    with (
        pytest.raises(ClusterUnavailableError, match=r"cannot see .*in\.zarr"),
        open_runner(**options),
    ):
        pass


def test_open_runner_waits_for_workers_until_timeout(empty_cluster, caplog):
    address = empty_cluster.scheduler_address
    with (
        pytest.raises(ClusterUnavailableError, match="--wait"),
        open_runner(scheduler=address, worker_timeout_seconds=0.3),
    ):
        pass
    assert "Waiting for workers" in caplog.text

    empty_cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
    with open_runner(scheduler=address, worker_timeout_seconds=60) as runner:
        assert runner.call(int, stage="fit") == 0


@pytest.mark.parametrize(("lost", "message"), [("workers", "No worker"), ("scheduler", "Lost")])
def test_map_lost_cluster_raises(empty_cluster, lost, message):
    def remove_cluster(stage, done, total):
        if done == 1:
            empty_cluster.scale(0) if lost == "workers" else empty_cluster.close()

    empty_cluster.scale(1)
    empty_cluster.wait_for_workers(1)
    with (
        open_runner(
            scheduler=empty_cluster.scheduler_address,
            worker_timeout_seconds=0.3,
            progress=remove_cluster,
        ) as runner,
        pytest.raises(ClusterUnavailableError, match=message),
    ):
        runner.map(time.sleep, [0.05] * 200, stage="fit")


def test_map_in_subprocesses_crash_affects_one_item(target):
    def run_item(item):
        print("no answer")
        return os.kill(os.getpid(), signal.SIGKILL) if item == 1 else (item, os.getpid())

    with open_runner(**target) as runner:
        rounds = list(runner.map_in_subprocesses(run_item, range(6), stage="recording"))

    values = dict(pair for update in rounds for pair in update.finished)
    assert rounds[0].running == [0, 1]
    assert values.pop(1) == Crash("Killed")
    assert {item: create_array[0] for item, create_array in values.items()} == {
        n: n for n in (0, 2, 3, 4, 5)
    }
    assert not any(psutil.pid_exists(pid) for _, pid in values.values())


def test_map_in_subprocesses_is_bounded_by_memory(monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 2**30)

    with open_runner(workers=64) as runner:
        rounds = list(
            runner.map_in_subprocesses(lambda _: os.getpid(), range(9), stage="recording")
        )

    assert len({pid for update in rounds for _, pid in update.finished}) == 1
