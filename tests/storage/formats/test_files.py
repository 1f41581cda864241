"""EDF, MNE's formats, sound and WFDB, each against its field's own library."""

import json
import subprocess
import sys

import edfio
import mne
import numpy as np
import pytest
import soundfile
import wfdb
from scipy.signal import lfilter

from streamica_storage.errors import UnreadableRecordingError
from streamica_storage.formats.dispatch import open_recording
from streamica_storage.formats.mne import vendors
from streamica_storage.formats.staging import stage_recording
from streamica_storage.formats.suffixes import is_recording
from streamica_storage.formats.writing import write_recording
from streamica_storage.recording.channels import select_channels

VALUES = np.random.default_rng(0).integers(-9000, 9000, (3, 20_000)) / 2**15


def read_all(recording):
    with stage_recording(recording, None) as staged:
        return staged.read(0, staged.n_samples)


def save_recording(path):
    if path.suffix == ".edf":
        signals = [edfio.EdfSignal(row, 100, label=f"EEG {n}") for n, row in enumerate(VALUES)]
        edfio.Edf(signals, annotations=[edfio.EdfAnnotation(1.5, 2, "Anfall ü")]).write(path)
    elif path.suffix == ".fif":
        raw = mne.io.RawArray(VALUES, mne.create_info(3, 100, "eeg"), verbose="error")
        raw.save(path, verbose="error")
    elif path.suffix == ".dat":
        units = {"units": ["mV"] * 3, "sig_name": ["I", "II", "V1"], "fmt": ["16"] * 3}
        wfdb.wrsamp(path.stem, 100, p_signal=VALUES.T, write_dir=str(path.parent), **units)
    else:
        soundfile.write(path, (VALUES.T * 2**15).astype("i2"), 100)
    return path


SUFFIXES = [".edf", ".fif", ".dat", ".wav", ".flac"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_open_any_format_reads_as_written(tmp_path, suffix):
    recording = open_recording(save_recording(tmp_path / f"a{suffix}"))

    assert (recording.sampling_rate, recording.warnings) == (100, ())
    np.testing.assert_allclose(read_all(recording), VALUES, atol=1e-5)
    np.testing.assert_allclose(recording.read(123, 4567), VALUES[:, 123:4567], atol=1e-5)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_open_truncated_file_reads_what_is_there(tmp_path, suffix):
    path = save_recording(tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 + 1])

    recording = open_recording(path)

    assert 8000 < recording.n_samples < 13_400
    assert "cut short" in recording.warnings[0]
    np.testing.assert_allclose(read_all(recording), VALUES[:, : recording.n_samples], atol=1e-5)


def test_open_wav_without_length_reads_all(tmp_path):
    content = bytearray(save_recording(tmp_path / "a.wav").read_bytes())
    at = content.index(b"data") + 4
    content[4:8] = (at - 4).to_bytes(4, "little")
    content[at : at + 4] = bytes(4)
    (tmp_path / "a.wav").write_bytes(content)

    np.testing.assert_allclose(read_all(open_recording(tmp_path / "a.wav")), VALUES)


@pytest.mark.parametrize(
    "content", [b"", b"0       ", np.random.default_rng(0).bytes(9000)], ids=len
)
@pytest.mark.parametrize(
    "suffix", [".edf", ".fif", ".vhdr", ".set", ".wav", ".hea", ".npy", ".h5", ".csv", ".pkl"]
)
def test_open_garbage_is_refused_in_one_line(tmp_path, suffix, content):
    (tmp_path / f"junk{suffix}").write_bytes(content)

    with pytest.raises(UnreadableRecordingError, match=rf"junk\{suffix}[^\n]*\.\Z"):
        select_channels(open_recording(tmp_path / f"junk{suffix}"))


def test_open_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.full((2, 9), None), allow_pickle=True)
    (tmp_path / "a.zarr").mkdir()
    layout = {"shape": [2, 9], "chunks": [2, 9], "dtype": "<f4", "compressor": {"id": "pickle"}}
    (tmp_path / "a.zarr/.zarray").write_text(json.dumps(layout | {"zarr_format": 2}))

    for name, cause in {"a.npy": "holds object", "a.zarr": "no two-dimensional"}.items():
        with pytest.raises(UnreadableRecordingError, match=cause):
            open_recording(tmp_path / name)


