"""The preprocessing of a recording's samples, as one object that the result stores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamica.ica.arrays import Booleans, Floats, Integers
from streamica.ica.kernels.tiled_samples import ChannelScaling
from streamica.ica.outliers import TRANSIENT_THRESHOLD
from streamica.preprocess.filters import FilterBand
from streamica_storage.recording import Recording
from streamica_storage.results.result import Result


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """The separated channels, the fitted band, and the thresholds for excluding samples.

    Attributes
    ----------
    channel_indices : of the separated channels in the recording
    offsets : (file, channel), subtracted if there is no high-pass
    allows_flatlines : whether a constant channel is silent signal, and not dead
    scales : each channel's typical amplitude in the fitted band
    transient_thresholds : the amplitude above which a sample is a high-amplitude transient
    dither : the quantization step of a channel with very few levels; else 0
    residual_filter : the spatial filter that detects bad channels. It has no rows if detection is
        off
    needs_float64 : whether some direction is too weak for float32 covariances
    """

    channel_indices: Integers
    offsets: Floats
    band: FilterBand
    allows_flatlines: bool
    scales: Floats
    transient_thresholds: Floats
    dither: Floats
    residual_filter: Floats
    needs_float64: bool

    @classmethod
    def from_result(cls, result: Result, recording: Recording) -> Self:
        """Return the preprocessing with which `result` was fitted to the recording."""
        metadata = result.metadata
        thresholds = result.burst_level
        index_by_name = {channel.name: index for index, channel in enumerate(recording.channels)}
        indices = np.array([index_by_name.get(name, -1) for name in result.channel.tolist()])
        is_format_1 = "channel_row" not in result
        return cls(
            channel_indices=indices if is_format_1 or indices.min() >= 0 else result.channel_row,
            offsets=result.offset,
            band=FilterBand(metadata.highpass, metadata.notch, metadata.lowpass),
            allows_flatlines=metadata.allows_flatlines,
            scales=thresholds / TRANSIENT_THRESHOLD if is_format_1 else result.channel_amplitude,
            transient_thresholds=thresholds,
            dither=0 * thresholds if is_format_1 else result.channel_dither,
            residual_filter=(
                result.residual_filter
                if "residual_filter" in result
                else np.empty((0, len(indices)))
            ),
            needs_float64=metadata.needs_float64,
        )

    def select_channels(self, is_retained: Booleans) -> Self:
        residuals = (
            self.residual_filter[is_retained] if len(self.residual_filter) else self.residual_filter
        )
        return replace(
            self,
            channel_indices=self.channel_indices[is_retained],
            offsets=self.offsets[:, is_retained],
            scales=self.scales[is_retained],
            transient_thresholds=self.transient_thresholds[is_retained],
            dither=self.dither[is_retained],
            residual_filter=residuals[:, is_retained],
        )

    @property
    def variables(self) -> dict[str, Any]:
        return {
            "channel_row": self.channel_indices,
            "offset": self.offsets,
            "channel_amplitude": self.scales,
            "burst_level": self.transient_thresholds,
            "channel_dither": self.dither,
            "residual_filter": self.residual_filter,
        }

    @property
    def attributes(self) -> dict[str, Any]:
        return {
            "highpass": self.band.highpass,
            "notch": self.band.notch,
            "lowpass": self.band.lowpass,
            "stillness": self.allows_flatlines,
            "precise": self.needs_float64,
        }

    @cached_property
    def scaling(self) -> ChannelScaling:
        return ChannelScaling(np.zeros(len(self.scales)), self.scales)
