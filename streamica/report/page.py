"""One self-contained HTML page about a result. It holds data, which the browser draws on demand."""

import html
import re
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamica.artifacts.labels import LABELS
from streamica.report import formatting, methods, plots
from streamica.report.chart import LABEL_COLORS, Chart
from streamica.report.excerpts.collection import ReportExcerpts, collect_excerpts
from streamica.report.excerpts.components import EXCERPT_NAMES
from streamica.report.excerpts.erp import Erp
from streamica.report.excerpts.preview import Preview
from streamica.report.markup import encode_fractions, load_template
from streamica.report.review import Review, create_command_prefixes
from streamica.report.topography import SENSOR_TYPES, Topography, compute_topographies
from streamica_storage.results.result import Result

SIGNATURE = '<meta name="generator" content="streamica">'

Data = dict[str, Any]


def render_report(result: Result, *, index: str, recording: Any = None) -> str:
    """`index` is the address of a page to link back to, if any."""
    review = Review.from_result(result)
    excerpts = collect_excerpts(result, review, recording)
    data = {
        "fit": result.fit_id,
        "rate": result.sampling_rate,
        "channels": result.channel.tolist(),
        "labels": result.label.tolist(),
        "varianceFractions": formatting.get_variance_fractions(result).tolist(),
        "review": asdict(review),
        "commands": create_command_prefixes(result, recording),
        "removals": methods.REMOVAL_DESCRIPTIONS,
        "repairs": methods.REPAIR_DESCRIPTIONS,
        "excerpts": excerpts and _encode_excerpts(result, excerpts),
    }
    return load_template("streamica.report", "report.html").render(
        signature=SIGNATURE,
        result=result,
        review=review,
        index=index,
        formatting=formatting,
        methods=methods.create_methods(result),
        label_aliases=LABELS,
        label_colors=LABEL_COLORS,
        data=data
        | _encode_topographies(result)
        | _encode_charts(result)
        | _encode_probabilities(result),
    )


def find_index_link(page: bytes | None) -> str:
    """Return the address that a page links back to."""
    match = re.search(rb'<a rel="index" href="([^"]*)"', page or b"")
    return html.unescape(match[1].decode()) if match else ""


def _quantize_rows(values: ArrayLike, *, axes: int = 1) -> Data:
    """Encode each value as a byte, between the extremes of its row: the last `axes`."""
    rows = np.asarray(values, np.float32)
    rows = rows.reshape(int(np.prod(rows.shape[:-axes])), int(np.prod(rows.shape[-axes:])))
    low, high = (
        extremum.reduce(rows, axis=1, initial=np.nan)[:, None] for extremum in (np.fmin, np.fmax)
    )
    fractions = (rows - low) / np.where(high > low, high - low, 1)
    return {
        "width": rows.shape[1],
        "ends": _round_values(np.c_[low, high]),
        "bytes": encode_fractions(fractions),
    }


def _round_values(values: ArrayLike, digits: int = 4) -> list[float]:
    """Return a flat list of numbers with few digits, for compact JSON."""
    return [float(f"{value:.{digits}g}") for value in np.nan_to_num(np.ravel(values)).tolist()]


def _encode_topographies(result: Result) -> Data:
    candidates = (
        compute_topographies(result, channel_types=[channel_type]) for channel_type in SENSOR_TYPES
    )
    rows, values = plots.find_largest_weights(result)
    return {
        "topographies": [
            _encode_sensor_type(result, topographies) for topographies in candidates if topographies
        ],
        "weights": {"rows": rows.tolist(), "values": values.round(2).tolist()},
    }


def _encode_sensor_type(result: Result, topographies: Topography) -> Data:
    factor, unit = formatting.get_display_unit(result.channel_unit[topographies.channel_indices[0]])
    return {
        "channelType": topographies.channel_type,
        "rows": topographies.channel_indices.tolist(),
        "sensors": topographies.sensors.T.round(3).tolist(),
        "fields": [encode_fractions(field) for field in (topographies.fields + 1) / 2],
        "peaks": _round_values(factor * topographies.peaks),
        "unit": unit,
    }


def _encode_charts(result: Result) -> Data:
    component_charts = (
        plots.create_time_series_chart,
        plots.create_spectrum_chart,
        plots.create_power_chart,
        plots.create_histogram_chart,
    )
    fit_charts = (
        (plots.create_convergence_chart, plots.create_mixing_change_chart)
        if result.sizes["block"] > 1
        else ()
    )
    return {
        "charts": [_encode_chart(chart(result)) for chart in component_charts],
        "fitCharts": [_encode_chart(chart(result)) for chart in fit_charts],
    }


def _encode_chart(chart: Chart) -> Data:
    return {
        "title": chart.title,
        "x": vars(chart.x),
        "y": vars(chart.y),
        "traces": [
            vars(trace) | {"x": _round_values(trace.x, 5), "y": _quantize_rows(trace.y)}
            for trace in chart.traces
        ],
        "xOffsets": None if chart.x_offsets is None else chart.x_offsets.tolist(),
        "excludedIntervals": chart.excluded_intervals.tolist(),
        "changePoints": chart.change_points.tolist(),
    }


def _encode_probabilities(result: Result) -> Data:
    if "label_score" not in result:
        return {"scores": None}
    values = np.nan_to_num(result.label_score).astype(float).round(2)
    return {"scores": {"names": result.label_name.tolist(), "values": values.tolist()}}


def _encode_excerpts(result: Result, excerpts: ReportExcerpts) -> Data:
    component_excerpts = excerpts.component_excerpts
    units = list(map(formatting.get_display_unit, result.channel_unit.tolist()))
    factors = np.array([factor for factor, _ in units], np.float32)[
        component_excerpts.channel_indices
    ][:, None]
    return {
        "stride": excerpts.stride,
        "searchedFraction": excerpts.searched_fraction,
        "units": [unit for _, unit in units],
        "components": {
            "names": EXCERPT_NAMES,
            "rows": component_excerpts.channel_indices.tolist(),
            "positions": [
                [formatting.format_position(result, start) if start >= 0 else "" for start in row]
                for row in component_excerpts.starts.tolist()
            ],
            "sources": _quantize_rows(component_excerpts.sources),
            "weights": _round_values(factors * component_excerpts.weights),
            "channels": _quantize_rows(factors[..., None] * component_excerpts.channels),
        },
        "erps": list(map(_encode_erp, excerpts.erps)),
        "preview": _encode_preview(result, excerpts.preview),
    }


def _encode_erp(erp: Erp) -> Data:
    return {
        "name": erp.name,
        "trials": erp.n_trials,
        "time": _round_values(erp.time),
        "rows": erp.image.shape[1],
        "average": _quantize_rows(erp.average),
        "image": _quantize_rows(erp.image, axes=2),
    }


def _encode_preview(result: Result, preview: Preview) -> Data:
    """Each channel is in units of its scale."""
    units = list(map(formatting.get_display_unit, preview.units))
    scales = preview.scales[:, None]
    windows = [
        {
            **vars(window.target),
            "position": formatting.format_position(result, window.target.start),
            "before": _quantize_rows(window.before / scales),
            "after": _quantize_rows(window.after / scales),
            "sources": _quantize_rows(window.sources),
            "mixing": _quantize_rows((window.mixing / scales).T),
        }
        for window in preview.windows
    ]
    return {
        "isExact": preview.is_exact,
        "names": preview.names,
        "units": [unit for _, unit in units],
        "scales": _round_values([factor for factor, _ in units] * preview.scales),
        "windows": windows,
    }
