"""Discovery and grouping of an archive's recordings, and validation of its directories."""

import os
import time

import fsspec
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from small_run import run_small
from streamica.archive.discovery import STATE_FILE, DiscoveredPath, find_recordings
from streamica.archive.items import INDEX_FILE, group_files
from streamica.archive.jobs import Job
from streamica.archive.planner import Archive
from streamica.errors import InvalidOptionError
from streamica.pipeline.options import Options
from streamica_storage.errors import StorageError


@pytest.fixture
def discover(tmp_path, write_old_file):
    def discover_paths(paths=""):
        for path in paths.split():
            write_old_file(tmp_path / path, b"x")
        recordings = find_recordings(str(tmp_path), output=str(tmp_path / "out"))
        return [item.path for item in recordings]

    return discover_paths


def count_grouped_files(paths, by):
    return {item.name: len(item.files) for item in group_files(map(DiscoveredPath, paths), by)}


def test_discovery_skips_sidecars_notes_and_hidden_files(discover):
    files = "a.vhdr a.vmrk a.eeg b.set b.fdt c.hea c.dat README.txt ._a.edf .git/d.edf photo.png"

    assert discover(files) == ["a.vhdr", "b.set", "c.hea"]


def test_discovery_skips_own_outputs(tmp_path, discover):
    run_small(tmp_path / "result.zarr")
    zarr.create_array(tmp_path / "rest.zarr", shape=(2, 9), dtype="f4")
    streamica_value = (
        f"out/cleaned/a.edf old/{STATE_FILE} old/cleaned/a.edf x.zarr.draft/run-1/scratch/a.npy"
    )

    assert discover(f"{streamica_value} result.zarr/kept.csv") == ["rest.zarr"]


def test_discovery_reports_store_without_metadata(discover):
    assert discover("rest.zarr/c/0/0") == ["rest.zarr"]


def test_discovery_bids_tree_gives_only_raw_recordings(discover):
    expected = ["sub-1/eeg/sub-1_task-a_eeg.edf", "sub-1/meg/sub-1_task-a_split-01_meg.fif"]
    others = """dataset_description.json participants.tsv stimuli/beep.wav sourcedata/a.edf
        derivatives/x/sub-1/eeg/sub-1_eeg.fif sub-1/eeg/sub-1_task-a_physio.tsv.gz
        sub-1/beh/sub-1_beh.tsv sub-1/meg/sub-1_task-a_split-02_meg.fif
        sub-1/meg/sub-1_acq-crosstalk_meg.fif"""

    assert discover(" ".join([*expected, others])) == expected


def test_discovery_follows_links_without_looping(
    tmp_path, tmp_path_factory, write_old_file, discover
):
    elsewhere = write_old_file(tmp_path_factory.mktemp("elsewhere") / "a.edf", b"x").parent
    (tmp_path / "linked").symlink_to(elsewhere)
    (elsewhere / "back").symlink_to(tmp_path)

    assert discover() == ["linked/a.edf"]


def test_discovery_orders_runs_numerically(discover):
    assert discover("run10.edf run2.edf Run1.edf") == ["Run1.edf", "run2.edf", "run10.edf"]


def test_discovery_url_equals_local_directory(tmp_path):
    root = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe({f"{root}/{p}": b"x" for p in ("a/b.edf", "out/c.edf")})

    assert find_recordings(root, output=f"{root}/out") == [DiscoveredPath("a/b.edf")]


def test_group_files_by_directory_subject_or_session():
    paths = [
        "sub-1/ses-a/eeg/sub-1_ses-a_run-1_eeg.edf",
        "sub-1/ses-a/eeg/sub-1_ses-a_run-2_eeg.edf",
        "sub-1/ses-b/eeg/sub-1_ses-b_eeg.edf",
        "sub-1/ses-b/meg/sub-1_ses-b_meg.fif",
        "loose.edf",
    ]

    assert count_grouped_files(paths, "file") == dict.fromkeys(paths, 1)
    assert count_grouped_files(paths, "subject") == {
        "sub-1/sub-1_eeg": 3,
        "sub-1/sub-1_meg": 1,
        "loose.edf": 1,
    }
    assert count_grouped_files(paths, "session")["sub-1/ses-a/sub-1_ses-a_eeg"] == 2
    assert count_grouped_files(paths, "folder")["sub-1/ses-a/eeg/joined"] == 2


NAMES = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "sub-1/", "sub-1/ses-1/"]),
    st.sampled_from(["a", "A", "a.edf", "index", "joined", "sub-1_eeg"]),
    st.sampled_from([".edf", ".zarr", ""]),
)


@given(st.lists(NAMES, unique=True), st.sampled_from(["file", "folder", "subject", "session"]))
def test_group_files_is_a_partition_with_distinct_outputs(paths, by):
    items = group_files(map(DiscoveredPath, paths), by)

    outputs = [path.lower() for i in items if not i.fault for path in (i.result, i.report)]
    assert sorted(file for item in items for file in item.files) == sorted(paths)
    assert len({INDEX_FILE, *outputs}) == len(outputs) + 1


@pytest.mark.parametrize(("age", "waits"), [(0, True), (50, True), (70, False), (-86400, False)])
def test_plan_recently_modified_file_is_deferred(tmp_path, write_old_file, age, waits):
    os.utime(write_old_file(tmp_path / "a.npy"), (time.time() - age,) * 2)
    planner = Archive(tmp_path, tmp_path / "out", Options())

    (verdict,) = planner.plan_jobs("file")

    assert verdict.state == "arriving" if waits else isinstance(verdict, Job)


@pytest.mark.parametrize(
    ("source", "output", "cause"),
    [
        ("absent", "out", "absent does not exist"),
        ("in/a.npy", "out", "not a directory of recordings"),
        ("in", "in", "is the input"),
        ("in", "in/a.npy", "a recording or a file"),
        ("in", "site", "index.html exists"),
    ],
)
def test_archive_invalid_directories_are_refused_unchanged(
    tmp_path, write_old_file, source, output, cause
):
    write_old_file(tmp_path / "in/a.npy")
    write_old_file(tmp_path / "site/index.html", b"The lab's home page")
    before = set(tmp_path.rglob("*"))

    with pytest.raises(StorageError, match=cause):
        Archive(tmp_path / source, tmp_path / output, Options())

    assert set(tmp_path.rglob("*")) == before


def test_archive_drop_by_index_is_refused(tmp_path):
    with pytest.raises(InvalidOptionError, match="another component in each"):
        Archive(tmp_path, tmp_path / "out", Options(), ["eog,3"])
