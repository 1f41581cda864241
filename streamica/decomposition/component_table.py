"""The table of per-component values."""

from typing import Any

import numpy as np

from streamica.decomposition.scalp import get_scaled_topographies
from streamica_storage.results.marks import read_marks
from streamica_storage.results.result import Result
from streamica_storage.results.variables import VARIABLES


def create_component_columns(result: Result) -> dict[str, list[Any]]:
    """Return the stored values, each topography's peak channel, and each component's mark."""
    indices = range(result.sizes["component"])
    marks = read_marks(result)
    marked = dict.fromkeys(marks.drop, "drop") | dict.fromkeys(marks.keep, "keep")
    stored = [
        name
        for name, variable in VARIABLES.items()
        if variable.dims == ("component",) and name in result
    ]
    return {
        "component": list(indices),
        **{name: result[name].tolist() for name in stored if not name.endswith("_start")},
        "peak_channel": result.channel[
            np.abs(get_scaled_topographies(result)).argmax(axis=1)
        ].tolist(),
        "mark": ["" if marks.stale else marked.get(index, "") for index in indices],
    }
