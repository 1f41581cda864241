"""The state that passes from block to block, and the stored fits of the blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from streamica.ica.arrays import Booleans, Floats, Integers
from streamica.ica.density.scores import Scores
from streamica.ica.geometry import compute_relative_update


@dataclass(frozen=True)
class ScaleNormalizer:
    """Fixes each component's scale by the norm of its topography, which does not drift.

    Attributes
    ----------
    to_scaled_channels : from whitened coordinates to the channels, each divided by its scale
    channel_scales : each channel's typical amplitude
    """

    to_scaled_channels: Floats
    channel_scales: Floats
    topography_norms: Floats

    @property
    def dewhitening_matrix(self) -> Floats:
        return self.channel_scales[:, None] * self.to_scaled_channels

    def normalize_unmixing(self, unmixing: Floats) -> Floats:
        norms = np.linalg.norm(self.to_scaled_channels @ np.linalg.inv(unmixing), axis=-2)
        scaled: Floats = unmixing * (norms / self.topography_norms)[..., None]
        return scaled


@dataclass(frozen=True)
class WarmStart:
    """The reference unmixing matrix and the scores from which the next block starts."""

    unmixing: Floats
    scores: Scores
    normalizer: ScaleNormalizer

    @classmethod
    def from_unmixing(
        cls, unmixing: Floats, scores: Scores, dewhitening_matrix: Floats, scales: Floats
    ) -> Self:
        """Measure topographies in each channel's own scale, so that no channel dominates their
        norms.
        """
        to_scaled_channels = dewhitening_matrix / scales[:, None]
        norms = np.linalg.norm(to_scaled_channels @ np.linalg.inv(unmixing), axis=0)
        return cls(unmixing, scores, ScaleNormalizer(to_scaled_channels, scales, norms))


@dataclass(frozen=True)
class BlockFits:
    """The fits of consecutive blocks. The first axis of each array is the block.

    Attributes
    ----------
    references : the reference unmixing matrix after the block
    updates : the block's own matrix is ``apply_relative_update(reference, update)``
    variances : the theoretical variances of the updates; infinite for a block without a fit
    covariances : of the whitened samples
    excess_information, effective_sizes : each component's κ − 1, and its effective number of
        independent samples
    is_significant : whether the block differs significantly from the reference before it
    """

    references: Floats
    updates: Floats
    variances: Floats
    covariances: Floats
    excess_information: Floats
    effective_sizes: Floats
    is_significant: Booleans
    n_iter: Integers
    converged: Booleans

    @classmethod
    def concatenate(cls, fits: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(fit, name) for fit in fits]) for name in names))

    @classmethod
    def create_unfitted(cls, warm_start: WarmStart) -> Self:
        """Return the entry of a block without a fit, which is interpolated from its neighbours."""
        pairs = np.zeros((1, *warm_start.unmixing.shape), np.float32)
        rows = np.zeros(pairs.shape[:2])
        false = np.zeros(1, bool)
        return cls(
            warm_start.unmixing[None],
            pairs,
            pairs + np.inf,
            pairs,
            rows,
            rows,
            false,
            false.astype(int),
            ~false,
        )

    def __len__(self) -> int:
        return len(self.references)

    def __getitem__(self, blocks: slice | Integers | Booleans) -> Self:
        return type(self)(*(getattr(self, field.name)[blocks] for field in fields(self)))

    @property
    def is_fitted(self) -> Booleans:
        return self.effective_sizes[:, 0] > 0

    def accumulate_updates(self) -> tuple[Floats, Floats]:
        """Return the paths of the references and of the blocks, as cumulative sums of relative
        updates.

        Only adjacent blocks are compared, so the total change may be arbitrarily large.
        """
        steps = np.zeros_like(self.references)
        changes = np.flatnonzero((self.references[1:] != self.references[:-1]).any((1, 2)))
        steps[changes + 1] = compute_relative_update(
            self.references[changes + 1], self.references[changes]
        )
        reference_path = np.cumsum(steps, axis=0)
        return reference_path, reference_path + self.updates

    def reorder_components(
        self, order: Integers, signs: Floats, normalizer: ScaleNormalizer
    ) -> Self:
        """Return the fits of the components ``signs * u[order]``, with normalized scales."""
        if (order == np.arange(len(order))).all() and (signs > 0).all():
            return self
        unscaled = signs[:, None] * self.references[:, order]
        references = normalizer.normalize_unmixing(unscaled)
        gains = signs * np.linalg.norm(references, axis=-1) / np.linalg.norm(unscaled, axis=-1)
        ratios = gains[:, :, None] / gains[:, None, :]
        pairs = np.s_[:, order[:, None], order]
        return replace(
            self,
            references=references,
            updates=self.updates[pairs] * ratios,
            variances=self.variances[pairs] * ratios**2,
            excess_information=self.excess_information[:, order],
            effective_sizes=self.effective_sizes[:, order],
        )
