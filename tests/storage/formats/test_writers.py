"""Each output format, read back by streamica and by that format's own library."""

from dataclasses import replace
from datetime import UTC, datetime

import edfio
import mne
import numpy as np
import pandas as pd
import pyedflib
import pytest
import soundfile
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from streamica_storage.errors import UnwritableOutputError
from streamica_storage.formats.dispatch import open_recording
from streamica_storage.formats.writing import WRITABLE_SUFFIXES, write_recording
from streamica_storage.recording import Annotation, Channel
from streamica_storage.recording.concatenation import crop_recording

VALUES = np.random.default_rng(0).normal(0, 2e-5, (3, 2500)).astype("f4")
START = datetime(2024, 5, 1, 12, 30, 15, 250_000, tzinfo=UTC)
NOTES = (Annotation(0.5, 0.0, "Anfall, groß"), Annotation(2.0, 1.5, "BAD_move"))
CHANNELS = (
    Channel("Fp1", "eeg", "V", position=(-0.03125, 0.0625, 0.125)),
    Channel("Cz", "eeg", "V", is_bad=True),
    Channel("ECG", "ecg", "V"),
)


def create_recording(values=VALUES, channels=CHANNELS, rate=250):
    bare = open_recording(values, sampling_rate=rate)
    part = replace(bare.source_files[0], start_time=START)
    return replace(bare, channels=channels, source_files=(part,), annotations=NOTES)


def read_all(recording):
    return recording.read(0, recording.n_samples)


def replace_samples(recording, values):
    return replace(recording, reader=open_recording(values).reader)


