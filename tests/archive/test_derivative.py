"""An archive of a BIDS tree is a derivative that mne-bids reads."""

import json
import os

import mne
import numpy as np
import pandas as pd
import pytest
from mne_bids import BIDSPath, read_raw_bids, write_raw_bids

import streamica
from streamica.archive.jobs import Job, run_job_in_subprocess
from streamica.archive.planner import Archive
from streamica.simulate import simulate_eeg
from streamica_storage.errors import UnwritableOutputError

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def study(tmp_path):
    """Two runs of one subject, in the second of which an electrode is dead for ten seconds."""
    full = simulate_eeg(seconds=80, rng=0).raw
    full.info["line_freq"] = 50
    paths = []
    for run, kind in [(1, "BrainVision"), (2, "EDF")]:
        raw = full.copy().crop(40 * (run - 1), 40 * run, include_tmax=False)
        values = raw.get_data()
        rate = round(raw.info["sfreq"])
        values[raw.ch_names.index("C3"), 10 * rate : 20 * rate] *= run == 1
        raw = mne.io.RawArray(values, raw.info, verbose="error")
        raw.set_annotations(mne.Annotations([3, 30], [0, 2], ["cue", "BAD_move"]))
        path = BIDSPath("01", "a", "rest", run=run, datatype="eeg", root=tmp_path / "study")
        paths.append(write_raw_bids(raw, path, allow_preload=True, format=kind, verbose="error"))
    for file in (tmp_path / "study").rglob("*"):
        os.utime(file, (0, 0))
    return paths


def run_archive(root, output, drop=()):
    archive = Archive(root, output, streamica.Options(), drop)
    for job in list(archive.plan_jobs("subject")):
        if isinstance(job, Job):
            archive.record_outcome(job, run_job_in_subprocess(archive.request, 1, job))
    archive.write_index()
    return [entry.state for entry in archive.entries.values()]


def test_archive_bids_output_keeps_entities_sidecars_and_events(study):
    root = study[0].root
    output = root / "derivatives" / "streamica"

    assert run_archive(root, output, ["artifacts"]) == ["separated"]
    assert run_archive(root, output, ["artifacts"]) == ["up to date"]

    described = json.loads((output / "dataset_description.json").read_text())
    assert described["DatasetType"] == "derivative"
    for path in study:
        cleaned = path.copy().update(root=output, description="clean", check=False)
        before, after = (read_raw_bids(item, verbose="error") for item in (path, cleaned))
        assert after.ch_names == before.ch_names
        assert after.info["line_freq"] == 50
        assert {"cue", "BAD_move"} <= set(after.annotations.description)
        np.testing.assert_array_equal(*(raw.info["chs"][0]["loc"] for raw in (before, after)))
        assert after.get_data("Fp1").std() < 0.8 * before.get_data("Fp1").std()
    assert any("C3" in text for text in after.annotations.description)
    tables = sorted(output.rglob("*_desc-ica_components.tsv"))
    assert [table.name[:28] for table in tables] == [
        f"sub-01_ses-a_task-rest_run-{n}" for n in (1, 2)
    ]
    assert "eog" in set(pd.read_csv(tables[0], sep="\t").query("status == 'bad'")["label"])


def test_archive_foreign_derivative_is_refused(study, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "dataset_description.json").write_text('{"Name": "theirs"}')

    with pytest.raises(UnwritableOutputError, match="has not made"):
        run_archive(study[0].root, tmp_path / "other")
