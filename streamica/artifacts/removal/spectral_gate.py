"""Spectral gating: a component is removed only at the times and frequencies of its artifact.

Every component contains some brain signal. While the artifact is inactive, that appears as a noise
floor in the component's STFT, and the mask removes from each bin only what exceeds the floor. An
eye movement is removed at all frequencies, because its edges would otherwise ring before its onset,
and survive trial averaging.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from numpy.typing import NDArray

from streamica.artifacts.removal.linear_splines import reshape_to_intervals, sum_at_knots
from streamica.ica.arrays import Booleans, Floats

HOP_SECONDS = 0.25  # A window is two hops long.
MARGIN_SECONDS = 4 * HOP_SECONDS
# The quantile of a component's power at which its artifact is inactive.
FLOOR_QUANTILE = 0.25
FLOOR_FACTOR = 3.0  # Brain signal seldom exceeds this multiple of that quantile.
# An artifact with this fraction of its power in the floor is never inactive.
CONTINUOUS_POWER_FRACTION = 1 / 3
OCULAR_BINS = slice(1, 4)
ALWAYS_REMOVED_OCULAR_BINS = slice(0, 2)
# Over the floor in those bins. At twice this ratio, the whole component is removed.
MOVEMENT_POWER_RATIO = 2.0
# The band over which EMG rises above the brain's oscillations.
EMG_RAMP_HZ = (6.0, 14.0)
EMG_BAND_START_HZ = 20.0  # Above this, EMG exceeds brain activity.
# A component whose envelope correlates this much with a muscle's contains part of it.
MIN_ENVELOPE_CORRELATION = 0.6


@dataclass(frozen=True)
class SpectralGate:
    """Extracts the artifacts from some components' time series.

    Attributes
    ----------
    floors, max_gains : (component, frequency): the preserved power, and the mask's upper bound
    movement_thresholds : each component's power in the ocular bins above which all of it is
        removed; infinite unless it is ocular
    """

    hop: int
    floors: Floats
    max_gains: Floats
    movement_thresholds: Floats

    @classmethod
    def fit(cls, windows: Floats, labels: NDArray[np.str_], sampling_rate: float) -> Self:
        """`windows` are (component, window, time), from all over the recording."""
        hop = _choose_hop(sampling_rate)
        frequency = np.fft.rfftfreq(2 * hop, 1 / sampling_rate)
        power = np.stack(
            [_smooth_power(_compute_stft(time_series, hop)) for time_series in windows]
        )
        # The first and last of a window's spectra reach past its ends.
        power = power[:, :, 1:-1].reshape(len(windows), -1, len(frequency))
        floors = np.quantile(power, FLOOR_QUANTILE, axis=1)
        is_muscle = labels == "muscle"
        floors[~is_muscle & (floors.sum(1) > CONTINUOUS_POWER_FRACTION * power.mean(1).sum(1))] = 0
        floors[is_muscle] = _limit_to_pink_spectrum(floors[is_muscle], frequency)
        movement_thresholds = np.where(
            labels == "eog", MOVEMENT_POWER_RATIO * floors[:, OCULAR_BINS].sum(1) + 1e-30, np.inf
        )
        floors[labels == "eog", ALWAYS_REMOVED_OCULAR_BINS] = 0
        max_gains = np.where(is_muscle[:, None], np.interp(frequency, EMG_RAMP_HZ, [0, 1]), 1)
        return cls(
            hop,
            FLOOR_FACTOR * floors.astype(np.float32),
            max_gains.astype(np.float32),
            movement_thresholds,
        )

    def extract_artifacts(self, activations: Floats, segment_offset: int) -> Floats:
        """Return the artifacts in `activations`, which start at `segment_offset` in a segment."""
        first = -segment_offset % self.hop
        artifacts = np.zeros_like(activations)
        if (length := activations.shape[1] - first) <= 0:
            return artifacts
        for index, time_series in enumerate(activations[:, None, first:]):
            spectra = _compute_stft(time_series, self.hop)
            spectra *= self._compute_mask(_smooth_power(spectra), index)
            windows = scipy.fft.irfft(spectra) * _create_sine_window(self.hop)
            reconstructed = sum_at_knots(windows.reshape(1, -1, 2, self.hop)).ravel()
            artifacts[index, first:] = reconstructed[self.hop :][:length]
        return artifacts

    def _compute_mask(self, power: Floats, index: int) -> Floats:
        # Steeper than the Wiener gain, which would leave a fraction of every artifact.
        floor_fraction = self.floors[index] / np.maximum(power, self.floors[index] + 1e-30)
        movement = (
            power[..., OCULAR_BINS].sum(-1, keepdims=True) / float(self.movement_thresholds[index])
            - 1
        )
        gain = np.maximum(1 - floor_fraction * floor_fraction * floor_fraction, movement.clip(0, 1))
        return np.asarray(gain * self.max_gains[index])


def supports_gating(windows: Floats, sampling_rate: float | None) -> bool:
    return bool(
        sampling_rate
        and sampling_rate > 2 * EMG_BAND_START_HZ
        and windows.shape[2] >= 3 * _choose_hop(sampling_rate)
    )


def find_emg_correlates(windows: Floats, is_muscle: Booleans, sampling_rate: float) -> Booleans:
    """Mark the components whose high-frequency envelope correlates with a muscle component's.

    A muscle consists of many sources, so part of it spreads over components that are mostly brain.
    """
    hop = _choose_hop(sampling_rate)
    is_emg_band = np.fft.rfftfreq(2 * hop, 1 / sampling_rate) >= EMG_BAND_START_HZ
    power = np.array(
        [
            np.sum(abs(_compute_stft(component, hop)[:, 1:-1, is_emg_band]) ** 2, -1)
            for component in windows
        ]
    )
    envelopes = np.sqrt(power.reshape(len(windows), -1))
    envelopes -= envelopes.mean(1, keepdims=True)
    envelopes /= np.linalg.norm(envelopes, axis=1, keepdims=True) + 1e-30
    return np.asarray((envelopes @ envelopes[is_muscle].T).max(1) > MIN_ENVELOPE_CORRELATION)


def _limit_to_pink_spectrum(floors: Floats, frequency: Floats) -> Floats:
    """The brain's spectrum decays at least as 1/f. Any power above that is tonic EMG."""
    is_limited = frequency >= EMG_RAMP_HZ[0]
    bound = np.minimum.accumulate(floors[:, is_limited] * frequency[is_limited], axis=1)
    return np.hstack([floors[:, ~is_limited], bound / frequency[is_limited]])


