"""Subtraction of whole components from the unfiltered channels, as in MNE."""

from dataclasses import dataclass

import numpy as np

from streamica.decomposition.projection import Decomposition
from streamica_storage.recording import Samples


@dataclass(frozen=True)
class FullBandCleaner:
    """Reads a recording without some components or, if `keep`, with those alone."""

    decomposition: Decomposition
    components: tuple[int, ...]
    keep: bool

    def read(self, start: int, stop: int) -> Samples:
        decomposition = self.decomposition
        components = list(self.components)
        signal = decomposition.read_signal(start, stop, full_band=True)
        projection = decomposition.back_project_with_gaps(
            decomposition.unmix(signal, start, components), components, start
        )
        removed = signal - projection if self.keep else projection
        # Where the components are unknown, a channel that has a value keeps it.
        removed[~np.isfinite(removed)] = 0
        cleaned = decomposition.recording.read(start, stop).copy()
        cleaned[list(decomposition.channel_indices)] -= removed
        return cleaned
