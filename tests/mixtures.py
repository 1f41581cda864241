"""Mixtures with known sources, and measures of a result against them."""

import numpy as np
import xarray as xr
from scipy.linalg import expm
from scipy.signal import lfilter

from streamica.ica.measures import convert_to_decibels, interference

SAMPLERS = {
    "laplace": lambda rng, size: rng.laplace(size=size),
    "uniform": lambda rng, size: rng.uniform(size=size),
    "exponential": lambda rng, size: rng.exponential(size=size),
    "bimodal": lambda rng, size: rng.choice([-1, 1], size) + 0.4 * rng.normal(size=size),
    "gamma": lambda rng, size: rng.gamma(2, size=size),
    "rayleigh": lambda rng, size: rng.rayleigh(size=size),
    "gaussian": lambda rng, size: rng.normal(size=size),
    "spikes": lambda rng, size: rng.normal(size=size) * (rng.random(size) < 0.01),
    "counts": lambda rng, size: rng.poisson(0.05, size),
}
VARIED_DISTRIBUTIONS = ["laplace", "uniform", "exponential", "bimodal"]


def draw_standardized(rng, distributions=VARIED_DISTRIBUTIONS, length=10_000):
    drawn = np.stack([SAMPLERS[distribution](rng, length) for distribution in distributions])
    return (drawn - drawn.mean(1, keepdims=True)) / drawn.std(1, keepdims=True)


def draw_oscillations(rng, count, length):
    """Return Gaussian AR(2) sources that differ only in their resonance frequency."""
    poles = 0.95 * np.exp(2j * np.pi * np.linspace(0.03, 0.3, count))
    filters = ([1, -2 * pole.real, abs(pole) ** 2] for pole in poles)
    drawn = np.stack([lfilter([1], item, rng.normal(size=length)) for item in filters])
    return drawn / drawn.std(1, keepdims=True)


def draw_sources(rng, count, length):
    distributions = ["laplace", "uniform", "gamma", "bimodal"]
    return draw_standardized(
        rng, [distributions[i % len(distributions)] for i in range(count)], length
    )


def draw_mixing(rng, n_channels, n_sources=None, *, weakest=0.25):
    n_sources = n_sources or n_channels
    left = np.linalg.qr(rng.normal(size=(n_channels, n_sources)))[0]
    right = np.linalg.qr(rng.normal(size=(n_sources, n_sources)))[0]
    return left * np.geomspace(1, weakest, n_sources) @ right


def mix_changing(rng, sources, amount, *, rotation=False, step=200):
    """Mix with a matrix that has changed by `amount(t)`, for t from 0 to 1."""
    count, length = sources.shape
    base = draw_mixing(rng, count)
    direction = rng.normal(size=(count, count))
    direction = direction - direction.T if rotation else direction
    direction /= np.linalg.norm(direction, 2)
    return np.hstack(
        [
            base @ expm(amount(start / length) * direction) @ sources[:, start : start + step]
            for start in range(0, length, step)
        ]
    )


def compute_gains(estimate, truth):
    """Return how much of each true source (column) is in each component (row)."""
    estimate = np.asarray(estimate, float)
    usable = np.isfinite(estimate).all(0)
    estimate, truth = (
        x[:, usable] - x[:, usable].mean(1, keepdims=True) for x in (estimate, truth)
    )
    return np.linalg.lstsq(truth.T, estimate.T)[0].T


def compute_interference_db(estimate, truth, width=None):
    """Return the mean interference over windows, with one pairing and sign for all of them."""
    width = width or truth.shape[1]
    estimate = np.asarray(estimate)
    windows = [np.s_[:, start : start + width] for start in range(0, truth.shape[1], width)]
    window_gains = np.array([compute_gains(estimate[window], truth[window]) for window in windows])
    sources = np.abs(window_gains[0]).argmax(1)
    matched_gains = window_gains[:, np.arange(len(sources)), sources]
    assert len(set(sources)) == truth.shape[0], "a source is missing"
    assert (np.sign(matched_gains) == np.sign(matched_gains[0])).all(), "a component flips"
    return 10 * np.log10(np.mean((window_gains**2).sum(2) / matched_gains**2 - 1))


def compute_worst_correlation(estimate, truth):
    estimate = np.asarray(estimate)
    usable = np.isfinite(estimate).all(0)
    both = np.corrcoef(truth[:, usable], estimate[:, usable])
    return np.abs(both[: len(truth), len(truth) :]).max(1).min()


def save_zarr_recording(signal, path, *, rate=250.0, chunk=8192, names=None):
    coords = {} if names is None else {"channel": np.array(names, object)}
    dataset = xr.Dataset({"signal": (("channel", "time"), signal)}, coords, {"sampling_rate": rate})
    encoding = {"signal": {"chunks": (len(signal), chunk)}}
    dataset.to_zarr(path, mode="w", encoding=encoding, consolidated=False)
    return path


def draw_square_mixing(rng, n):
    return draw_mixing(rng, n, weakest=0.2)


def compute_gain_interference_db(gain):
    return convert_to_decibels(interference(gain).mean())