def test_open_wfdb_with_two_rates_has_beat_annotations(tmp_path):
    signals = {"e_p_signal": [VALUES[0], VALUES[1], VALUES[2, ::4]], "samps_per_frame": [4, 4, 1]}
    described = {"units": ["mV", "mV", "mmHg"], "sig_name": ["II", "V1", "ABP"], "fmt": ["16"] * 3}
    wfdb.wrsamp("a", 25, write_dir=str(tmp_path), **signals, **described)
    wfdb.wrann("a", "atr", np.array([50]), ["N"], write_dir=str(tmp_path))

    recording = open_recording(tmp_path / "a.hea")

    assert [(channel.channel_type, channel.sampling_rate) for channel in recording.channels] == [
        ("ecg", None)
    ] * 2 + [("misc", 25)]
    assert [(annotation.onset, annotation.text) for annotation in recording.annotations] == [
        (2, "N")
    ]
    expected = np.vstack([VALUES[:2], VALUES[2, ::4].repeat(4)])
    np.testing.assert_allclose(recording.read(7, 501), expected[:, 7:501], atol=1e-5)


def test_open_segmented_wfdb_has_gap(tmp_path):
    for name in ("a.dat", "b.dat"):
        save_recording(tmp_path / name)
    layout = [f"~ 0 1000/mV 16 0 0 0 0 {name}" for name in ("I", "II", "V1")]
    (tmp_path / "layout.hea").write_text("\n".join(["layout 3 100 0", *layout]))
    (tmp_path / "all.hea").write_text("all/4 3 100 40050\nlayout 0\na 20000\n~ 50\nb 20000\n")

    actual = read_all(open_recording(tmp_path / "all.hea"))

    expected = np.hstack([VALUES, np.full((3, 50), np.nan), VALUES])
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_open_raw_keeps_types_and_annotation_times():
    info = mne.create_info(["a", "b", "c"], 100, ["eeg", "eeg", "eog"])
    raw = mne.io.RawArray(VALUES, info, first_samp=500, verbose="error")
    raw.set_annotations(mne.Annotations([3], [1], ["blink"]))

    recording = open_recording(raw)

    assert (select_channels(recording).reference_indices, recording.annotations[0].onset) == (
        (2,),
        3,
    )


def test_open_edf_imports_no_large_library(tmp_path):
    code = (
        "import sys; from streamica_storage.formats.dispatch import open_recording as o;"
        "o(sys.argv[1]);"
        "sys.exit(len({'mne', 'pandas', 'scipy', 'xarray', 'zarr'} & set(sys.modules)))"
    )
    assert (
        subprocess.run([sys.executable, "-c", code, save_recording(tmp_path / "a.edf")]).returncode
        == 0
    )


def test_is_recording_classifies_directory_entries(tmp_path):
    expected = {"a.vhdr", "b.hea", "c.dat", "d.EDF", "e.csv", "f_split-01_meg.fif"}
    (tmp_path / "f_split-02_meg.fif").touch()
    for name in (*expected, "a.eeg", "a.vmrk", "b.dat", "e.csv.json", "README.txt", "x_events.tsv"):
        (tmp_path / name).touch()

    assert {path.name for path in tmp_path.iterdir() if is_recording(str(path))} == expected


@pytest.mark.parametrize(
    "file",
    [
        *("chtypes_edf.edf", "duplicate_channel_labels.edf", "test_utf8_annotations.edf"),
        *("MB0400FU.EDF", "test.bdf", "test.vhdr", "test_raw_chanloc.set"),
        "141027_cropped_90Hz_raw.fif",
    ],
)
def test_open_public_files_matches_mne(recordings, file):
    raw = mne.io.read_raw(recordings / "formats" / file, verbose="error")
    recording = open_recording(recordings / "formats" / file)
    rows = list(select_channels(recording).separated_indices)

    assert [channel.name for channel in recording.channels] == raw.ch_names
    assert sorted(annotation.text for annotation in recording.annotations) == sorted(
        raw.annotations.description
    )
    np.testing.assert_allclose(read_all(recording)[rows], raw.get_data(rows), rtol=1e-6)


def test_open_discontinuous_edf_keeps_gap_time(recordings):
    expected = read_all(open_recording(recordings / "formats/MB0400FU.EDF")).copy()
    expected[:, 2000:3000] = np.nan

    actual = read_all(open_recording(recordings / "formats/MB0400FU_gap_10to15s.edf"))

    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("count", [6000, 2**32 - 1], ids=["an old count", "the largest"])
