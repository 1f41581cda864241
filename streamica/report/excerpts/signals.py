"""The signals that are available to a report, and the chunks of them that it reads."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamica.decomposition.input_identity import reopen_input
from streamica.decomposition.projection import Decomposition
from streamica.errors import PipelineError
from streamica.ica.arrays import Floats, Integers
from streamica.ica.sampling import sample_indices
from streamica.preprocess.intervals import ExclusionReason, Intervals
from streamica_storage.errors import StorageError
from streamica_storage.recording import choose_chunk_length
from streamica_storage.results.result import Result

MAX_CHUNKS = 64
MIN_UNIFORM_CHUNKS = 12
MAX_TRANSIENTS = 8
EXCERPT_SECONDS = 4.0
# Points of one excerpt, and of one excerpt of every component. These bound the page's size.
MAX_POINTS = 1000
MIN_POINTS = 400
MAX_TOTAL_POINTS = 2**16


@dataclass(frozen=True)
class ReportSignals:
    """A result with its recording, if that is available, or else with its stored sources."""

    result: Result
    decomposition: Decomposition | None

    @property
    def n_samples(self) -> int:
        return int(self.result.metadata.n_samples)

    @cached_property
    def _n_points(self) -> int:
        points = MAX_TOTAL_POINTS // self.result.sizes["component"]
        return min(max(points, MIN_POINTS), MAX_POINTS)

    @cached_property
    def stride(self) -> int:
        """The decimation factor. Unlike extremes, decimated samples can be subtracted."""
        n_samples = min(
            EXCERPT_SECONDS * (self.result.sampling_rate or 0),
            self.n_samples,
            self._chunk_samples / 2,
        )
        return max(round(n_samples / self._n_points), 1)

    @cached_property
    def width(self) -> int:
        """The length of an excerpt in samples."""
        return min(self._n_points * self.stride, self.n_samples)

    @cached_property
    def chunks(self) -> list[tuple[int, int]]:
        """All of a short recording; else uniform chunks and those where components peak."""
        count = max(self.n_samples // self._chunk_samples, 1)
        candidates = sample_indices(count, MIN_UNIFORM_CHUNKS).tolist()
        for start, stop in self._find_peak_intervals():
            candidates += range(
                start // self._chunk_samples, (stop - 1) // self._chunk_samples + 1
            )[:MAX_CHUNKS]
        candidates += sample_indices(count, MAX_CHUNKS).tolist()
        selected = sorted(
            list(dict.fromkeys(min(index, count - 1) for index in candidates))[:MAX_CHUNKS]
        )
        return [
            (
                index * self._chunk_samples,
                (index + 1) * self._chunk_samples if index + 1 < count else self.n_samples,
            )
            for index in selected
        ]

    @property
    def searched_fraction(self) -> float:
        """The fraction of the recording that the chunks hold."""
        return sum(stop - start for start, stop in self.chunks) / self.n_samples

    def read_sources(self, start: int, stop: int) -> Floats:
        if self.decomposition:
            return self.decomposition.read_sources(start, stop)
        return self.result.read("sources", (slice(None), slice(start, stop)))

    def read_mixing(self, sample: int) -> Floats:
        """Return the mixing matrix of the block that holds a sample."""
        block = int(self.result.block_start.searchsorted(sample, "right")) - 1
        if block not in self._mixing_cache:
            if len(self._mixing_cache) > 16:
                self._mixing_cache.clear()
            self._mixing_cache[block] = self.result.read("mixing", block).astype(np.float32)
        return self._mixing_cache[block]

    @cached_property
    def _mixing_cache(self) -> dict[int, Floats]:
        return {}

    @cached_property
    def _chunk_samples(self) -> int:
        return choose_chunk_length(self.result.sizes["channel"])

    def _find_peak_intervals(self) -> Integers:
        """Return the longest transients, and each component's time bin of highest power."""
        result = self.result
        transients = Intervals.from_result(result).select_reasons(ExclusionReason.TRANSIENT)
        longest = transients[np.argsort(-transients.lengths)[:MAX_TRANSIENTS]]
        power = np.nan_to_num(result.power)
        edges = np.r_[result.stretch_start, self.n_samples]
        peak_bins = power.argmax(axis=1)[np.argsort(-power.max(axis=1))]
        return np.vstack(
            [longest.bounds, np.column_stack([edges[peak_bins], edges[peak_bins + 1]])]
        )


@contextmanager
def open_signals(result: Result, recording: Any = None) -> Iterator[ReportSignals | None]:
    """Yield None for a result without sources whose recording has moved or changed."""
    with ExitStack() as stack:
        try:
            decomposition = Decomposition(
                result, stack.enter_context(reopen_input(result, recording))
            )
        except StorageError, PipelineError, OSError:
            if recording is not None:
                raise
            decomposition = None
        yield ReportSignals(result, decomposition) if decomposition or "sources" in result else None
