"""The formula of an MGΓD's terms, which the distribution and the EM equations share."""

import math
from collections.abc import Callable

import numpy as np

from streamica.ica.arrays import Floats


def compute_log_terms(terms: Floats, log_distance: Floats, decay: Floats) -> Floats:
    """Return log(m·p) of each term, given log|u − c| and β|u − c|^γ with the terms last."""
    weight, _, alpha, beta, gamma = terms.T
    constant = np.log(weight * gamma / 2) + alpha * np.log(beta) - lgamma(alpha)
    logs: Floats = constant + (alpha * gamma - 1) * log_distance - decay
    return logs


lgamma: Callable[[Floats], Floats] = np.vectorize(math.lgamma, otypes=[float])
