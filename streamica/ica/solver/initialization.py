"""Initialization from a distant start: symmetric FastICA with smooth scores, and a saddle point
test.
"""

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.kernels.compiled import compile_internal, compile_kernel, f32
from streamica.ica.kernels.score_grid import (
    GRID_BIN_COUNT,
    GRID_CENTRES,
    GRID_EDGES,
    GRID_WIDTHS,
    tabulate_scores,
)
from streamica.ica.kernels.score_statistics import find_grid_bin
from streamica.ica.kernels.tiled_samples import TiledSamples
from streamica.ica.solver.gradient import Gradient

# An odd score detects kurtosis and an even one skewness. Either alone misses many sources.
_BOUNDED_BASIS = tabulate_scores(
    np.stack([np.tanh(1.5 * GRID_EDGES), np.exp(-(GRID_EDGES**2) / 2)])
)
# A mixture of many sources differs from a Gaussian mainly in its third and fourth cumulants.
_CUMULANT_BASIS = tabulate_scores(
    np.stack([20 * np.tanh(0.45 * GRID_EDGES), 8 * np.exp(-(GRID_EDGES**2) / 8)])
)
# Bounded scores converge slowly on a component that is mostly one value, such as spikes.
_UNBOUNDED_BASIS = tabulate_scores(np.stack([GRID_EDGES * np.abs(GRID_EDGES), GRID_EDGES**2]))
MANY_SOURCES_COUNT = 32
# Below this κ − 1, a component is still a mixture of many sources.
MAX_MIXTURE_INFORMATION = 0.03
MIN_PEAKED_INFORMATION = 8.0  # Above this κ − 1, a component is mostly one value.
MIN_DISCRETE_INFORMATION = (
    1000.0  # The κ − 1 of a component whose peaks are narrower than a histogram's bins.
)
ROTATION_ANGLE_COUNT = 8


def find_initial_unmixing(
    samples: TiledSamples,
    unmixing: Floats,
    *,
    max_iter: int,
    extra_iterations: int = 0,
    regularization: float = 0,
) -> tuple[Gradient, int]:
    """Iterate until convergence, with a weighted sum of an even and an odd score for each
    component.

    Return the last gradient and the number of iterations. While each iteration finds more sources,
    up to `extra_iterations` are added to `max_iter`. `regularization` keeps the matrix near its
    start.
    """
    n_components = len(unmixing)
    start = unmixing
    is_peaked = np.zeros(n_components, bool)
    mixture_counts = [n_components] * 3
    table = np.repeat(
        (_CUMULANT_BASIS if n_components > MANY_SOURCES_COUNT else _BOUNDED_BASIS).sum(
            0, keepdims=True
        ),
        n_components,
        axis=0,
    )
    for n_iter in range(1, max_iter + extra_iterations + 1):
        gradient = Gradient(samples, unmixing, table)
        relative_start = start @ np.linalg.inv(unmixing) if regularization else np.eye(n_components)
        # Slight regularization keeps Gaussian components, which have no optimum, from rotating
        # freely.
        updated = gradient.compute_fixed_point_update(
            weighted=True, prior_gradient=(regularization + 1 / samples.n_samples) * relative_start
        )
        updated = samples.normalize_rows(updated)
        cosines = np.abs(np.vecdot(updated @ samples.covariance, unmixing))
        is_newly_peaked = (gradient.excess_information > MIN_PEAKED_INFORMATION) & ~is_peaked
        is_stationary = np.mean(1 - cosines**2) < 2e-3 and cosines.min() > 0.98
        is_mixture = gradient.excess_information < MAX_MIXTURE_INFORMATION
        mixture_counts.append(int(is_mixture.sum()))
        if n_iter > 2 and is_stationary and not is_newly_peaked.any():
            break
        if n_iter >= max_iter and mixture_counts[-1] >= min(mixture_counts[:-3]):
            break
        unmixing = updated
        table = _fit_basis_weights(gradient.bin_probabilities, _BOUNDED_BASIS)
        if n_components > MANY_SOURCES_COUNT and is_mixture.any():
            table[is_mixture] = _fit_basis_weights(
                gradient.bin_probabilities[is_mixture], _CUMULANT_BASIS, pooled=True
            )
        is_peaked |= is_newly_peaked
        if is_peaked.any():
            table[is_peaked] = _fit_basis_weights(
                gradient.bin_probabilities[is_peaked], _UNBOUNDED_BASIS
            )
    return gradient, n_iter


def _fit_basis_weights(bin_probabilities: Floats, basis: Floats, *, pooled: bool = False) -> Floats:
    """Weight each basis function by its mean derivative's deviation from a Gaussian's, over its
    noise.

    Parameters
    ----------
    pooled : whether the components are exchangeable. The function with the most evidence in all of
        them is then favoured, because each alone would overfit
    """
    values = basis[..., 0] + basis[..., 1] * GRID_CENTRES
    linear = bin_probabilities @ (values * GRID_CENTRES).T
    curvature = bin_probabilities @ basis[..., 1].T - linear
    variance = bin_probabilities @ (values**2).T - linear**2 - (bin_probabilities @ values.T) ** 2
    weights = curvature / np.maximum(variance, 1e-3)
    if pooled:
        evidence = np.mean(weights * curvature, axis=0) + 1e-30
        weights *= np.square(evidence / evidence.max())
    weights += 1e-9
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return np.tensordot(weights.astype(np.float32), basis, 1)


