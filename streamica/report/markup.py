"""The template environment and the data encoding that the report and the archive index share."""

import base64
import json
from functools import cache
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from streamica.artifacts.labels import LABELS
from streamica.report.chart import LABEL_COLORS
from streamica.report.topography import COLORMAP, HEAD_OUTLINE

# A higher byte encodes NaN.
MAX_BYTE_LEVEL = 254


@cache
def load_template(package: str, name: str) -> jinja2.Template:
    """A template may include those of the report."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, [package, "streamica.report"]))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["script"] = _encode_script_json
    environment.globals["style"] = {
        "colormap": COLORMAP.tolist(),
        "outline": [line.round(3).T.tolist() for line in HEAD_OUTLINE],
        "labels": {label: [word, LABEL_COLORS[label]] for label, word in LABELS.items()},
    }
    return environment.get_template(name)


def encode_fractions(fractions: ArrayLike) -> str:
    """Return values from 0 to 1 as a byte each, in base 64."""
    levels = np.fmin(
        np.maximum(np.multiply(fractions, MAX_BYTE_LEVEL), 0) + 0.5, MAX_BYTE_LEVEL + 1
    )
    return base64.b64encode(levels.astype(np.uint8).tobytes()).decode()


def _encode_script_json(data: Any) -> Markup:
    """Return JSON that cannot end the script element which holds it."""
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return Markup(text.replace("<", "\\u003c"))
