"""The report's charts as matplotlib figures."""

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator

from streamica.report import formatting, plots
from streamica.report.chart import (
    ALERT_COLOR,
    EXCLUDED_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    Axis,
    Chart,
    Trace,
)
from streamica.report.excerpts.collection import ReportExcerpts, collect_excerpts
from streamica.report.excerpts.preview import PreviewWindow
from streamica.report.review import Review
from streamica.report.topography import (
    COLOR_LEVEL_COUNT,
    COLORMAP,
    HEAD_OUTLINE,
    Topography,
    compute_topographies,
)
from streamica_storage.results.result import Result

GRID_SIZE = 96
MAX_NAME_LENGTH = 24


def create_component_figure(result: Result, component: int) -> Figure:
    figure, axes = pyplot.subplot_mosaic("MTTT;MSPH", figsize=(12, 4.2), layout="constrained")
    figure.suptitle(formatting.format_component_heading(result, component))
    _draw_topography(axes["M"], result, component)
    charts = (
        plots.create_time_series_chart,
        plots.create_spectrum_chart,
        plots.create_power_chart,
        plots.create_histogram_chart,
    )
    for key, chart in zip("TSPH", charts, strict=True):
        _draw_chart(
            axes[key],
            chart(result).select_component(component),
            plots.get_component_color(result, component),
        )
    return figure


def create_topography_figure(result: Result, components: list[int]) -> Figure:
    columns = min(len(components), 8)
    rows = -(-len(components) // columns)
    figure = pyplot.figure(figsize=(1.7 * columns, 1.8 * rows), layout="constrained")
    for index, component in enumerate(components, start=1):
        axes = figure.add_subplot(rows, columns, index)
        _draw_topography(axes, result, component)
        axes.set_title(f"{component} {result.label[component]}".strip(), loc="left", size=10)
    return figure


def create_overview_figure(result: Result) -> Figure:
    charts = [plots.create_convergence_chart(result), plots.create_mixing_change_chart(result)]
    review = Review.from_result(result)
    if review.selector and (excerpts := collect_excerpts(result, review)):
        charts += [
            _create_preview_chart(result, excerpts, item) for item in excerpts.preview.windows
        ]
    figure = pyplot.figure(figsize=(10, 2 * len(charts)), layout="constrained")
    for index, chart in enumerate(charts, start=1):
        _draw_chart(figure.add_subplot(len(charts), 1, index), chart, PRIMARY_COLOR)
    return figure


def _create_preview_chart(result: Result, excerpts: ReportExcerpts, window: PreviewWindow) -> Chart:
    preview = excerpts.preview
    target = window.target
    channel_index = preview.names.index(target.channel)
    factor, unit = formatting.get_display_unit(preview.units[channel_index])
    time = (target.start + excerpts.stride * np.arange(window.before.shape[1])) / (
        result.sampling_rate or 1
    )
    traces = (
        Trace(time, factor * window.before[channel_index], color=MUTED_COLOR, name="before"),
        Trace(time, factor * window.after[channel_index], name="after"),
    )
    title = f"{target.title}: {_truncate_name(target.channel)}"
    return Chart(title, Axis(plots.get_time_unit(result)), Axis(unit), traces)


def _draw_chart(axes: Axes, chart: Chart, color: str) -> None:
    for trace in chart.traces:
        trace_color = trace.color or color
        floor = chart.y.low
        floor = float(trace.y.min(initial=0)) if floor is None else floor
        if trace.style == "bars":
            axes.stairs(
                trace.y, trace.x, baseline=floor, fill=True, color=trace_color, label=trace.name
            )
        else:
            axes.plot(trace.x, trace.y, color=trace_color, lw=0.9, label=trace.name)
        if trace.style == "area":
            axes.fill_between(trace.x, floor, trace.y, color=trace_color, alpha=0.1, lw=0)
    for start, stop in chart.excluded_intervals:
        axes.axvspan(start, stop, color=EXCLUDED_COLOR, alpha=0.4)
    for change_point in chart.change_points:
        axes.axvline(change_point, color=ALERT_COLOR, lw=1)
    # A channel's name or unit may hold dollar signs, which would be read as a formula.
    for axis, specification in ((axes.xaxis, chart.x), (axes.yaxis, chart.y)):
        axis.set_label_text(specification.label, parse_math=False)
        if specification.is_logarithmic:
            axis.set_major_locator(MaxNLocator(4, integer=True))
            axis.set_major_formatter(lambda power, _: f"{10**power:g}")
    axes.margins(x=0)
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(chart.y.low, chart.y.high))
    axes.set_title(chart.title, loc="left", size=10, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    if any(trace.name for trace in chart.traces):
        axes.legend(loc="upper right", fontsize=8)


def _draw_topography(axes: Axes, result: Result, component: int) -> None:
    if topographies := compute_topographies(result, [component], grid=GRID_SIZE):
        _draw_head(axes, topographies)
        return
    rows, values = (item[component] for item in plots.find_largest_weights(result))
    indices = -np.arange(len(rows))
    axes.barh(indices, values, color=plots.get_component_color(result, component))
    axes.set_yticks(indices, map(_truncate_name, result.channel[rows]), parse_math=False, size=8)
    axes.set_xlim(-1.05, 1.05)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_head(axes: Axes, topographies: Topography) -> None:
    line = np.linspace(-1, 1, GRID_SIZE)
    levels = np.linspace(-1.001, 1.001, COLOR_LEVEL_COUNT + 1)
    bands = axes.contourf(line, -line, topographies.fields[0], levels, colors=COLORMAP / 255)
    bands.set_clip_path(Circle((0, 0), 1, transform=axes.transData))
    for x, y in HEAD_OUTLINE:
        axes.plot(x, y, color=PRIMARY_COLOR, lw=1)
    axes.plot(*topographies.sensors, ".", color=PRIMARY_COLOR, markersize=1.5)
    axes.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), aspect="equal")
    axes.set_axis_off()


def _truncate_name(name: str) -> str:
    return str(name) if len(name) <= MAX_NAME_LENGTH else f"{name[: MAX_NAME_LENGTH - 1]}…"
