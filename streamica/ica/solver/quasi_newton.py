"""L-BFGS, preconditioned by the pairwise Hessian, which is exact only for independent sources.

The amplitudes of real sources covary, and the plain Newton step is then much too short.
"""

from collections import deque

import numpy as np

from streamica.ica.arrays import Floats
from streamica.ica.solver.gradient import Gradient

HISTORY_LENGTH = 7
MAX_STEP_NORM = 0.3  # For each row, whose own norm is one.
# A step enters the history only if it reduces the directional derivative by this fraction.
MIN_CURVATURE_RATIO = 0.2


class LbfgsHistory:
    """The latest steps, and the change of the gradient along each.

    A line search would cost one pass for each trial. Instead, the directional derivative at the end
    of each step adapts a trust radius.
    """

    def __init__(self) -> None:
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=HISTORY_LENGTH)
        self._previous: tuple[Floats, Floats] | None = None
        self._trust_radius = MAX_STEP_NORM

    def discard_previous_gradient(self) -> None:
        """Start no pair from the last gradient, because the scores have changed."""
        self._previous = None

    def compute_step(self, gradient: Gradient, damping: Floats, *, orthogonal: bool) -> Floats:
        """Return E for which (I − E) W is the next matrix."""
        value = (gradient.value - gradient.value.T) / 2 if orthogonal else gradient.value
        if self._previous is not None:
            self._update_history(*self._previous, value)
        residual = value
        weights = []
        for past_step, change, curvature in reversed(self._pairs):
            weights.append(np.vdot(past_step, residual) / curvature)
            residual = residual - weights[-1] * change
        step = gradient.apply_inverse_hessian(
            residual, damping, 0 * residual if orthogonal else None
        )
        for (past_step, change, curvature), weight in zip(self._pairs, weights[::-1], strict=True):
            step += (weight - np.vdot(change, step) / curvature) * past_step
        step *= min(1, self._trust_radius / _compute_max_row_norm(step))
        self._previous = step, value
        return step

    def _update_history(
        self, past_step: Floats, old_gradient: Floats, new_gradient: Floats
    ) -> None:
        slope = float(np.vdot(past_step, old_gradient))
        curvature = float(np.vdot(past_step, old_gradient - new_gradient))
        if curvature > MIN_CURVATURE_RATIO * slope > 0:
            self._pairs.append((past_step, old_gradient - new_gradient, curvature))
        else:
            self._pairs.clear()
        has_overshot = curvature > 2 * slope  # By the trapezoid rule, the likelihood fell.
        self._trust_radius = (
            _compute_max_row_norm(past_step) / 2
            if has_overshot
            else min(1.5 * self._trust_radius, MAX_STEP_NORM)
        )


def _compute_max_row_norm(step: Floats) -> float:
    return float(np.sqrt(np.vecdot(step, step).max() + 1e-60))
