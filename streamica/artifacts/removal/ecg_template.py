"""ECG template subtraction, which does not reduce the channels' rank.

Each beat is the mean template plus a few principal components of its QRS complex. Each beat's
coefficients are measured in the cardiac components, and every channel is regressed on them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from streamica.ica.arrays import Floats, Integers

QRS_BAND_HZ = (8.0, 40.0)
QRS_HALF_WIDTH_SECONDS = 0.08
# No wave of a heartbeat lasts longer than the latter.
MIN_RR_SECONDS = 0.25
MAX_TEMPLATE_SECONDS = 1.2
# The fraction of a cycle before the R peak, which includes the P wave.
PRE_PEAK_FRACTION = 0.35
MIN_BEAT_COUNT = 10
BEATS_PER_BASIS_FUNCTION = 12
MAX_BASIS_FUNCTIONS = 6
MIN_SINGULAR_VALUE_RATIO = 1.2
NOISE_ESTIMATE_SAMPLES = 40  # For each beat.


@dataclass(frozen=True)
class EcgTemplate:
    """The heartbeats of an interval.

    Attributes
    ----------
    r_peaks : each beat's sample
    mean : (channel, time): the template, whose R peak is at `pre_peak_samples`
    basis : (basis function, channel, time), centred on the R peak
    coefficients : (beat, basis function)
    """

    r_peaks: Integers
    pre_peak_samples: int
    mean: Floats
    basis: Floats
    coefficients: Floats

    @classmethod
    def fit(cls, channels: Floats, activations: Floats, sampling_rate: float) -> Self | None:
        """Return None unless the cardiac components contain enough beats."""
        if activations.shape[1] < MIN_BEAT_COUNT * MIN_RR_SECONDS * sampling_rate:
            return None
        r_peaks = detect_r_peaks(
            apply_bandpass(activations, sampling_rate, *QRS_BAND_HZ), sampling_rate
        )
        if len(r_peaks) < MIN_BEAT_COUNT:
            return None
        cycle_samples = int(min(np.median(np.diff(r_peaks)), MAX_TEMPLATE_SECONDS * sampling_rate))
        pre_peak_samples = round(PRE_PEAK_FRACTION * cycle_samples)
        half_width = round(QRS_HALF_WIDTH_SECONDS * sampling_rate)
        mean = _compute_template(channels, r_peaks - pre_peak_samples, cycle_samples)
        coefficients = _compute_beat_coefficients(
            apply_bandpass(activations, sampling_rate, QRS_BAND_HZ[0]),
            r_peaks,
            half_width,
            cycle_samples,
        )
        basis = np.empty((coefficients.shape[1], len(channels), 2 * half_width + 1), np.float32)
        for index, channel in enumerate(channels[:, None] if len(basis) else ()):
            complexes = _detrend_endpoints(
                _extract_epochs(channel, r_peaks - half_width, 2 * half_width + 1)
            )
            basis[:, index] = _regress_basis(complexes[0], coefficients)
        return cls(r_peaks, pre_peak_samples, mean, basis, coefficients)

    def synthesize_ecg(self, start: int, stop: int) -> Floats:
        """Return the beats' contribution to the channels."""
        cycle_samples = self.mean.shape[1]
        half_width = self.basis.shape[2] // 2
        total = np.zeros((len(self.mean), stop - start), np.float32)
        for beat in np.flatnonzero(
            (self.r_peaks > start - cycle_samples) & (self.r_peaks < stop + cycle_samples)
        ):
            peak = self.r_peaks[beat] - start
            _add_waveform(total, self.mean, peak - self.pre_peak_samples)
            if len(self.basis):
                _add_waveform(
                    total, np.tensordot(self.coefficients[beat], self.basis, 1), peak - half_width
                )
        return total


def detect_r_peaks(activations: Floats, sampling_rate: float) -> Integers:
    """Detect the largest pulses, then apply a matched filter of their multichannel median."""
    half_width = round(QRS_HALF_WIDTH_SECONDS * sampling_rate)
    min_distance = round(MIN_RR_SECONDS * sampling_rate)
    signed = np.vstack([activations, -activations])
    detection_signal = signed[
        np.argmax(_estimate_peak_amplitude(signed) / (np.median(abs(signed), axis=1) + 1e-30))
    ]
    for _ in range(2):
        r_peaks = _find_local_maxima(
            detection_signal,
            0.5 * _estimate_peak_amplitude(detection_signal),
            min_distance,
            half_width,
        )
        if len(r_peaks) < MIN_BEAT_COUNT:
            return r_peaks
        epochs = _extract_epochs(activations, r_peaks - half_width, 2 * half_width + 1)
        typical = np.median(epochs, axis=1)
        noise = np.median(abs(epochs - typical[:, None]), axis=(1, 2)).astype(float) ** 2 + 1e-100
        kernels = (typical / noise[:, None]).astype(activations.dtype)
        detection_signal = np.sum(
            [np.correlate(*pair, "same") for pair in zip(activations, kernels, strict=True)], 0
        )
    return _find_local_maxima(
        detection_signal, 0.45 * np.median(detection_signal[r_peaks]), min_distance, half_width
    )


