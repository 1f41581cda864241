"""Whether a fit states its own quality truly: the simulations that calibrate its verdicts."""

import logging
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

import streamica
from benchmarks import mixtures
from benchmarks.mixtures import print_table
from streamica.ica.measures import interference

# The unmixing matrix, the predicted interference in dB, and which components are identifiable.
Verdict = tuple[np.ndarray, np.ndarray, np.ndarray]


def fit_estimator(signal: np.ndarray, blocks: int = 1) -> Verdict:
    ica = streamica.FastICA(random_state=0)
    for block in np.array_split(signal.T, blocks):
        (ica.fit if blocks == 1 else ica.partial_fit)(block)
    return ica.components_, ica.interference_db_, ica.identifiable_


def fit_pipeline(signal: np.ndarray) -> Verdict:
    result = streamica.separate(signal, sources=False)
    return result.mean_unmixing.values, result.reliability.values, result.identifiable.values


WAYS = {
    "`fit`": fit_estimator,
    "`separate`": fit_pipeline,
    "`partial_fit`": partial(fit_estimator, blocks=5),
}


def draw_oscillations(rng: Generator, count: int, length: int) -> np.ndarray:
    poles = rng.uniform(0.85, 0.98, count) * np.exp(2j * np.pi * rng.uniform(0.02, 0.3, count))
    filters = ([1, -2 * pole.real, abs(pole) ** 2] for pole in poles)
    return np.array([lfilter([1], filter, rng.normal(size=length)) for filter in filters])


def iter_prediction_rows(rng: Generator) -> Iterator[list[str]]:
    easy = partial(mixtures.draw_sources, rng, mixtures.EASY.values(), 12)

    def events(rate: float) -> np.ndarray:
        return rng.laplace(size=(12, 50_000)) * (rng.random((12, 50_000)) < rate)

    def swelling() -> np.ndarray:
        gains = np.repeat(np.exp(0.5 * rng.normal(size=(12, 50))), 1000, axis=1)
        return gains * draw_oscillations(rng, 12, 50_000)

    cases: dict[str, tuple[Callable[[], np.ndarray], float]] = {
        "white": (lambda: easy(50_000), 0),
        "each sample held for 10": (lambda: np.repeat(easy(5000), 10, axis=1), 0),
        "decaying pulses": (lambda: lfilter([1], [1, -0.9], events(0.1)), 0),
        "Gaussian rhythms": (lambda: draw_oscillations(rng, 12, 50_000), 0),
        "rhythms that wax and wane": (swelling, 0),
        "the same, with 3% sensor noise": (swelling, 0.03),
        "rare events, with 3% sensor noise": (lambda: events(0.005), 0.03),
    }
    for name, (draw, noise) in cases.items():
        errors: list[list[float]] = [[] for _ in WAYS]
        for _ in range(4):
            sources = draw()
            mixing = mixtures.draw_mixing(rng, 12)
            signal = mixing @ (sources / sources.std(1, keepdims=True))
            signal += noise * signal.std() * rng.normal(size=signal.shape)
            for actual, way in zip(errors, WAYS.values(), strict=True):
                unmixing, predicted, distinct = way(signal)
                actual += list(
                    (predicted - 10 * np.log10(interference(unmixing @ mixing)))[distinct]
                )
        yield [
            name,
            *(
                f"{np.median(error):+.0f} ({len(error) / 48:.0%})" if error else "none"
                for error in errors
            ),
        ]


def iter_false_verdict_rows(rng: Generator) -> Iterator[list[str]]:
    for count, memory in [(2, 0), (3, 0), (6, 0), (2, 0.8), (3, 0.8)]:
        wrong = np.zeros(len(WAYS), int)
        for _ in range(20):
            gaussian = lfilter([1], [1, -memory], rng.normal(size=(count, 20_000)))
            sources = np.vstack([rng.laplace(size=(4, 20_000)), gaussian])
            signal = mixtures.draw_mixing(rng, len(sources)) @ sources
            wrong += [way(signal)[2].sum() != 4 for way in WAYS.values()]
        yield [f"{count}, {'of one spectrum' if memory else 'white'}", *map(str, wrong)]


def main() -> None:
    warnings.simplefilter("ignore")
    logging.getLogger("streamica").setLevel(logging.ERROR)
    rng = np.random.default_rng(0)
    title = "Predicted less true interference in dB, median (share that is identifiable)"
    print_table(title, ["12 sources, 50,000 samples", *WAYS], iter_prediction_rows(rng))
    print_table(
        "Fits of 20 with a false verdict", ["Gaussian sources", *WAYS], iter_false_verdict_rows(rng)
    )


if __name__ == "__main__":
    main()
