"""Features of the components' topographies, each in [0, 1]."""

import numpy as np

from streamica.artifacts.classification.temporal_features import (
    TINY,
    compute_fraction,
    standardize_rows,
)
from streamica.decomposition.scalp import Scalp
from streamica.ica.arrays import Floats

# In the unit sphere of a `Scalp`: x points to the right ear, y to the nose and z up. They are
# deeper than in a head, so that their field is as wide as that of recorded blinks.
EYE_POSITIONS = np.array([[-0.25, 0.52, -0.3], [0.25, 0.52, -0.3]])


def compute_amplitude_features(topographies: Floats) -> dict[str, Floats]:
    """`topographies` is (component, channel), with one scale for each sensor type."""
    powers = topographies**2
    peak = powers.argmax(1)
    deviations = np.sort((topographies - np.median(topographies, axis=1, keepdims=True)) ** 2)
    return {
        "focal": compute_fraction(deviations[:, -1], deviations[:, :-1].sum(1)) ** 4,
        "dominant": powers.max(1) / (powers.sum(0)[peak] + TINY),
        "large": compute_fraction(powers.max(1), np.median(powers.sum(0), keepdims=True)),
    }


def compute_position_features(topographies: Floats, scalp: Scalp) -> dict[str, Floats]:
    fields = scalp.extract_field(topographies)
    directions = scalp.directions
    fractions = fields**2 / ((fields**2).sum(1, keepdims=True) + TINY)
    is_periocular = scalp.is_periocular
    density = [
        fractions[:, mask].sum(1) / max(mask.sum(), 1) for mask in (is_periocular, ~is_periocular)
    ]
    features = {
        "front": compute_fraction(density[0], 4 * density[1]),
        "rim": fractions @ np.clip(1.5 - 2 * directions[:, 2], 0, 1),
        "smooth": _compute_smoothness(fields, directions),
    }
    if scalp.channel_type == "eeg":
        features |= {
            "ocular": _compute_goodness_of_fit(fields, _compute_ocular_fields(directions)),
            "distant": _compute_goodness_of_fit(fields, directions),
        }
    return features


def _compute_ocular_fields(directions: Floats) -> Floats:
    """Return (sensor, 3): the potentials of two corneo-retinal dipoles that rotate together."""
    displacements = directions - EYE_POSITIONS[:, None]
    return np.asarray(
        (displacements / np.linalg.norm(displacements, axis=2, keepdims=True) ** 3).sum(0)
    )


def _compute_goodness_of_fit(fields: Floats, basis: Floats) -> Floats:
    """Return the square of each field's adjusted R², regressed on a constant and `basis`."""
    n_sensors, n_regressors = basis.shape
    explained = ((standardize_rows(fields) @ np.linalg.qr(standardize_rows(basis.T).T).Q) ** 2).sum(
        1
    )
    return np.asarray(
        np.maximum(1 - (1 - explained) * (n_sensors - 1) / (n_sensors - 1 - n_regressors), 0) ** 2
    )


def _compute_smoothness(fields: Floats, directions: Floats) -> Floats:
    """Correlate each sensor's value with the mean of its four nearest neighbours."""
    nearest = np.argsort(-directions @ directions.T, axis=1)[:, 1:5]
    return np.asarray(
        np.maximum(
            (standardize_rows(fields) * standardize_rows(fields[:, nearest].mean(2))).sum(1), 0
        )
        ** 2
    )