@pytest.fixture
def small_chunks(monkeypatch):
    for module in ("stream", "zarr.writer", "table.writer", "edf.writer"):
        name = f"streamica_storage.formats.{module}.choose_chunk_length"
        monkeypatch.setattr(name, lambda n, multiple=1: max(700 // multiple, 1) * multiple)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
def test_write_any_format_round_trips(tmp_path, suffix):
    warnings = write_recording(create_recording(), tmp_path / f"a{suffix}")

    back = open_recording(tmp_path / f"a{suffix}")

    # BrainVision puts a marker's type before its text.
    annotations = tuple(
        replace(annotation, text=annotation.text.rpartition("/")[2])
        for annotation in back.annotations
    )
    assert (warnings, back.sampling_rate, back.start_time, annotations) == ([], 250, START, NOTES)
    assert [(channel.name, channel.channel_type, channel.unit) for channel in back.channels] == [
        (channel.name, channel.channel_type, channel.unit) for channel in CHANNELS
    ]
    assert [channel.is_bad for channel in back.channels] == [False, True, False]
    assert suffix in (".edf", ".bdf", ".vhdr", ".set") or back.channels == CHANNELS
    np.testing.assert_allclose(
        read_all(back), VALUES, atol=back.channels[0].quantization_step + 1e-11
    )


@pytest.mark.parametrize("suffix", [".edf", ".bdf", ".fif"])
def test_write_is_read_by_mne_in_volts(tmp_path, suffix):
    microvolts = tuple(replace(channel, unit="µV") for channel in CHANNELS)
    write_recording(create_recording(VALUES * 1e6, microvolts), tmp_path / f"a{suffix}")

    raw = mne.io.read_raw(tmp_path / f"a{suffix}", verbose="error")

    assert list(raw.annotations.description) == [annotation.text for annotation in NOTES]
    np.testing.assert_allclose(raw.annotations.onset, [0.5, 2])
    np.testing.assert_allclose(raw.get_data(), VALUES, atol=3e-9)


def test_write_is_read_by_xarray_and_pandas(tmp_path):
    recording = create_recording(channels=(Channel("=1+1"), Channel('a,"b"\nc'), Channel("time")))
    for name in ("a.zarr", "a.csv"):
        write_recording(recording, tmp_path / name)

    store = xr.open_zarr(tmp_path / "a.zarr", consolidated=False)
    table = pd.read_csv(tmp_path / "a.csv")

    np.testing.assert_array_equal(store.signal.sel(channel="=1+1"), VALUES[0])
    np.testing.assert_array_equal(table["'=1+1"].astype("f4"), VALUES[0])
    assert (store.sampling_rate, table["time"][250]) == (250, 1)
    assert open_recording(tmp_path / "a.csv").channels == recording.channels


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
def test_write_gaps_are_kept_or_reported(tmp_path, suffix):
    with_gap = VALUES.copy()
    with_gap[:, :10] = with_gap[:, 600:900] = with_gap[1, 2000] = np.nan

    warnings = write_recording(create_recording(with_gap), tmp_path / f"a{suffix}")

    back = open_recording(tmp_path / f"a{suffix}")
    expected = np.nan_to_num(with_gap) if suffix in (".edf", ".bdf", ".wav") else with_gap
    np.testing.assert_allclose(read_all(back), expected, atol=3e-9)
    assert bool(warnings) == (suffix not in (".zarr", ".csv"))
    assert (Annotation(2.4, 1.2, "BAD_ACQ_SKIP") in back.annotations) == (
        suffix in (".edf", ".bdf")
    )


@given(
    scale=st.sampled_from([0, 1e-13, 1e-6, 1, 1e5, 1e12]),
    offset=st.sampled_from([0, -3, 1e4]),
    unit=st.sampled_from(["V", "mV", "T", ""]),
    rate=st.sampled_from([0.5, 128, 173.61, 600.614990234375, 44_100]),
    length=st.integers(3, 2500),
)
def test_write_edf_never_clips(tmp_path_factory, scale, offset, unit, rate, length):
    values = (VALUES[:, :length].astype(float) / 2e-5 + offset) * scale
    channels = tuple(Channel(name, unit=unit) for name in "abc")
    path = tmp_path_factory.mktemp("edf") / "a.edf"

    write_recording(create_recording(values, channels, rate), path)

    back = open_recording(path)
    actual = back.read(0, length) * (1e3 if unit == "mV" else 1)
    np.testing.assert_allclose(actual, values, atol=max(scale, 1e-20) * (2e-4 + abs(offset) * 1e-6))
    assert back.sampling_rate == pytest.approx(rate, rel=1e-6)
    assert len(edfio.read_edf(path).signals) == 3


@pytest.fixture
def sleep_edf(tmp_path, rng):
    signals = [
        edfio.EdfSignal(rng.normal(size=20 * rate), rate, label=label, physical_dimension=unit)
        for label, rate, unit in [("EEG A", 200, "uV"), ("EEG A", 200, "mV"), ("Temp", 3, "degC")]
    ]
    edfio.Edf(signals, patient=edfio.Patient(name="Secret")).write(tmp_path / "night.edf")
    return tmp_path / "night.edf"


def test_write_edf_copy_keeps_rates_and_bits(tmp_path, sleep_edf):
    assert write_recording(open_recording(sleep_edf), tmp_path / "a.edf") == []

    assert b"Secret" not in (tmp_path / "a.edf").read_bytes()
    before, after = (edfio.read_edf(path).signals for path in (sleep_edf, tmp_path / "a.edf"))
    for old, new in zip(before, after, strict=True):
        for fact in ("label", "sampling_frequency", "physical_range", "physical_dimension"):
            assert getattr(new, fact) == getattr(old, fact)
        np.testing.assert_array_equal(new.digital, old.digital)


def test_write_edf_widens_only_exceeded_range(tmp_path, sleep_edf):
    original = open_recording(sleep_edf)
    amplified = read_all(original) * [[3], [1], [1]]

    write_recording(replace_samples(original, amplified), tmp_path / "a.edf", original=original)

    back = read_all(open_recording(tmp_path / "a.edf"))
    np.testing.assert_allclose(back[0], amplified[0], atol=1e-9)
    np.testing.assert_array_equal(back[1:], amplified[1:])


def test_write_edf_interval_is_padded_to_record_with_warning(tmp_path, sleep_edf):
    interval = crop_recording(open_recording(sleep_edf), 200, 1234)

    (warning,) = write_recording(interval, tmp_path / "a.edf")

    back = open_recording(tmp_path / "a.edf")
    np.testing.assert_array_equal(back.read(0, 1034), read_all(interval))
    assert (back.annotations[0].onset, "filler" in warning) == (1034 / 200, True)


@pytest.mark.usefixtures("small_chunks")
def test_write_edf_keeps_discontinuities(tmp_path):
    write_recording(create_recording(), tmp_path / "a.edf")
    content = (tmp_path / "a.edf").read_bytes().replace(b"EDF+C", b"EDF+D")
    (tmp_path / "a.edf").write_bytes(content.replace(b"+9.25\x14", b"+9.75\x14"))
    gapped = open_recording(tmp_path / "a.edf")

    assert write_recording(gapped, tmp_path / "b.edf") == []

    assert np.isnan(read_all(gapped)).all(axis=0).sum() == 125
    np.testing.assert_array_equal(read_all(open_recording(tmp_path / "b.edf")), read_all(gapped))


def test_write_edf_keeps_triggers_and_annotations_and_reports_losses(tmp_path):
    values = np.vstack([np.arange(2500) % 7 * 9000, VALUES[1], VALUES[2]])
    values[1, 2000] = 50
    annotations = tuple(Annotation(1.0, 0.0, "n" * size) for size in range(1, 90))
    channels = (Channel("Trigger"), Channel("burst"), Channel("a name of over sixteen letters"))
    recording = replace(create_recording(values, channels), annotations=annotations)

    renamed, coarse = write_recording(recording, tmp_path / "a.edf")

    back = open_recording(tmp_path / "a.edf")
    np.testing.assert_array_equal(read_all(back)[0], values[0])
    assert (back.annotations, "sixteen" in renamed, "rounds burst" in coarse) == (
        annotations,
        True,
        True,
    )


@pytest.mark.parametrize(("gain", "subtype"), [(1, "PCM_16"), (1.5, "FLOAT")])
def test_write_wav_keeps_integers_unless_clipping(tmp_path, rng, gain, subtype):
    soundfile.write(tmp_path / "in.wav", rng.integers(-(2**15), 2**15, (900, 2), "i2"), 8000)
    original = open_recording(tmp_path / "in.wav")
    values = read_all(original) * gain

    warnings = write_recording(
        replace_samples(original, values), tmp_path / "a.wav", original=original
    )

    np.testing.assert_array_equal(soundfile.read(tmp_path / "a.wav")[0].T, values)
    assert (soundfile.info(tmp_path / "a.wav").subtype, bool(warnings)) == (subtype, gain > 1)


def test_write_fif_keeps_info_and_first_sample(tmp_path):
    info = mne.create_info(["Fp1", "Cz", "Oz"], 250, "eeg").set_meas_date(START)
    raw = mne.io.RawArray(VALUES, info, first_samp=1000, verbose="error")
    raw.set_eeg_reference(projection=True, verbose="error").info["line_freq"] = 50
    raw.set_annotations(mne.Annotations([3], [1], ["blink"]))

    write_recording(crop_recording(open_recording(raw), 500, 2500), tmp_path / "a.fif")

    back = mne.io.read_raw(tmp_path / "a.fif", verbose="error")
    assert (back.first_samp, back.info["line_freq"], len(back.info["projs"])) == (1500, 50, 1)
    assert back.annotations.onset == raw.annotations.onset
    np.testing.assert_array_equal(back.get_data(), VALUES[:, 500:])


@pytest.mark.parametrize("suffix", [".fif", ".edf", ".bdf", ".vhdr", ".set"])
def test_write_biosemi_events_survive_without_status_bits(tmp_path, suffix):
    codes = np.arange(2500.0) // 500 * 51
    scale = {"physical_range": (-(2**23), 2**23 - 1)}
    rows = {"A1": codes, "Status": codes + 2**20 * (np.arange(2500) > 700) - 2**23}
    signals = [edfio.BdfSignal(row, 250, label=name, **scale) for name, row in rows.items()]
    edfio.Bdf(signals).write(tmp_path / "in.bdf")

    write_recording(open_recording(tmp_path / "in.bdf"), tmp_path / f"a{suffix}")

    back = mne.io.read_raw(tmp_path / f"a{suffix}", verbose="error")
    np.testing.assert_allclose(back.get_data("Status")[0], codes)


@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
def test_write_unicode_name_is_kept_or_reported(tmp_path, suffix):
    channels = (replace(CHANNELS[0], name="Schläfe, 左"), *CHANNELS[1:])

    warnings = write_recording(create_recording(channels=channels), tmp_path / f"a{suffix}")

    name = open_recording(tmp_path / f"a{suffix}").channels[0].name
    assert name == ("Schlafe, _" if warnings else "Schläfe, 左")


@pytest.mark.parametrize("suffix", [".edf", ".fif", ".wav"])
def test_write_without_rate_is_refused_where_needed(tmp_path, suffix):
    with pytest.raises(UnwritableOutputError, match=rf"a\{suffix} needs a sampling rate.*--rate"):
        write_recording(open_recording(VALUES), tmp_path / f"a{suffix}")


@given(
    year=st.sampled_from([1924, 1970, 1984, 2024, 2090]),
    scale=st.sampled_from([0, 1e-13, 1e-5, 1, 1e12]),
    rate=st.sampled_from([0.5, 173.61, 600.614990234375, 44_100]),
    name=st.text(min_size=1, max_size=20),
    unit=st.sampled_from(["µV", "millivolts", "°C", "kΩ", ""]),
    suffix=st.sampled_from([".edf", ".bdf"]),
)
def test_write_edf_opens_in_edflib(tmp_path_factory, year, scale, rate, name, unit, suffix):
    channels = (Channel(name, unit=unit), *CHANNELS[1:])
    recording = create_recording(VALUES.astype(float) / 2e-5 * scale, channels, rate)
    part = replace(recording.source_files[0], start_time=START.replace(year=year))
    annotations = (Annotation(-1, 2, "a\tb\n"), Annotation(1e6, 0, "ü" * 600), Annotation(0, 0, ""))
    path = tmp_path_factory.mktemp("edf") / f"a{suffix}"

    write_recording(replace(recording, source_files=(part,), annotations=annotations), path)

    with pyedflib.EdfReader(str(path)) as file:
        assert file.signals_in_file == 3


@pytest.mark.parametrize("suffix", [".zarr", ".fif", ".edf", ".csv"])
def test_write_annotation_keeps_channels_and_extras(tmp_path, suffix):
    annotation = Annotation(
        1.0, 2.0, "BAD_pop", ("Fp1", "Cz"), {"size": 0.5} if suffix != ".edf" else {}
    )

    write_recording(replace(create_recording(), annotations=(annotation,)), tmp_path / f"a{suffix}")

    assert open_recording(tmp_path / f"a{suffix}").annotations == (annotation,)


@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
def test_write_keeps_types_that_names_do_not_imply(tmp_path, suffix):
    channels = tuple(Channel(n, k, "V") for n, k in zip("abc", ["seeg", "eog", "emg"], strict=True))

    write_recording(create_recording(channels=channels), tmp_path / f"a{suffix}")

    assert [
        channel.channel_type for channel in open_recording(tmp_path / f"a{suffix}").channels
    ] == [*("seeg", "eog", "emg")]


@pytest.mark.parametrize("suffix", [".fif", ".vhdr", ".set", ".edf"])
def test_write_trigger_in_microvolts_keeps_codes(tmp_path, suffix):
    codes = np.arange(2500.0) // 500 * 50
    scale = {"physical_range": (-32768, 32767), "physical_dimension": "uV"}
    signals = [edfio.EdfSignal(codes, 250, label=name, **scale) for name in ("Cz", "Trigger")]
    edfio.Edf(signals).write(tmp_path / "in.edf")

    write_recording(open_recording(tmp_path / "in.edf"), tmp_path / f"a{suffix}")

    back = mne.io.read_raw(tmp_path / f"a{suffix}", verbose="error").get_data()
    np.testing.assert_allclose(back, [codes * 1e-6, codes], atol=1e-10)


def test_write_fif_interval_without_date_keeps_sample_offset(tmp_path):
    raw = mne.io.RawArray(VALUES, mne.create_info(3, 250, "eeg"), first_samp=77, verbose="error")

    write_recording(
        crop_recording(crop_recording(open_recording(raw), 500, 2500), 100, 900), tmp_path / "a.fif"
    )

    assert mne.io.read_raw(tmp_path / "a.fif", verbose="error").first_samp == 677
