"""Concatenation of several files in time."""

import pickle
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import edfio
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from streamica_storage.errors import UnreadableRecordingError
from streamica_storage.formats.dispatch import open_recording
from streamica_storage.recording import Annotation
from streamica_storage.recording.concatenation import crop_recording, split_by_source_file

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
VALUES = np.random.default_rng(0).normal(size=(3, 600))


def create_run(start, stop, *, order="abc", rate=10, minute=None, unit="uV"):
    rows = ["abcd".index(name) % 3 for name in order]
    attributes = {"sampling_rate": rate, "units": unit}
    if minute is not None:
        attributes["start_time"] = (NOON + timedelta(minutes=minute)).isoformat()
    labels = {"channel": list(order)}
    return xr.DataArray(VALUES[rows, start:stop], labels, ("channel", "time"), attrs=attributes)


@given(st.integers(0, 599), st.integers(1, 600), st.permutations("abc"))
def test_concatenation_any_interval_reads_as_one_array(start, length, order):
    joined = open_recording(
        [create_run(0, 100), create_run(100, 101, order=order), create_run(101, 600, order=order)]
    )
    stop = min(start + length, 600)

    interval = crop_recording(joined, start, stop)

    np.testing.assert_array_equal(joined.read(start, stop), VALUES[:, start:stop])
    chunks = [part.read(0, part.n_samples) for part in split_by_source_file(interval)]
    np.testing.assert_array_equal(np.hstack(chunks), VALUES[:, start:stop])


@pytest.mark.parametrize(
    ("minutes", "first"), [((60, 0), 300), ((0, 0), 0), ((0.1, 0), 0), ((60, None), 0)]
)
def test_concatenation_orders_by_clock_only_if_consistent(minutes, first):
    joined = open_recording(
        [create_run(0, 300, minute=minutes[0]), create_run(300, 600, minute=minutes[1])]
    )

    assert (joined.read(0, 1)[0, 0], joined.n_samples) == (VALUES[0, first], 600)


def test_concatenation_shifts_annotations_and_clocks():
    late = replace(
        open_recording(create_run(300, 600, minute=5)), annotations=(Annotation(2, 10, "x"),)
    )
    joined = open_recording([create_run(0, 300, minute=0), late])

    interval = crop_recording(joined, 350, 600)

    assert joined.annotations == (Annotation(32, 10, "x"),)
    assert interval.annotations == (Annotation(0, 7, "x"),)
    assert interval.start_time == NOON + timedelta(minutes=5, seconds=5)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"rate": 20}, "20 Hz.*10 Hz"),
        ({"order": "abd"}, "lacks c and adds d"),
        ({"unit": "mV"}, "unit"),
    ],
)
def test_concatenation_of_mismatched_files_is_refused(other, cause):
    with pytest.raises(UnreadableRecordingError, match=cause):
        open_recording([create_run(0, 300), create_run(300, 600, **other)])


def test_concatenation_of_500_shuffled_files_is_ordered(tmp_path, rng):
    paths = [tmp_path / f"{number}.edf" for number in range(500)]
    for number, path in enumerate(paths):
        values = np.full(10, float(number))
        scale = {"physical_range": (-(2**15), 2**15 - 1)}
        signals = [edfio.EdfSignal(values, 10, label=name, **scale) for name in "ab"]
        edfio.Edf(
            signals, recording=edfio.Recording(startdate=(NOON + timedelta(number)).date())
        ).write(path)

    joined = pickle.loads(pickle.dumps(open_recording(list(rng.permutation(paths)))))

    np.testing.assert_array_equal(joined.read(0, 5000)[0], np.arange(500).repeat(10))
    assert [part.name for part in split_by_source_file(joined)] == list(map(str, paths))
    with pytest.raises(UnreadableRecordingError, match="given twice"):
        open_recording([*paths[:2], paths[0]])
