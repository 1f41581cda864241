"""Estimation of the components' contribution to the channels below the fitted band.

The unmixing does not hold there, because each electrode drifts independently. So in each of a few
bands the channels are modelled as independent sources with known topographies: every component,
every electrode, and the reference. With their variances θ fitted by maximum likelihood, and M = Σ
θ·a·aᵀ, a component's Wiener estimate is θ·aᵀ M⁻¹ x.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from streamica.artifacts.removal.channels import SegmentReader
from streamica.artifacts.removal.linear_splines import (
    create_hat_weights,
    evaluate_spline,
    reshape_to_intervals,
    sum_at_knots,
)
from streamica.artifacts.removal.overlap_add import Interval, iter_frames
from streamica.decomposition.cache import LruCache
from streamica.ica.arrays import Floats, Integers
from streamica_storage.recording import choose_chunk_length, split_range

# Frequencies are in units of the high-pass frequency, and durations in its periods.
KNOTS_PER_PERIOD = 16.0
# The upper end of the low-frequency band. Ocular power lies mostly below the second, where a band-
# specific filter is better than the fit's.
CROSSOVER = 0.5
OCULAR_CROSSOVER = 2.0
BAND_CENTRES = (0.015, 0.05, 0.17, 0.55, 1.8)
FRAME_PERIODS = 240.0

# The lowest band has too few degrees of freedom to separate a source from drift. But the spectrum
# of a bounded source, such as eye position, is no steeper than 1/f², which limits the variance
# ratio of adjacent bands.
MAX_VARIANCE_GROWTH = 3.3
VARIANCE_ITERATIONS = 8


@dataclass(frozen=True)
class LowFrequencyEstimator:
    """Estimates the low-frequency parts of some components, frame by frame.

    Attributes
    ----------
    n_estimated : the number of leading `components` that have a low-frequency part
    period : of the high-pass frequency, in samples
    """

    channels: SegmentReader
    components: Integers
    n_estimated: int
    period: float
    cache: LruCache[Interval, Floats]

    @property
    def knot_spacing(self) -> int:
        return max(round(self.period / KNOTS_PER_PERIOD), 1)

    def read(self, segment: Interval, start: int, stop: int) -> tuple[Floats, Floats]:
        """Return the low-frequency part of the unmixed time series, and the estimate that replaces
        it.
        """
        stacked = np.zeros((len(self.components) + self.n_estimated, stop - start), np.float32)
        for frame, (low, high), weights in iter_frames(
            segment, round(FRAME_PERIODS * self.period), (start, stop)
        ):
            knots = self.cache.get_or_compute(frame, lambda frame: self._fit_frame(segment, frame))
            spline = evaluate_spline(knots, self.knot_spacing, low - frame[0], high - frame[0])
            stacked[:, low - start : high - start] += weights * spline
        return stacked[: len(self.components)], stacked[len(self.components) :]

    def _fit_frame(self, segment: Interval, frame: Interval) -> Floats:
        decomposition = self.channels.decomposition
        step = self.knot_spacing
        result = decomposition.result
        n_channels = len(decomposition.channel_indices)
        coefficients = scipy.fft.dct(self._compute_knots(segment, frame).astype(np.float64))
        frequency = (
            np.arange(coefficients.shape[1]) * self.period / (2 * step * coefficients.shape[1])
        )
        crossovers = np.where(result.label[self.components] == "eog", OCULAR_CROSSOVER, CROSSOVER)
        lowpass_gains = 1 / (1 + (frequency / crossovers[:, None]) ** 4)
        scales = result.channel_scale[:, None]
        channel_types = result.channel_type[:, None]
        components = decomposition.get_mixing_at(sum(frame) // 2) / scales
        topographies = np.hstack(
            [components, np.eye(n_channels), channel_types == np.unique(channel_types)]
        )
        measured = coefficients[:n_channels] / scales
        estimate = np.zeros((self.n_estimated, coefficients.shape[1]))
        estimated = self.components[: self.n_estimated]
        max_variances = np.full(len(estimated), np.inf)
        for band in _create_band_weights(frequency)[::-1] if self.n_estimated else ():
            if (covariance := (measured * band * lowpass_gains.max(0)) @ measured.T).any():
                filters, variances = _fit_wiener_filters(
                    covariance, topographies, estimated, max_variances
                )
                estimate += filters @ measured * band
                max_variances = MAX_VARIANCE_GROWTH * variances
        # The spectral gate needs the complete eye movement, so between the crossovers it is only
        # corrected.
        drifting = coefficients[n_channels:] / (1 + (frequency / CROSSOVER) ** 4)
        corrected = (estimate - coefficients[n_channels:][: self.n_estimated]) * lowpass_gains[
            : self.n_estimated
        ]
        stacked = np.vstack([drifting, drifting[: self.n_estimated] + corrected])
        return np.asarray(scipy.fft.idct(stacked), np.float32)

    def _compute_knots(self, segment: Interval, frame: Interval) -> Floats:
        """Return the knots of the channels, followed by those of the unmixed time series."""
        decomposition = self.channels.decomposition
        step = self.knot_spacing
        contributions = []
        for start, stop in split_range(
            frame[1] - frame[0], choose_chunk_length(len(decomposition.channel_indices), step)
        ):
            values = self.channels.read(segment, frame[0] + start, frame[0] + stop)
            activations = decomposition.unmix(values, frame[0] + start, self.components)
            rows = (values, activations, np.ones_like(values[:1]))
            contributions.append(
                np.vstack(
                    [reshape_to_intervals(array, step) @ create_hat_weights(step) for array in rows]
                )
            )
        sums = sum_at_knots(np.hstack(contributions))
        return np.asarray(sums[:-1] / sums[-1])


def _create_band_weights(frequency: Floats) -> list[Floats]:
    """Return weights that overlap, and add up to 1 at every frequency."""
    octaves = np.log2(np.maximum(frequency, BAND_CENTRES[0]))
    return [np.interp(octaves, np.log2(BAND_CENTRES), peak) for peak in np.eye(len(BAND_CENTRES))]


def _fit_wiener_filters(
    covariance: Floats, topographies: Floats, targets: Integers, max_variances: Floats
) -> tuple[Floats, Floats]:
    """Fit each topography's variance by MacKay's fixed point, with those of the `targets` bounded.

    Return the filters of the `targets` topographies, and their variances.
    """
    n_channels = len(covariance)
    power = np.trace(covariance) / len(covariance)
    variances = power / (np.sum(topographies**2, axis=0) + 1e-100)
    variances[targets] *= n_channels / len(targets)
    for _ in range(VARIANCE_ITERATIONS):
        variances[targets] = fitted = np.minimum(variances[targets], max_variances)
        solved = (
            np.linalg.inv(
                (topographies * variances) @ topographies.T + 1e-8 * power * np.eye(n_channels)
            )
            @ topographies
        )
        variances *= np.sum(covariance @ solved * solved, 0) / (
            np.sum(topographies * solved, 0) + 1e-100
        )
    return (solved[:, targets] * fitted).T, fitted
