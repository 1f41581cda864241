"""The Nelder-Mead simplex method, compiled."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamica.ica.arrays import Floats
from streamica.ica.kernels.compiled import compile_inline, compile_internal


@compile_inline
def minimize_nelder_mead(
    objective: Callable[[Floats, Any], float],
    data: Any,
    simplex: Floats,
    tolerance: float,
    max_evaluations: int,
) -> tuple[Floats, float]:
    """Minimise ``objective(point, data)`` from an (n + 1, n) simplex, which is overwritten.

    The coefficients depend on the dimension, as in SciPy's ``adaptive=True``. The search ends
    when the vertices' values lie within `tolerance`, or after `max_evaluations` evaluations. The
    objective is called in two places only, since it is compiled into each.
    """
    n = simplex.shape[1]
    expansion = 1 + 2 / n
    contraction = 0.75 - 0.5 / n
    shrinkage = 1 - 1 / n
    values = np.empty(n + 1)
    vertex_sum = np.empty(n)
    trials = np.empty((2, n))
    n_evaluations = 0
    best = 0
    must_evaluate_all = True
    while True:
        if must_evaluate_all:
            for j in range(n):
                vertex_sum[j] = 0
            for i in range(n + 1):
                values[i] = objective(simplex[i], data)
                for j in range(n):
                    vertex_sum[j] += simplex[i, j]
            n_evaluations += n + (n_evaluations == 0)
        best, second_worst, worst = _rank_vertices(values)
        if n_evaluations >= max_evaluations or not values[worst] - values[best] > tolerance:
            return simplex[best], values[best]
        # Reflect the worst vertex. Then expand if it is the new best, or contract if it is
        # rejected.
        coefficient = 1.0
        selected = 0
        value = np.inf
        accepted = False
        for trial in range(2):
            _reflect_vertex(vertex_sum, simplex[worst], coefficient, trials[trial])
            trial_value = objective(trials[trial], data)
            n_evaluations += 1
            if trial == 0:
                value = trial_value
                accepted = trial_value < values[second_worst]
                if accepted and not trial_value < values[best]:
                    break
                is_outside = trial_value < values[worst]
                coefficient = expansion if accepted else contraction if is_outside else -contraction
            elif trial_value < min(value, values[worst]):
                selected = 1
                value = trial_value
                accepted = True
        must_evaluate_all = not accepted
        if accepted:
            for j in range(n):
                vertex_sum[j] += trials[selected, j] - simplex[worst, j]
                simplex[worst, j] = trials[selected, j]
            values[worst] = value
        else:
            for i in range(n + 1):
                for j in range(n):
                    simplex[i, j] += (1 - shrinkage) * (simplex[best, j] - simplex[i, j])


@compile_internal
def _reflect_vertex(vertex_sum: Floats, worst: Floats, coefficient: float, out: Floats) -> None:
    """Compute centroid + `coefficient` · (centroid − worst), the centroid excluding the worst."""
    for j in range(len(out)):
        centroid = (vertex_sum[j] - worst[j]) / len(out)
        out[j] = centroid + coefficient * (centroid - worst[j])


@compile_internal
def _rank_vertices(values: Floats) -> tuple[int, int, int]:
    """Return the indices of the best, the second worst and the worst vertex."""
    best = worst = 0
    for i in range(1, len(values)):
        best = i if values[i] < values[best] else best
        worst = i if values[i] > values[worst] else worst
    second_worst = best
    for i in range(len(values)):
        second_worst = i if i != worst and values[i] > values[second_worst] else second_worst
    return best, second_worst, worst
