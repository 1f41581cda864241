"""The scalp positions of a result's sensors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamica.preprocess.bad_channels.detection import HEAD_SENSOR_TYPES as HEAD_SENSOR_TYPES
from streamica_storage.recording import Samples
from streamica_storage.results.result import Result

MIN_SENSOR_COUNT = 6

# Head coordinates: x points to the right ear, y to the nose and z up, from between the ears.
_HEAD_CENTRE = np.array([0.0, 0.015, 0.04])
_EYE_DIRECTIONS = np.array([[-0.33, 0.87, -0.37], [0.33, 0.87, -0.37]])


@dataclass(frozen=True)
class Scalp:
    """The sensors of one type that have positions, with unit vectors from the head's centre."""

    channel_type: str
    channel_indices: np.ndarray
    directions: Samples

    @classmethod
    def from_positions(cls, channel_types: np.ndarray, positions: Samples) -> Self | None:
        """Use the first head sensor type with enough positions for a topography."""
        for channel_type in HEAD_SENSOR_TYPES:
            indices = np.flatnonzero(
                (channel_types == channel_type) & np.isfinite(positions).all(axis=1)
            )
            min_count = max(MIN_SENSOR_COUNT, (channel_types == channel_type).sum() / 2)
            if len(np.unique(positions[indices], axis=0)) >= min_count:
                offsets = positions[indices] - _HEAD_CENTRE
                return cls(
                    channel_type, indices, offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
                )
        return None

    def extract_field(self, topographies: Samples) -> Samples:
        """Select these sensors from (..., channel) topographies. EEG is re-referenced to its
        median.
        """
        values = topographies[..., self.channel_indices]
        reference = np.median(values, axis=-1, keepdims=True) if self.channel_type == "eeg" else 0
        return np.asarray(values - reference)

    @property
    def is_periocular(self) -> np.ndarray:
        """The forehead and the temples: Fp, AF7, F7 and their like."""
        return np.asarray(
            (self.directions @ _EYE_DIRECTIONS.T).max(axis=1) > np.cos(np.radians(44))
        )


def find_scalp(result: Result) -> Scalp | None:
    return Scalp.from_positions(result.channel_type, result.channel_position)


def get_scaled_topographies(result: Result) -> Samples:
    """Return (component, channel), with one scale for each sensor type."""
    return np.asarray(result.mean_mixing.T / result.channel_scale)
