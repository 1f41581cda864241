"""The experiments of Constantin (2015) and of Waheed et al. (2011)."""

import warnings
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from benchmarks import mixtures
from benchmarks.accuracy import METHODS
from benchmarks.mixtures import get_numpy_sampler, print_table
from streamica import MGGD, FastICA
from streamica.ica.contrasts import CONTRASTS
from streamica.ica.geometry import compute_inverse_sqrt
from streamica.ica.measures import convert_to_decibels, crosstalk
from streamica.ica.one_unit import RULES, deflate

TABLE_I = {
    "cube": (83, "12-8-8-5-5-5-2"),
    "logcosh": (18, "16-14-14-10-5-4-2"),
    "exp": (16, "12-8-16-21-17, then none"),
    "skew": (17, "14-13-16-26, then none"),
}
SECTION_3_1 = MGGD([[0.25, 0, 0.5, 2, 1], [0.75, 10, 0.5, 2, 4]])
MIXING = np.array([[0.56, 0.79, 0.37], [0.75, 0.65, 0.86], [0.17, 0.32, 0.48]])


def mix_samplers(first: mixtures.Family, second: mixtures.Family) -> mixtures.Family:
    return lambda rng, n: np.where(rng.random(n) < 0.5, first(rng, n), second(rng, n))


EXAMPLE_1 = [
    lambda rng, length: rng.weibull(1, length) * (1 + np.arange(length)),
    get_numpy_sampler("exponential"),
    get_numpy_sampler("gamma", 1),
]
# The paper names these families, but their parameters are ours.
EXAMPLE_2 = [
    mix_samplers(get_numpy_sampler("gamma", 2), get_numpy_sampler("laplace", -3, 1)),
    get_numpy_sampler("weibull", 1.5),
    mix_samplers(get_numpy_sampler("normal", -2, 1), get_numpy_sampler("laplace", 2, 0.5)),
]


def iter_convergence_rows(rng: Generator) -> Iterator[list[object]]:
    """Seven sources that every nonlinearity can see: all are skewed, and none has zero kurtosis."""
    skewed = [
        get_numpy_sampler("exponential"),
        get_numpy_sampler("gamma", 2),
        get_numpy_sampler("lognormal", 0, 0.5),
    ]
    for name, (their_symmetric, their_deflation) in TABLE_I.items():
        symmetric = []
        by_rule = {rule: [] for rule in RULES}
        for _ in range(20):
            signal = mixtures.draw_mixing(rng, 7) @ mixtures.draw_sources(rng, skewed, 7, 5000)
            white = compute_inverse_sqrt(np.cov(signal)) @ signal
            start = rng.normal(size=(7, 7))
            symmetric.append(FastICA(fun=name, refine=False, w_init=start).fit(white.T).n_iter_)
            for rule, counts in by_rule.items():
                units = deflate(white, start, CONTRASTS[name], RULES[rule], max_iter=200, tol=1e-4)
                counts.append(units.n_iter)
        deflation, gradient = (
            "-".join(f"{n:.0f}" for n in np.mean(c, 0)) for c in by_rule.values()
        )
        yield [
            name,
            f"{np.mean(symmetric):.0f}",
            their_symmetric,
            deflation,
            their_deflation,
            gradient,
        ]


def iter_parameter_rows(rng: Generator) -> Iterator[list[str]]:
    data = SECTION_3_1.rvs(10_000, rng)
    fits = {"Nelder-Mead": MGGD.fit(data), "EM": MGGD.fit(data, method="em")}
    for name, density in {"true": SECTION_3_1, **fits}.items():
        yield [name, *(", ".join(f"{value:.2f}" for value in both) for both in density.terms.T)]


def iter_example_rows(rng: Generator) -> Iterator[list[object]]:
    for number, families, reported in [(1, EXAMPLE_1, -12.68), (2, EXAMPLE_2, -16.68)]:
        signals = [MIXING @ mixtures.draw_sources(rng, families, 3, 250) for _ in range(200)]
        errors = [
            [crosstalk(fit(signal) @ MIXING) for signal in signals] for fit in METHODS.values()
        ]
        yield [
            number,
            reported,
            *(f"{convert_to_decibels(error):.1f}" for error in np.median(errors, 1)),
        ]


def main() -> None:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    header = ["`fun`", "Symmetric", "Paper", "Deflation, by unit", "Paper", "Gradient, by unit"]
    print_table("Iterations to converge, mean of 20", header, iter_convergence_rows(rng))
    print_table(
        "Section 3.1, from 10,000 samples", ["", "m", "c", "α", "β", "γ"], iter_parameter_rows(rng)
    )
    print_table(
        "Crosstalk in dB, median of 200", ["Example", "Paper", *METHODS], iter_example_rows(rng)
    )


if __name__ == "__main__":
    main()
