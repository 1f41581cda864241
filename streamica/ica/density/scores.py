"""The components' score functions: one fixed nonlinearity, or each component's own MGΓD."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.density.likelihood import (
    MAX_TERMS,
    compute_bin_probabilities,
    compute_divergences,
    fit_mixture,
    refit_mixture,
)
from streamica.ica.kernels.compiled import compile_kernel
from streamica.ica.kernels.score_grid import (
    GRID_BIN_COUNT,
    GRID_CENTRES,
    GRID_EDGES,
    GRID_WIDTHS,
    tabulate_scores,
)
from streamica.ica.kernels.tiled_samples import MapFunction

MERGED_BIN_COUNT = 63  # With its edges, a whole number of SIMD vectors.
MAX_EVALUATIONS_PER_PARAMETER = 24.0
# More samples would justify terms that no longer improve the separation.
MAX_EFFECTIVE_SAMPLES = 50_000.0
# The divergence for each sample, above sampling noise, at which a density is rejected.
DIVERGENCE_TOLERANCE_NATS = 0.01
# The Gaussian smoothing kernel's width is this factor times N^(−1/4).
SMOOTHING_BANDWIDTH_FACTOR = 0.28

# The distances of the empty guard bins' edges from the data, in grid bins.
_GUARD_BIN_OFFSETS = (1, 2, 4, 8, 16, 40)
_FLOAT32_EDGES = GRID_EDGES.astype(np.float32)
_OUTLIER_DENSITY = 1 / (1 + GRID_CENTRES**2) ** 2


@dataclass(frozen=True)
class Scores:
    """Each component's score as a lookup table, and the MGΓD that it was derived from.

    Attributes
    ----------
    terms : (component, MAX_TERMS, 5): rows of (weight, centre, α, β, γ), padded with weight 0
    table : (component, bin, 2): the intercept and slope in each bin of the score grid
    is_adaptive : false for scores that are never refitted. A fixed function has no terms
    """

    terms: Floats
    table: Floats
    is_adaptive: bool = True

    @classmethod
    def from_function(cls, score: Callable[[Floats], Floats], n_components: int) -> Self:
        table = np.repeat(tabulate_scores(score(GRID_EDGES)[None]), n_components, axis=0)
        return cls(np.zeros((n_components, MAX_TERMS, 5)), table, is_adaptive=False)

    @classmethod
    def fit(
        cls, bin_probabilities: Floats, n_effective: float, *, map_function: MapFunction = map
    ) -> Self:
        """Fit each component's histogram, of `n_effective` independent samples, on the grid."""
        empty_terms = np.zeros((len(bin_probabilities), MAX_TERMS, 5))
        unfitted = cls(
            empty_terms, np.zeros((len(bin_probabilities), GRID_BIN_COUNT, 2), np.float32)
        )
        return unfitted.refit_if_needed(
            bin_probabilities, n_effective, divergence_tolerance=0, map_function=map_function
        )

    @classmethod
    def from_terms(cls, terms: Floats, n_effective: float) -> Self:
        return cls(terms, _tabulate_scores(terms, n_effective))

    def refit_if_needed(
        self,
        bin_probabilities: Floats,
        n_effective: float,
        *,
        divergence_tolerance: float,
        map_function: MapFunction = map,
    ) -> Self:
        """Refit the densities that diverge from their histograms. Return `self` if none does."""
        if not self.is_adaptive:
            return self
        n_effective = float(min(max(n_effective, 20), MAX_EFFECTIVE_SAMPLES))
        terms = self.terms.copy()
        max_divergence = divergence_tolerance + 0.75 * MERGED_BIN_COUNT / n_effective
        edges = np.empty((len(terms), MERGED_BIN_COUNT + 1), np.float32)
        merged = np.empty((len(terms), MERGED_BIN_COUNT), np.float32)
        _merge_grid_bins(_FLOAT32_EDGES, bin_probabilities, edges, merged)
        needs_refit = (
            ~(compute_divergences(edges, merged, terms) <= max_divergence)
            if terms.any()
            else np.ones(len(terms))
        )

        def refit_component(component: int) -> None:
            mixture = _refit_with_restart(
                edges[component], merged[component], terms[component], n_effective, max_divergence
            )
            terms[component, : len(mixture)] = mixture
            terms[component, len(mixture) :] = 0

        list(map_function(refit_component, np.flatnonzero(needs_refit)))
        changed = (terms != self.terms).any((1, 2))
        if not changed.any():
            return self
        table = self.table.copy()
        table[changed] = _tabulate_scores(terms[changed], n_effective)
        return type(self)(terms, table)

    def reorder_components(self, order: Integers, signs: Floats) -> Self:
        """Return the scores of the components ``signs * u[order]``."""
        terms = self.terms[order]
        table = self.table[order]
        flipped = signs < 0
        terms[flipped, :, 1] *= -1
        table[flipped] = table[flipped, ::-1] * np.array([-1, 1], np.float32)
        return type(self)(terms, table, self.is_adaptive)


