"""Interpolation of missing channels by ridge regression on the observed channels.

Given a channel covariance C, the weights are C[missing, observed] (C[observed, observed] + λD)⁻¹,
where D is the diagonal of C. C is either estimated from the recording, or is the spherical spline
kernel of the electrode positions. Without the ridge λ, two bridged electrodes make C nearly
singular, and their difference of about 1 µV is amplified to millivolts.

λ is chosen by leave-one-channel-out cross-validation on the samples that are to be interpolated:
each observed channel is predicted from the other observed channels. So λ rises wherever those
samples depart from C, and stays negligible where a channel is an exact combination of others.
"""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import scipy
from numpy.polynomial.legendre import legval

from streamica.ica.arrays import Booleans, Floats
from streamica.ica.sampling import sample_windows

# Stored with a result. Version 1 (releases up to 0.2.0) had no ridge.
INTERPOLATION_VERSION = 2

# From the rounding error of float32 to the channel's own variance, in steps of half a decade.
RIDGE_CANDIDATES = 10.0 ** np.arange(-7, 0.5, 0.5)

# Large enough that the weights sum to 1 within 0.1%, relative to a channel's variance.
COMMON_MODE_VARIANCE = 1e3
AVERAGE_REFERENCE_FALSE_POSITIVE_RATE = 1e-3

VALIDATION_WINDOW_COUNT = 8
VALIDATION_WINDOW_SAMPLES = 512

# Perrin et al. 1989. The series has converged to 1e-10 after 50 terms.
SPLINE_STIFFNESS = 4
SPLINE_TERM_COUNT = 50

logger = logging.getLogger(__name__)


def fit_interpolation_weights(
    covariance: Floats,
    is_missing: Booleans,
    validation_samples: Floats,
    *,
    common_mode: Booleans | None = None,
) -> Floats:
    """Return the weights that predict the missing channels from all channels.

    Parameters
    ----------
    covariance : (n_channels, n_channels)
    is_missing : (n_channels,)
    validation_samples : (n_channels, n_samples), zero-mean
        The rows of missing channels, and samples that are not finite, are ignored.
    common_mode : (n_channels,)
        Channels that share an arbitrary reference, which the prediction must pass unchanged.

    Returns
    -------
    (n_missing, n_channels), zero in the columns of the missing channels
    """
    weights = np.zeros((np.count_nonzero(is_missing), len(is_missing)))
    scales = np.sqrt(covariance.diagonal())
    is_observed = ~is_missing & (scales > 0)
    if not is_observed.any():
        return weights
    scales = np.where(scales > 0, scales, 1)
    correlation = covariance / np.outer(scales, scales)
    if common_mode is not None and common_mode.any():
        direction = common_mode * np.median(scales[common_mode]) / scales
        correlation += COMMON_MODE_VARIANCE * np.outer(direction, direction)

    eigenvalues, eigenvectors = np.linalg.eigh(correlation[np.ix_(is_observed, is_observed)])
    eigenvalues = eigenvalues.clip(0)
    samples = validation_samples[is_observed] / scales[is_observed, None]
    ridge = _cross_validate_ridge(eigenvalues, eigenvectors, samples)
    logger.debug("Interpolating channels %s with ridge=%.0e", np.flatnonzero(is_missing), ridge)

    precision = (eigenvectors / (eigenvalues + ridge)) @ eigenvectors.T
    standardized_weights = correlation[np.ix_(is_missing, is_observed)] @ precision
    weights[:, is_observed] = scales[is_missing, None] * standardized_weights / scales[is_observed]
    return weights


def _cross_validate_ridge(eigenvalues: Floats, eigenvectors: Floats, samples: Floats) -> float:
    """Return the ridge with the highest leave-one-channel-out predictive density.

    With the precision matrix P, channel i's residual is (Px)ᵢ / Pᵢᵢ and its predicted variance is
    1 / Pᵢᵢ. A common scale of those variances is profiled out.
    """
    samples = samples[:, np.isfinite(samples).all(axis=0)]
    if not samples.any():
        return float(RIDGE_CANDIDATES[-1])
    scatter = eigenvectors.T @ (samples @ samples.T) @ eigenvectors
    losses = []
    for ridge in RIDGE_CANDIDATES:
        scaled_eigenvectors = eigenvectors / (eigenvalues + ridge)
        precision_diagonal = np.vecdot(scaled_eigenvectors, eigenvectors)
        residual_power = np.vecdot(scaled_eigenvectors @ scatter, scaled_eigenvectors)
        scale = np.mean(np.abs(residual_power) / precision_diagonal)
        losses.append(np.log(scale) - np.mean(np.log(precision_diagonal)))
    # Rounding makes the choice deterministic where the ridge has no effect.
    return float(RIDGE_CANDIDATES[np.argmin(np.round(losses, 9))])


def read_validation_samples(read: Callable[[int, int], Floats], start: int, stop: int) -> Floats:
    """Return a bounded number of windows of an interval, each without its mean."""
    width = min(VALIDATION_WINDOW_SAMPLES, stop - start)
    n_available = (stop - start) // width
    if stop - start <= VALIDATION_WINDOW_COUNT * width:
        windows = np.array_split(read(start, stop), n_available, axis=1)
    else:
        starts = sample_windows(start, stop, width=width, max_count=VALIDATION_WINDOW_COUNT)
        windows = [read(first, first + width) for first in starts.tolist()]
    return np.hstack([remove_mean(window) for window in windows])


def remove_mean(samples: Floats) -> Floats:
    """Subtract each channel's mean over its finite samples."""
    is_finite = np.isfinite(samples)
    sums = samples.sum(axis=1, where=is_finite, keepdims=True, dtype=np.float64)
    return np.asarray(samples - sums / np.maximum(is_finite.sum(axis=1, keepdims=True), 1))


def find_average_referenced(covariance: Floats, channel_types: Sequence[str]) -> Booleans:
    """Mark the channels if they are in an average reference, else none.

    In that reference the other channels sum to the missing one, its artifact included. For n
    channels of random polarity, Var(Σx) / ΣVar(x) is distributed as χ²(n) / n.
    """
    is_eeg = np.asarray(channel_types) == "eeg"
    group = is_eeg if is_eeg.any() else ~is_eeg
    block = covariance[np.ix_(group, group)]
    quantile = scipy.special.chdtri(len(block), 1 - AVERAGE_REFERENCE_FALSE_POSITIVE_RATE)
    return np.asarray(group & (block.sum() < quantile / len(block) * np.trace(block)))


def compute_spline_kernel(positions: Floats) -> Floats:
    """Return the spherical spline's kernel between (n_electrodes, 3) positions."""
    design = np.column_stack([2 * positions, np.ones(len(positions))])
    sphere_centre = np.linalg.lstsq(design, np.sum(positions**2, axis=1))[0][:3]
    directions = positions - sphere_centre
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    degrees = np.arange(1.0, SPLINE_TERM_COUNT + 1)
    coefficients = (2 * degrees + 1) / (degrees * (degrees + 1)) ** SPLINE_STIFFNESS / (4 * np.pi)
    return np.asarray(legval(directions @ directions.T, np.append(0, coefficients)))


def fit_weights_from_mixing(
    mixing: Floats, is_missing: Booleans, validation_samples: Floats, channel_types: Sequence[str]
) -> Floats:
    """Fit the weights for the covariance of uncorrelated components with unit variance."""
    covariance = mixing @ mixing.T
    common_mode = find_average_referenced(covariance, channel_types)
    return fit_interpolation_weights(
        covariance, is_missing, validation_samples, common_mode=common_mode
    )
