"""Measures of separation.

A gain is ``unmixing @ mixing``: how much of each unit-variance source (column) each component
(row) holds. A perfect one is a scaled permutation, and measures zero.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import differential_entropy

from streamica.ica.arrays import Floats


def convert_to_decibels(power: float) -> float:
    """Return a power ratio in dB."""
    return float(10 * np.log10(power))


def interference(gain: Floats) -> Floats:
    """Return each component's interference-to-signal ratio (ISR), as a power ratio.

    Components and sources are paired one to one, so a source that is found twice counts once.
    """
    power_fractions = gain**2 / np.sum(gain**2, axis=1, keepdims=True)
    assignment = linear_sum_assignment(power_fractions, maximize=True)
    signal = power_fractions[assignment]
    power_fractions[assignment] = 0
    ratios: Floats = power_fractions.sum(1) / signal
    return ratios


def crosstalk(gain: Floats) -> float:
    """Return the performance index (6.1) of Waheed et al. (2011), as a power ratio."""
    return _sum_off_peak_ratios(gain**2)


def amari_error(gain: Floats) -> float:
    """Return the Amari error, from 0 to n − 1, as Bach and Jordan (2002) scale it."""
    return _sum_off_peak_ratios(np.abs(gain)) / (2 * len(gain))


def information_reduction(unmixing: Floats, signal: Floats) -> float:
    """Return the mutual information that a square matrix removes from (channel, time), in bits.

    MIR = Σ h(xᵢ) − Σ h(uᵢ) + log|det W| for each sample. It needs no known sources.
    """
    input_entropy, output_entropy = (
        sum(differential_entropy(row, method="vasicek") for row in rows)
        for rows in (signal, unmixing @ signal)
    )
    return float((input_entropy - output_entropy + np.linalg.slogdet(unmixing)[1]) / np.log(2))


def _sum_off_peak_ratios(magnitudes: Floats) -> float:
    """Sum, over rows and over columns, all entries but the largest, each divided by the largest."""
    return float(sum(np.sum(magnitudes.sum(axis) / magnitudes.max(axis) - 1) for axis in (0, 1)))
