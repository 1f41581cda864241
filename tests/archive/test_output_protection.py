"""An archive run replaces only the files that it wrote, and keeps the names of its recordings."""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import zarr

import streamica
from streamica.archive.discovery import STATE_FILE
from streamica.archive.jobs import Job, run_job_in_subprocess
from streamica.archive.planner import Archive
from streamica_storage.results.result import verify_result


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_recording(path, seed=0):
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(3, 3)) @ rng.laplace(size=(3, 3000))
    streamica.convert(samples, path, rate=100, overwrite=True)
    for file in Path(path).parent.iterdir():
        os.utime(file, (1e9 + seed, 1e9 + seed))
    return Path(path)


def run_archive(drop=(), *, overwrite=False):
    archive = Archive("recordings", "archive", streamica.Options(), drop, overwrite=overwrite)
    for job in list(archive.plan_jobs("file")):
        if isinstance(job, Job):
            archive.record_outcome(job, run_job_in_subprocess(archive.request, 1, job))
    archive.write_index()
    return archive.entries


@pytest.mark.parametrize("was_cleaned", [False, True], ids=["foreign", "edited"])
def test_archive_cleaned_file_of_the_user_needs_overwrite(was_cleaned):
    write_recording("recordings/rest.edf")
    run_archive(["eog"] * was_cleaned)
    path = write_recording("archive/cleaned/rest.edf", seed=1)
    expected = path.read_bytes()

    entry = run_archive(["ecg"])["rest.edf"]

    assert entry.state == "failed"
    assert "--overwrite" in entry.notes[0]
    assert path.read_bytes() == expected
    assert run_archive(["ecg"], overwrite=True)["rest.edf"].cleaned
    assert path.read_bytes() != expected


@pytest.mark.parametrize("name", ["recordings.tsv", "index.html"])
def test_archive_index_file_of_the_user_needs_overwrite(name):
    write_recording("recordings/rest.edf")
    os.mkdir("archive")
    Path("archive", name).write_text("recording\tdiagnosis\n")

    with pytest.raises(streamica.StorageError, match="--overwrite"):
        run_archive()

    assert Path("archive", name).read_text() == "recording\tdiagnosis\n"
    assert run_archive(overwrite=True)["rest.edf"].state == "separated"


@pytest.mark.parametrize("suffix", [".edf", ".vhdr", ".zarr"])
@pytest.mark.parametrize("deleted", [STATE_FILE, "result"])
def test_archive_own_files_are_replaced_after_a_copy_and_a_deletion(suffix, deleted):
    path = write_recording(f"recordings/rest{suffix}")
    for file in path.rglob("*"):
        os.utime(file, (1e9, 1e9))
    first = run_archive(["eog"])[path.name]
    os.rename("archive", "original")
    shutil.copytree("original", "archive", copy_function=shutil.copy)
    if deleted == STATE_FILE:
        os.remove(f"archive/{STATE_FILE}")
    else:
        shutil.rmtree(f"archive/{first.item.result}")

    entry = run_archive()[path.name]

    assert (entry.cleaned, entry.files) == (True, first.files)


def test_archive_edited_bids_sidecar_needs_overwrite():
    write_recording("recordings/sub-1/eeg/sub-1_eeg.edf")
    Path("recordings/dataset_description.json").write_text("{}")
    (entry,) = run_archive().values()
    table = Path("archive/sub-1/eeg/sub-1_desc-ica_components.tsv")
    streamica.mark(f"archive/{entry.item.result}", drop=0)
    assert run_archive()[entry.item.name].state == "updated"
    table.write_text("edited")
    streamica.mark(f"archive/{entry.item.result}", drop=1)

    assert run_archive()[entry.item.name].state == "failed"
    assert table.read_text() == "edited"


def test_archive_new_symbolic_link_renames_no_recording():
    write_recording("recordings/sub-01/rest.edf")
    write_recording("external/rest.edf")
    os.symlink("../external", "recordings/linked")
    expected = list(run_archive())
    os.symlink("sub-01", "recordings/latest")
    os.symlink("../external", "recordings/alias")

    assert list(run_archive()) == expected == ["linked/rest.edf", "sub-01/rest.edf"]


@pytest.fixture
def released_archive():
    """An archive of release 0.2.0, whose recording has bridged electrodes and a dead channel."""
    with tarfile.open(Path(__file__).parents[1] / "data/format-2.tar.xz") as packed:
        packed.extractall(filter="data")
    os.chdir("format-2")


@pytest.mark.usefixtures("released_archive")
def test_archive_of_release_0_2_gets_new_cleaned_files_and_sources():
    result = "archive/rest.edf.zarr"
    old_sources = streamica.open(result).sources.values
    old_bytes = Path("archive/cleaned/rest.edf").read_bytes()

    entry = run_archive()["rest.edf"]

    assert entry.state == "updated"
    assert "could amplify noise" in entry.notes[0]
    assert Path("archive/cleaned/rest.edf").read_bytes() != old_bytes
    is_changed = np.abs(streamica.open(result).sources.values - old_sources).max(axis=0) > 1e-2
    assert is_changed[2000:2400].mean() > 0.9
    assert not np.delete(is_changed, np.s_[1999:2400]).any()
    assert streamica.mark(result).drop == (1,)
    assert streamica.mark(result).reviewed
    assert not verify_result(result)
    assert run_archive()["rest.edf"].state == "up to date"


@pytest.mark.usefixtures("released_archive")
def test_archive_of_release_0_2_keeps_an_edited_cleaned_file():
    Path("archive/cleaned/rest.edf").write_bytes(b"edited")
    os.utime("archive/cleaned/rest.edf", (4e9, 4e9))

    assert run_archive()["rest.edf"].state == "failed"
    assert Path("archive/cleaned/rest.edf").read_bytes() == b"edited"


@pytest.mark.usefixtures("released_archive")
def test_clean_verifies_the_checksum_of_release_0_2():
    """A followed store is identified by a few windows, and then by the checksum."""
    streamica.clean("followed.zarr", "first.zarr", drop=[0], recording="growing.zarr")
    zarr.open_array("growing.zarr/signal")[0, 1400] += 1

    with pytest.raises(streamica.PipelineError, match="has changed"):
        streamica.clean("followed.zarr", "second.zarr", drop=[0], recording="growing.zarr")
