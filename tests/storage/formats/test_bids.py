"""BIDS sidecars and their inheritance."""

import json
import os

import edfio
import numpy as np
import pytest

from streamica_storage.formats.dispatch import open_recording
from streamica_storage.formats.suffixes import get_modification_time
from streamica_storage.recording import Annotation
from streamica_storage.recording.channels import select_channels

FOLDER = "sub-1/ses-a/eeg"


@pytest.fixture
def study(tmp_path, rng):
    """Write sidecars into a data set, and open its recording."""
    path = tmp_path / FOLDER / "sub-1_ses-a_task-go_run-1_eeg.edf"
    path.parent.mkdir(parents=True)
    signals = [
        edfio.EdfSignal(rng.normal(size=900), 100, label=n) for n in ("Fp1", "Cz", "O1", "F3")
    ]
    edfio.Edf(signals, annotations=[edfio.EdfAnnotation(1, None, "go")]).write(path)

    def open_with_sidecars(files):
        for name, content in files.items():
            text = json.dumps(content) if name.endswith(".json") else content.replace(" ", "\t")
            (tmp_path / name).write_text(text)
        return open_recording(path)

    return open_with_sidecars


def create_channels_table(name):
    return f"name type status\n{name} EEG bad\n"


@pytest.mark.parametrize(
    ("name", "applies"),
    [
        ("channels.tsv", True),
        ("task-go_channels.tsv", True),
        ("sub-1/sub-1_task-go_channels.tsv", True),
        (f"{FOLDER}/sub-1_ses-a_channels.tsv", True),
        ("task-rest_channels.tsv", False),
        (f"{FOLDER}/sub-1_ses-a_task-go_run-10_channels.tsv", False),
        (f"{FOLDER}/sub-1_ses-a_task-go_acq-x_channels.tsv", False),
    ],
)
def test_bids_table_applies_without_other_entities(study, name, applies):
    assert study({name: create_channels_table("Cz")}).channels[1].is_bad == applies


def test_bids_nearest_table_wins_and_json_is_merged(study):
    recording = study(
        {
            "task-go_channels.tsv": create_channels_table("Cz"),
            "sub-1/sub-1_channels.tsv": "name type status\nFp1 VEOG good\nO1 n/a n/a\n",
            "task-go_eeg.json": {"PowerLineFrequency": 60},
            f"{FOLDER}/sub-1_ses-a_task-go_run-1_eeg.json": {"TaskName": "go"},
        }
    )

    assert (select_channels(recording).omission_reasons, recording.line_frequency) == (
        {"Fp1": "eye lead"},
        60,
    )


def test_bids_events_are_merged_without_duplicates(study):
    table = "onset duration trial_type value\n1.0 n/a go 1\n2 3 BAD_x 2\nn/a 0 lost 3\n7 0 n/a 4\n"

    assert study({"task-go_events.tsv": table}).annotations == (
        *(Annotation(1, 0, "go"), Annotation(2, 3, "BAD_x"), Annotation(7, 0, "4")),
    )


@pytest.mark.parametrize(
    ("position", "system"),
    [
        ("-0.03 0.08 0.02", {"EEGCoordinateSystem": "CapTrak", "EEGCoordinateUnits": "m"}),
        ("8 3 2", {"EEGCoordinateSystem": "CTF", "EEGCoordinateUnits": "cm"}),
        ("-30 80 20", {}),
        (
            "30 -70 20",
            {
                **{f"{k}CoordinateUnits": "mm" for k in ("EEG", "AnatomicalLandmark")},
                "AnatomicalLandmarkCoordinates": {
                    "NAS": [0, -90, 0],
                    "LPA": [70, 10, 0],
                    "RPA": [-70, 10, 0],
                },
            },
        ),
    ],
)
def test_bids_electrodes_are_in_head_frame_metres(study, position, system):
    stem = f"{FOLDER}/sub-1_ses-a_space-x"
    table = f"name x y z\nFp1 {position}\nCz n/a n/a n/a\n"

    channels = study({f"{stem}_electrodes.tsv": table, f"{stem}_coordsystem.json": system}).channels

    np.testing.assert_allclose(channels[0].position, [-0.03, 0.08, 0.02])
    assert channels[1].position is None


def test_bids_edit_of_inherited_table_changes_identity(study, tmp_path):
    location = study({"channels.tsv": create_channels_table("Cz")}).source_files[0].location
    os.utime(tmp_path / "channels.tsv", (4e9, 4e9))

    assert get_modification_time(location) == 4e9
