"""Temporal and spectral features of components, each in [0, 1]."""

import numpy as np

from streamica.ica.arrays import Floats
from streamica.preprocess.spectra import WindowedSpectra

LINE_FREQUENCIES_HZ = (50, 60)
# Of a Gaussian template.
BLINK_SIGMAS_SECONDS = np.array([0.04, 0.06, 0.09, 0.13])
TINY = 1e-30


def compute_fraction(part: Floats, rest: Floats) -> Floats:
    return part / (part + rest + TINY)


def split_segments(activations: Floats, size: int) -> Floats:
    """Split the last axis into segments of at most `size` samples, and discard the remainder."""
    size = min(size, activations.shape[-1])
    return activations[..., : activations.shape[-1] // size * size].reshape(
        *activations.shape[:-1], -1, size
    )


def compute_spectral_features(spectra: WindowedSpectra) -> dict[str, Floats]:
    # The median over sub-bands ignores line noise, which is narrower than EMG.
    fast = np.median(
        [spectra.compute_band_density(low_hz, low_hz + 4) for low_hz in (24, 28, 32, 36, 40)],
        axis=0,
    )
    return {
        "slow": compute_fraction(
            spectra.compute_band_power(1, 6), spectra.compute_band_power(6, 40)
        ),
        "fast": compute_fraction(fast, spectra.compute_band_density(4, 14)),
        "rhythm": _compute_peak_prominence(spectra),
        "hum": compute_line_fractions(spectra).max(0),
    }


def compute_line_fractions(spectra: WindowedSpectra) -> Floats:
    """Return (line frequency, series): the power fraction in peaks at 50 or 60 Hz and harmonics."""

    def compute_peak_power(frequency_hz: float) -> Floats:
        flanks = spectra.compute_band_power(
            frequency_hz - 2, frequency_hz - 1
        ) + spectra.compute_band_power(frequency_hz + 1, frequency_hz + 2)
        return np.asarray(
            np.maximum(spectra.compute_band_power(frequency_hz - 1, frequency_hz + 1) - flanks, 0)
        )

    lines = [
        sum(compute_peak_power(harmonic * fundamental_hz) for harmonic in range(1, 6))
        for fundamental_hz in LINE_FREQUENCIES_HZ
    ]
    return np.asarray(np.array(lines) / (spectra.compute_band_power(1, np.inf) + TINY))


def _compute_peak_prominence(spectra: WindowedSpectra) -> Floats:
    """Return the prominence of the largest spectral peak between 2 and 27 Hz."""
    edges = 2 ** np.arange(0.25, 5.4, 0.25)
    # Multiplying by the frequency flattens the 1/f background.
    bands = (
        np.array(
            [low_hz * spectra.compute_band_density(low_hz, low_hz * 2**0.25) for low_hz in edges]
        )
        + TINY
    )
    peaks = bands[3:-3] / np.maximum(bands[:-6], bands[6:])
    return np.asarray((1 - 1 / peaks.max(0, initial=1)) ** 2)


def compute_ocular_features(spectra: WindowedSpectra) -> dict[str, Floats]:
    """Blinks are smooth pulses of one polarity, and saccades are steps between fixations."""
    activations = spectra.filter_and_resample(0.5, 16, 32)
    squares = activations**2
    steps = split_segments(np.abs(np.diff(activations)), 31)
    powers = squares.mean(2)
    step_power = (steps**2).mean(3)
    skew = spectra.average_over_windows(
        (squares * activations).mean(2) / (powers**1.5 + TINY), powers
    )
    # (E|x|)² is 2/π of E[x²] for Gaussian noise, and less for a sparse signal.
    step_sparsity = 1 - np.pi / 2 * (steps.mean(3) ** 2).sum(2) / (step_power.sum(2) + TINY)
    upright = activations * np.sign(skew).astype(np.float32)[:, None, None]
    power_per_second = split_segments(squares, 32).mean(3)
    baseline_power = np.median(power_per_second, axis=2) @ spectra.weights
    return {
        "events": np.maximum(1 - baseline_power / (powers @ spectra.weights + TINY), 0),
        "pulses": np.tanh(np.abs(skew) / 2)
        * _correlate_with_blink_template(upright, spectra.weights) ** 4,
        "jumps": np.tanh(
            3 * np.maximum(spectra.average_over_windows(step_sparsity, step_power.sum(2)), 0)
        ),
    }


def _correlate_with_blink_template(activations: Floats, weights: Floats) -> Floats:
    """Correlate the mean waveform around the largest samples with Gaussian blink templates."""
    half_width = min(7, activations.shape[2] // 4)
    peak_weights = (
        np.maximum(activations[..., half_width : activations.shape[2] - half_width], 0) ** 2
    )
    peak_weights = peak_weights**2 * weights.astype(np.float32)[:, None]
    lagged = np.lib.stride_tricks.sliding_window_view(activations, peak_weights.shape[2], axis=2)
    shapes = np.einsum("cwlt,cwt->cl", lagged, peak_weights).astype(np.float64)
    templates = np.exp(
        -((np.arange(-half_width, half_width + 1) / 32 / BLINK_SIGMAS_SECONDS[:, None]) ** 2) / 2
    )
    return np.asarray(
        np.maximum(standardize_rows(shapes) @ standardize_rows(templates).T, 0).max(1)
    )


def compute_emg_features(spectra: WindowedSpectra) -> dict[str, Floats]:
    """EMG power is intermittent, whereas sensor noise is stationary."""
    segments = split_segments(spectra.filter_and_resample(24, 48, 96), 48)
    powers = np.einsum("cwkt,cwkt->cwk", segments, segments)
    mean_power, mean_amplitude = (
        values.mean(2) @ spectra.weights for values in (powers, np.sqrt(powers))
    )
    return {"bursts": np.tanh(2.5 * (1 - mean_amplitude**2 / (mean_power + TINY)))}


def correlate_with_leads(
    spectra: WindowedSpectra, leads: WindowedSpectra, low_hz: float, high_hz: float
) -> Floats:
    """Return (component, lead): the magnitude of their complex correlation in a band."""
    amplitude_weights = np.sqrt(spectra.weights, dtype=np.float32)[:, None]
    component_transform, lead_transform = (
        (series.filter_transform(low_hz, high_hz) * amplitude_weights)
        .reshape(len(series.transform), -1)
        .astype(complex)
        for series in (spectra, leads)
    )
    component_transform, lead_transform = (
        x / (np.linalg.norm(x, axis=1, keepdims=True) + TINY)
        for x in (component_transform, lead_transform)
    )
    return np.asarray(np.abs(component_transform @ lead_transform.conj().T))


def standardize_rows(rows: Floats) -> Floats:
    """Centre each row, and scale it to unit norm."""
    centred = rows - rows.mean(1, keepdims=True)
    return np.asarray(centred / (np.linalg.norm(centred, axis=1, keepdims=True) + TINY))
