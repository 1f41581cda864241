"""Scalp topographies of components, seen from above with the nose at the top."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamica.decomposition.scalp import Scalp
from streamica_storage.recording import Samples
from streamica_storage.results.result import Result

SENSOR_TYPES = ("mag", "eeg", "grad")
GRID_SIZE = 40
NEIGHBOUR_COUNT = 5
COLOR_LEVEL_COUNT = 15
_COLOR_STOPS = [(31, 78, 140), (111, 163, 208), (248, 247, 244), (232, 145, 107), (168, 42, 42)]
# (level, RGB): the bands of colour from −1 to 1.
COLORMAP = np.column_stack(
    [
        np.interp(np.linspace(0, 4, COLOR_LEVEL_COUNT), range(5), part)
        for part in zip(*_COLOR_STOPS, strict=True)
    ]
).astype(np.uint8)

_EAR_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 12)
_EAR = np.array([0.99 + 0.085 * np.cos(_EAR_ANGLES), 0.17 * np.sin(_EAR_ANGLES)])
_HEAD_ANGLES = np.linspace(0, 2 * np.pi, 91)
# The head, the nose and the ears, each as (x, y).
HEAD_OUTLINE = (
    np.array([np.cos(_HEAD_ANGLES), np.sin(_HEAD_ANGLES)]),
    np.array([[-0.14, 0, 0.14], [0.99, 1.13, 0.99]]),
    _EAR,
    _EAR * [[-1], [1]],
)


@dataclass(frozen=True)
class Topography:
    """The topographies at one type of sensor.

    Attributes
    ----------
    channel_indices : the channel at each sensor position
    sensors : (2, position), x and y in the unit disc
    fields : (component, row, column) over the square around that disc, top row first, in [−1, 1]
    peaks : (component,), the amplitude that 1 represents, in the channels' unit
    """

    channel_type: str
    channel_indices: NDArray[np.intp]
    sensors: Samples
    fields: Samples
    peaks: Samples


def compute_topographies(
    result: Result,
    components: Sequence[int] | slice = slice(None),
    *,
    channel_types: Sequence[str] = SENSOR_TYPES,
    grid: int = GRID_SIZE,
) -> Topography | None:
    """Interpolate for the first of `channel_types` that has enough known positions, if any has."""
    types = result.channel_type
    positions = result.channel_position
    scalps = (
        Scalp.from_positions(np.where(types == channel_type, channel_type, ""), positions)
        for channel_type in channel_types
    )
    if (scalp := next(filter(None, scalps), None)) is None:
        return None
    points, first, point_indices = np.unique(
        _project_azimuthally(scalp.directions).round(4),
        axis=0,
        return_index=True,
        return_inverse=True,
    )
    values = result.mean_mixing[scalp.channel_indices][:, components]
    if len(points) < len(point_indices):
        # Planar gradiometers come in pairs, and a pair gives the gradient's magnitude.
        values = np.sqrt((point_indices == np.arange(len(points))[:, None]) @ values**2)
    else:
        values = values[first]
    peaks = np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    coordinates = (np.arange(grid) + 0.5) * 2 / grid - 1
    pixels = np.stack(np.meshgrid(coordinates, -coordinates), axis=-1).reshape(-1, 2)
    fields = interpolate_field(points, values / peaks, pixels).T.reshape(-1, grid, grid)
    return Topography(scalp.channel_type, scalp.channel_indices[first], points.T, fields, peaks)


def interpolate_field(points: Samples, values: Samples, pixels: Samples) -> Samples:
    """Return a thin-plate spline, clipped to the range of the nearest sensors.

    An unclipped spline rings around a sharp peak, and grows lobes where there is no sensor. Each
    sensor's weight decays with distance, so that the bounds are continuous.
    """
    from scipy.interpolate import RBFInterpolator
    from scipy.spatial import KDTree

    distances, nearest = KDTree(points).query(pixels, NEIGHBOUR_COUNT + 1)
    closeness = 1 + 1e-6 - distances[:, :-1] / distances[:, -1:]
    neighbour_values = values[nearest[:, :-1]]
    weights = closeness / closeness.sum(axis=1, keepdims=True)
    local_mean = weights[:, None] @ neighbour_values
    bounds = local_mean + np.minimum(NEIGHBOUR_COUNT * weights, 1)[..., None] * (
        neighbour_values - local_mean
    )
    spline = RBFInterpolator(points, values, kernel="thin_plate_spline")(pixels)
    return np.asarray(np.clip(spline, bounds.min(axis=1), bounds.max(axis=1)))


def _project_azimuthally(directions: Samples) -> Samples:
    """Apply the azimuthal equidistant projection about the vertex."""
    angle = np.arccos(directions[:, 2])
    azimuth = np.arctan2(directions[:, 1], directions[:, 0])
    radius = angle / max(1.06 * angle.max(), np.pi / 2)
    return np.column_stack([radius * np.cos(azimuth), radius * np.sin(azimuth)])
