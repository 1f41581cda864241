"""Interpolation weights for the channels that were excluded from the decomposition as bad."""

import numpy as np

from streamica.decomposition.bad_channels import get_omitted_bad_channels
from streamica.decomposition.projection import Decomposition
from streamica.decomposition.scalp import MIN_SENSOR_COUNT
from streamica.ica.arrays import Floats
from streamica.preprocess.bad_channels.interpolation import (
    compute_spline_kernel,
    find_average_referenced,
    fit_interpolation_weights,
    remove_mean,
)

# Channels that were excluded for these reasons still hold their signal, under their own noise.
REASONS_WITH_SIGNAL = ("noisy", "marked bad")


def fit_excluded_channel_weights(
    decomposition: Decomposition, window_starts: list[int], width: int
) -> dict[int, Floats]:
    """Return the weights of the separated channels, by the index of each interpolable channel.

    An EEG channel with a position gets a spherical spline. Another channel is regressed on the
    separated channels, which removes its own noise.

    Parameters
    ----------
    window_starts, width : windows of usable samples, for estimation and cross-validation
    """
    result = decomposition.result
    reasons = get_omitted_bad_channels(result)
    has_position = np.isfinite(result.channel_position).all(axis=1)
    supports_spline = np.sum(has_position & (result.channel_type == "eeg")) >= MIN_SENSOR_COUNT
    positions = {}
    regressed_indices = []
    for index, channel in enumerate(decomposition.recording.channels):
        if channel.name not in reasons or channel.channel_type not in result.channel_type:
            continue
        if channel.channel_type == "eeg" and channel.position and supports_spline:
            positions[index] = channel.position
        elif reasons[channel.name] in REASONS_WITH_SIGNAL:
            regressed_indices.append(index)
    if not (positions or regressed_indices):
        return {}

    windows = [decomposition.recording.read(start, start + width) for start in window_starts]
    weights: dict[int, Floats] = {}
    if positions:
        spline_weights = _fit_spline(decomposition, np.array([*positions.values()]), windows)
        weights.update(zip(positions, spline_weights, strict=True))
    if regressed_indices:
        regression_weights = _fit_regression(decomposition, regressed_indices, windows)
        weights.update(zip(regressed_indices, regression_weights, strict=True))
    return weights


def _fit_spline(decomposition: Decomposition, targets: Floats, windows: list[Floats]) -> Floats:
    result = decomposition.result
    positions = result.channel_position
    is_electrode = (result.channel_type == "eeg") & np.isfinite(positions).all(axis=1)
    electrode_indices = np.array(decomposition.channel_indices)[is_electrode]
    samples = np.hstack([remove_mean(window[electrode_indices]) for window in windows])

    kernel = compute_spline_kernel(np.vstack([positions[is_electrode], targets]))
    is_missing = np.arange(len(kernel)) >= len(electrode_indices)
    samples = np.pad(samples, ((0, len(targets)), (0, 0)))
    fitted = fit_interpolation_weights(
        kernel, is_missing, samples, common_mode=np.ones(len(kernel), bool)
    )
    weights = np.zeros((len(targets), len(positions)))
    weights[:, is_electrode] = fitted[:, ~is_missing]
    return weights


def _fit_regression(
    decomposition: Decomposition, target_indices: list[int], windows: list[Floats]
) -> Floats:
    """Estimate the covariance from first differences, which hold no drift."""
    indices = [*decomposition.channel_indices, *target_indices]
    differences = np.hstack([np.diff(window[indices].astype(np.float64)) for window in windows])
    differences[~np.isfinite(differences)] = 0
    covariance = differences @ differences.T
    channel_types = [decomposition.recording.channels[index].channel_type for index in indices]

    is_missing = np.arange(len(indices)) >= len(decomposition.channel_indices)
    samples = np.hstack([remove_mean(window[indices]) for window in windows])
    weights = fit_interpolation_weights(
        covariance,
        is_missing,
        samples,
        common_mode=find_average_referenced(covariance, channel_types),
    )
    return weights[:, ~is_missing]