def escape_saddles(
    samples: TiledSamples, unmixing: Floats, excess_information: Floats
) -> Floats | None:
    """Rotate pairs of components to a clearly lower entropy. Return None if no pair has one.

    A fixed point may lie halfway between two sources, or at a local optimum of multimodal sources.
    """
    sources = samples.sample_components(unmixing, 4096)
    n_samples = sources.shape[1]
    bins_per_group = int(2 ** np.clip(np.round(np.log2(160 / n_samples ** (1 / 3))), 2, 5))
    log_widths = np.log(GRID_WIDTHS.reshape(-1, bins_per_group).sum(1))
    rotated = unmixing.copy()
    margin = 2.5 * np.sqrt(len(log_widths)) / n_samples
    scratch = np.empty(n_samples, np.uint32), np.zeros(GRID_BIN_COUNT, np.int32)
    has_rotated = _rotate_pairs(
        sources,
        rotated,
        *_select_candidate_pairs(sources, excess_information),
        log_widths,
        margin,
        scratch,
    )
    return samples.normalize_rows(rotated) if has_rotated else None


def _select_candidate_pairs(
    sources: Floats, excess_information: Floats
) -> tuple[Integers, Integers]:
    """Return the pairs whose amplitudes are most correlated, and the most Gaussian pairs."""
    n_components = len(sources)
    amplitudes = np.abs(sources)
    amplitudes -= amplitudes.mean(1, keepdims=True)
    amplitudes /= np.linalg.norm(amplitudes, axis=1, keepdims=True) + 1e-20
    first, second = np.triu_indices(n_components, 1)
    dependence = np.abs(amplitudes @ amplitudes.T)[first, second]
    pair_information = np.maximum(excess_information[first], excess_information[second])
    selected = np.union1d(
        np.argsort(-dependence)[: n_components // 2 + 2],
        np.argsort(pair_information)[: min(2 * n_components, 24)],
    )
    # The entropy of a few values depends on the bins that they happen to fall in.
    selected = selected[
        (pair_information[selected] < MIN_DISCRETE_INFORMATION) | (dependence[selected] > 0.1)
    ]
    return first[selected], second[selected]


@compile_kernel
def _rotate_pairs(
    sources: Floats,
    unmixing: Floats,
    first: Integers,
    second: Integers,
    log_widths: Floats,
    margin: float,
    scratch: tuple[Integers, Integers],
) -> bool:
    has_rotated = False
    for pair in range(len(first)):
        i = first[pair]
        j = second[pair]
        best_angle = 0.0
        min_entropy = np.inf
        for k in range(ROTATION_ANGLE_COUNT):
            angle = (
                np.pi
                / 2
                * (
                    (k + ROTATION_ANGLE_COUNT // 2) % ROTATION_ANGLE_COUNT
                    - ROTATION_ANGLE_COUNT // 2
                )
                / ROTATION_ANGLE_COUNT
            )
            if abs(angle) > 0 and abs(angle) < np.pi / 12:
                continue  # The fixed-point iteration handles small angles.
            entropy = _estimate_entropy(sources[i], sources[j], angle, log_widths, scratch)
            entropy += _estimate_entropy(
                sources[i], sources[j], angle + np.pi / 2, log_widths, scratch
            )
            if k == 0 or entropy < min_entropy:
                best_angle = angle
                min_entropy = entropy - margin * (k == 0)
        if best_angle != 0:
            _rotate_pair(sources[i], sources[j], best_angle)
            _rotate_pair(unmixing[i], unmixing[j], best_angle)
            has_rotated = True
    return has_rotated


@compile_internal
def _estimate_entropy(
    first: Floats,
    second: Floats,
    angle: float,
    log_widths: Floats,
    scratch: tuple[Integers, Integers],
) -> float:
    """Estimate the entropy along a direction in a pair's plane, from a histogram."""
    cosine = f32(np.cos(angle))
    sine = f32(np.sin(angle))
    bin_indices, counts = scratch
    for t in range(len(first)):
        bin_indices[t] = find_grid_bin(cosine * first[t] + sine * second[t])
    for bin_index in bin_indices:
        counts[bin_index] += 1
    bins_per_group = GRID_BIN_COUNT // len(log_widths)
    entropy = 0.0
    for b in range(len(log_widths)):
        probability = 0.0
        for c in range(b * bins_per_group, (b + 1) * bins_per_group):
            probability = probability + counts[c] / len(first)
            counts[c] = 0
        if probability:
            entropy += probability * (log_widths[b] - np.log(probability))
    return entropy


@compile_internal
def _rotate_pair(first: Floats, second: Floats, angle: float) -> None:
    cosine = np.cos(angle)
    sine = np.sin(angle)
    for t in range(len(first)):
        first[t], second[t] = (
            cosine * first[t] + sine * second[t],
            cosine * second[t] - sine * first[t],
        )
