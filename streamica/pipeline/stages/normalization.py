"""Conversion of the smoothed matrices to the stored ones: order, sign, scale and physical units."""

from dataclasses import dataclass
from functools import partial
from math import gcd
from typing import Any, Self

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.geometry import order_by_strength
from streamica.ica.solver.reliability import estimate_tracked_reliability
from streamica.ica.solver.temporal_refinement import TemporalRefinement
from streamica.pipeline.context import RunContext
from streamica.pipeline.plan import RunPlan, compute_sub_block_edges
from streamica.pipeline.stages.initial_fit import InitialFit
from streamica.pipeline.stages.smoothing import Totals, WindowUnmixing
from streamica.pipeline.stages.whitening import Coordinates
from streamica.preprocess.conditioning import compute_lost_variance
from streamica.preprocess.intervals import Intervals
from streamica_storage.results.checkpoints import CheckpointStore
from streamica_storage.results.writer import ResultWriter

MATRIX_CHUNK_ELEMENTS = 2**15


@dataclass(frozen=True)
class ComponentNormalization:
    """The stored components are ``gains[:, None] * u[order]`` of the fitted ones."""

    coordinates: Coordinates
    order: Integers
    gains: Floats

    @classmethod
    def create_identity(cls, coordinates: Coordinates) -> Self:
        n_components = len(coordinates.whitening.matrix)
        return cls(coordinates, np.arange(n_components), np.ones(n_components))

    @classmethod
    def from_variances(cls, coordinates: Coordinates, totals: Totals) -> Self:
        """Use unit variance, decreasing strength, and a positive peak in each mean topography."""
        variances = np.maximum(totals.variances, 1e-30)
        order, signs = order_by_strength(
            coordinates.to_scaled_channels @ totals.mixing, variances * totals.squared_norms
        )
        return cls(coordinates, order, signs / np.sqrt(variances[order]))

    def convert_unmixing(self, whitened: Floats) -> Floats:
        return (
            self.gains[:, None] * whitened[..., self.order, :] @ self.coordinates.whitening.matrix
        )

    def convert_mixing(self, whitened: Floats) -> Floats:
        return self.coordinates.whitening.dewhitening_matrix @ (
            whitened[..., self.order] / self.gains
        )

    def compute_block_variables(self, whitened: Floats, previous: Floats) -> dict[str, Floats]:
        """Return the stored variables of consecutive blocks, given the `previous` matrix."""
        mixing = self.convert_mixing(np.linalg.inv(np.concatenate([previous[None], whitened])))
        topographies = mixing / self.coordinates.type_scales[:, None]
        topographies /= np.linalg.norm(topographies, axis=1, keepdims=True)
        chords = np.linalg.norm(np.diff(topographies, axis=0), axis=1)
        return {
            "unmixing": self.convert_unmixing(whitened),
            "mixing": mixing[1:],
            "map_change": np.degrees(2 * np.arcsin(np.minimum(chords / 2, 1))),
        }


def store_blocks(context: RunContext, normalization: ComponentNormalization, plan: RunPlan) -> None:
    writer = context.writer
    n_components, n_channels = normalization.coordinates.whitening.matrix.shape
    # Chunks are small, so that reading one block is fast, and no two windows share one.
    step = 1 << max(MATRIX_CHUNK_ELEMENTS // (n_components * n_channels), 1).bit_length() - 1
    step = step if len(plan.windows) == 1 else gcd(step, plan.blocks_per_window)
    writer.create_variable(
        "unmixing", (plan.n_blocks, n_components, n_channels), (step, n_components, n_channels)
    )
    writer.create_variable(
        "mixing", (plan.n_blocks, n_channels, n_components), (step, n_channels, n_components)
    )
    writer.create_variable(
        "map_change", (plan.n_blocks, n_components), (plan.blocks_per_window, n_components)
    )
    task = partial(_store_window, normalization, plan, writer, context.checkpoints)
    context.runner.map(task, plan.windows, stage="store")


def _store_window(
    normalization: ComponentNormalization,
    plan: RunPlan,
    writer: ResultWriter,
    checkpoints: CheckpointStore,
    window: range,
) -> None:
    smoothed = checkpoints.load(f"unmixing-{window.start}", WindowUnmixing).matrices
    previous = smoothed[0]
    if window.start:
        previous_name = f"unmixing-{window.start - plan.blocks_per_window}"
        previous = checkpoints.load(previous_name, WindowUnmixing).matrices[-1]
    for name, values in normalization.compute_block_variables(smoothed, previous).items():
        writer.write_region(name, (slice(window.start, window.stop),), values)


def compute_component_variables(
    normalization: ComponentNormalization,
    totals: Totals,
    refinement: TemporalRefinement,
    plan: RunPlan,
    *,
    covariance: Floats,
    initial_fit: InitialFit,
) -> dict[str, Any]:
    order = normalization.order
    mixing = totals.mixing
    variance_fractions = _compute_variance_fractions(
        totals.variances * totals.squared_norms, normalization.coordinates, covariance
    )
    effective_sizes = np.where(
        totals.noise > 0, totals.weight / (totals.noise + 1e-300), max(initial_fit.n_effective, 1)
    )
    # Non-Gaussianity in only a few blocks is noise, unless the initial fit has it too, as with rare
    # events.
    supported_information = np.maximum(
        totals.median_information / totals.weight, initial_fit.excess_information
    )
    reliability = estimate_tracked_reliability(
        np.minimum(totals.excess_information / totals.weight, supported_information),
        effective_sizes,
        initial_size=initial_fit.n_effective,
        block_size=totals.weight / (totals.block_noise + 1e-100),
        total_size=totals.weight,
    )
    reliability = refinement.merge_reliability(reliability)
    unmixing = np.linalg.pinv(mixing)
    power = totals.squares.T / np.where(totals.sizes > 0, totals.sizes, np.nan)
    sub_block_starts = compute_sub_block_edges(plan.edges, plan.sub_blocks)[:-1]
    n_bins = len(totals.sizes)
    return {
        "mean_mixing": normalization.convert_mixing(mixing),
        "mean_unmixing": normalization.convert_unmixing(unmixing),
        "density_unmixing": normalization.convert_unmixing(
            np.linalg.solve(refinement.matrix, unmixing)
        ),
        "explained_variance": variance_fractions[order],
        "reliability": reliability.interference_db[order],
        "identifiable": reliability.identifiable[order],
        "power": power[order] * normalization.gains[:, None] ** 2,
        "stretch_start": sub_block_starts[-(-np.arange(n_bins) * len(sub_block_starts) // n_bins)],
    }


def add_dead_channel_losses(
    variables: dict[str, Any], excluded_intervals: Intervals, length: int
) -> dict[str, Any]:
    """Add to each component's interference the variance that is lost while channels are dead."""
    lost_fractions = compute_lost_variance(variables["mean_mixing"], excluded_intervals, length)
    return variables | {
        "reliability": 10 * np.log10(10 ** (variables["reliability"] / 10) + lost_fractions)
    }


def _compute_variance_fractions(
    powers: Floats, coordinates: Coordinates, covariance: Floats
) -> Floats:
    """Apportion the variance that the components span, in proportion to their own variances.

    Those do not sum to it, because the components are slightly correlated.
    """
    projector = coordinates.to_scaled_channels @ coordinates.whitening.matrix
    total = np.sum(covariance.diagonal() / coordinates.type_scales**2)
    retained_fraction = min(np.sum(projector @ covariance * projector) / total, 1) if total else 1
    return np.asarray(retained_fraction * powers / (powers.sum() or 1))
