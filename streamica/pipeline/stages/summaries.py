"""Summaries of each component for the report, from a sample of bounded size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamica.decomposition.projection import Decomposition
from streamica.decomposition.window_sampling import SourceWindows, sample_uniformly
from streamica.ica.arrays import Floats
from streamica.ica.density.scores import DIVERGENCE_TOLERANCE_NATS, Scores
from streamica.ica.kernels import tiled_samples as tiles
from streamica.ica.kernels.score_statistics import accumulate_score_statistics
from streamica.preprocess.spectra import Spectrum
from streamica_storage.recording import Samples

Variables = dict[str, NDArray[Any]]

MAX_EXCERPT_POINTS = 1200
MAX_FREQUENCY_BINS = 400
MAX_DENSITY_SAMPLES = 2**15
HISTOGRAM_BIN_COUNT = 96
HISTOGRAM_BIN_WIDTH = 1 / 6


def compute_summaries(
    sample: SourceWindows, spectra: list[Spectrum], labels: NDArray[np.str_]
) -> Variables:
    """Return the report's summaries, by their stored names."""
    return {
        **_bin_spectra(spectra),
        "amplitude": (np.arange(HISTOGRAM_BIN_COUNT) - (HISTOGRAM_BIN_COUNT - 1) / 2)
        * HISTOGRAM_BIN_WIDTH,
        "histogram": np.array([_compute_histogram(time_series) for time_series in sample.sources]),
        **_create_excerpts(sample, labels),
    }


def fit_densities(decomposition: Decomposition, scores: Scores) -> Floats:
    """Return each component's MGΓD over the whole recording, warm-started from `scores`."""
    n_components = len(scores.table)
    sources = sample_uniformly(decomposition).sources.reshape(n_components, -1)
    times = np.flatnonzero((np.abs(sources).max(0) < 100) & sources.any(0))
    if not scores.is_adaptive or len(times) < 100:
        return scores.terms
    samples = tiles.TiledSamples.from_signal(
        sources, tiles.ChannelScaling(np.zeros(n_components), np.ones(n_components)), times
    )
    bin_probabilities = accumulate_score_statistics(
        samples, samples.normalize_rows(np.eye(n_components)), scores.table
    ).bin_probabilities
    return scores.refit_if_needed(
        bin_probabilities,
        min(len(times), MAX_DENSITY_SAMPLES),
        divergence_tolerance=3 * DIVERGENCE_TOLERANCE_NATS,
    ).terms


def decimate_min_max(time_series: Samples) -> Samples:
    """Decimate a time series for plotting. Each group of samples keeps both extremes in order."""
    if len(time_series) <= MAX_EXCERPT_POINTS:
        return time_series
    edges = np.linspace(0, len(time_series), MAX_EXCERPT_POINTS // 2 + 1).astype(int)
    low = np.minimum.reduceat(time_series, edges[:-1])
    high = np.maximum.reduceat(time_series, edges[:-1])
    is_rising = time_series[edges[:-1]] <= time_series[edges[1:] - 1]
    return np.where(is_rising, [low, high], [high, low]).T.ravel()


def _bin_spectra(spectra: list[Spectrum]) -> Variables:
    """Keep the low frequencies, and average the high ones in logarithmically spaced bins."""
    frequency = spectra[0].frequency
    edges = np.arange(len(frequency) + 1)
    if len(frequency) > MAX_FREQUENCY_BINS:
        edges = np.unique(np.geomspace(1, len(edges), MAX_FREQUENCY_BINS).round().astype(int)) - 1
    rows = np.array([frequency, *(spectrum.density for spectrum in spectra)])
    binned = np.add.reduceat(rows, edges[:-1], axis=1) / np.diff(edges)
    return {"frequency": binned[0], "spectrum": binned[1:]}


def _compute_histogram(time_series: Samples) -> Samples:
    bins = np.clip(
        time_series.ravel() / HISTOGRAM_BIN_WIDTH + (HISTOGRAM_BIN_COUNT / 2 + 1),
        0,
        HISTOGRAM_BIN_COUNT + 1,
    ).astype(np.intp)
    return np.bincount(bins, minlength=HISTOGRAM_BIN_COUNT + 2)[1:-1] / (
        time_series.size * HISTOGRAM_BIN_WIDTH
    )


def _compute_window_power(sample: SourceWindows) -> Samples:
    return np.asarray(np.einsum("cwt,cwt->cw", sample.sources, sample.sources))


def _select_excerpt_window(power: Samples, label: str) -> int:
    """Show an intermittent artifact at its maximum, and other components at the upper tercile."""
    return int(power.argsort()[-1 if label in ("eog", "muscle") else len(power) * 2 // 3])


def _create_excerpts(sample: SourceWindows, labels: NDArray[np.str_]) -> Variables:
    window_indices = list(
        map(_select_excerpt_window, _compute_window_power(sample), labels, strict=True)
    )
    excerpts = np.array(
        [
            decimate_min_max(windows[index])
            for windows, index in zip(sample.sources, window_indices, strict=True)
        ]
    )
    return {
        "excerpt": excerpts,
        "excerpt_start": sample.starts[window_indices],
        "moment": np.linspace(0, sample.width - 1, excerpts.shape[1]),
    }
