"""Power spectra and FFT filters of windowed time series. They avoid SciPy, which imports slowly."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamica.ica.arrays import Floats
from streamica_storage.recording import Samples


@dataclass(frozen=True)
class Spectrum:
    """A power spectral density, from the first bin above zero."""

    frequency: Samples
    density: Samples


def compute_welch_spectrum(time_series: Samples, sampling_rate: float, *, length: int) -> Spectrum:
    """Average the periodograms of half-overlapping Hann segments of at most `length`."""
    length = min(length, time_series.shape[1])
    taper = np.hanning(length + 2)[1:-1].astype(np.float32)
    segments = sliding_window_view(time_series, length, axis=1)[:, :: max(length // 2, 1)]
    transform = np.fft.rfft((segments - segments.mean(axis=2, keepdims=True)) * taper)
    power = (transform.real**2 + transform.imag**2).mean(axis=(0, 1))
    density = np.maximum(2 * power / (sampling_rate * taper @ taper), 1e-20)
    return Spectrum(np.fft.rfftfreq(length, 1 / sampling_rate)[1:], density[1:])


@dataclass(frozen=True)
class WindowedSpectra:
    """Fourier transforms of windows of time series, as (series, window, frequency).

    Attributes
    ----------
    weights : the fraction of the recording that each window represents
    """

    transform: np.ndarray
    window_seconds: float
    weights: Floats

    @classmethod
    def from_windows(cls, values: Floats, sampling_rate: float, weights: Floats) -> Self:
        """Transform (series, window, time), less the line through each window's end points."""
        width = values.shape[-1]
        trend = np.linspace(0, 1, width, dtype=np.float32) * (values[..., -1:] - values[..., :1])
        transform = np.fft.rfft(values - values[..., :1] - trend, norm="forward")
        return cls(transform.astype(np.complex64), width / sampling_rate, weights / weights.sum())

    @cached_property
    def frequency(self) -> Floats:
        return np.arange(self.transform.shape[-1]) / self.window_seconds

    @cached_property
    def spectrum(self) -> Floats:
        return np.asarray(self.weights @ (self.transform.real**2 + self.transform.imag**2))

    def compute_band_density(self, low_hz: float, high_hz: float) -> Floats:
        """Return the mean spectral density in a band, or 0 above the Nyquist frequency."""
        inside = (self.frequency >= low_hz) & (self.frequency < high_hz)
        return np.asarray(self.spectrum @ inside / max(int(inside.sum()), 1))

    def compute_band_power(self, low_hz: float, high_hz: float) -> Floats:
        return np.asarray(self.spectrum @ ((self.frequency >= low_hz) & (self.frequency < high_hz)))

    def filter_transform(self, low_hz: float, high_hz: float) -> np.ndarray:
        """Return the transform up to `high_hz`, tapered towards both edges of the band."""
        frequency = self.frequency[self.frequency < high_hz]
        gain = (
            frequency**4 / (frequency**4 + low_hz**4) * np.minimum(3 - 3 * frequency / high_hz, 1)
        )
        return np.asarray(self.transform[..., : len(gain)] * gain.astype(np.float32))

    def filter_and_resample(self, low_hz: float, high_hz: float, sampling_rate: float) -> Floats:
        """Return (series, window, time) in a band, at a new `sampling_rate`."""
        return np.fft.irfft(
            self.filter_transform(low_hz, high_hz),
            round(self.window_seconds * sampling_rate),
            norm="forward",
        )

    def average_over_windows(self, values: Floats, powers: Floats) -> Floats:
        """Average a value of each window, weighted by the power that the window represents."""
        fractions = powers * self.weights
        return np.asarray((values * fractions).sum(1) / (fractions.sum(1) + 1e-30))
