"""A time-frequency likelihood on windows of consecutive samples.

A source is modelled as Gaussian within each time-frequency bin, with its own variance in each. That
captures both its spectrum and its amplitude modulation. The bands have constant Q and the bins
shorten to match, so the model needs no sampling rate.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Self

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.kernels.tiled_samples import MapFunction
from streamica.ica.sampling import sample_windows

COEFFICIENTS_PER_BIN = 16
BANDS_PER_OCTAVE = 4
MIN_WINDOW_SAMPLES = 4 * COEFFICIENTS_PER_BIN
MAX_WINDOW_SAMPLES = 2048


def choose_windows(intervals: Integers, n_samples: int) -> tuple[Integers, int]:
    """Spread windows of about `n_samples` in total over (start, stop) intervals of usable samples.

    Return their starts and their width, which is the largest power of two that covers 85% of the
    intervals.
    """
    lengths = intervals[:, 1] - intervals[:, 0]
    width = MAX_WINDOW_SAMPLES
    while width > MIN_WINDOW_SAMPLES and np.sum(lengths // width) < max(
        0.85 * lengths.sum() / width, 16
    ):
        width //= 2
    starts, stops = intervals.T
    return sample_windows(starts, stops, width=width, max_count=max(n_samples // width, 1)), width


def compute_spectral_nonflatness(windows: Floats) -> Floats:
    """Return the deviance of each row of (component, window, time) from a flat spectrum.

    Its expected value for white noise is 1.
    """
    n_octaves = (windows.shape[2] // COEFFICIENTS_PER_BIN).bit_length()
    edges = np.append(0, COEFFICIENTS_PER_BIN // 2 << np.arange(n_octaves))
    spectra = np.fft.rfft(windows)[..., 1:]
    power = np.add.reduceat((spectra.real**2 + spectra.imag**2).sum(1), edges[:-1], axis=1) + 1e-30
    counts = np.diff(edges) * windows.shape[1]
    ratios = power / counts * (counts.sum() / power.sum(1, keepdims=True))
    deviance: Floats = -2 * np.log(ratios) @ counts / (n_octaves - 1)
    return deviance


@dataclass(frozen=True)
class TimeFrequencyStatistics:
    """The statistics of the score ψ = u / variance, scaled to E[ψu] = 1.

    Attributes
    ----------
    segment_products : (segment, component, component): Σ ψ(u) uᵀ
    excess_information : E[ψᵢ′uⱼ²] − 1, the pairwise analogue of the excess Fisher information κ − 1
    """

    segment_products: Floats
    excess_information: Floats


@dataclass(frozen=True)
class TimeFrequencyBins:
    """An orthogonal time-frequency transform of windows.

    Attributes
    ----------
    segments : each is (coefficient, component, bin), with the bins ordered by window, band and time
    band_membership : (bin of a window, band), 1 where the bin lies in the band
    """

    segments: list[Floats]
    band_membership: Floats
    map_function: MapFunction

    @classmethod
    def from_windows(
        cls, windows: Floats, n_segments: int, map_function: MapFunction = map
    ) -> Self:
        parts = np.array_split(windows, n_segments, axis=1)
        counts = np.diff(_compute_band_edges(windows.shape[2])) // (COEFFICIENTS_PER_BIN // 2)
        bands = np.repeat(np.eye(len(counts), dtype=np.float32), counts, axis=0)
        return cls(list(map_function(_transform_windows, parts)), bands, map_function)

    @property
    def segment_sizes(self) -> Floats:
        return np.array([segment[:, 0].size for segment in self.segments], float)

    def accumulate_statistics(
        self, unmixing: Floats, variance_floor: float
    ) -> TimeFrequencyStatistics:
        """Sum the score of unit-variance components, adding `variance_floor` to each bin."""

        def unmix_segment(segment: Floats) -> tuple[Floats, Floats]:
            sources = unmixing.astype(np.float32) @ segment
            return sources, np.einsum("kic,kic->ic", sources, sources)

        def compute_products(segment: Floats, sources: Floats, weights: Floats) -> Floats:
            products: Floats = (np.multiply(sources, weights, out=sources) @ segment.mT).sum(0)
            return products

        sources, segment_powers = zip(*self.map_function(unmix_segment, self.segments), strict=True)
        power = np.hstack(segment_powers)
        weights, slopes = self._compute_weights(power / COEFFICIENTS_PER_BIN, variance_floor)
        segment_weights = np.hsplit(
            weights, self.segment_sizes.cumsum()[:-1].astype(int) // COEFFICIENTS_PER_BIN
        )
        products = (
            np.array(
                list(self.map_function(compute_products, self.segments, sources, segment_weights))
            )
            @ unmixing.T
        )
        diagonal = np.einsum("sii->i", products)[:, None] + 1e-30
        return TimeFrequencyStatistics(
            products * (self.segment_sizes.sum() / diagonal), slopes @ power.T / diagonal - 1
        )

    def _compute_weights(self, power: Floats, variance_floor: float) -> tuple[Floats, Floats]:
        """Return ψ/u and ψ′ in each (component, bin).

        A bin's variance is a shrinkage estimate between its band's mean power and its own. The
        weight of its own is the fraction of the variance between bins that sampling noise does not
        explain, which is zero for a stationary oscillation.
        """
        n_components = len(power)
        bands = self.band_membership
        power = power.reshape(n_components, -1, len(bands))
        band_power = (power.mean(1) @ (bands / bands.sum(0)) @ bands.T)[:, None]
        relative_change = (power - band_power) / (band_power + variance_floor)
        null_variance = (
            2
            / COEFFICIENTS_PER_BIN
            * np.mean(np.square(band_power / (band_power + variance_floor)), (1, 2), keepdims=True)
        )
        observed_variance = np.mean(np.square(relative_change), (1, 2), keepdims=True)
        shrinkage = np.maximum(1 - null_variance / (observed_variance + 1e-20), 0)
        weights = 1 / (band_power + variance_floor + shrinkage * (power - band_power))
        slopes = weights * (1 - 2 / COEFFICIENTS_PER_BIN * shrinkage * weights * power)
        return weights.reshape(n_components, -1), slopes.reshape(n_components, -1)


def _transform_windows(windows: Floats) -> Floats:
    """Transform each band of the windows' spectra back to time, and group it into bins."""
    n_components, _, width = windows.shape
    spectra = np.fft.rfft(windows, norm="ortho")[..., 1:]
    spectra[..., :-1] *= 2**0.5  # For the negative frequencies.
    for low, high in pairwise(_compute_band_edges(width)):
        spectra[..., low:high] = np.fft.ifft(spectra[..., low:high], norm="ortho")
    bins: Floats = (
        spectra.view(np.float32)
        .reshape(n_components, -1, COEFFICIENTS_PER_BIN)
        .transpose(2, 0, 1)
        .copy()
    )
    return bins


@cache
def _compute_band_edges(width: int) -> list[int]:
    edges = [0]
    while edges[-1] < width // 2:
        octave = 1 << edges[-1].bit_length() >> 1
        edges.append(edges[-1] + max(octave // BANDS_PER_OCTAVE, COEFFICIENTS_PER_BIN // 2))
    return edges
