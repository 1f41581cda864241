"""QRS features of components: sharp pulses of one polarity that recur without a pause."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamica.artifacts.classification.temporal_features import (
    TINY,
    compute_fraction,
    split_segments,
)
from streamica.ica.arrays import Floats
from streamica.preprocess.spectra import WindowedSpectra

ANALYSIS_RATE_HZ = 128
MAX_RR_SAMPLES = 208  # 37 beats per minute.
MIN_RR_SAMPLES = 32  # 240 beats per minute.
MIN_FOETAL_RATE_BPM = 110


@dataclass(frozen=True)
class QrsFeatures:
    """One value for each component.

    Attributes
    ----------
    crest_factor : the median peak's height over the noise, mapped to [0, 1); 0 for Gaussian noise
    rr_regularity : the fraction of the time in which an RR interval is within 15% of the previous
    heart_rate_bpm : from the median RR interval
    high_frequency_fraction : the density at 25 to 45 Hz, over that plus the density at 12 to 22 Hz
    """

    crest_factor: Floats
    rr_regularity: Floats
    heart_rate_bpm: Floats
    high_frequency_fraction: Floats

    @classmethod
    def from_spectra(cls, spectra: WindowedSpectra) -> Self:
        activations = spectra.filter_and_resample(8, 48, ANALYSIS_RATE_HZ)
        segments = split_segments(activations, MAX_RR_SAMPLES)
        maxima, minima = np.median([segments.max(3), -segments.min(3)], axis=(2, 3))
        heights = np.maximum(maxima, minima)
        noise = 1.25 * np.median(np.abs(segments).mean(3), axis=(1, 2))
        crest_factor = np.tanh(np.maximum(heights / (noise + TINY) - 2.8, 0) / 2)
        rr_regularity, heart_rate_bpm = np.zeros((2, len(activations)))
        for component in np.flatnonzero(crest_factor > 0.1):
            upright = (
                activations[component]
                if maxima[component] > minima[component]
                else -activations[component]
            )
            rr_regularity[component], heart_rate_bpm[component] = _measure_rr_intervals(
                upright, 0.55 * heights[component]
            )
        high_frequency_fraction = compute_fraction(
            spectra.compute_band_density(25, 45), spectra.compute_band_density(12, 22)
        )
        return cls(crest_factor, rr_regularity, heart_rate_bpm, high_frequency_fraction)

    @property
    def features(self) -> dict[str, Floats]:
        return {
            "crest": self.crest_factor,
            "beats": self.rr_regularity * np.sqrt(self.crest_factor),
            "sharp": self.high_frequency_fraction,
        }

    def find_foetal(self, ecg_probabilities: Floats) -> np.ndarray:
        """Mark fast hearts that are faster than another heart, or have a narrow QRS complex."""
        min_rate_bpm = self.heart_rate_bpm[
            (ecg_probabilities > 0.5) & (self.rr_regularity > 0.5)
        ].min(initial=np.inf)
        is_second_heart = self.heart_rate_bpm > 1.15 * min_rate_bpm
        return np.asarray(
            (self.heart_rate_bpm >= MIN_FOETAL_RATE_BPM)
            & (is_second_heart | (self.high_frequency_fraction > 0.25))
        )


def _measure_rr_intervals(activation: Floats, threshold: float) -> tuple[float, float]:
    """Return the RR regularity and the heart rate in bpm of the peaks above `threshold`."""
    padded = np.pad(activation, ((0, 0), (MIN_RR_SAMPLES, MIN_RR_SAMPLES)))
    neighbourhoods = np.lib.stride_tricks.sliding_window_view(
        padded, 2 * MIN_RR_SAMPLES + 1, axis=1
    )
    window, time = np.nonzero(activation > threshold)
    is_peak = neighbourhoods[window, time].argmax(1) == MIN_RR_SAMPLES
    intervals = np.diff(time[is_peak])[np.diff(window[is_peak]) == 0]
    intervals = intervals[intervals > 0]
    if len(intervals) < 4:
        return 0.0, 0.0
    is_regular = (np.abs(np.diff(intervals)) < 0.15 * intervals[1:]) & (
        intervals[1:] <= MAX_RR_SAMPLES
    )
    median_interval = np.median(intervals)
    # Each window's first and last interval are truncated.
    observed_samples = activation.size - len(activation) * min(
        median_interval, activation.shape[1] / 2
    )
    return min(
        intervals[1:] @ is_regular / observed_samples, 1.0
    ), 60 * ANALYSIS_RATE_HZ / median_interval
