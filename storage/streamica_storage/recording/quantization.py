"""Estimation of the quantization step of samples that were once integers."""

import numpy as np

from streamica_storage.recording import Samples

PROBE_SAMPLES = 4096
_MIN_LEVEL_COUNT = 8


def estimate_quantization_step(values: Samples, declared: float = 0.0) -> float:
    """Return the spacing of a channel's levels, or 0 if its values are not quantized.

    With too few levels to estimate a step, only the `declared` one is tested.
    """
    gaps = np.sort(np.diff(np.unique(values[np.isfinite(values)]).astype(float)))
    # Samples that were rounded twice may never lie on neighbouring levels.
    candidates = gaps[0] / np.arange(1, 5) if len(gaps) >= _MIN_LEVEL_COUNT else ()
    smallest_gaps = gaps[: len(gaps) // 2 + 1]
    return next(
        (float(step) for step in (declared, *candidates) if _are_multiples(smallest_gaps, step)),
        0.0,
    )


def _are_multiples(gaps: Samples, step: float) -> bool:
    if not (len(gaps) and step / 2 < gaps[0] and gaps[-1] < 500 * step):
        return False
    return bool((abs(gaps / step - np.rint(gaps / step)) < 0.02).all())