def _tabulate_scores(terms: Floats, n_effective: float) -> Floats:
    """Tabulate φ = −p′/p from slightly smoothed densities.

    Smoothing removes the singularity at each centre. A density floor equivalent to one outlier
    keeps the score bounded outside the data.
    """
    width_in_bins = SMOOTHING_BANDWIDTH_FACTOR * n_effective**-0.25 / GRID_WIDTHS.min()
    gaussian = np.exp(
        -0.5 * (np.arange(-int(5 * width_in_bins), int(5 * width_in_bins) + 1) / width_in_bins) ** 2
    )
    densities = (
        compute_bin_probabilities(
            np.tile(_FLOAT32_EDGES, (len(terms), 1)), np.ascontiguousarray(terms)
        )
        / GRID_WIDTHS
    )
    smoothed = np.array(
        [np.convolve(density, gaussian / gaussian.sum(), "same") for density in densities]
    )
    scores = -np.diff(np.log(smoothed + _OUTLIER_DENSITY / n_effective)) / np.diff(GRID_CENTRES)
    return tabulate_scores(np.concatenate([scores[:, :1], scores, scores[:, -1:]], axis=1))


def _refit_with_restart(
    edges: Floats,
    bin_probabilities: Floats,
    mixture: Floats,
    n_effective: float,
    max_divergence: float,
) -> Floats:
    """Refit a mixture from a warm start, and from a cold one if its divergence stays above
    `max_divergence`.
    """
    divergence = np.inf
    if mixture[0, 0]:
        mixture, divergence = refit_mixture(
            edges, bin_probabilities, mixture, n_effective, MAX_EVALUATIONS_PER_PARAMETER / 2, 1.0
        )
    if divergence <= max_divergence:
        return mixture
    restarted = fit_mixture(
        edges, bin_probabilities, n_effective, 1, MAX_TERMS, MAX_EVALUATIONS_PER_PARAMETER, 1.0
    )
    return (
        mixture
        if compute_divergences(edges[None], bin_probabilities[None], restarted[None])[0]
        >= divergence
        else restarted
    )


@compile_kernel
def _merge_grid_bins(
    grid: Floats, histograms: Floats, edges: Floats, bin_probabilities: Floats
) -> None:
    """Merge the grid's bins into fewer, which are narrow where the density is high or steep.

    Empty guard bins of growing width at both ends penalize probability mass outside the data.
    """
    n_guards = len(_GUARD_BIN_OFFSETS)
    root = np.empty(GRID_BIN_COUNT)
    importance = np.empty(GRID_BIN_COUNT)
    for component in range(len(histograms)):
        first = GRID_BIN_COUNT
        last = 0
        remaining_importance = 0.0
        for i in range(GRID_BIN_COUNT):
            root[i] = np.sqrt(histograms[component, i])
            if root[i]:
                first = min(first, i)
                last = i + 1
        for i in range(first, last):
            slope = 0.0
            for j in range(max(i - 3, 0), min(i + 4, GRID_BIN_COUNT)):
                slope += root[j] * np.sign(j - i)
            importance[i] = root[i] + abs(slope) + 0.01
            remaining_importance += importance[i]
        for g in range(n_guards):
            edges[component, n_guards - 1 - g] = grid[max(first - _GUARD_BIN_OFFSETS[g], 0)]
            edges[component, MERGED_BIN_COUNT - n_guards + 1 + g] = grid[
                min(last + _GUARD_BIN_OFFSETS[g], GRID_BIN_COUNT)
            ]
            bin_probabilities[component, g] = bin_probabilities[
                component, MERGED_BIN_COUNT - 1 - g
            ] = 0
        grid_bin = first
        for b in range(n_guards, MERGED_BIN_COUNT - n_guards):
            edges[component, b] = grid[grid_bin]
            remaining_bins = MERGED_BIN_COUNT - n_guards - b
            target_importance = remaining_importance / remaining_bins
            merged_importance = 0.0
            probability = 0.0
            while grid_bin < last and (
                not merged_importance
                or remaining_bins == 1
                or merged_importance + importance[grid_bin] / 2 < target_importance
            ):
                merged_importance = merged_importance + importance[grid_bin]
                probability = probability + histograms[component, grid_bin]
                grid_bin = grid_bin + 1
            bin_probabilities[component, b] = probability
            remaining_importance = remaining_importance - merged_importance
        edges[component, MERGED_BIN_COUNT - n_guards] = grid[last]
