"""Conversion of scikit-learn's parameters and arrays for the numerical core."""

import sys
import threading
import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from traceback import walk_stack
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import orth
from sklearn.utils import check_random_state

from streamica.ica.arrays import Floats
from streamica.ica.contrasts import CONTRASTS, Contrast, logcosh
from streamica.ica.errors import DegenerateSignalError
from streamica.ica.solver.input_preparation import PreparedInput, require_finite
from streamica.ica.whitening import Whitening, compute_whitening

Nonlinearity = Callable[..., tuple[Floats, Floats]]

MAX_FEATURES_WITHOUT_BASIS = 100
_RANDOM_STATE = np.random.RandomState()
_RANDOM_STATE_LOCK = threading.Lock()


def resolve_contrast(fun: str | Nonlinearity, arguments: dict[str, Any]) -> Contrast:
    """Return the contrast that `fun` names. One-unit rules start an MGΓD fit with logcosh."""
    default = logcosh(arguments.get("alpha", 1.0)) if isinstance(fun, str) else None
    if callable(fun):
        return Contrast.of(lambda u: _call_nonlinearity(fun, u, arguments))
    return default if default and fun in ("logcosh", "mggd") else CONTRASTS[fun]


def _call_nonlinearity(fun: Nonlinearity, u: Floats, arguments: dict[str, Any]) -> Floats:
    answer = fun(u[None].copy(), **arguments)
    if not isinstance(answer, tuple | list) or len(answer) != 2 or np.size(answer[0]) != u.size:
        raise ValueError("fun must return a pair: g(x), and the mean of g'(x) over the last axis.")
    if not np.isfinite(answer[0]).all():
        raise ValueError(f"fun must be finite for every x from {u.min():.0f} to {u.max():.0f}.")
    return np.reshape(answer[0], u.shape)


def compute_sample_basis(X: Any) -> Floats | None:
    """Return a basis of the samples' span if features outnumber them, for a small covariance."""
    if X.shape[1] <= max(len(X), MAX_FEATURES_WITHOUT_BASIS) or not X.any():
        return None
    require_finite(X)
    resolution = np.finfo(X.dtype if X.dtype.kind == "f" else float).eps
    basis: Floats = orth(X.T.astype(np.float64), rcond=10 * resolution)
    return basis


def fit_whitening(
    prepared: PreparedInput, n_components: int | None, *, is_integer: bool
) -> Whitening:
    """Whiten the requested number of components, at most the rank, with scikit-learn's signs."""
    covariance = prepared.samples.covariance
    steps = np.ones(len(covariance)) if is_integer else prepared.quantization_steps
    try:
        whitening = compute_whitening(covariance, quantization_steps=steps)
    except DegenerateSignalError:
        raise ValueError("Every feature of X is constant: there is nothing to separate.") from None
    requested = n_components or len(covariance)
    rank = whitening.rank
    if requested > len(covariance):
        warn_at_caller(f"n_components is too large: it will be set to {rank}")
    elif requested > rank:
        warn_at_caller(
            f"There are some small singular values: X spans only {rank} directions, so {rank} "
            f"components are fitted. Pass n_components={rank} if that is expected."
        )
    matrix = whitening.matrix[:requested]
    dewhitening_matrix = whitening.dewhitening_matrix[:, :requested]
    signs = np.where(dewhitening_matrix[0] < 0, -1.0, 1.0)
    return replace(
        whitening, matrix=signs[:, None] * matrix, dewhitening_matrix=dewhitening_matrix * signs
    )


def get_initial_unmixing(w_init: ArrayLike | None, n_components: int, random_state: Any) -> Floats:
    if w_init is None:
        return _draw_initial_unmixing(n_components, random_state)
    start = np.asarray(w_init, np.float64)
    if start.shape != (n_components, n_components):
        raise ValueError(
            f"w_init has invalid shape {start.shape}: it should be {(n_components, n_components)}."
        )
    if not np.isfinite(start).all() or np.linalg.matrix_rank(start) < n_components:
        raise ValueError("w_init must be finite and invertible.")
    return start


def _draw_initial_unmixing(n_components: int, random_state: Any) -> Floats:
    """Draw the matrix that scikit-learn would."""
    if not isinstance(random_state, int):
        return np.asarray(
            check_random_state(random_state).normal(size=(n_components, n_components))
        )
    # Creating a RandomState takes a tenth of a small fit, and seeding one is free.
    with _RANDOM_STATE_LOCK:
        _RANDOM_STATE.seed(random_state)
        return _RANDOM_STATE.normal(size=(n_components, n_components))


def warn_at_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Attribute a warning to the user's line, above this package and scikit-learn's wrappers."""
    callers = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    library_frames = takewhile(lambda name: name.startswith(("streamica.", "sklearn.")), callers)
    warnings.warn(message, category, stacklevel=1 + len(list(library_frames)))
