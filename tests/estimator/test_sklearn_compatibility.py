"""scikit-learn's own checks and tests, run against our estimator."""

import inspect
import itertools

import numpy as np
import pytest
from sklearn.decomposition.tests import test_fastica as shipped
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamica.estimator import FastICA, fastica

# Both suites fit noise, which has no components to converge to, and data of low rank.
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:There are some small singular values"
)
FIXTURES = {"global_random_seed": [42], "global_dtype": [np.float64, np.float32]}


def list_sklearn_cases():
    """Each test that touches the public interface, with each choice of its arguments."""
    for name, test in inspect.getmembers(shipped, inspect.isfunction):
        if not name.startswith("test_") or name == "test_gs":
            continue
        expected = inspect.signature(test).parameters
        axes = [[{key: v} for v in values] for key, values in FIXTURES.items() if key in expected]
        for mark in getattr(test, "pytestmark", []):
            if mark.name == "parametrize":
                keys = mark.args[0].split(", ")
                rows = mark.args[1] if len(keys) > 1 else [[value] for value in mark.args[1]]
                axes.append([dict(zip(keys, row, strict=True)) for row in rows])
        for i, choices in enumerate(itertools.product(*axes)):
            arguments = {key: value for choice in choices for key, value in choice.items()}
            yield pytest.param(test, arguments, id=f"{name}-{i}")


@pytest.mark.filterwarnings("ignore:Ignoring n_components")
@pytest.mark.parametrize(("test", "arguments"), list(list_sklearn_cases()))
def test_estimator_passes_sklearn_fastica_tests(test, arguments, monkeypatch):
    monkeypatch.setattr(shipped, "FastICA", FastICA)
    monkeypatch.setattr(shipped, "fastica", fastica)

    test(**arguments)


@parametrize_with_checks(
    [FastICA(), FastICA(fun="logcosh", algorithm="deflation", refine=False, max_iter=20)]
)
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)
