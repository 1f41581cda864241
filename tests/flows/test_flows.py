"""The flows and their commands, on one real server: the one that `streamica serve` starts."""

import ctypes
import errno
import os
import re
import socket
import time
from contextvars import copy_context
from functools import partial

import numpy as np
import psutil
import pytest
from distributed import LocalCluster

import streamica
from prefect_server import wait_until
from streamica.archive import outputs, planner
from streamica.archive.jobs import run_job_in_subprocess
from streamica_flows import archive, monitor, recording, separate_archive, separate_recording
from streamica_storage.errors import UnreadableRecordingError
from streamica_storage.results.result import Result, get_status

# isort: split
from prefect.exceptions import CancelledRun, Pause

STAGES = ["survey", "whiten", "seed", "fit", "pool", "write", "label"]

pytestmark = pytest.mark.usefixtures("server")


def run_with_progress(progress, flow, *arguments):
    context = copy_context()
    context.run(recording.caller_context.set, recording.CallerContext(progress))
    return context.run(flow, *arguments)


def run_archive_flow(*arguments, **keywords):
    return {entry.item.name: entry.state for entry in separate_archive(*arguments, **keywords)}


def test_recording_flow_has_task_per_stage_and_library_result(server, tmp_path, write_old_file):
    source = write_old_file(tmp_path / "plain.npy")

    made = separate_recording(source, tmp_path / "out.zarr")

    expected = streamica.separate(source).sources
    np.testing.assert_allclose(Result.open(made.output)["sources"], expected, atol=1e-5)
    run = server.get_run("plain.npy")
    wait_until(lambda: {t["name"] for t in server.list_resources("task_runs", run)} == set(STAGES))
    cards = {card["key"]: card["data"] for card in server.list_resources("artifacts", run)}
    assert cards["progress"] == 100
    assert "data:image/png" in cards["result"]
    assert not separate_recording(source, tmp_path / "out.zarr").fresh


def test_recording_flow_sends_no_credential_to_server(server, tmp_path):
    location = "memory://ada:secret@lab/absent.edf?signature=secret"

    with pytest.raises(UnreadableRecordingError):
        separate_recording.with_options(name="renamed")([location], tmp_path / "out.zarr")

    run = server.get_run("absent.edf")
    logs = wait_until(lambda: server.list_resources("logs", run))
    assert run["parameters"]["recording"] == ["memory://lab/absent.edf"]
    assert "secret" not in f"{run}{logs}"
    assert "Traceback" not in f"{logs}"


@pytest.mark.parametrize(
    ("fault", "attempts"),
    [(OSError(errno.EIO, "I/O"), 3), (OSError(errno.EACCES, "No"), 1), (ValueError("a bug"), 1)],
)
def test_recording_flow_retries_only_transient_errors(
    tmp_path, write_old_file, monkeypatch, fault, attempts
):
    monkeypatch.setattr(outputs, "RETRY_DELAYS_SECONDS", (0, 0))
    steps = []

    def raise_error(step, done, total):
        steps.append(step)
        if step == "whiten":
            raise fault

    with pytest.raises(type(fault)):
        run_with_progress(
            raise_error,
            separate_recording,
            write_old_file(tmp_path / "a.npy"),
            tmp_path / "out.zarr",
        )

    assert steps == ["survey", "survey", *["whiten"] * attempts]


@pytest.fixture
def frequent_updates(monkeypatch):
    monkeypatch.setattr(monitor, "UPDATE_INTERVAL_SECONDS", 0.2)


def test_recording_flow_reports_stage_and_remaining_time(
    server, tmp_path, write_old_file, frequent_updates
):
    seen = {}

    def inspect_progress(step, done, total):
        if step in ("fit", "label") and not done:
            wait_until(lambda: step in str(server.get_run("staged.npy")["tags"]))
            seen[step] = str(server.get_run("staged.npy")["tags"])

    # The stage is told as it begins, before any of its parts has ended.
    run_with_progress(
        inspect_progress,
        separate_recording,
        write_old_file(tmp_path / "staged.npy"),
        tmp_path / "out.zarr",
    )

    fractions = [int(re.search(r"(\d+)% · \d+ s left", message)[1]) for message in seen.values()]
    assert 0 < fractions[0] < fractions[1] < 100
    assert server.get_run("staged.npy")["tags"] == []


@pytest.mark.parametrize(
    ("button", "stop", "end"), [("cancel", CancelledRun, "CANCELLED"), ("pause", Pause, "PAUSED")]
)
def test_archive_flow_stopped_in_large_recording_resumes(
    server, tmp_path, write_old_file, monkeypatch, frequent_updates, button, stop, end
):
    monkeypatch.setattr(planner, "MIN_PARALLEL_BYTES", 1000)
    inbox = write_old_file(tmp_path / f"{button}/a.npy").parent
    out = tmp_path / "out"
    steps = []

    def send_action(step, done, total):
        if step == "fit" and not done:
            getattr(server, f"{button}_run")(button)
            while True:
                recording.caller_context.get().report_stage("fit", None)
                time.sleep(0.1)

    with pytest.raises(stop):
        run_with_progress(send_action, separate_archive, inbox, out)

    assert [server.get_run(name)["state_type"] for name in (button, "a.npy")] == [
        end,
        "CANCELLED",
    ]
    assert not get_status(out / "a.npy.zarr")["complete"]
    run_with_progress(lambda step, *_: steps.append(step), separate_archive, inbox, out)
    assert steps[0] == "fit"
    assert get_status(out / "a.npy.zarr")["complete"]


