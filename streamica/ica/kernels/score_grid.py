"""The histogram bins in which unit-variance components are counted and their scores looked up.

The bins are uniform in u / (KNEE + |u|): narrow near zero, where sparse sources peak, and wide in
the tails, so that every value falls in one.
"""

import numpy as np

from streamica.ica.arrays import Floats

GRID_BIN_COUNT = 512
KNEE = 2.0

_warped = np.clip(
    np.linspace(-1, 1, GRID_BIN_COUNT + 1), -1 + 1 / GRID_BIN_COUNT, 1 - 1 / GRID_BIN_COUNT
)
GRID_EDGES: Floats = KNEE * _warped / (1 - np.abs(_warped))
GRID_WIDTHS: Floats = np.diff(GRID_EDGES)
GRID_CENTRES: Floats = GRID_EDGES[:-1] + GRID_WIDTHS / 2


def tabulate_scores(edge_values: Floats) -> Floats:
    """Interpolate scores linearly between their values at the bin edges.

    Parameters
    ----------
    edge_values : (component, GRID_BIN_COUNT + 1)

    Returns
    -------
    (component, GRID_BIN_COUNT, 2), float32: the intercept and the slope in each bin
    """
    table = np.empty((len(edge_values), GRID_BIN_COUNT, 2), np.float32)
    table[..., 1] = slopes = np.diff(edge_values) / GRID_WIDTHS
    table[..., 0] = edge_values[:, :-1] - slopes * GRID_EDGES[:-1]
    return table
