"""After any interruption, the same call resumes and stores identical bytes."""

import errno
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import streamica
from small_run import open_if_published
from streamica_storage.errors import ReadFailedError, UnwritableOutputError, WriteFailedError
from streamica_storage.files import lease
from streamica_storage.files.stores import LocalStore

BLOCK = 500

# The command, paused once a block group is fitted, so that a signal finds it in the middle of its
# work.
PAUSING_COMMAND = """
import sys
from streamica.cli import main
from streamica_storage.results.checkpoints import CheckpointStore

def save(store, name, record, save=CheckpointStore.save):
    save(store, name, record)
    if name == "outcomes-0":
        print("paused", flush=True)
        sys.stdin.read()

CheckpointStore.save = save
main()
"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    rng = np.random.default_rng(0)
    path = tmp_path_factory.mktemp("input") / "in.npy"
    np.save(path, rng.normal(size=(3, 3)) @ rng.laplace(size=(3, 16 * BLOCK)))
    return path


@pytest.fixture(scope="module")
def separate(recording):
    return lambda directory: streamica.separate(
        recording, directory / "out.zarr", block=BLOCK, workers=1
    )


@pytest.fixture(scope="module")
def expected_files(separate, tmp_path_factory):
    directory = tmp_path_factory.mktemp("undisturbed")
    separate(directory)
    return read_files(directory)


@pytest.fixture
def writes(monkeypatch):
    """Records the files that are written, and first calls `writes.before`."""

    class Writes(list):
        def before(self):
            pass

    def write(directory, key, *chunks, write=LocalStore.write):
        if not key.startswith("lock"):
            seen.before()
            seen.append(key)
        write(directory, key, *chunks)

    seen = Writes()
    monkeypatch.setattr(LocalStore, "write", write)
    return seen


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def list_finished_work(directory):
    """A block group or a partition is finished by its last file, without which the rest is void."""
    patterns = (
        "moments*.npz",
        "initial-fit.npz",
        "outcomes*.npz",
        "alignment.npz",
        "totals.npz",
        "sources/c.*",
    )
    paths = (path for pattern in patterns for path in directory.rglob(pattern))
    return {f"{path.parent.name}/{path.name}" for path in paths}


@pytest.fixture
def check_resumes(separate, expected_files, writes):
    def check_directory(directory, *, exactly=True):
        assert open_if_published(directory / "out.zarr") is None
        finished = list_finished_work(directory)
        writes.clear()
        separate(directory)
        assert finished.isdisjoint(writes)
        assert read_files(directory).keys() == expected_files.keys()
        assert read_files(directory) == expected_files or not exactly

    return check_directory


def test_separate_killed_at_any_write_resumes(
    separate, writes, check_resumes, tmp_path, monkeypatch
):
    """A copy of the disk just before a write is what a kill would leave, lock and all."""
    monkeypatch.setattr(lease, "HEARTBEAT_INTERVAL_SECONDS", 3600)
    monkeypatch.setattr(lease, "HEARTBEAT_TIMEOUT_SECONDS", 0)
    running = tmp_path / "running"
    killed = tmp_path / "killed"
    writes.before = lambda: shutil.copytree(
        running, killed / f"{len(writes)}", copy_function=os.link
    )
    separate(running)
    del writes.before

    assert len(os.listdir(killed)) > 100
    for directory in killed.iterdir():
        check_resumes(directory)


def test_separate_full_disk_at_any_write_resumes(
    separate, expected_files, writes, tmp_path, monkeypatch
):
    """Each attempt gets as far as the first file that none has tried before."""
    attempts = set()

    def replace(source, target, replace=os.replace):
        if "lock" not in os.path.basename(target) and target not in attempts:
            attempts.add(target)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(source, target)

    def run_attempt():
        try:
            return separate(tmp_path)
        except WriteFailedError as error:
            return str(error)

    monkeypatch.setattr(os, "replace", replace)
    while isinstance(outcome := run_attempt(), str):
        assert "No space left on device. Free some space" in outcome
        assert open_if_published(tmp_path / "out.zarr") is None

    assert len(attempts) > 100
    assert read_files(tmp_path) == expected_files
    assert writes.count("checkpoints/outcomes-0.npz") == 2  # Once in vain.


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_separate_holds_lock_until_signal(recording, separate, check_resumes, tmp_path, number):
    arguments = ["separate", recording, tmp_path / "out.zarr", f"--block={BLOCK}", "--workers=1"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    direct = os.environ | {"PREFECT_API_URL": ""}
    with subprocess.Popen(
        [sys.executable, "-c", PAUSING_COMMAND, *arguments], env=direct, **pipes
    ) as job:
        assert job.stdout.readline() == b"paused\n"
        with pytest.raises(UnwritableOutputError, match=f"being written by process {job.pid}"):
            separate(tmp_path)

        job.send_signal(number)
        errors = job.communicate()[1]

    assert job.returncode in (-number, 128 + number)
    assert b"Traceback" not in errors
    assert "checkpoints/outcomes-0.npz" in list_finished_work(tmp_path)
    # Between processes the promise is agreement to 10⁻³.
    check_resumes(tmp_path, exactly=False)
    resumed = streamica.open(tmp_path / "out.zarr").sources
    np.testing.assert_allclose(
        resumed, streamica.separate(recording, block=BLOCK).sources, atol=1e-3
    )


def test_separate_damaged_checkpoint_fails_one_attempt(separate, writes, check_resumes, tmp_path):
    def raise_interrupt():
        if "checkpoints/alignment.npz" in writes:
            raise KeyboardInterrupt

    writes.before = raise_interrupt
    with pytest.raises(KeyboardInterrupt):
        separate(tmp_path)
    del writes.before
    next(tmp_path.rglob("fits-1.npz")).write_bytes(b"")

    with pytest.raises(ReadFailedError, match=r"fits-1.*damaged"):
        separate(tmp_path)
    check_resumes(tmp_path)
