"""Marks, and how they interact with labels and refits."""

import numpy as np
import pytest

import streamica
from streamica.errors import InvalidOptionError


def find_labelled(result, label):
    return tuple(np.flatnonzero(streamica.open(result).label == label).tolist())


def list_dropped(result, selector):
    output = result.with_name("out.zarr")
    return streamica.clean(result, output, drop=selector, stop=100, overwrite=True).components


def test_mark_repeated_calls_accumulate_and_latest_wins(result_copy):
    streamica.mark(result_copy, drop="0,7", keep=3)
    streamica.mark(result_copy, drop=3, keep=7)

    marks = streamica.mark(result_copy)

    assert (marks.drop, marks.keep) == ((0, 3), (7,))
    assert list_dropped(result_copy, "marked") == (0, 3)
    assert streamica.to_mne(result_copy).exclude == [0, 3]


def test_clean_mark_overrules_label_and_index_overrules_both(result_copy):
    first, second = find_labelled(result_copy, "eog")

    marks = streamica.mark(result_copy, drop="eog", keep=second)

    assert marks.drop == list_dropped(result_copy, "eog") == (first,)
    assert list_dropped(result_copy, ["eog", second]) == (first, second)


def test_mark_clear_leaves_an_empty_review(result_copy):
    streamica.mark(result_copy, drop=0)

    streamica.mark(result_copy, clear=True)

    assert list_dropped(result_copy, "marked") == ()


@pytest.mark.parametrize("options", [{"drop": 12}, {"drop": 1, "keep": 1}, {"keep": "cortex"}])
def test_mark_invalid_selector_changes_nothing(options, result_copy):
    before = streamica.mark(result_copy, drop=0)

    with pytest.raises(InvalidOptionError):
        streamica.mark(result_copy, **options)

    assert streamica.mark(result_copy) == before


def test_marks_after_refit_are_stale_and_not_applied(result_copy, eeg_file):
    streamica.mark(result_copy, drop=5, keep="eog")

    streamica.separate(eeg_file, result_copy, block="all", overwrite=True)

    marks = streamica.mark(result_copy)
    assert (marks.stale, marks.drop) == (True, (5,))
    assert streamica.to_mne(result_copy).exclude == []
    assert list_dropped(result_copy, "eog") == find_labelled(result_copy, "eog")
    with pytest.raises(InvalidOptionError, match="out of date"):
        list_dropped(result_copy, "marked")
    assert streamica.mark(result_copy, drop=1).drop == (1,)
