"""Separation of sparse sources in Gaussian noise, for which maximum likelihood is biased.

Nearly all samples are then pure noise, and the likelihood gains more by making that noise
independent than by separating the events. The events themselves determine the topographies: for any
score g, E[uᵢ g(uⱼ)] − E[uᵢuⱼ] E[g′(uⱼ)] is unaffected by Gaussian noise, and proportional to the
crosstalk of j into i.
"""

import numpy as np

from streamica.ica.arrays import Booleans, Floats
from streamica.ica.kernels.score_grid import GRID_CENTRES, GRID_EDGES, tabulate_scores
from streamica.ica.kernels.tiled_samples import TiledSamples
from streamica.ica.solver.gradient import Gradient

SPARSE_SCORE_TABLE = tabulate_scores((GRID_EDGES * np.abs(GRID_EDGES))[None])
MIN_SPARSE_KURTOSIS = 20.0  # Gaussian events reach this if they fill a seventh of the time.
# Above this correlation of their squares, two components share their events.
MAX_ENERGY_CORRELATION = 0.1
SIGNIFICANT_CROSSTALK_RATIO = 4.0  # Of crosstalk power to its sampling variance.
CORRECTION_ITERATIONS = 4


def find_sparse_components(gradient: Gradient) -> Booleans:
    is_sparse: Booleans = gradient.bin_probabilities @ GRID_CENTRES**4 > MIN_SPARSE_KURTOSIS
    return is_sparse


def has_more_crosstalk(
    samples: TiledSamples, unmixing: Floats, is_sparse: Booleans, other: Floats
) -> bool:
    """Whether the events that `unmixing` isolates have significantly more crosstalk in `other`."""
    power = np.square(other @ np.linalg.inv(unmixing))[:, is_sparse]
    noise = _estimate_crosstalk(samples, unmixing, is_sparse)[1].sum(0)
    return bool(
        np.mean(power.sum(0) / power.max(0) - 1) > SIGNIFICANT_CROSSTALK_RATIO * noise.mean()
    )


def remove_crosstalk(samples: TiledSamples, unmixing: Floats, is_sparse: Booleans) -> Floats:
    for _ in range(CORRECTION_ITERATIONS):
        gains = np.eye(len(unmixing))
        gains[:, is_sparse] += _estimate_crosstalk(samples, unmixing, is_sparse)[0]
        unmixing = samples.normalize_rows(np.linalg.solve(gains, unmixing))
    return unmixing


def have_distinct_events(samples: TiledSamples, unmixing: Floats) -> bool:
    """Whether each component has its own events, unlike a movement artifact that is in all."""
    correlations = np.corrcoef(samples.sample_components(unmixing, 2**15) ** 2) - np.eye(
        len(unmixing)
    )
    return bool(np.median(correlations.max(1)) < MAX_ENERGY_CORRELATION)


def _estimate_crosstalk(
    samples: TiledSamples, unmixing: Floats, is_sparse: Booleans
) -> tuple[Floats, Floats]:
    """Return the gain of each sparse source (column) in each component, and its variance."""
    gradient = Gradient(samples, unmixing, np.repeat(SPARSE_SCORE_TABLE, len(unmixing), axis=0))

    def compute_crosstalk(value: Floats, covariance: Floats) -> Floats:
        crosstalk = covariance - (value - covariance) / (
            gradient.excess_information[:, None] + 1e-12
        )
        np.einsum("...ii->...i", crosstalk)[:] = 0
        return crosstalk.mT[..., is_sparse]

    errors = compute_crosstalk(gradient.errors, gradient.covariance_errors)
    return compute_crosstalk(gradient.value, gradient.covariance), np.sum(errors**2, axis=0) + 1e-20
