"""What blocks gain over one fit, and over scikit-learn on pieces, while the mixing changes."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.linalg import expm
from sklearn.decomposition import FastICA as ScikitLearn

import streamica
from benchmarks import mixtures
from benchmarks.mixtures import print_table
from streamica.ica.measures import convert_to_decibels, interference

IMAGE = Path(__file__).parents[1] / "docs" / "images" / "tracking.png"
COUNT = 16
LENGTH = 400_000
WINDOW = 2500
STEP = 200
SEEDS = 3
# At time t from 0 to 1 the mixing is A·exp(aX + bY), for random X and Y, with these (a, b).
CHANGES: dict[str, Callable[[float], tuple[float, float]]] = {
    "still": lambda t: (0, 0),
    "still, autocorrelated sources": lambda t: (0, 0),
    "drifts": lambda t: (0.6 * t - 0.3, 0.1 * np.sin(2 * np.pi * t)),
    "jumps once": lambda t: (0.4 * (t >= 0.43), 0),
}
METHODS = ("streamica", "streamica, one fit", "scikit-learn, best block length")


def simulate_case(rng: np.random.Generator, case: str) -> tuple[np.ndarray, np.ndarray]:
    hold = 20 if "autocorrelated" in case else 1
    truth = mixtures.draw_sources(rng, mixtures.EASY.values(), COUNT, LENGTH // hold).repeat(
        hold, 1
    )
    start = mixtures.draw_mixing(rng, COUNT)
    directions = rng.normal(0, COUNT**-0.5, (COUNT, COUNT, 2))
    chunks = [
        start @ expm(directions @ CHANGES[case](at / LENGTH)) @ truth[:, at : at + STEP]
        for at in range(0, LENGTH, STEP)
    ]
    return truth, np.hstack(chunks)


def compute_window_errors(actual: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return each window's interference, from a regression of the components on the sources."""
    actual, truth = (x.reshape(COUNT, -1, WINDOW).swapaxes(0, 1) for x in (actual, truth))
    truth = truth - truth.mean(2, keepdims=True)
    gains = actual @ truth.mT @ np.linalg.inv(truth @ truth.mT)
    return np.array([interference(gain).mean() for gain in gains])


def fit_sklearn_segments(mixed: np.ndarray, count: int) -> np.ndarray:
    fits = (ScikitLearn(random_state=0).fit_transform(x.T).T for x in np.split(mixed, count, 1))
    return np.hstack(list(fits))


def compare_methods(case: str, seed: int) -> list[np.ndarray]:
    truth, mixed = simulate_case(np.random.default_rng(seed), case)
    streamica_value = [
        compute_window_errors(streamica.separate(mixed, block=b).sources.values, truth)
        for b in ("auto", "all")
    ]
    peers = [
        compute_window_errors(fit_sklearn_segments(mixed, count), truth) for count in (1, 10, 40)
    ]
    return [*streamica_value, min(peers, key=np.median)]


def iter_rows(curves: dict[str, list[np.ndarray]]) -> Iterator[list[str]]:
    for case in CHANGES:
        runs = [compare_methods(case, seed) for seed in range(SEEDS)]
        curves[case] = runs[0]
        typical = np.mean(
            [[convert_to_decibels(np.median(curve)) for curve in run] for run in runs], axis=0
        )
        yield [case, *(f"{value:.1f}" for value in typical)]


def plot_curves(curves: dict[str, list[np.ndarray]]) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    axes = figure.subplots(1, 3, sharey=True)
    times = np.arange(0, LENGTH, WINDOW) / 1000
    for axis, case in zip(axes, ("still", "drifts", "jumps once"), strict=True):
        for name, curve in zip(METHODS, curves[case], strict=True):
            axis.plot(
                times, 10 * np.log10(curve), label=name, lw=2.2 if name == METHODS[0] else 1.2
            )
        axis.set(
            title=f"The mixing {case}".replace("still", "is still"), xlabel="thousands of samples"
        )
        axis.grid(alpha=0.3)
    axes[0].set_ylabel("interference, dB (lower is better)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(IMAGE, dpi=110)


def main() -> None:
    warnings.simplefilter("ignore")
    curves: dict[str, list[np.ndarray]] = {}
    print_table(
        "Interference in the median window, dB", ["The mixing", *METHODS], iter_rows(curves)
    )
    plot_curves(curves)


if __name__ == "__main__":
    main()