def _choose_hop(sampling_rate: float) -> int:
    return int(scipy.fft.prev_fast_len(max(round(HOP_SECONDS * sampling_rate), 1), real=True))


def _create_sine_window(hop: int) -> Floats:
    """Its square adds up to 1 over windows that overlap by half."""
    return np.sin(np.pi * (np.arange(2 * hop, dtype=np.float32) + 0.5) / (2 * hop))


def _compute_stft(activations: Floats, hop: int) -> NDArray[np.complex64]:
    """Return (row, window, frequency), with a window centred on every `hop`-th sample."""
    after = hop + -activations.shape[1] % hop
    halves = reshape_to_intervals(np.pad(activations, ((0, 0), (hop, after)), "symmetric"), hop)
    windows = np.concatenate([halves[:, :-1], halves[:, 1:]], axis=2)
    return np.asarray(scipy.fft.rfft(windows * _create_sine_window(hop)))


def _smooth_power(spectra: NDArray[np.complex64]) -> Floats:
    """Sum each bin's power with its neighbours' in time and frequency."""
    power = np.pad(spectra.real**2 + spectra.imag**2, ((0, 0), (1, 1), (1, 1)), "edge")
    power = power[:, :-2] + power[:, 1:-1] + power[:, 2:]
    return np.asarray(power[..., :-2] + power[..., 1:-1] + power[..., 2:])
