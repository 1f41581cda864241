"""Chart specifications, which both the HTML page and matplotlib render."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from streamica_storage.recording import Samples

PRIMARY_COLOR = "#2f4b6e"
MUTED_COLOR = "#b9c2cf"
ALERT_COLOR = "#c2410c"
EXCLUDED_COLOR = "#e9b949"
LABEL_COLORS = {
    "eog": "#c26a06",
    "ecg": "#cc2f55",
    "line": "#7c4dcc",
    "muscle": "#13866f",
    "channel": "#8a6d3b",
    "fecg": "#c2409a",
    "brain": "#2f6fb5",
}


@dataclass(frozen=True)
class Axis:
    """A limit that is None follows the data. If `is_logarithmic`, values are base-10 logarithms."""

    label: str = ""
    low: float | None = None
    high: float | None = None
    is_logarithmic: bool = False


@dataclass(frozen=True)
class Trace:
    """Values, or a row of them for each component. Without a color it takes the component's.

    For bars, `x` holds the edges. Areas and bars extend down to the axis.
    """

    x: Samples
    y: Samples
    style: Literal["line", "area", "bars"] = "line"
    color: str = ""
    name: str = ""


@dataclass(frozen=True)
class Chart:
    """Traces on two axes.

    Attributes
    ----------
    x_offsets : added to x, for each component
    excluded_intervals : (start, stop) of the intervals that were excluded from the fit
    """

    title: str
    x: Axis
    y: Axis
    traces: tuple[Trace, ...]
    x_offsets: Samples | None = None
    excluded_intervals: Samples = field(default_factory=lambda: np.empty((0, 2)))
    change_points: Samples = field(default_factory=lambda: np.empty(0))

    def select_component(self, component: int) -> Self:
        """Return the chart of one component."""
        x_offset = 0 if self.x_offsets is None else self.x_offsets[component]
        traces = (
            replace(trace, x=trace.x + x_offset, y=trace.y[component]) for trace in self.traces
        )
        return replace(self, traces=tuple(traces), x_offsets=None)
