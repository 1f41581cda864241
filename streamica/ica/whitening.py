"""Mergeable means and covariances, rank estimation, and PCA whitening."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamica.ica.arrays import Floats
from streamica.ica.errors import DegenerateSignalError
from streamica.ica.kernels.tiled_samples import TiledSamples

# The smallest variances, relative to the largest, that float32 products and samples resolve.
FLOAT32_PRODUCT_RESOLUTION = 3e-5
FLOAT32_SAMPLE_RESOLUTION = 1e-11


@dataclass(frozen=True)
class Moments:
    """The number of samples, their mean, and Σ(x − mean)(x − mean)ᵀ, in float64."""

    n_samples: int
    mean: Floats
    scatter: Floats

    @classmethod
    def from_samples(cls, samples: TiledSamples) -> Self:
        scale = samples.scaling.scale
        return cls(
            samples.n_samples,
            samples.mean,
            samples.segment_scatters.sum(0) * np.outer(scale, scale),
        )

    def __add__(self, other: Self) -> Self:
        """Merge without subtracting large sums from each other (Chan, Golub and LeVeque)."""
        n_samples = self.n_samples + other.n_samples
        weight = other.n_samples / max(n_samples, 1)
        mean_difference = other.mean - self.mean
        between = self.n_samples * weight * np.outer(mean_difference, mean_difference)
        return type(self)(
            n_samples, self.mean + weight * mean_difference, self.scatter + other.scatter + between
        )

    @property
    def covariance(self) -> Floats:
        return self.scatter / max(self.n_samples, 1)


@dataclass(frozen=True)
class Whitening:
    """A transformation to uncorrelated coordinates of unit variance, and its pseudo-inverse.

    Attributes
    ----------
    matrix : (component, channel)
    dewhitening_matrix : (channel, component)
    rank : of the data
    discarded_variance : the fraction of the variance outside the retained principal components
    """

    matrix: Floats
    dewhitening_matrix: Floats
    rank: int
    discarded_variance: float


def compute_whitening(
    covariance: Floats,
    *,
    n_components: int | None = None,
    quantization_steps: Floats | None = None,
    scales: Floats | None = None,
) -> Whitening:
    """Whiten the principal components above the quantization noise, or the strongest of them.

    The rank is estimated from the correlation matrix, so that units have no effect. Components are
    ranked in `scales`, because equal variances would promote the noise of low-amplitude channels.

    Parameters
    ----------
    quantization_steps : the resolution of each channel's format
    scales : one amplitude for each channel, common to its sensor type; by default all equal
    """
    deviations = np.sqrt(np.maximum(covariance.diagonal(), 0))
    gain = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    variances, eigenvectors = np.linalg.eigh(covariance * np.outer(gain, gain))
    # Quantization noise has the variance step²/12. It is capped, so that a channel of few levels is
    # not discarded as noise.
    rounding = (
        0
        if quantization_steps is None
        else np.minimum((quantization_steps * gain) ** 2 / 12, 1e-3) @ eigenvectors**2
    )
    is_above_noise = variances > 3 * rounding + FLOAT32_SAMPLE_RESOLUTION * variances[-1]
    rank = int(is_above_noise.sum())
    if not rank or (n_components or 0) > rank:
        raise DegenerateSignalError(f"the samples span {rank} directions")
    matrix = (eigenvectors[:, is_above_noise] / np.sqrt(variances[is_above_noise])).T * gain
    dewhitening_matrix = (
        deviations[:, None] * eigenvectors[:, is_above_noise] * np.sqrt(variances[is_above_noise])
    )

    weighted = dewhitening_matrix if scales is None else dewhitening_matrix / scales[:, None]
    left, singular_values, right = np.linalg.svd(weighted, full_matrices=False)
    # An eigenvector's sign is arbitrary; fixing it makes results agree between machines.
    signs = np.sign(left[np.abs(left).argmax(0), np.arange(rank)])
    retained = (signs[:, None] * right)[:n_components]
    discarded = float(np.sum(singular_values[len(retained) :] ** 2) / np.sum(singular_values**2))
    return Whitening(retained @ matrix, dewhitening_matrix @ retained.T, rank, discarded)


def needs_float64(covariance: Floats) -> bool:
    """Whether some direction is too weak for a covariance made of float32 products."""
    deviations = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    variances = np.linalg.eigvalsh(covariance / np.outer(deviations, deviations))
    return bool(variances[0] < FLOAT32_PRODUCT_RESOLUTION * variances[-1])
