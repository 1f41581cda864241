"""Linear splines: low-frequency signals represented by their values at every `step`-th sample."""

import numpy as np

from streamica.ica.arrays import Floats


def evaluate_spline(knots: Floats, step: int, start: int, stop: int) -> Floats:
    """Evaluate the spline from `start` to `stop`, counted from the first knot."""
    first = start // step
    local_knots = knots[:, first : -(-stop // step) + 1].astype(np.float32)
    line = np.stack([local_knots[:, :-1], local_knots[:, 1:]], axis=-1) @ create_hat_weights(step).T
    return line.reshape(len(knots), -1)[:, start - first * step : stop - first * step]


def create_hat_weights(step: int) -> Floats:
    """Return (sample, 2): each sample's weights for the knots before and after it."""
    rising = (np.arange(step, dtype=np.float32) + 0.5) / step
    return np.column_stack([1 - rising, rising])


def reshape_to_intervals(values: Floats, step: int) -> Floats:
    """Return (row, interval, sample), with zeros after the end."""
    if missing := -values.shape[1] % step:
        values = np.pad(values, ((0, 0), (0, missing)))
    return values.reshape(len(values), -1, step)


def sum_at_knots(contributions: Floats) -> Floats:
    """Sum the contributions of the two intervals at each knot, from (row, interval, 2, …)."""
    total = np.zeros(
        (len(contributions), contributions.shape[1] + 1, *contributions.shape[3:]),
        contributions.dtype,
    )
    total[:, :-1] = contributions[:, :, 0]
    total[:, 1:] += contributions[:, :, 1]
    return total
