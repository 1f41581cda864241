"""Preparation of an in-memory array for a fit: scaling, outlier exclusion and tiling."""

from dataclasses import dataclass

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.kernels.tiled_samples import (
    ChannelScaling,
    MapFunction,
    TiledSamples,
    sample_stratified,
)
from streamica.ica.outliers import (
    TRANSIENT_THRESHOLD,
    compute_transient_threshold,
    estimate_robust_scaling,
    find_padding,
    find_transients,
)
from streamica.ica.solver.fit import choose_subsample_sizes
from streamica.ica.solver.time_frequency import MAX_WINDOW_SAMPLES
from streamica.ica.whitening import needs_float64

# The minimum and maximum number of samples that estimate each channel's scale.
SCALING_SAMPLE_BOUNDS = 256, 2048


@dataclass(frozen=True)
class PreparedInput:
    """A signal, the indices of its fitted samples, and those samples as tiles.

    Attributes
    ----------
    mean : of the signal including its transients, but without its padding
    transient_indices : the samples that are excluded as high-amplitude transients
    """

    signal: Floats
    sample_indices: Integers
    samples: TiledSamples
    precise: bool
    mean: Floats
    transient_indices: Integers

    def create_subsamples(self, whitener: Floats, rng: np.random.Generator) -> list[TiledSamples]:
        """Return whitened subsamples of increasing size, the last of which holds all samples."""
        scaling = self.samples.scaling
        map_function = self.samples.map_function
        subsamples = [
            TiledSamples.from_signal(
                self.signal,
                scaling,
                sample_indices,
                precise=self.precise,
                map_function=map_function,
            )
            for size in choose_subsample_sizes(len(whitener), len(self.sample_indices))[:-1]
            for sample_indices in [sample_stratified(self.sample_indices, size, rng)]
        ]
        return [samples.with_projection(whitener) for samples in (*subsamples, self.samples)]

    @property
    def contiguous_intervals(self) -> Integers:
        """The (start, stop) of each interval of consecutive fitted samples."""
        sample_indices = self.sample_indices
        has_gaps = sample_indices[-1] - sample_indices[0] >= len(sample_indices)
        cuts = np.flatnonzero(np.diff(sample_indices) > 1) if has_gaps else sample_indices[:0]
        return np.column_stack(
            [sample_indices[np.append(0, cuts + 1)], sample_indices[np.append(cuts, -1)] + 1]
        )

    def unmix_windows(self, unmixing: Floats, starts: Integers, width: int) -> Floats:
        """Unmix windows of the signal, as (component, window, time)."""
        sample_indices = (starts[:, None] + np.arange(width)).ravel()
        mean = self.samples.mean[:, None]
        sources = np.empty((len(unmixing), len(sample_indices)), np.float32)
        for first in range(0, len(sample_indices), MAX_WINDOW_SAMPLES):
            part = slice(first, first + MAX_WINDOW_SAMPLES)
            sources[:, part] = unmixing @ (self.signal[:, sample_indices[part]] - mean)
        return sources.reshape(len(unmixing), -1, width)

    @property
    def quantization_steps(self) -> Floats:
        """The floating-point resolution at each channel's typical magnitude."""
        return compute_float_resolution(self.samples.scaling, self.signal.dtype)


def prepare_input(
    signal: Floats,
    rng: np.random.Generator,
    *,
    map_function: MapFunction = map,
    keep_transients: bool = False,
) -> PreparedInput:
    """Tile a (channel, time) array of float32 or float64, without padding and transients."""
    is_signal = ~find_padding(signal, np.zeros(len(signal)))
    sample_indices = (
        np.flatnonzero(is_signal) if np.count_nonzero(is_signal) > 1 else np.arange(len(is_signal))
    )
    sample = signal[
        :,
        sample_stratified(
            sample_indices,
            min(max(len(sample_indices) // 8, SCALING_SAMPLE_BOUNDS[0]), SCALING_SAMPLE_BOUNDS[1]),
            rng,
        ),
    ]
    require_finite(sample)
    scaling = estimate_robust_scaling(sample)
    with np.errstate(invalid="ignore"):  # An infinity shows in the peak.
        samples = TiledSamples.from_signal(
            signal, scaling, sample_indices, map_function=map_function
        )
    mean = samples.mean
    if not np.isfinite(samples.peak):
        require_finite(signal)
    transient_indices = sample_indices[:0]
    if samples.peak > TRANSIENT_THRESHOLD and not keep_transients:
        is_transient = find_transients(
            signal, scaling, compute_transient_threshold(sample, scaling)
        )[sample_indices]
        # Frequent transients are a source, and are kept.
        if 0 < is_transient.mean() < 0.1:
            transient_indices = sample_indices[is_transient]
            sample_indices = sample_indices[~is_transient]
            samples = TiledSamples.from_signal(
                signal, scaling, sample_indices, map_function=map_function
            )
    precise = needs_float64(samples.covariance)
    if precise:
        samples = TiledSamples.from_tile_groups(
            samples.tile_groups, scaling, precise=True, map_function=map_function
        )
    return PreparedInput(signal, sample_indices, samples, precise, mean, transient_indices)


def require_finite(signal: Floats) -> None:
    if not np.isfinite(signal).all():
        raise ValueError(
            "X contains NaN or infinity. Drop those rows, or use streamica.separate, "
            "which leaves gaps out of the fit."
        )


def compute_float_resolution(scaling: ChannelScaling, dtype: np.dtype[np.floating]) -> Floats:
    steps: Floats = np.finfo(dtype).eps * (np.abs(scaling.centre) + scaling.scale)
    return steps
