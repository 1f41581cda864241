"""Deflation: the papers' one-unit rules find one component at a time, orthogonal to the earlier
ones.

A rule yields the successive directions of one unit in white, centred (channel, time) samples.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.contrasts import Contrast

Rule = Callable[[Floats, Floats, Floats, Contrast], Iterator[Floats]]

BATCHES_PER_PASS = 16  # Of the gradient rule.
MIN_BATCH_SAMPLES = 64
INITIAL_STEP_RADIANS = 0.2  # For each batch.
SMOOTHING_FACTOR = 0.1  # Of the exponential moving average of γ.


@dataclass(frozen=True)
class Deflation:
    """An orthogonal unmixing matrix, and the passes over the samples that each row took."""

    unmixing: Floats
    n_iter: Integers
    converged: bool


def deflate(
    white: Floats, start: Floats, contrast: Contrast, rule: Rule, *, max_iter: int, tol: float
) -> Deflation:
    """Follow a rule from each row of `start`, until 1 − |cos| between two passes is below `tol`."""
    unmixing = np.zeros(start.shape)
    n_iter = np.zeros(len(start), int)
    has_converged = np.zeros(len(start), bool)
    for i, row in enumerate(start):
        earlier_rows = unmixing[:i]
        unmixing[i] = orthonormalize_against(row, earlier_rows)
        for updated in islice(rule(white, unmixing[i].copy(), earlier_rows, contrast), max_iter):
            has_converged[i] = abs(1 - abs(updated @ unmixing[i])) < tol
            unmixing[i] = updated
            n_iter[i] += 1
            if has_converged[i]:
                break
    return Deflation(unmixing, n_iter, bool(has_converged.all()))


def orthonormalize_against(w: Floats, earlier_rows: Floats) -> Floats:
    """Return the unit vector nearest to w that is orthogonal to the orthonormal `earlier_rows`."""
    residual = w - earlier_rows @ w @ earlier_rows
    unit: Floats = residual / (np.linalg.norm(residual) + 1e-300)
    return unit


def fixed_point(white: Floats, w: Floats, found: Floats, contrast: Contrast) -> Iterator[Floats]:
    """w ← E[z g(wᵀz)] − E[g′(wᵀz)]·w."""
    while True:
        u = w.astype(white.dtype) @ white
        w = orthonormalize_against(
            _compute_mean_product(white, contrast.score(u)) - contrast.slope(u).mean() * w, found
        )
        yield w


def gradient(white: Floats, w: Floats, found: Floats, contrast: Contrast) -> Iterator[Floats]:
    """Δw ∝ γ·E[z g(wᵀz)] and Δγ ∝ E G(wᵀz) − E G(ν) − γ, with means over mini-batches.

    The papers give no step size. Here a step of typical length rotates w by an angle that halves
    whenever a pass reverses the previous one (Kesten's rule), so a contrast's scale has no effect.
    """
    n_batches = int(np.clip(white.shape[1] // MIN_BATCH_SAMPLES, 1, BATCHES_PER_PASS))
    batches = [np.ascontiguousarray(white[:, i::n_batches]) for i in range(n_batches)]
    gamma = contrast.value(w.astype(white.dtype) @ white).mean() - contrast.gaussian
    angle = INITIAL_STEP_RADIANS
    typical_length = 0.0
    previous_direction = np.zeros_like(w)
    while True:
        pass_start = w
        for batch in batches:
            u = w.astype(batch.dtype) @ batch
            gamma += SMOOTHING_FACTOR * (contrast.value(u).mean() - contrast.gaussian - gamma)
            # The part of g that is linear in u has zero mean in white data, but adds noise to a
            # batch.
            g = contrast.score(u)
            ascent = gamma * _compute_mean_product(batch, g - np.mean(g * u) / np.mean(u * u) * u)
            ascent = ascent - found @ ascent @ found
            length = float(np.linalg.norm(ascent))
            typical_length = max(length, (1 - SMOOTHING_FACTOR) * typical_length, 1e-12)
            w = orthonormalize_against(w + angle * ascent / typical_length, found)
        if (w - pass_start) @ previous_direction < 0:
            angle /= 2
        previous_direction = w - pass_start
        # In a fixed order, passes would end at the same point whatever the step size.
        batches.reverse()
        yield w


def _compute_mean_product(white: Floats, values: Floats) -> Floats:
    return (white @ values.astype(white.dtype)).astype(np.float64) / len(values)


RULES: dict[str, Rule] = {"deflation": fixed_point, "gradient": gradient}
