"""A bounded sample of equal windows from the usable intervals of a recording."""

from dataclasses import dataclass

import numpy as np

from streamica.decomposition.projection import Decomposition
from streamica.ica.arrays import Integers
from streamica.ica.sampling import sample_windows
from streamica.preprocess.intervals import ExclusionReason, Intervals
from streamica_storage.recording import Samples
from streamica_storage.results.result import Result

WINDOW_COUNT = 16
MAX_CANDIDATE_WINDOWS = 4096  # For importance sampling.
WINDOW_SECONDS = 10.0
MAX_IGNORED_GAP_SECONDS = 0.25
WINDOW_SAMPLES_WITHOUT_RATE = 2048
MAX_TOTAL_SAMPLES = 160_000
MAX_TOTAL_ELEMENTS = 2**25


@dataclass(frozen=True)
class SourceWindows:
    """`sources` is (component, window, time).

    Attributes
    ----------
    starts : each window's first sample
    weights : in proportion to the time that each window stands for
    """

    starts: Integers
    sources: Samples
    weights: Samples

    @property
    def width(self) -> int:
        return int(self.sources.shape[2])


def sample_uniformly(decomposition: Decomposition) -> SourceWindows:
    """Read evenly spaced windows."""
    result = decomposition.result
    budget = _get_sample_budget(result)
    width = (
        round(WINDOW_SECONDS * result.sampling_rate)
        if result.sampling_rate
        else WINDOW_SAMPLES_WITHOUT_RATE
    )
    width = min(max(width, 256), budget // 4)
    starts, width = fit_windows(
        _find_usable_intervals(result), width=width, total=min(WINDOW_COUNT * width, budget)
    )
    return _read_windows(decomposition, starts, width, np.ones(len(starts)))


def sample_by_importance(decomposition: Decomposition, uniform: SourceWindows) -> SourceWindows:
    """Read windows that include rare events, such as a night's few blinks.

    The higher any component's power in a time bin, the more windows are drawn there, and the lower
    their weights.
    """
    result = decomposition.result
    width = uniform.width
    usable = _find_usable_intervals(result)
    candidates = sample_windows(
        usable.starts, usable.stops, width=width, max_count=MAX_CANDIDATE_WINDOWS
    )
    count = min(2 * len(uniform.starts), _get_sample_budget(result) // width)
    if len(candidates) <= 1.25 * len(uniform.starts) or not result.sizes.get("stretch"):
        return uniform
    power = np.nan_to_num(result.power)
    peak_power = np.maximum(power / (power.mean(1, keepdims=True) + 1e-30), 1).max(0)
    importance = peak_power[
        np.searchsorted(result.stretch_start, candidates + width // 2, "right") - 1
    ]
    quantiles = (np.arange(count) + 0.5) / count * importance.sum()
    selected, multiplicities = np.unique(
        np.searchsorted(importance.cumsum(), quantiles), return_counts=True
    )
    return _read_windows(
        decomposition, candidates[selected], width, multiplicities / importance[selected]
    )


def _get_sample_budget(result: Result) -> int:
    return min(MAX_TOTAL_SAMPLES, MAX_TOTAL_ELEMENTS // result.sizes["channel"])


def _read_windows(
    decomposition: Decomposition, starts: Integers, width: int, weights: Samples
) -> SourceWindows:
    sources = np.empty((decomposition.result.sizes["component"], len(starts), width), np.float32)
    for index, start in enumerate(starts.tolist()):
        sources[:, index] = decomposition.read_sources(start, start + width)
    sources[~np.isfinite(sources)] = 0
    return SourceWindows(starts, sources, weights)


def fit_windows(intervals: Intervals, *, width: int, total: int) -> tuple[Integers, int]:
    """Return the starts and the width of evenly spaced windows of about `total` samples in all.

    If the intervals are too short for windows of `width`, narrower ones cover at least half as
    much.
    """
    lengths = intervals.lengths
    width = min(width, int(lengths.max()))
    while (lengths // width).sum() * width < min(total, int(lengths.sum())) / 2:
        width = width * 3 // 4
    max_count = min(max(total // width, 1), 4 * WINDOW_COUNT)
    starts = sample_windows(intervals.starts, intervals.stops, width=width, max_count=max_count)
    return starts, width


def _find_usable_intervals(result: Result) -> Intervals:
    """Return the intervals that were fitted, split at file boundaries. If none was, return all.

    Short gaps are ignored, since they would leave some recordings without a full window.
    """
    excluded = Intervals.from_result(result)
    max_gap_samples = MAX_IGNORED_GAP_SECONDS * (result.sampling_rate or 0)
    is_short_gap = (excluded.reasons == ExclusionReason.GAP) & (excluded.lengths < max_gap_samples)
    n_samples = int(result.file_stop[-1])
    usable = excluded[~is_short_gap].compute_complement(n_samples, result.file_start)
    return usable or excluded[:0].compute_complement(n_samples, result.file_start)
