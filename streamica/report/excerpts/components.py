"""Each component's two strongest excerpts and a typical one, with its largest channels."""

from dataclasses import dataclass

import numpy as np

from streamica.decomposition.scalp import get_scaled_topographies
from streamica.ica.arrays import Floats, Integers
from streamica.report.excerpts.signals import ReportSignals

EXCERPT_NAMES = ("Strongest", "Next strongest", "Typical")
STRONGEST_COUNT = 2
TYPICAL_INDEX = 2
CHANNEL_COUNT = 3
BINS_PER_EXCERPT = 16  # Excerpts are ranked by the mean square in one such bin.


@dataclass(frozen=True)
class ComponentExcerpts:
    """Excerpts in the fitted band. One that the recording is too short for has the start −1.

    Attributes
    ----------
    channel_indices : (component, channel), where the component is largest
    starts, powers : (component, excerpt)
    sources : (component, excerpt, point)
    weights : (component, excerpt, channel), the component's topography at that time
    channels : (component, excerpt, channel, point)
    """

    channel_indices: Integers
    starts: Integers
    powers: Floats
    sources: Floats
    weights: Floats
    channels: Floats


class ExcerptFinder:
    """Retains the strongest excerpts of the chunks that it has been given."""

    def __init__(self, signals: ReportSignals) -> None:
        self._signals = signals
        channel_indices = np.argsort(-np.abs(get_scaled_topographies(signals.result)), axis=1)[
            :, :CHANNEL_COUNT
        ]
        shape = (len(channel_indices), len(EXCERPT_NAMES))
        n_points = signals.width // signals.stride
        self.excerpts = ComponentExcerpts(
            channel_indices=channel_indices,
            starts=np.full(shape, -1),
            powers=np.zeros(shape),
            sources=np.zeros((*shape, n_points), np.float32),
            weights=np.zeros((*shape, channel_indices.shape[1]), np.float32),
            channels=np.zeros((*shape, channel_indices.shape[1], n_points), np.float32),
        )

    def add_chunk(self, sources: Floats, start: int) -> None:
        bin_samples = max(self._signals.width // BINS_PER_EXCERPT, 1)
        edges = np.arange(0, sources.shape[1], bin_samples)
        squares = np.fmax(np.square(sources), 0)
        powers = np.add.reduceat(squares, edges, axis=1) / bin_samples
        if start == self._signals.chunks[len(self._signals.chunks) // 2][0]:
            # Gaps have zero power, and are not typical.
            ranks = (len(edges) + np.count_nonzero(powers == 0, axis=1) - 1) // 2
            for component, order in enumerate(powers.argsort(axis=1)):
                centre = edges[order[ranks[component]]]
                self._store_excerpt(component, TYPICAL_INDEX, sources, start, centre)
        for _ in range(STRONGEST_COUNT):
            peak_bins = powers.argmax(axis=1)
            peak_powers = powers.max(axis=1)
            is_stronger = peak_powers > self.excerpts.powers[:, STRONGEST_COUNT - 1]
            for component in np.flatnonzero(is_stronger).tolist():
                first = edges[peak_bins[component]]
                peak = first + squares[component, first : first + bin_samples].argmax()
                rank = self._insert_rank(component, peak_powers[component])
                self._store_excerpt(component, rank, sources, start, peak)
            powers[np.abs(np.arange(len(edges)) - peak_bins[:, None]) < BINS_PER_EXCERPT] = 0

    def _insert_rank(self, component: int, power: float) -> int:
        excerpts = self.excerpts
        rank = int((excerpts.powers[component, :STRONGEST_COUNT] >= power).sum())
        for values in (
            excerpts.starts,
            excerpts.powers,
            excerpts.sources,
            excerpts.weights,
            excerpts.channels,
        ):
            values[component, rank + 1 : STRONGEST_COUNT] = values[
                component, rank : STRONGEST_COUNT - 1
            ]
        excerpts.powers[component, rank] = power
        return rank

    def _store_excerpt(
        self, component: int, rank: int, sources: Floats, start: int, centre: int
    ) -> None:
        """Store an excerpt whose points include the `centre` sample."""
        excerpts = self.excerpts
        stride = self._signals.stride
        n_points = self.excerpts.sources.shape[2]
        decimated = sources[:, centre % stride :: stride]
        first = max(min(centre // stride - n_points // 2, decimated.shape[1] - n_points), 0)
        excerpt = decimated[:, first : first + n_points]
        topographies = self._signals.read_mixing(start + centre)[
            excerpts.channel_indices[component]
        ]
        excerpts.starts[component, rank] = start + centre % stride + first * stride
        excerpts.sources[component, rank] = excerpt[component]
        excerpts.weights[component, rank] = topographies[:, component]
        excerpts.channels[component, rank] = topographies @ excerpt