def test_archive_flow_cancellation_kills_running_subprocesses(
    server, tmp_path, write_old_file, monkeypatch, frequent_updates
):
    for name in "abc":
        write_old_file(tmp_path / f"slow/{name}.npy")
    monkeypatch.setattr(archive, "run_job_in_subprocess", lambda *_: time.sleep(600))
    check = monitor.Monitor.raise_if_interrupted

    def cancel_once_shown(self):
        if "▸ a.npy" in server.get_run("slow")["tags"]:
            server.cancel_run("slow")
        check(self)

    monkeypatch.setattr(monitor.Monitor, "raise_if_interrupted", cancel_once_shown)
    before = psutil.Process().children()

    with pytest.raises(CancelledRun):
        separate_archive(tmp_path / "slow", tmp_path / "out", workers=1)

    assert psutil.Process().children() == before
    assert "3 queued" in (tmp_path / "out/index.html").read_text()


def test_archive_flow_corrupt_or_crashing_file_fails_alone(
    server, tmp_path, write_old_file, monkeypatch
):
    inbox = write_old_file(tmp_path / "mixed/broken.npy", b"junk").parent
    out = tmp_path / "out"
    for name in ("crashing", "sound"):
        write_old_file(inbox / f"{name}.npy")
    with write_old_file(inbox / "crashing and large.npy").open("ab") as large:
        large.truncate(planner.MIN_PARALLEL_BYTES)
    os.utime(large.name, (0, 0))

    def crash_on_one_file(request, threads, job):
        return (
            ctypes.string_at(0)
            if "crash" in job.item.name
            else run_job_in_subprocess(request, 1, job)
        )

    monkeypatch.setattr(archive, "run_job_in_subprocess", crash_on_one_file)

    with pytest.raises(archive.ArchiveFailedError, match="3 of 4 recordings failed"):
        separate_archive(inbox, out, workers=1)

    run = server.get_run("mixed")
    tasks = {task["name"]: task["state"] for task in server.list_resources("task_runs", run)}
    assert {name: state["type"] for name, state in tasks.items()} == {
        "broken.npy": "FAILED",
        "crashing.npy": "FAILED",
        "crashing and large.npy": "FAILED",
    }
    assert "Segmentation fault" in tasks["crashing.npy"]["message"]
    wait_until(
        lambda: "sound.npy: separated; 3 components" in str(server.list_resources("logs", run))
    )
    assert get_status(out / "sound.npy.zarr")["complete"]


def test_archive_command_failure_has_no_traceback(server, tmp_path, write_old_file):
    done = server.run_command(
        "archive", write_old_file(tmp_path / "in/x.npy", b"x").parent, tmp_path / "out"
    )

    assert done.returncode == 1
    assert "1 of 1 recordings failed: x.npy" in done.stderr
    assert "Traceback" not in done.stderr


def test_archive_flow_on_s3_runs_on_dask_cluster(s3, bucket, tmp_path, write_old_file):
    for name in ("a.npy", "day 2/b.npy"):
        s3.put_file(write_old_file(tmp_path / name), f"{bucket}/in/{name}")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback) as cluster,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("streamica.archive.planner.MIN_FILE_AGE_SECONDS", 0)
        again = partial(
            run_archive_flow, f"{bucket}/in", f"{bucket}/out", scheduler=cluster.scheduler_address
        )

        assert again() == {"a.npy": "separated", "day 2/b.npy": "separated"}
        assert "recording" in cluster.scheduler.task_prefixes
        streamica.mark(f"{bucket}/out/a.npy.zarr", drop=[0])
        assert again() == {"a.npy": "updated", "day 2/b.npy": "up to date"}

    actual = streamica.open(f"{bucket}/out/a.npy.zarr")
    expected = streamica.separate(tmp_path / "a.npy")
    np.testing.assert_allclose(actual.sources, expected.sources, atol=1e-5)
    assert b"b.npy.html" in s3.cat(f"{bucket}/out/index.html")


def test_command_bad_input_or_absent_server_prints_one_line(server, tmp_path):
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        silent = f"http://127.0.0.1:{unconnected_socket.getsockname()[1]}/api"
        for url, cause in ((None, "typo.edf does not exist"), (silent, "server at")):
            done = server.run_command("separate", "typo.edf", tmp_path / "out.zarr", url=url)

            assert done.returncode == 1
            assert cause in done.stderr
            assert len(done.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_demo_command_finds_simulated_artifacts(server, tmp_path):
    done = server.run_command("demo", tmp_path)

    assert done.returncode == 0, done.stderr
    for source, label in (("blinks", "eog"), ("heartbeat", "ecg"), ("mains hum", "line")):
        assert float(re.search(rf"{source} +\d+ +{label} +(\S+)", done.stdout)[1]) > 0.9
    assert (tmp_path / "simulated.html").exists()
