"""Estimates of negentropy: how far a signal's entropy is below a Gaussian's of equal variance.

Each takes (..., time), standardises along time, and is zero for a Gaussian.
"""

import numpy as np
from numpy.typing import ArrayLike

from streamica.ica.arrays import Floats
from streamica.ica.contrasts import CONTRASTS, Contrast

_ODD_WEIGHT = 36 / (8 * np.sqrt(3) - 9)
_EVEN_WEIGHT = 24 / (16 * np.sqrt(3) - 27)


def by_cumulants(signal: ArrayLike) -> Floats:
    """Return E[u³]²/12 + kurt(u)²/48, in nats. A few outliers can decide it."""
    u = _standardize_signal(signal)
    nats: Floats = np.mean(u**3, -1) ** 2 / 12 + (np.mean(u**4, -1) - 3) ** 2 / 48
    return nats


def by_contrast(signal: ArrayLike, contrast: Contrast = CONTRASTS["logcosh"]) -> Floats:
    """Return (E G(u) − E G(ν))², which is proportional to negentropy near a Gaussian."""
    difference: Floats = (
        np.mean(contrast.value(_standardize_signal(signal)), -1) - contrast.gaussian
    )
    return difference**2


def by_odd_and_even(signal: ArrayLike) -> Floats:
    """Return k₁(E[u·exp(−u²/2)])² + k₂(E[exp(−u²/2)] − √½)², in nats. It sees skew too."""
    u = _standardize_signal(signal)
    gaussian = np.exp(-(u**2) / 2)
    odd = np.mean(u * gaussian, -1)
    even = np.mean(gaussian, -1) - np.sqrt(0.5)
    nats: Floats = _ODD_WEIGHT * odd**2 + _EVEN_WEIGHT * even**2
    return nats


def _standardize_signal(signal: ArrayLike) -> Floats:
    u = np.asarray(signal, np.float64)
    standard: Floats = (u - u.mean(-1, keepdims=True)) / u.std(-1, keepdims=True)
    return standard
