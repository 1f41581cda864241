"""A result's components as a table."""

from typing import TYPE_CHECKING

import pandas as pd

from streamica.decomposition.component_table import create_component_columns
from streamica_storage.results.dataset import resolve_result
from streamica_storage.results.result import Location, Result

if TYPE_CHECKING:
    import xarray as xr


def components(result: "xr.Dataset | Result | Location") -> "pd.DataFrame":
    """Tabulate a result's components.

    Parameters
    ----------
    result : xarray.Dataset or path-like
        What `separate`, `apply` or `open` returned, or the path or URL of a stored result.

    Returns
    -------
    pandas.DataFrame
        A row for each component, with its explained variance, reliability, label, peak channel and
        mark.

    Examples
    --------
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> result = streamica.separate(raw)
    >>> streamica.components(result).loc[0, "label"]
    'eog'
    """
    return pd.DataFrame(create_component_columns(resolve_result(result))).set_index("component")
