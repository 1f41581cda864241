"""The fields of an EEGLAB file, and MATLAB's arrays of structures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat
from scipy.io.matlab import MatlabFunction, MatlabOpaque, matfile_version

Fields = dict[str, Any]


def read_fields(path: Path) -> Fields:
    """Return all but the samples, as they can be saved again; nothing for MATLAB 7.3."""
    if matfile_version(str(path), appendmat=False)[0] != 1:
        return {}
    variables = loadmat(str(path), appendmat=False, mat_dtype=True)
    if "EEG" in variables:
        variables = {name: variables["EEG"][0, 0][name] for name in variables["EEG"].dtype.names}
    names = (name for name in variables if name not in ("data", "icaact") and name[0] != "_")
    return {name: _replace_unsavable(variables[name]) for name in names}


def _replace_unsavable(value: Any) -> Any:
    """SciPy reads empty structures, objects and functions, but cannot write them."""
    if value is None or isinstance(value, MatlabFunction | MatlabOpaque):
        return np.zeros((0, 0))
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        for cells in [value[name] for name in value.dtype.names or ()] or [value]:
            for index in np.ndindex(cells.shape):
                cells[index] = _replace_unsavable(cells[index])
    return value


def create_struct_array(rows: Sequence[Fields]) -> NDArray[Any]:
    """Return a MATLAB struct array. A field that a row lacks is empty."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    array = np.empty((1, len(rows)), [(name, object) for name in names])
    for index, row in enumerate(rows):
        for name in names:
            array[name][0, index] = row.get(name, np.zeros((0, 0)))
    return array if rows else np.zeros((0, 0))


def split_struct_array(array: Any) -> list[Fields]:
    names = getattr(array, "dtype", np.dtype(float)).names or ()
    return [{name: row[name] for name in names} for row in np.ravel(array)] if names else []
