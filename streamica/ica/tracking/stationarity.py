"""A stationarity test across the smoothing windows of a long recording, by analysis of variance."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from streamica.ica.arrays import Floats
from streamica.ica.geometry import apply_relative_update, compute_relative_update
from streamica.ica.tracking.significance import is_significant
from streamica.ica.tracking.state import BlockFits, ScaleNormalizer
from streamica.ica.tracking.temporal_smoothing import compute_relative_activity


@dataclass(frozen=True)
class AdditiveRecord:
    """A record that is added field by field."""

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(getattr(self, field.name) + getattr(other, field.name) for field in fields(self))
        )


@dataclass(frozen=True)
class AnovaSums(AdditiveRecord):
    """The sums for an analysis of variance of the blocks' relative updates from one reference.

    Attributes
    ----------
    weights, sums : of each matrix element
    total, explained : each column's sum of squares, and the part that the window means explain
    """

    weights: Floats
    sums: Floats
    total: Floats
    explained: Floats
    n_blocks: int
    n_windows: int
    n_drifting_windows: int

    @classmethod
    def from_window(cls, window: BlockFits, reference: Floats, *, is_drifting: bool) -> Self:
        n_components = len(reference)
        fits = window[window.is_fitted]
        weights = values = np.zeros((1, n_components, n_components))
        if len(fits) and not is_drifting:
            weights = (
                (1 - np.eye(n_components))
                * compute_relative_activity(fits)[:, None]
                / fits.variances
            )
            values = (
                compute_relative_update(fits.references[0], reference)
                + fits.accumulate_updates()[1]
            )
        weight = weights.sum(0) + 1e-30
        sums = np.sum(weights * values, axis=0)
        squares = np.sum(weights * values**2, axis=(0, 1)), np.sum(sums**2 / weight, axis=0)
        return cls(weight, sums, *squares, len(fits), int(len(fits) > 0), int(is_drifting))

    def estimate_constant_unmixing(
        self, reference: Floats, normalizer: ScaleNormalizer
    ) -> Floats | None:
        """Return one matrix for all blocks, unless a topography changes in or between windows."""
        n_components = len(reference)
        degrees_of_freedom = (self.n_windows - 1, self.n_blocks - self.n_windows)
        if self.n_drifting_windows or min(degrees_of_freedom) < 1:
            return None
        between = (
            self.explained - np.sum(self.sums**2 / self.weights, axis=0)
        ) / degrees_of_freedom[0]
        within = (self.total - self.explained) / degrees_of_freedom[1] + 1e-30
        if is_significant(between / within, degrees_of_freedom, n_tests=n_components).any():
            return None
        return normalizer.normalize_unmixing(
            apply_relative_update(reference, self.sums / self.weights)
        )
