"""Temporal smoothing of the blocks' unmixing matrices: constant, unless a topography drifts.

A column of the relative updates holds the change of one component's topography. It is constant,
unless a smoothing spline predicts held-out blocks significantly better. A change in only one or two
blocks is an event, and is never tracked.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamica.ica.arrays import Booleans, Floats
from streamica.ica.geometry import apply_relative_update
from streamica.ica.tracking.kalman import compute_evidence, smooth_series
from streamica.ica.tracking.significance import is_significant
from streamica.ica.tracking.state import BlockFits, ScaleNormalizer

MAX_VALIDATION_ROWS = 24  # The rows of each column on which its trend is tested.
CROSS_VALIDATION_FOLDS = 12
HOLDOUT_RADIUS_BLOCKS = 3  # The neighbours on either side that are held out with a block.


@dataclass(frozen=True)
class SmoothedUnmixing:
    """Each block's matrix, and the fraction of a block's own noise variance that remains in each
    row.
    """

    unmixing: Floats
    noise_fraction: Floats


def choose_smoothing_window(n_components: int) -> int:
    """Return the number of blocks that are smoothed together, within a fixed memory budget."""
    return int(np.clip(2**19 // n_components**2, 6, 192))


def smooth_unmixing_matrices(
    fits: BlockFits,
    normalizer: ScaleNormalizer,
    requested: slice = slice(None),
    *,
    is_drifting: bool = False,
) -> SmoothedUnmixing:
    """Smooth consecutive blocks without a change point, and return the `requested` ones.

    Parameters
    ----------
    is_drifting : whether drift is known already, so that trends need no significance test
    """
    n_components = fits.references.shape[1]
    is_fitted = fits.is_fitted
    if not is_fitted.any() or n_components == 1:
        return SmoothedUnmixing(
            fits.references[requested], np.ones_like(fits.effective_sizes[requested])
        )
    nearest = np.abs(np.flatnonzero(is_fitted) - np.arange(len(fits))[:, None]).argmin(1)
    fits = replace(fits, references=fits.references[is_fitted][nearest])
    (reference_path, path) = fits.accumulate_updates()
    off_diagonal = ~np.eye(n_components, dtype=bool)
    median_variance = float(
        np.median(fits.variances[is_fitted][:: max(is_fitted.sum() // 8, 1), off_diagonal])
    )
    values = path / np.sqrt(median_variance)
    variances = fits.variances.astype(np.float64) / median_variance
    prior = _select_process_noise(values, variances, is_fitted, is_drifting=is_drifting)
    variances /= np.where(prior.any(0), 1, compute_relative_activity(fits))[:, None]
    if prior.any():
        levels, leverage = _fit_trend(values, variances, is_fitted, prior)
        blocks = np.arange(len(fits))[requested]
    else:
        leverage = 1 / variances / np.sum(1 / variances, axis=0)
        levels = np.broadcast_to(np.sum(leverage * values, axis=0), values.shape)
        blocks = (
            np.square(levels * np.sqrt(median_variance) - reference_path)
            .sum((1, 2))
            .argmin(keepdims=True)
        )
    trend = off_diagonal * (levels[blocks] * np.sqrt(median_variance) - reference_path[blocks])
    unmixing = normalizer.normalize_unmixing(apply_relative_update(fits.references[blocks], trend))
    fraction = np.mean(leverage[requested], axis=2, where=off_diagonal)
    return SmoothedUnmixing(
        np.broadcast_to(unmixing, (len(fraction), n_components, n_components)), fraction
    )


def compute_relative_activity(fits: BlockFits) -> Floats:
    """Return each (block, component) variance over the component's mean variance, at most 1.

    While a source is inactive, its component holds background. That must not determine a constant
    topography, or the other components would not reject a rare, large event.
    """
    variances = (
        np.einsum("bij,bij->bi", fits.references @ fits.covariances, fits.references) + 1e-30
    )
    fractions: Floats = np.minimum(variances / variances[fits.is_fitted].mean(0), 1)
    return fractions


def _select_process_noise(
    values: Floats, variances: Floats, is_fitted: Booleans, *, is_drifting: bool
) -> Floats:
    """Return the Kalman smoother's prior for each column. Zero keeps a column constant."""
    n_blocks, n_components = values.shape[:2]
    if (n_fitted := int(is_fitted.sum())) < 3:
        return np.zeros((3, n_components))
    rows = (
        np.arange(n_components)
        + np.unique(np.linspace(1, n_components - 1, MAX_VALIDATION_ROWS).astype(int))[:, None]
    ) % n_components
    series, series_variances = (
        np.ascontiguousarray(array[:, rows, np.arange(n_components)].reshape(n_blocks, -1))
        for array in (values, variances)
    )
    prior = _maximize_evidence(series, series_variances, n_components, n_fitted)
    if is_drifting or not prior.any():
        return prior
    constant_errors, spline_errors = (
        _cross_validate(series, series_variances, is_fitted, array) for array in (0 * prior, prior)
    )
    # A geometric mean limits outlying blocks. A column is tested as one, since an event moves all
    # its elements.
    gains = np.exp(np.log(constant_errors / spline_errors).mean(0))
    degrees_of_freedom = (n_fitted, n_fitted)
    return prior * (
        is_significant(np.median(gains), degrees_of_freedom)
        | is_significant(gains, degrees_of_freedom, n_tests=n_components)
    )


