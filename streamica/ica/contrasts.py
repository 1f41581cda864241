"""FastICA's fixed contrast functions G, and their derivatives g = G′, which serve as scores."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from streamica.ica.arrays import Floats
from streamica.ica.kernels.score_grid import GRID_CENTRES, GRID_EDGES, GRID_WIDTHS

Elementwise = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Contrast:
    """A contrast function G, its derivative g (the score), and the score's derivative g′."""

    value: Elementwise
    score: Elementwise
    slope: Elementwise

    @classmethod
    def of(cls, score: Elementwise) -> Self:
        """Complete any g by numerical integration and differentiation."""
        integral = np.concatenate([[0], np.cumsum(score(GRID_CENTRES) * GRID_WIDTHS)])
        integral -= integral[len(integral) // 2]
        slopes = np.diff(score(GRID_EDGES)) / GRID_WIDTHS
        return cls(
            lambda u: np.interp(u, GRID_EDGES, integral),
            score,
            lambda u: np.interp(u, GRID_CENTRES, slopes),
        )

    @cached_property
    def gaussian(self) -> float:
        """E G(ν) of a standard Gaussian ν."""
        nu = np.linspace(-9, 9, 361)
        return float(np.average(self.value(nu), weights=np.exp(-(nu**2) / 2)))


def logcosh(alpha: float = 1.0) -> Contrast:
    """G = log cosh(αu) / α, for 1 ≤ α ≤ 2."""
    if not 1 <= alpha <= 2:
        raise ValueError(f"alpha must be in [1,2], not {alpha}.")
    return Contrast(
        lambda u: np.abs(u) - np.log1p(np.tanh(alpha * np.abs(u))) / alpha,
        lambda u: np.tanh(alpha * u),
        lambda u: alpha * (1 - np.tanh(alpha * u) ** 2),
    )


def _gaussian_kernel(u: Floats) -> Floats:
    return np.exp(-(u**2) / 2)


CONTRASTS = {
    "logcosh": logcosh(),
    "exp": Contrast(
        lambda u: -_gaussian_kernel(u),
        lambda u: u * _gaussian_kernel(u),
        lambda u: (1 - u**2) * _gaussian_kernel(u),
    ),
    "cube": Contrast(lambda u: (u**2) ** 2 / 4, lambda u: u**2 * u, lambda u: 3 * u**2),
    "skew": Contrast(lambda u: u**2 * u / 3, lambda u: u**2, lambda u: 2 * u),
}
