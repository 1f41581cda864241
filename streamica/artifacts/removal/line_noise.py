"""Line noise removal by complex demodulation in each channel, which does not reduce the rank."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from streamica.artifacts.removal.linear_splines import (
    create_hat_weights,
    reshape_to_intervals,
    sum_at_knots,
)
from streamica.ica.arrays import Floats
from streamica.preprocess.channel_statistics import LINE_FREQUENCIES_HZ

KNOT_RATE_HZ = 10.0
SMOOTHING_RADIUS_KNOTS = 8  # The removal's gain is −6 dB at 0.75 Hz from a line.
# A line's relative deviation from its nominal frequency, and the band on each side of it.
FREQUENCY_TOLERANCE = 0.01
BASELINE_WIDTH_HZ = 4.0
FALSE_POSITIVE_RATE = 1e-4
MARGIN_SECONDS = (2 * SMOOTHING_RADIUS_KNOTS + 3) / KNOT_RATE_HZ


@dataclass(frozen=True)
class LineNoiseModel:
    """The frequencies of the spectral lines, in Hz."""

    frequencies: tuple[float, ...]
    sampling_rate: float

    @classmethod
    def detect(cls, windows: Iterable[Floats], width: int, sampling_rate: float) -> Self | None:
        """Detect the line frequency, and those of its harmonics that are significant in any
        channel.
        """
        if width < sampling_rate / 2:
            return None
        taper = np.hanning(width).astype(np.float32)
        frequency = np.fft.rfftfreq(width, 1 / sampling_rate)
        power = np.zeros((1, 1))
        count = 0
        for window in windows:
            differences = np.diff(window, append=window[:, -1:])
            periodogram = abs(scipy.fft.rfft(differences * taper)).astype(float) ** 2
            power = power + periodogram / (periodogram.mean(1, keepdims=True) + 1e-100)
            count = count + 1
        # Averaged power is gamma-distributed. The windows differ in power, so half of them are
        # counted.
        significance_level = FALSE_POSITIVE_RATE / np.size(power)
        shape = max(count / 2, 1)
        threshold = scipy.special.gammainccinv(
            shape, significance_level
        ) / scipy.special.gammainccinv(shape, 0.5)
        families = [
            [
                _find_peak(power, frequency, nominal)
                for nominal in np.arange(fundamental, sampling_rate / 2 - 1, fundamental)
            ]
            for fundamental in LINE_FREQUENCIES_HZ
        ]
        strongest = max(
            families,
            key=lambda peaks: sum(np.log(height) for _, height in peaks if height > threshold),
        )
        lines = tuple(line for line, height in strongest if height > threshold)
        return cls(lines, sampling_rate) if lines else None

    def estimate_line_noise(self, values: Floats, segment_offset: int) -> Floats:
        """Return the line noise in `values`, which start at `segment_offset` in their segment."""
        step = round(self.sampling_rate / KNOT_RATE_HZ)
        line_noise = np.zeros_like(values)
        first = -segment_offset % step
        if (length := values.shape[1] - first) < SMOOTHING_RADIUS_KNOTS * step:
            return line_noise
        angular_frequencies = 2 * np.pi * np.array(self.frequencies) / self.sampling_rate
        waves = (
            np.exp(1j * np.outer(np.arange(step), angular_frequencies))[:, None]
            * create_hat_weights(step)[..., None]
        )
        basis = waves.astype(np.complex64).reshape(step, -1).view(np.float32)
        phases = np.exp(1j * np.outer(np.arange(0, length, step), angular_frequencies))[:, None]
        # Differences hold no drift, which would swamp the lines.
        differences = np.diff(values[:, first:], append=values[:, -1:])
        contributions = (reshape_to_intervals(differences, step) @ basis).view(np.complex64).conj()
        sums = sum_at_knots(
            contributions.reshape(len(values), -1, 2, len(angular_frequencies)) / phases
        )
        weights = sum_at_knots(
            reshape_to_intervals(np.ones((1, length)), step) @ create_hat_weights(step)
        )[..., None]
        envelope = 2 * _smooth_envelope(sums, weights) / (np.exp(1j * angular_frequencies) - 1)
        ends = np.stack([envelope[:, :-1], envelope[:, 1:]], axis=2) * phases
        ends = ends.conj().astype(np.complex64).reshape(len(values), len(phases), -1)
        line_noise[:, first:] = (ends.view(np.float32) @ basis.T).reshape(len(values), -1)[
            :, :length
        ]
        return line_noise


def _find_peak(power: Floats, frequency: Floats, nominal: float) -> tuple[float, float]:
    """Return the frequency of the peak near `nominal`, and its ratio to the neighbouring band."""
    distance = abs(frequency - nominal)
    half_width = max(min(FREQUENCY_TOLERANCE * nominal, 2.0), frequency[1])
    sides = [
        side & (distance <= half_width + BASELINE_WIDTH_HZ)
        for side in (frequency < nominal, frequency > nominal)
    ]
    # The higher side is the baseline, so that a filter's slope is not a peak.
    floor = np.max([np.median(power[:, side], axis=1) for side in sides if side.any()], axis=0)
    heights = power[:, distance <= half_width] / (floor[:, None] + 1e-30)
    excess = np.sum(heights, axis=0) ** 2
    line = np.average(frequency[distance <= half_width], weights=excess + 1e-30)
    return float(line), float(heights.max())


def _smooth_envelope(sums: Floats, weights: Floats) -> Floats:
    """Smooth the knots and then the residual, so that a slightly detuned line is removed too."""
    kernel = np.hanning(2 * SMOOTHING_RADIUS_KNOTS + 3)[1:-1]

    def convolve_knots(values: Floats) -> Floats:
        return np.asarray(scipy.ndimage.convolve1d(values, kernel, axis=1, mode="constant"))

    first_pass = convolve_knots(sums) / convolve_knots(weights)
    return np.asarray(
        first_pass + convolve_knots(sums - weights * first_pass) / convolve_knots(weights)
    )
