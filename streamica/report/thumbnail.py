"""A thumbnail of a result's first components.

It is drawn with Pillow, since a matplotlib figure costs more than a short recording's whole fit.
"""

import io

import numpy as np
from PIL import Image, ImageDraw

from streamica.artifacts.labels import find_artifact_components
from streamica.report import plots
from streamica.report.chart import PRIMARY_COLOR
from streamica.report.topography import (
    COLOR_LEVEL_COUNT,
    COLORMAP,
    HEAD_OUTLINE,
    compute_topographies,
)
from streamica_storage.recording import Samples
from streamica_storage.results.result import Result

MAX_ROWS = 5
# In pixels, at twice the size that is saved: that smooths the lines.
WIDTH = 1800
ROW_HEIGHT = 220
HEAD_DIAMETER = 170
MARGIN = 28


def render_thumbnail(result: Result) -> bytes:
    """Return a PNG of a few components' topographies and time series, the artifacts first."""
    candidates = [*find_artifact_components(result).tolist(), *range(result.sizes["component"])]
    shown = list(dict.fromkeys(candidates))[:MAX_ROWS]
    chart = plots.create_time_series_chart(result)
    image = Image.new("RGB", (WIDTH, ROW_HEIGHT * len(shown) + MARGIN), "white")
    file = io.BytesIO()
    canvas = ImageDraw.Draw(image)
    left = HEAD_DIAMETER + 3 * MARGIN
    topographies = compute_topographies(result, shown)
    for row, component in enumerate(shown):
        top = ROW_HEIGHT * row + MARGIN
        color = plots.get_component_color(result, component)
        if topographies:
            _draw_head(image, topographies.fields[row], MARGIN, top)
        else:
            _draw_bars(canvas, plots.find_largest_weights(result)[1][component], color, top)
        (trace,) = chart.select_component(component).traces
        x = np.interp(trace.x, trace.x[[0, -1]], [left, WIDTH - MARGIN])
        y = np.interp(trace.y, [trace.y.min(), trace.y.max()], [top + HEAD_DIAMETER, top + 40])
        canvas.line(np.column_stack([x, y]).ravel().tolist(), color, width=2)
        title = f"Component {component}  {result.label[component]}"
        time_range = f"{trace.x[0]:,.0f} to {trace.x[-1]:,.0f} {chart.x.label}"
        canvas.text((left, top), title, PRIMARY_COLOR, font_size=30)
        canvas.text((WIDTH - MARGIN, top), time_range, PRIMARY_COLOR, anchor="ra", font_size=26)
    image.reduce(2).save(file, "png")
    return file.getvalue()


def _draw_head(image: Image.Image, field: Samples, left: int, top: int) -> None:
    smooth = np.asarray(
        Image.fromarray(field.astype(np.float32)).resize((HEAD_DIAMETER, HEAD_DIAMETER))
    )
    bands = np.clip((smooth + 1) * COLOR_LEVEL_COUNT / 2, 0, COLOR_LEVEL_COUNT - 1).astype(int)
    disc = Image.new("1", (HEAD_DIAMETER, HEAD_DIAMETER))
    ImageDraw.Draw(disc).ellipse((0, 0, HEAD_DIAMETER, HEAD_DIAMETER), fill=1)
    image.paste(Image.fromarray(COLORMAP[bands]), (left, top), disc)
    for x, y in HEAD_OUTLINE:
        points = np.column_stack(
            [left + (1 + x) * HEAD_DIAMETER / 2, top + (1 - y) * HEAD_DIAMETER / 2]
        )
        ImageDraw.Draw(image).line(points.ravel().tolist(), PRIMARY_COLOR, width=3)


def _draw_bars(canvas: ImageDraw.ImageDraw, weights: Samples, color: str, top: int) -> None:
    middle = MARGIN + HEAD_DIAMETER / 2
    height = HEAD_DIAMETER / len(weights)
    for row, weight in enumerate(weights):
        y = top + (row + 0.5) * height
        canvas.line(
            (middle, y, middle + weight * HEAD_DIAMETER / 2, y), color, width=int(0.7 * height)
        )
