"""Validation of the estimator's parameters."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from streamica.ica.contrasts import CONTRASTS
from streamica.ica.geometry import orthogonalize, orthogonalize_iteratively
from streamica.ica.one_unit import RULES

Check = tuple[str, Callable[[Any], bool]]

ORTHOGONALIZATIONS = {"eigh": orthogonalize, "iterative": orthogonalize_iteratively}


class InvalidParameterError(ValueError, TypeError):
    """Both of the error types that callers of scikit-learn's estimators catch."""


def _allow_options(*options: str) -> Check:
    return (
        f"a str among {', '.join(map(repr, options))}",
        lambda value: isinstance(value, str) and value in options,
    )


def _allow_minimum(minimum: int, number_type: Any) -> Check:
    noun = "an int" if number_type is Integral else "a float"
    return (
        f"{noun} in the range [{minimum}, inf)",
        lambda value: isinstance(value, number_type) and value >= minimum,
    )


def _allow_types(description: str, *types: type) -> Check:
    return description, lambda value: isinstance(value, types)


_ALLOW_NONE = _allow_types("None", type(None))
_CHECKS: dict[str, list[Check]] = {
    "n_components": [_allow_minimum(1, Integral), _ALLOW_NONE],
    "algorithm": [_allow_options("parallel", *RULES)],
    "whiten": [
        _allow_options("unit-variance", "arbitrary-variance"),
        ("False", lambda v: v is False),
    ],
    "fun": [_allow_options("mggd", *CONTRASTS), ("a callable", callable)],
    "fun_args": [_allow_types("a dict", dict), _ALLOW_NONE],
    "max_iter": [_allow_minimum(1, Integral)],
    "tol": [_allow_minimum(0, Real)],
    "w_init": [("an array-like", lambda v: np.ndim(v) > 0), _ALLOW_NONE],
    "whiten_solver": [_allow_options("svd", "eigh")],
    "random_state": [
        _allow_minimum(0, Integral),
        _allow_types("a RandomState", np.random.RandomState),
        _ALLOW_NONE,
    ],
    "refine": [_allow_types("a bool", bool, np.bool_)],
    "orthogonalization": [_allow_options(*ORTHOGONALIZATIONS)],
}


def validate_parameters(parameters: Mapping[str, Any]) -> None:
    for name, checks in _CHECKS.items():
        if not any(predicate(parameters[name]) for _, predicate in checks):
            raise InvalidParameterError(
                f"The {name!r} parameter of FastICA must be "
                f"{' or '.join(description for description, _ in checks)}. "
                f"Got {parameters[name]!r} instead."
            )
