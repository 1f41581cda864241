"""The F-test that tracking applies to every candidate change."""

import numpy as np
from scipy.special import fdtrc

from streamica.ica.arrays import Booleans, Floats

FALSE_POSITIVE_RATE = 0.01


def is_significant(
    ratio: Floats | float, degrees_of_freedom: tuple[float, float], *, n_tests: int = 1
) -> Booleans:
    """F-test a ratio of variances, at a family-wise level of `FALSE_POSITIVE_RATE` for `n_tests`.

    Parameters
    ----------
    degrees_of_freedom : the degrees of freedom of the numerator, and of the denominator
    """
    numerator, denominator = (max(degrees, 1) for degrees in degrees_of_freedom)
    return np.asarray(fdtrc(numerator, denominator, ratio) < FALSE_POSITIVE_RATE / n_tests)