def test_open_wav_with_wrong_count_reads_beyond_it(tmp_path, count):
    content = bytearray(save_recording(tmp_path / "a.wav").read_bytes())
    content[40:44] = count.to_bytes(4, "little")
    (tmp_path / "a.wav").write_bytes(content)

    recording = open_recording(tmp_path / "a.wav")

    assert not recording.warnings
    np.testing.assert_allclose(read_all(recording), VALUES)


def test_open_wav_trailing_tag_is_not_samples(tmp_path):
    with save_recording(tmp_path / "a.wav").open("ab") as file:
        file.write(b"LIST" + (40).to_bytes(4, "little") + b"INFO" * 10)

    assert open_recording(tmp_path / "a.wav").n_samples == 20_000


def test_open_wfdb_header_without_length_succeeds(tmp_path):
    header = save_recording(tmp_path / "a.dat").with_suffix(".hea")
    header.write_text(header.read_text().replace(" 20000", "", 1))

    np.testing.assert_allclose(read_all(open_recording(header)), VALUES, atol=1e-5)


@pytest.mark.parametrize("preload", [False, True])
def test_open_filtered_raw_keeps_file_resolution(tmp_path, preload):
    path = save_recording(tmp_path / "a.edf")
    raw = mne.io.read_raw(path, preload=preload, verbose="error")

    filtered = raw.copy().load_data().filter(1, None, verbose="error")

    right, *steps = (
        [channel.quantization_step for channel in open_recording(x).channels]
        for x in (path, raw, filtered)
    )

    np.testing.assert_allclose(steps, [right] * 2, rtol=1e-6)


def test_open_fif_without_raw_data_names_its_content(tmp_path):
    raw = mne.io.read_raw(save_recording(tmp_path / "a.fif"), verbose="error")
    mne.make_fixed_length_epochs(raw, verbose="error").save(tmp_path / "b.fif", verbose="error")

    with pytest.raises(UnreadableRecordingError, match=r"epochs.*-epo\.fif"):
        open_recording(tmp_path / "b.fif")


def test_open_latin_1_annotation_is_decoded(tmp_path):
    path = save_recording(tmp_path / "a.edf")
    path.write_bytes(path.read_bytes().replace("ü".encode(), "üß".encode("latin-1")))

    assert open_recording(path).annotations[0].text == "Anfall üß"


def test_open_brainvision_accepts_renamed_and_reports_missing_files(tmp_path):
    write_recording(open_recording(save_recording(tmp_path / "a.edf")), tmp_path / "a.vhdr")
    for suffix in (".vhdr", ".vmrk", ".eeg"):
        (tmp_path / f"a{suffix}").rename(tmp_path / f"b{suffix}")

    assert len(open_recording(tmp_path / "b.vhdr").annotations) == 1
    (tmp_path / "b.vmrk").unlink()
    assert "marker file" in open_recording(tmp_path / "b.vhdr").warnings[0]
    (tmp_path / "b.eeg").unlink()
    with pytest.raises(UnreadableRecordingError, match=r"lost its samples, a\.eeg"):
        open_recording(tmp_path / "b.vhdr")


@pytest.mark.parametrize(("name", "head"), [("a.cnt", b"RIFF"), ("a.cdt", b"0"), ("a.dat", b"0")])
def test_open_without_installed_reader_names_the_package(tmp_path, monkeypatch, name, head):
    monkeypatch.setattr(vendors, "find_spec", lambda package: None)
    (tmp_path / name).write_bytes(head)
    (tmp_path / "a.dap").touch()

    with pytest.raises(UnreadableRecordingError, match=r"(ANT|Curry).*streamica\[vendors\]"):
        open_recording(tmp_path / name)


@pytest.mark.parametrize("n_channels", [7, 8])
@pytest.mark.parametrize(("dtype", "size"), [("<i2", 300), ("<i4", 300), ("<i4", 1e6)])
def test_open_neuroscan_detects_sample_width(tmp_path, rng, n_channels, dtype, size):
    header = bytearray(900 + 75 * n_channels)
    header[370] = n_channels
    waves = lfilter([0.3], [1, -0.9], rng.normal(0, size, (2000, n_channels)), axis=0)
    (tmp_path / "a.cnt").write_bytes(header + waves.astype(dtype).tobytes())

    assert vendors.detect_sample_format(tmp_path / "a.cnt") == np.dtype(dtype).name
