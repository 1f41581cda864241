"""Interval algebra and window sampling, against Boolean masks."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamica.ica.sampling import sample_windows
from streamica.preprocess.intervals import ExclusionReason, Intervals

N_SAMPLES = 60
sample_index = st.integers(0, N_SAMPLES)
bounds = st.tuples(sample_index, sample_index).map(sorted)
interval_sets = st.lists(bounds, max_size=6).map(Intervals.from_bounds)


def create_mask(intervals):
    mask = np.zeros(N_SAMPLES, bool)
    for start, stop, _ in intervals:
        mask[start:stop] = True
    return mask


@given(interval_sets)
def test_compute_union_covers_the_same_samples_once(intervals):
    coverage = intervals.compute_union().count_coverage(N_SAMPLES)

    np.testing.assert_array_equal(coverage, create_mask(intervals))


@given(interval_sets, sample_index)
def test_compute_complement_covers_the_other_samples_and_splits(intervals, split_point):
    complement = intervals.compute_complement(N_SAMPLES, [split_point])

    np.testing.assert_array_equal(complement.count_coverage(N_SAMPLES), ~create_mask(intervals))
    assert not any(start < split_point < stop for start, stop, _ in complement)


@given(interval_sets, bounds)
def test_crop_equals_slice_of_the_mask(intervals, window):
    start, stop = window

    coverage = intervals.crop(start, stop).count_coverage(stop - start)

    np.testing.assert_array_equal(coverage > 0, create_mask(intervals)[start:stop])


@given(interval_sets)
def test_from_mask_inverts_coverage(intervals):
    mask = create_mask(intervals)

    np.testing.assert_array_equal(create_mask(Intervals.from_mask(mask)), mask)


def test_merge_adjacent_joins_only_same_reason_and_channel():
    dead = Intervals.from_bounds([[5, 9], [0, 5], [9, 12]], ExclusionReason.DEAD_CHANNEL, [1, 1, 2])
    bad = Intervals.from_bounds([12, 20], ExclusionReason.BAD_CHANNEL, 2)

    merged = Intervals.concatenate([bad, dead]).merge_adjacent()

    assert list(merged) == [(0, 9, 1), (9, 12, 2), (12, 20, 2)]


@given(interval_sets, st.integers(1, 9), st.integers(1, 20))
def test_sample_windows_are_disjoint_and_inside_the_intervals(intervals, width, max_count):
    union = intervals.compute_union()

    starts = sample_windows(union.starts, union.stops, width=width, max_count=max_count)

    windows = Intervals.from_bounds(np.column_stack([starts, starts + width]))
    assert len(windows) == min(max_count, (union.lengths // width).sum())
    assert (windows.count_coverage(N_SAMPLES) <= create_mask(union)).all()
