"""The examples in the docstrings of the public interface."""

import doctest
import inspect

import matplotlib.pyplot as plt
import pytest

import streamica
from streamica.simulate import simulate_eeg

PUBLIC_OBJECTS = [getattr(streamica, name) for name in streamica.__all__]
FUNCTIONS = [simulate_eeg, *filter(inspect.isfunction, PUBLIC_OBJECTS)]


@pytest.mark.parametrize("public_object", [*FUNCTIONS, streamica.FastICA, streamica.MGGD])
def test_docstring_examples_run_as_printed(public_object, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(public_object), {}, "", None, None)

    outcome = doctest.DocTestRunner().run(test)
    plt.close("all")

    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize("function", FUNCTIONS)
def test_docstring_describes_every_parameter(function):
    lines = inspect.getdoc(function).splitlines()
    headers = [line.partition(" : ")[0] for line in lines if not line.startswith(" ")]
    described = {name.lstrip("*") for header in headers for name in header.split(", ")}

    assert set(inspect.signature(function).parameters) <= described
