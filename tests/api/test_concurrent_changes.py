"""Inputs that change during a command, and marks that are stored concurrently."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import streamica
from streamica_storage.errors import InputChangedError


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_mixture(seed):
    rng = np.random.default_rng(seed)
    sources = rng.laplace(size=(6, 5000))
    np.save("input.npy", rng.normal(size=(6, 6)) @ sources)
    return sources


def make_callback(stage, action):
    """Return a progress callback that calls `action` when `stage` begins."""
    return lambda current_stage, done, _: current_stage == stage and not done and action()


def overwrite_keeping_mtime():
    status = os.stat("input.npy")
    write_mixture(1)
    os.utime("input.npy", ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("action", [partial(write_mixture, 1), overwrite_keeping_mtime])
@pytest.mark.parametrize("stage", ["fit", "write", "clean", "convert", "export"])
def test_command_input_overwritten_stores_nothing(tmp_path, stage, action):
    write_mixture(0)
    result = streamica.separate("input.npy", "result.zarr", sources=False)
    command = {
        "clean": partial(streamica.clean, result, drop=[0]),
        "convert": partial(streamica.convert, "input.npy"),
        "export": partial(streamica.export, result),
    }.get(stage, partial(streamica.separate, "input.npy"))

    with pytest.raises(InputChangedError, match=r"input\.npy was modified"):
        command("output.zarr", progress=make_callback(stage, action))

    assert sorted(os.listdir(tmp_path)) == ["input.npy", "result.zarr"]


def test_separate_chmod_of_the_input_is_no_change():
    write_mixture(0)
    callback = make_callback("write", partial(os.chmod, "input.npy", 0o400))

    assert streamica.separate("input.npy", "result.zarr", progress=callback).sizes["time"] == 5000


def test_separate_interrupted_after_an_overwrite_is_not_resumed():
    write_mixture(0)

    def overwrite_then_interrupt(stage, done, total):
        if stage == "write" and not done:
            write_mixture(1)
        if stage == "label":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        streamica.separate("input.npy", "result.zarr", progress=overwrite_then_interrupt)
    sources = write_mixture(0)

    result = streamica.separate("input.npy", "result.zarr")

    assert np.abs(np.corrcoef(sources, result.sources)[:6, 6:]).max(axis=1).min() > 0.99


@pytest.mark.parametrize("location", ["disk", "s3", "memory"])
def test_mark_concurrent_calls_are_all_stored(request, location):
    write_mixture(0)
    output = "result.zarr" if location == "disk" else None
    if location == "s3":
        output = f"{request.getfixturevalue('bucket')}/result.zarr"
    result = streamica.separate("input.npy", output)

    with ThreadPoolExecutor(6) as executor:
        list(executor.map(lambda component: streamica.mark(result, drop=component), range(6)))

    assert streamica.mark(result).drop == tuple(range(6))
    assert not os.path.exists("result.zarr.draft")
