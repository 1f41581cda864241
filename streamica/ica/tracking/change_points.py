"""Change points of the mixing: their blocks, their samples, and the warm start after each.

They are detected from block covariances. A source that starts only adds variance, and one that
stops only removes it. A change of the mixing does both at once, in different directions.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamica.ica.arrays import Floats, Integers
from streamica.ica.tracking.channel_permutation import estimate_channel_order
from streamica.ica.tracking.noise_floor import regularize_covariances
from streamica.ica.tracking.significance import is_significant
from streamica.ica.tracking.state import BlockFits, ScaleNormalizer, WarmStart

# The blocks on either side that estimate the typical change.
CONTEXT_BLOCKS = 8
STUDENT_DEGREES_OF_FREEDOM = 8  # Of the samples' distribution, when a change point is located.


def find_change_point_blocks(fits: BlockFits, normalizer: ScaleNormalizer) -> list[int]:
    """Return the blocks in or next to which the mixing changes abruptly.

    The covariances on either side must differ significantly more than is typical, which excludes
    drift. In addition the topographies must differ, or the channels must be permuted. Sources that
    only change in amplitude meet neither condition.
    """
    blocks = np.flatnonzero(fits.is_fitted)
    n_components = fits.references.shape[1]
    if (n_blocks := len(blocks)) < 5 or n_components == 1:
        return []
    fits = fits[blocks]
    before, after = (np.clip(np.arange(n_blocks) + side, 0, n_blocks - 1) for side in (-1, 1))
    changes = _compute_covariance_changes(fits.covariances[before], fits.covariances[after])
    is_peak = (changes >= np.append(0, changes[:-1])) & (changes > np.append(changes[1:], 0))
    candidates = np.flatnonzero(
        is_peak
        & is_significant(
            _normalize_by_typical_change(changes), (n_components, n_blocks), n_tests=n_blocks
        )
    )
    if not len(candidates):
        return []
    has_new_topographies = is_significant(
        _normalize_by_typical_change(_compute_topography_changes(fits, before, after)),
        (n_components, n_blocks),
    )
    # The blocks between one such change and the next, without those that may hold either.
    stable_groups = np.split(
        np.arange(n_blocks), np.column_stack([candidates, candidates + 1]).ravel()
    )[::2]

    def is_permuted(index: int) -> bool:
        sides = stable_groups[index][-CONTEXT_BLOCKS:], stable_groups[index + 1][:CONTEXT_BLOCKS]
        old, new = (fits.covariances[side].sum(0) for side in sides)
        return (
            all(map(len, sides)) and _detect_channel_permutation(old, new, normalizer) is not None
        )

    return [
        int(blocks[position])
        for index, position in enumerate(candidates)
        if has_new_topographies[position] or is_permuted(index)
    ]


def _compute_topography_changes(fits: BlockFits, before: Integers, after: Integers) -> Floats:
    """Return the change of the topographies between pairs of blocks, relative to its variance.

    Each topography is weighted by its component's non-Gaussianity in both blocks. The other
    components are mixtures or silent, so their topographies change with the source amplitudes.
    """
    path = fits.accumulate_updates()[1]
    variances = fits.variances
    normalized_changes = (path[after] - path[before]) ** 2 / (variances[after] + variances[before])
    weights = np.minimum(fits.excess_information[before], fits.excess_information[after]) + 1e-12
    return np.asarray(np.average(normalized_changes.mean(1), axis=1, weights=weights))


def compute_log_likelihood_ratios(whitened: Floats, before: Floats, after: Floats) -> Floats:
    """Return each sample's log-likelihood under the covariance `before`, minus that under `after`.

    The distribution is Student's t, so that a high-amplitude sample has little extra weight.
    """
    losses = []
    for covariance in (before, after):
        cholesky = np.linalg.cholesky(regularize_covariances(covariance))
        squared_distances = np.square(np.linalg.inv(cholesky) @ whitened).sum(0)
        misfit = (
            (STUDENT_DEGREES_OF_FREEDOM + len(cholesky))
            / 2
            * np.log1p(squared_distances / (STUDENT_DEGREES_OF_FREEDOM - 2))
        )
        losses.append(misfit + np.log(cholesky.diagonal()).sum())
    ratios: Floats = losses[1] - losses[0]
    return ratios


@dataclass(frozen=True)
class KnownMixing:
    """A warm start, and the covariance of the whitened samples that it fits."""

    warm_start: WarmStart
    covariance: Floats


def select_warm_start(known: Sequence[KnownMixing], covariance: Floats) -> WarmStart:
    """Return the warm start that best fits the samples after a change point, in any order."""
    candidates = [_apply_channel_permutation(candidate, covariance) for candidate in known]
    return min(
        candidates, key=lambda candidate: _compute_divergence(candidate.covariance, covariance)
    ).warm_start


def _apply_channel_permutation(known: KnownMixing, covariance: Floats) -> KnownMixing:
    normalizer = known.warm_start.normalizer
    if (
        permutation := _detect_channel_permutation(known.covariance, covariance, normalizer)
    ) is None:
        return known
    unmixing = known.warm_start.unmixing @ np.linalg.inv(permutation)
    warm_start = WarmStart.from_unmixing(
        unmixing, known.warm_start.scores, normalizer.dewhitening_matrix, normalizer.channel_scales
    )
    return KnownMixing(warm_start, permutation @ known.covariance @ permutation.T)


def _detect_channel_permutation(
    before: Floats, after: Floats, normalizer: ScaleNormalizer
) -> Floats | None:
    """Return the effect of a channel permutation on whitened samples, or None if there is none.

    A permutation must explain the covariance `after` significantly better than new channel gains
    do, because alternating audio tracks only change their gains.
    """
    dewhitening_matrix = normalizer.dewhitening_matrix
    n_channels = len(normalizer.channel_scales)
    before = regularize_covariances(before)
    after = regularize_covariances(after)
    old, new = (dewhitening_matrix @ matrix @ dewhitening_matrix.T for matrix in (before, after))
    gains = np.sqrt(new.diagonal() / (old.diagonal() + 1e-300))
    changes = [
        np.linalg.lstsq(
            normalizer.to_scaled_channels, channels / normalizer.channel_scales[:, None]
        )[0]
        for channels in (
            dewhitening_matrix[estimate_channel_order(old, new)],
            gains[:, None] * dewhitening_matrix,
        )
    ]
    permutation_divergence, gain_divergence = (
        _compute_divergence(matrix @ before @ matrix.T, after) for matrix in changes
    )
    ratio = min(gain_divergence, _compute_divergence(before, after)) / permutation_divergence
    return (
        changes[0]
        if is_significant(
            ratio, (n_channels, n_channels), n_tests=max(n_channels * (n_channels - 1) // 2, 1)
        )
        else None
    )


def _normalize_by_typical_change(changes: Floats) -> Floats:
    """Divide by the median of all, or of the neighbours on one side if that is larger."""
    median = np.median(changes) + 1e-30
    padded = np.pad(changes, CONTEXT_BLOCKS, constant_values=median)
    sides = np.median(sliding_window_view(padded, CONTEXT_BLOCKS), axis=1)
    typical: Floats = np.maximum(sides[: len(changes)], sides[CONTEXT_BLOCKS + 1 :]).clip(median)
    return changes / typical


def _compute_covariance_changes(before: Floats, after: Floats) -> Floats:
    """Return the smaller squared log of the largest variance gain and the largest variance loss."""
    log_gains = np.log(_compute_generalized_eigenvalues(before, after))
    log_gains -= np.median(log_gains, axis=-1, keepdims=True)
    changes: Floats = np.minimum(log_gains[..., -1], -log_gains[..., 0]) ** 2
    return changes


def _compute_divergence(before: Floats, after: Floats) -> float:
    """Return a scale-invariant divergence of two covariances."""
    gains = _compute_generalized_eigenvalues(before, after)
    return float(np.log(gains.mean() * (1 / gains).mean())) + 1e-12


def _compute_generalized_eigenvalues(before: Floats, after: Floats) -> Floats:
    """Return the generalised eigenvalues, in rising order."""
    whitener = np.linalg.inv(np.linalg.cholesky(regularize_covariances(before)))
    return np.linalg.eigvalsh(whitener @ regularize_covariances(after) @ whitener.mT)
