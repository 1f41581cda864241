"""A result is used only with its own samples, and marks only with their own components."""

import os
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import streamica
from mixtures import draw_mixing, draw_sources, save_zarr_recording
from small_run import Position
from streamica.archive.jobs import run_job_in_subprocess
from streamica.archive.planner import Archive
from streamica.errors import UnusableRecordingError
from streamica.pipeline.execution.settings import Execution
from streamica.pipeline.run import run_pipeline
from streamica_storage.errors import UnwritableOutputError
from streamica_storage.formats.edf import reader as edf_reader
from streamica_storage.recording import fingerprint
from streamica_storage.results import commit
from streamica_storage.results.amend import amend_result
from streamica_storage.results.result import Result, verify_result
from streamica_storage.results.transaction import open_transaction


@pytest.fixture
def signal(rng):
    return draw_mixing(rng, 3) @ draw_sources(rng, 3, 20_000)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def large_file(signal, monkeypatch):
    """A file of which the fingerprint sees only the ends."""
    for name, value in {
        "MAX_FULLY_HASHED_BYTES": 1000,
        "PROBE_COUNT": 2,
        "PROBE_BYTES": 256,
    }.items():
        monkeypatch.setattr(fingerprint, name, value)
    np.save("in.npy", signal)
    streamica.separate("in.npy", "out.zarr")
    return signal


def test_input_edit_between_probes_with_old_mtime_is_detected(large_file):
    before = os.stat("in.npy")
    large_file[1, 9000:9010] = 0
    np.save("in.npy", large_file)
    os.utime("in.npy", ns=(before.st_atime_ns, before.st_mtime_ns))

    with pytest.raises(UnusableRecordingError, match="has changed"):
        streamica.clean("out.zarr", "clean.zarr", drop=[0])
    with pytest.raises(UnwritableOutputError, match="another recording"):
        streamica.separate("in.npy", "out.zarr")


def test_input_copy_of_large_file_is_recognized(large_file):
    shutil.copy("in.npy", "copy.npy")

    assert streamica.clean("out.zarr", "clean.zarr", drop=[0], recording="copy.npy").outputs
    assert not run_pipeline("copy.npy", "out.zarr", streamica.Options(), Execution()).was_computed


def test_input_edit_behind_lazy_array_is_detected(signal):
    lazy = xr.open_zarr(save_zarr_recording(signal, "in.zarr"), chunks=None, consolidated=False)
    result = streamica.separate(lazy)
    signal[0, 3000] += 1
    save_zarr_recording(signal, "in.zarr")

    with pytest.raises(UnusableRecordingError, match="has changed"):
        streamica.clean(result, "clean.zarr", drop=[0])


def test_marks_are_stale_if_same_run_gives_other_matrix(signal):
    result = streamica.separate(signal, "out.zarr")
    streamica.mark(result, drop=[0])

    amend_result(Result.open("out.zarr"), {"mean_unmixing": result.mean_unmixing.values[::-1]})

    assert streamica.mark("out.zarr").stale


def test_checkpoints_of_other_version_are_ignored(monkeypatch):
    with open_transaction("out.zarr", run="a") as transaction:
        transaction.writer.open_checkpoints().save("work", Position(0))
    monkeypatch.setattr(commit, "VERSION", "later")

    with open_transaction("out.zarr", run="a") as transaction:
        assert not transaction.writer.open_checkpoints().existing_names


def test_apply_uses_declared_rate_and_warns_of_mismatch(signal):
    first = streamica.separate(signal, rate=250)

    faster = streamica.apply(first, save_zarr_recording(1e3 * signal, "fast.zarr", rate=500))
    is_similar = streamica.apply(first, signal)

    assert (faster.sampling_rate, is_similar.sampling_rate) == (500, 250)
    rate, scale = faster.streamica["warnings"]
    assert "500 Hz" in rate
    assert "1e+03 times" in scale
    assert not is_similar.streamica["warnings"]


@pytest.fixture(params=["the same rules", "other rules for types"])
def format_1_result(request, tmp_path, monkeypatch):
    """A recording and its reviewed result, as version 0.1.0 wrote them."""
    with tarfile.open(Path(__file__).parents[1] / "data" / "format-1.tar.xz") as packed:
        packed.extractall(tmp_path, filter="data")
    if request.param != "the same rules":
        monkeypatch.setattr(
            edf_reader,
            "infer_channel_types",
            lambda item: [replace(c, channel_type="ecog", is_type_inferred=True) for c in item],
        )
    return "format-1/archive/rest.edf.zarr", "format-1/recordings/rest.edf"


def test_format_1_opens_reports_cleans_and_applies_with_marks(format_1_result):
    result, recording = format_1_result

    cleaned = streamica.clean(result, "clean.edf", drop=["marked"], recording=recording)
    applied = streamica.apply(result, recording)

    assert cleaned.components == streamica.mark(applied).drop == (1,)
    np.testing.assert_allclose(applied.sources, streamica.open(result).sources, atol=0.02)
    assert Path(streamica.write_report(result)).stat().st_size


def test_format_1_is_relabelled_without_refit(format_1_result):
    result, recording = format_1_result
    os.utime(recording, (0, 0))
    archive = Archive("format-1/recordings", "format-1/archive", streamica.Options(), ["marked"])

    streamica.label(result, recording=recording)

    done = run_job_in_subprocess(archive.request, 1, next(archive.plan_jobs("file")))
    assert (done.state, done.record.cleaned) == ("updated", ("cleaned/rest.edf",))
    assert not run_pipeline(
        recording, result, streamica.Options(), Execution(overwrite=True)
    ).was_computed
    assert streamica.mark(result).reviewed
    assert not verify_result(result)


def test_format_1_edited_recording_is_refused(format_1_result):
    result, recording = format_1_result
    content = bytearray(Path(recording).read_bytes())
    content[2000] ^= 1
    Path(recording).write_bytes(content)

    with pytest.raises(UnusableRecordingError, match="has changed"):
        streamica.clean(result, "clean.edf", drop=[0], recording=recording)