def _estimate_peak_amplitude(values: Floats) -> Floats:
    """The top 1% of the samples lies on QRS complexes at any heart rate."""
    parts = np.array_split(values, 8, axis=-1)
    return np.asarray(np.median([np.quantile(part, 0.99, axis=-1) for part in parts], axis=0))


def _find_local_maxima(
    values: Floats, height: Floats, min_distance: int, half_width: int
) -> Integers:
    """Find maxima within `min_distance` above `height`, at least `half_width` from both ends."""
    is_maximum = values == scipy.ndimage.maximum_filter1d(values, 2 * min_distance + 1)
    r_peaks = np.flatnonzero(is_maximum & (values > height))
    is_first = np.diff(r_peaks, prepend=-2 * min_distance) > min_distance
    return r_peaks[is_first & (r_peaks >= half_width) & (r_peaks < len(values) - half_width)]


def _compute_template(channels: Floats, starts: Integers, cycle_samples: int) -> Floats:
    """Average the beats, each weighted in each channel by the inverse of its residual power."""
    complete_starts = starts[(starts >= 0) & (starts + cycle_samples <= channels.shape[1])]
    decimated = _detrend_endpoints(
        channels[
            :,
            complete_starts[:, None]
            + np.arange(0, cycle_samples, -(-cycle_samples // NOISE_ESTIMATE_SAMPLES)),
        ]
    )
    power = np.mean((decimated - decimated.mean(1, keepdims=True)).astype(float) ** 2, axis=2)
    precision = 1 / np.maximum(power, np.median(power, axis=1, keepdims=True) + 1e-100)
    weights = (precision / precision.sum(1, keepdims=True)).astype(np.float32)
    mean = np.zeros((len(channels), cycle_samples), np.float32)
    for start, weight in zip(complete_starts, weights.T, strict=True):
        mean += weight[:, None] * channels[:, start : start + cycle_samples]
    return _detrend_endpoints(mean)


def _compute_beat_coefficients(
    activations: Floats, r_peaks: Integers, half_width: int, cycle_samples: int
) -> Floats:
    """Return the principal components of the QRS complexes that exceed those between beats."""
    complexes, between = (
        epochs - epochs.mean(1, keepdims=True)
        for epochs in (
            _extract_epochs(activations, centres - half_width, 2 * half_width + 1)
            for centres in (r_peaks, r_peaks + cycle_samples // 2)
        )
    )
    scales = np.median(abs(between), axis=(1, 2), keepdims=True) + 1e-30
    left_vectors, singular_values, _ = np.linalg.svd(
        np.hstack(list(complexes / scales)), full_matrices=False
    )
    null_values = np.linalg.svd(np.hstack(list(between / scales)), compute_uv=False)
    max_count = min(len(r_peaks) // BEATS_PER_BASIS_FUNCTION, MAX_BASIS_FUNCTIONS)
    return left_vectors[
        :,
        : min(
            np.count_nonzero(singular_values > MIN_SINGULAR_VALUE_RATIO * null_values[0]), max_count
        ),
    ]


def _regress_basis(complexes: Floats, coefficients: Floats) -> Floats:
    """Return (basis function, time), each shrunk by the fraction of its power that is noise."""
    differences = (complexes - complexes.mean(0)).astype(float)
    shapes = coefficients.T @ differences
    power = np.sum(shapes**2, axis=1, keepdims=True)
    null_power = (np.sum(differences**2) - power.sum()) / (len(coefficients) - len(shapes) - 1)
    return np.asarray(shapes * (1 - null_power / np.maximum(power, null_power + 1e-100)))


def _extract_epochs(values: Floats, starts: Integers, length: int) -> Floats:
    """Return (row, epoch, time). An epoch that would pass the end is shifted back."""
    windows = sliding_window_view(values, length, axis=1)
    return windows[:, np.minimum(starts, windows.shape[1] - 1)]


def _detrend_endpoints(epochs: Floats) -> Floats:
    """Bring both ends to zero, so that subtracting a beat leaves no step."""
    length = epochs.shape[-1]
    edge = max(length // 20, 1)
    rising = np.linspace(0, 1, length, dtype=np.float32)
    first, last = (end.mean(-1, keepdims=True) for end in (epochs[..., :edge], epochs[..., -edge:]))
    taper = np.minimum(np.minimum(rising, rising[::-1]) * length / edge, 1)
    return np.asarray((epochs - first - (last - first) * rising) * taper)


def _add_waveform(total: Floats, waveform: Floats, offset: int) -> None:
    first = max(offset, 0)
    last = min(offset + waveform.shape[1], total.shape[1])
    if first < last:
        total[:, first:last] += waveform[:, first - offset : last - offset]


def apply_bandpass(
    values: Floats, sampling_rate: float, low: float, high: float = np.inf
) -> Floats:
    length = scipy.fft.next_fast_len(values.shape[1], real=True)
    frequency = np.arange(length, dtype=np.float32) * sampling_rate / (2 * length)
    gain = frequency**4 / (frequency**4 + low**4 + 1e-30) / (1 + (frequency / high) ** 4)
    padded = np.pad(values, ((0, 0), (0, length - values.shape[1])), "symmetric")
    return np.asarray(scipy.fft.idct(scipy.fft.dct(padded) * gain))[:, : values.shape[1]]
