"""A noise floor, which turns a silent source into a weak Gaussian one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamica.ica.arrays import Floats
from streamica.ica.kernels.tiled_samples import TiledSamples, Tiles

# The noise's variance, relative to the whitened samples' mean variance.
NOISE_FLOOR_FRACTION = 1e-4


def regularize_covariances(covariances: Floats) -> Floats:
    """Add the noise floor to covariances."""
    n_components = covariances.shape[-1]
    mean_variance = np.einsum("...ii", covariances)[..., None, None] / n_components
    noisy: Floats = covariances + (NOISE_FLOOR_FRACTION * mean_variance + 1e-30) * np.eye(
        n_components
    )
    return noisy


def add_noise_floor(samples: TiledSamples) -> TiledSamples:
    """Add white noise to whitened samples, unless every direction is above the floor already."""
    covariance = samples.covariance
    floor = NOISE_FLOOR_FRACTION * covariance.diagonal().mean()
    try:
        np.linalg.cholesky(covariance - floor * np.eye(len(covariance)))
    except np.linalg.LinAlgError:
        noisy = _NoisyTileGroups(
            samples.tile_groups, np.sqrt(floor) * np.linalg.pinv(samples.projection)
        )
        tile_groups = list(noisy) if isinstance(samples.tile_groups, list) else noisy
        return replace(
            TiledSamples.from_tile_groups(tile_groups, samples.scaling, precise=True),
            projection=samples.projection,
        )
    return samples


@dataclass(frozen=True)
class _NoisyTileGroups(Sequence[Tiles]):
    """Tile groups with added noise, which is identical at each access."""

    tile_groups: Sequence[Tiles]
    dewhitening_matrix: Floats

    def __len__(self) -> int:
        return len(self.tile_groups)

    def __getitem__(self, index: Any) -> Any:
        tiles = self.tile_groups[index]
        count, _, width = tiles.values.shape
        shape = count, self.dewhitening_matrix.shape[1], width
        white = np.random.default_rng(index).standard_normal(shape, np.float32)
        white *= np.arange(width) < tiles.lengths[:, None, None]
        noise = self.dewhitening_matrix.astype(np.float32) @ white
        return replace(tiles, values=tiles.values + noise, sums=tiles.sums + noise.sum(2))
