"""Sources and mixing matrices with a known answer. Arrays are (channel, time)."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.random import Generator

Family = Callable[[Generator, int], np.ndarray]


def create_gaussian_mixture(*terms: tuple[float, float, float]) -> Family:
    """Return a mixture of Gaussians, each given as (weight, mean, standard deviation)."""
    weights, means, spreads = np.transpose(terms)

    def family(rng: Generator, length: int) -> np.ndarray:
        selected = rng.choice(len(terms), length, p=weights / weights.sum())
        return rng.normal(means[selected], spreads[selected])

    return family


def get_numpy_sampler(name: str, *parameters: float) -> Family:
    """Return one of NumPy's distributions."""
    return lambda rng, length: getattr(rng, name)(*parameters, size=length)


def draw_tone(rng: Generator, length: int) -> np.ndarray:
    return np.cos(rng.uniform(0.1, 1) * np.arange(length) + rng.uniform(0, 2 * np.pi))


def draw_two_laplaces(rng: Generator, length: int) -> np.ndarray:
    return rng.laplace(rng.choice([-1, 1], length), 8**-0.5)


# Those that a fixed logcosh separates too, so that both fits do the same job when timed.
EASY = {
    "Laplace": get_numpy_sampler("laplace"),
    "uniform": get_numpy_sampler("uniform"),
    "exponential": get_numpy_sampler("exponential"),
    "Student's t, 5": get_numpy_sampler("standard_t", 5),
    "two modes": create_gaussian_mixture((1, -1, 0.4), (1, 1, 0.4)),
    "sparse": create_gaussian_mixture((9, 0, 0.1), (1, 0, 1)),
    "log-normal": get_numpy_sampler("lognormal", 0, 0.5),
    "gamma, 4": get_numpy_sampler("gamma", 4),
}
FAMILIES = {
    **EASY,
    "Weibull, 1.5": get_numpy_sampler("weibull", 1.5),
    "uneven modes": create_gaussian_mixture((3, 0, 0.6), (1, 2, 0.6)),
    "sine": draw_tone,
    "Rayleigh": get_numpy_sampler("rayleigh"),
}
# The eighteen distributions of Bach and Jordan, "Kernel independent component analysis" (2002).
BACH_JORDAN = [
    get_numpy_sampler("standard_t", 3),
    get_numpy_sampler("laplace"),
    get_numpy_sampler("uniform"),
    get_numpy_sampler("standard_t", 5),
    get_numpy_sampler("exponential"),
    draw_two_laplaces,
    *(create_gaussian_mixture((1, -0.5, spread), (1, 0.5, spread)) for spread in (0.15, 0.4, 0.5)),
    create_gaussian_mixture((1, -0.5, 0.15), (3, 0.5, 0.15)),
    *(create_gaussian_mixture((1, -0.7, spread), (2, 0.5, spread)) for spread in (0.4, 0.5)),
    create_gaussian_mixture((1, -1, 0.16), (2, -0.33, 0.16), (2, 0.33, 0.16), (1, 1, 0.16)),
    *(
        create_gaussian_mixture((1, -far, 0.2), (2, -0.2, 0.3), (2, 0.2, 0.3), (1, far, 0.2))
        for far in (1, 0.7)
    ),
    create_gaussian_mixture((1, -1, 0.2), (2, -0.3, 0.2), (1, 0.3, 0.2), (1, 1.1, 0.2)),
    create_gaussian_mixture((2, -1, 0.2), (6, -0.2, 0.3), (4, 0.3, 0.2), (1, 1, 0.2)),
    create_gaussian_mixture((1, -0.8, 0.22), (2, -0.2, 0.3), (2, 0.2, 0.3), (1, 0.5, 0.2)),
]


def draw_sources(rng: Generator, families: Iterable[Family], count: int, length: int) -> np.ndarray:
    """Draw sources of zero mean and unit variance, from each family in turn."""
    cycle = list(families)
    drawn = np.empty((count, length))
    for i in range(count):
        row = cycle[i % len(cycle)](rng, length)
        drawn[i] = (row - row.mean()) / row.std()
    return drawn


def draw_mixing(rng: Generator, count: int, condition: float = 10) -> np.ndarray:
    """Draw a square matrix with the given condition number."""
    left, _, right = np.linalg.svd(rng.normal(size=(count, count)))
    return left * condition ** np.linspace(0, -1, count) @ right


def print_table(title: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print a markdown table, each row as soon as it is measured."""
    print(f"\n### {title}\n")
    print("|", " | ".join(map(str, header)), "|")
    print("|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