def _maximize_evidence(
    series: Floats, series_variances: Floats, n_components: int, n_fitted: int
) -> Floats:
    """Choose each column's prior by its own marginal likelihood plus the mean of all columns'."""
    n_blocks = len(series)
    n_rows = series.shape[1] // n_components
    process_variances = 8.0 ** np.arange(4, np.log(3 / n_blocks**6) / np.log(8), -1)
    spline_priors = [
        (variance * n_blocks**3 * slope_factor, variance * n_blocks, variance)
        for variance in process_variances
        for slope_factor in (0.03, 3)
    ]
    candidates = np.array([(0.0, 0.0, 0.0), *spline_priors])
    losses = np.empty((len(candidates), n_components))
    for row, prior in enumerate(candidates):
        sums = compute_evidence(
            series, series_variances, np.repeat(prior[:, None], n_rows * n_components, axis=1)
        )
        squares, logs = sums.reshape(2, n_rows, n_components).sum(1)
        # The common factor of the variances is uncertain, so it is profiled out.
        losses[row] = n_rows * (n_fitted - 1) * np.log(squares + 1e-30) + logs + 4 * prior.any()
    selected: Floats = candidates[np.argmin(losses + losses.mean(1, keepdims=True), axis=0)].T
    return selected


def _cross_validate(
    series: Floats, series_variances: Floats, is_fitted: Booleans, prior: Floats
) -> Floats:
    """Return the squared prediction error of each (fitted block, column) when it is held out.

    Its neighbours are held out too, if enough blocks remain, so that only persistent change is
    rewarded.
    """
    n_components = prior.shape[1]
    blocks = np.flatnonzero(is_fitted)
    prior = np.tile(prior, series.shape[1] // n_components)
    errors = np.zeros_like(series)
    radius = min(len(blocks) // CROSS_VALIDATION_FOLDS, HOLDOUT_RADIUS_BLOCKS)
    for fold in range(min(CROSS_VALIDATION_FOLDS, len(blocks))):
        held_out = blocks[fold::CROSS_VALIDATION_FOLDS]
        masked_variances = series_variances.copy()
        masked_variances[
            blocks[(np.arange(len(blocks)) - fold + radius) % CROSS_VALIDATION_FOLDS <= 2 * radius]
        ] = np.inf
        errors[held_out] = (series - smooth_series(series, masked_variances, prior)[0])[held_out]
    squares: Floats = (errors**2 / series_variances)[blocks].reshape(
        len(blocks), -1, n_components
    ).sum(1) + 1e-30
    return squares


def _fit_trend(
    values: Floats, variances: Floats, is_fitted: Booleans, prior: Floats
) -> tuple[Floats, Floats]:
    """Return the smoothed levels, and each block's leverage.

    The spline is fitted slightly too stiff, and then again to its residuals (Tukey's twicing),
    which passes slow change more fully at the same noise.
    """
    shape = values.shape
    blocks = np.flatnonzero(is_fitted)
    prior = np.tile(prior, values.shape[1]) / 3
    values, variances = (array.reshape(len(array), -1) for array in (values, variances))
    levels, leverage = smooth_series(values, variances, prior)
    levels += smooth_series(values - levels, variances, prior)[0]
    if len(blocks) < len(is_fitted):
        # A spline overshoots where it has no data, so it is bridged by straight lines.
        position = np.interp(np.arange(len(is_fitted)), blocks, np.arange(len(blocks)))
        before, after = (levels[blocks[side(position).astype(int)]] for side in (np.floor, np.ceil))
        levels = before + (position % 1)[:, None] * (after - before)
    return levels.reshape(shape), leverage.reshape(shape)
