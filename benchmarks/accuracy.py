"""Separation beside scikit-learn and Picard."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator
from sklearn.decomposition import FastICA as ScikitLearn

from benchmarks import mixtures
from benchmarks.mixtures import print_table
from streamica import FastICA
from streamica.ica.measures import amari_error, convert_to_decibels, interference


def fit_picard(signal: np.ndarray) -> np.ndarray:

    whitening, rotation, _ = fit_picard(signal, ortho=False, extended=True, random_state=0)
    return rotation @ whitening


METHODS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "streamica": lambda x: FastICA(random_state=0).fit(x.T).components_,
    "`refine=False`": lambda x: FastICA(random_state=0, refine=False).fit(x.T).components_,
    "scikit-learn": lambda x: ScikitLearn(random_state=0).fit(x.T).components_,
    "Picard": fit_picard,
}


def compute_gains(rng: Generator, sources: np.ndarray, condition: float = 10) -> list[np.ndarray]:
    mixing = mixtures.draw_mixing(rng, len(sources), condition)
    return [method(mixing @ sources) @ mixing for method in METHODS.values()]


def iter_family_rows(rng: Generator) -> Iterator[list[str]]:
    cases = {name: ([family], 8) for name, family in mixtures.FAMILIES.items()}
    for name, (selected, count) in {
        **cases,
        "one of each": (mixtures.FAMILIES.values(), 12),
    }.items():
        runs = (
            compute_gains(rng, mixtures.draw_sources(rng, selected, count, 20_000))
            for _ in range(11)
        )
        crosstalk_matrix = np.median(
            [[interference(gain).mean() for gain in run] for run in runs], axis=0
        )
        yield [name, *(f"{convert_to_decibels(crosstalk):.1f}" for crosstalk in crosstalk_matrix)]


def iter_bach_jordan_rows(rng: Generator) -> Iterator[list[str]]:
    for count, length, runs in [(2, 1000, 600), (4, 4000, 100), (8, 2000, 50), (16, 4000, 25)]:
        errors = []
        for _ in range(runs):
            sources = mixtures.draw_sources(
                rng, rng.choice(mixtures.BACH_JORDAN, count), count, length
            )
            errors.append([amari_error(gain) for gain in compute_gains(rng, sources, condition=2)])
        yield [f"{count} × {length:,}", *(f"{100 * error:.1f}" for error in np.mean(errors, 0))]


def iter_cramer_rao_rows(rng: Generator) -> Iterator[list[str]]:
    """A Laplace source has κ = 2, and each of its seven pairs the bound κ / (κ² − 1) / N."""
    laplace = [mixtures.FAMILIES["Laplace"]]
    runs = (compute_gains(rng, mixtures.draw_sources(rng, laplace, 8, 20_000)) for _ in range(60))
    crosstalk_matrix = np.mean(
        [[interference(gain).mean() for gain in run] for run in runs], axis=0
    )
    yield [
        "Laplace",
        *(
            f"{convert_to_decibels(crosstalk / (7 * 2 / 3 / 20_000)):.1f}"
            for crosstalk in crosstalk_matrix
        ),
    ]


def main() -> None:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    print_table("Interference in dB, median of 11", ["Sources", *METHODS], iter_family_rows(rng))
    print_table("dB above the Cramér-Rao bound", ["Sources", *METHODS], iter_cramer_rao_rows(rng))
    print_table(
        "Bach and Jordan: mean Amari error × 100", ["Size", *METHODS], iter_bach_jordan_rows(rng)
    )


if __name__ == "__main__":
    main()
