"""Errors of the numerical core."""


class DegenerateSignalError(ValueError):
    """The rank of the samples is below the requested number of components."""
