"""Inference of channel types, and selection of the channels to separate."""

from dataclasses import replace

import edfio
import numpy as np
import pytest

from streamica_storage.errors import UnreadableRecordingError
from streamica_storage.formats.dispatch import open_recording
from streamica_storage.recording import Channel
from streamica_storage.recording.channel_types import infer_channel_types
from streamica_storage.recording.channels import get_positions, select_channels


def create_recording(*channels):
    described = infer_channel_types(
        [Channel(item) if isinstance(item, str) else item for item in channels]
    )
    return replace(open_recording(np.ones((len(channels), 50))), channels=described)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("EEG Fp1-Ref", "eeg"),
        ("Fc5.", "eeg"),
        ("VEOG", "eog"),
        ("HEO", "eog"),
        ("EEG LOC-REF", "eog"),
        ("E1-M2", "eog"),
        ("EKG2", "ecg"),
        ("EMG chin", "emg"),
        ("Status", "stim"),
        ("STI 014", "stim"),
        ("SaO2 X9", "misc"),
        ("POL DC01", "misc"),
        ("Airflow", "resp"),
    ],
)
def test_channel_type_beside_scalp_electrodes_follows_name(name, kind):
    assert create_recording("Cz", "O1", "F3", name).channels[-1].channel_type == kind


def create_eeg_channels(*names):
    return [Channel(name, "eeg", "V") for name in names]


def create_numbered_names(stem, count):
    return [f"{stem}{n}" for n in range(1, count + 1)]


@pytest.mark.parametrize(
    ("data", "others"),
    [
        ([*create_numbered_names("uni_abd", 8), *create_numbered_names("bi_tho", 3)], []),
        ([*create_numbered_names("Abdomen_", 4), "Direct_1"], []),
        (
            [
                *create_numbered_names("ACC", 6),
                *create_numbered_names("LOC", 4),
                *create_numbered_names("HR", 8),
                "Temporal1",
            ],
            ["ECG"],
        ),
        ([*create_numbered_names("LA", 8), "EEG Cz", "EEG Fz"], ["DC01", "DC02", "DC03", "DC04"]),
        ([*create_numbered_names("EMG", 8), "X", "Y"], ["Trigger"]),
        (["Fz", "Cz", "O1", "O2", "Pz", "FT11", "LM"], ["Chest", "Abdomen", "HR", "ACC X"]),
        (["Fp1", "Cz", "O1"], [f"{band}_{e}" for band in ("Alpha", "Beta") for e in ("Cz", "O1")]),
        ([name for bank in "ABCDEFGHI" for name in create_numbered_names(bank, 16)], ["Status"]),
        ([*create_numbered_names("A", 8)], [*create_numbered_names("EXG", 4), "Status"]),
    ],
)
def test_channel_is_omitted_only_on_strong_evidence(data, others):
    assert (
        list(
            select_channels(create_recording(*create_eeg_channels(*data, *others))).omission_reasons
        )
        == others
    )


def test_channel_with_foreign_unit_is_auxiliary_only_beside_voltages():
    mixed = create_recording(
        Channel("a", unit="uV"), Channel("b", unit="uV"), Channel("c", unit="%")
    )
    is_similar = create_recording(*(Channel(name, unit="counts") for name in ("Cz", "O1", "F3")))

    assert select_channels(mixed).omission_reasons == {"c": "auxiliary input"}
    assert {channel.channel_type for channel in is_similar.channels} == {"eeg"}


def test_select_channels_gives_reason_for_each_omission():
    slow = Channel("Pz", sampling_rate=1.0)
    bad = Channel("T7", is_bad=True)

    selection = select_channels(
        create_recording("Cz", "O1", "F3", "EOG", "ECG", "Trigger", slow, bad)
    )

    assert (selection.separated_indices, selection.reference_indices) == ((0, 1, 2), (3, 4))
    assert list(selection.omission_reasons.values()) == [
        *("eye lead", "heart lead", "trigger", "sampled at only 1 Hz", "marked bad")
    ]


def test_select_channels_ecg_only_recording_uses_its_leads():
    assert select_channels(create_recording("I", "II", "V1", "Resp")).separated_indices == (0, 1, 2)


@pytest.mark.parametrize(
    ("options", "fitted"),
    [
        ({"channels": ["F*"]}, (0, 1)),
        ({"channels": ["cz", "fp1"]}, (0, 2)),
        ({"channels": ["eeg", "EOG[1]"], "exclude": ["Fp2."]}, (0, 2, 3, 4)),
    ],
)
def test_select_channels_accepts_names_patterns_and_types(options, fitted):
    recording = create_recording("Fp1.", "Fp2.", "Cz..", "O1..", "EOG[1]")

    assert select_channels(recording, **options).separated_indices == fitted


def test_select_channels_errors_name_the_remedy():
    with pytest.raises(UnreadableRecordingError, match=r"no channel 'Fpl'.*'Fp1'"):
        select_channels(create_recording("Fp1", "Cz", "O1"), exclude=["Fpl"])
    with pytest.raises(UnreadableRecordingError, match=r"single channel.*Status \(trigger\)"):
        select_channels(create_recording("Cz", "Status"))


def test_channel_type_from_bids_overrules_name(tmp_path, rng):
    signals = [edfio.EdfSignal(rng.normal(size=99), 99, label=n) for n in ("Fp1", "Cz", "O1", "F3")]
    edfio.Edf(signals).write(tmp_path / "sub-1_eeg.edf")
    table = "name\ttype\tstatus\nFp1\tVEOG\tgood\nCz\tEEG\tbad\nO1\tn/a\tn/a\n"
    (tmp_path / "sub-1_channels.tsv").write_text(table)

    selection = select_channels(open_recording(tmp_path / "sub-1_eeg.edf"))

    assert selection.omission_reasons == {"Fp1": "eye lead", "Cz": "marked bad"}


def test_standard_electrode_names_give_positions():
    left, top, back, eye = get_positions(
        create_recording("T7", "EEG Cz-Ref", "Oz..", "EOG").channels
    )

    assert (left[0] < -0.06, top[2] > 0.1, back[1] < -0.06) == (True, True, True)
    assert np.isnan(eye).all()
