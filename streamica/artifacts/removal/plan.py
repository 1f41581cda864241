"""How each chosen component is taken out, from its label and a sample of the recording."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from streamica.artifacts.labels import ARTIFACT_LABELS
from streamica.artifacts.removal.channels import SegmentReader
from streamica.artifacts.removal.interpolation import fit_excluded_channel_weights
from streamica.artifacts.removal.line_noise import LineNoiseModel
from streamica.artifacts.removal.power_limiter import MIN_SAMPLING_RATE_HZ, PowerLimiter
from streamica.artifacts.removal.spectral_gate import (
    SpectralGate,
    find_emg_correlates,
    supports_gating,
)
from streamica.artifacts.selection import Selection
from streamica.decomposition.window_sampling import sample_uniformly
from streamica.ica.arrays import Floats, Integers
from streamica.preprocess.bad_channels.interpolation import find_average_referenced
from streamica.preprocess.signal import read_channels
from streamica_storage.results.result import Result

GATED = ("eog", "channel", "muscle")


@dataclass(frozen=True, kw_only=True)
class CleaningPlan:
    """What a cleaner does.

    Attributes
    ----------
    components : those whose courses are subtracted, in this order: the ones that go whole, the
        ones that pass the `gate`, and last among these the muscles, which have no slow part
    ecg_components : the components that show the beats
    line_noise : the mains lines, if there are any and they matter
    removes_line_noise : whether the hum is taken out. If not, it is only kept from spreading
    interpolates_bad_intervals : whether bad spans are repaired
    interpolators : weights of the separated channels, for each row that is made anew
    limiters : for each type of channel. They spare the components that go whole
    keep : whether the `components` are all that stays
    """

    components: Integers
    n_emg_components: int = 0
    gate: SpectralGate | None = None
    ecg_components: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    line_noise: LineNoiseModel | None = None
    removes_line_noise: bool = False
    interpolates_bad_intervals: bool = False
    interpolators: dict[int, Floats] = field(default_factory=dict)
    limiters: tuple[PowerLimiter, ...] = ()
    keep: bool = False

    @classmethod
    def create_for_keep(cls, selection: Selection) -> Self:
        return cls(components=np.array(selection.components, np.int64), keep=True)

    @classmethod
    def create_for_drop(cls, channels: SegmentReader, selection: Selection) -> Self:
        decomposition = channels.decomposition
        result = decomposition.result
        sample = sample_uniformly(decomposition)
        labels = result.label.copy()
        sampling_rate = result.sampling_rate or 0
        starts = sample.starts.tolist()
        selected = np.isin(np.arange(len(labels)), selection.components)

        removes_line_noise = "line" in selection.labels or "line" in labels[selected]
        needs_line_noise = sampling_rate and (removes_line_noise or result.metadata.notch)
        line_noise = None
        if needs_line_noise:
            line_noise = LineNoiseModel.detect(
                _read_windows(channels, starts, sample.width), sample.width, sampling_rate
            )
        is_unselected = ~selected & ~np.isin(np.arange(len(labels)), selection.excluded)
        # Beats go from the channels altogether, so one view of a heart cannot go alone that way.
        is_ecg = (
            selected
            & (labels == "ecg")
            & bool(sampling_rate)
            & ("ecg" not in labels[is_unselected])
        )
        gated = selected & np.isin(labels, GATED) & supports_gating(sample.sources, sampling_rate)
        is_unconditional = selected & ~(is_ecg | gated | ((labels == "line") & bool(line_noise)))
        if (is_emg := gated & (labels == "muscle")).any():
            is_emg |= (
                is_unselected
                & ~np.isin(labels, ARTIFACT_LABELS)
                & find_emg_correlates(sample.sources, is_emg, sampling_rate)
            )
        gated_indices = np.concatenate([np.flatnonzero(gated & ~is_emg), np.flatnonzero(is_emg)])
        roles = np.where(is_emg, "muscle", labels)[gated_indices]
        repairs = "channel" in selection.labels
        is_limited = sampling_rate >= MIN_SAMPLING_RATE_HZ and (
            len(gated_indices) or is_ecg.any() or repairs
        )
        return cls(
            limiters=_create_limiters(result) if is_limited else (),
            components=np.concatenate([np.flatnonzero(is_unconditional), gated_indices]),
            n_emg_components=int(is_emg.sum()),
            gate=SpectralGate.fit(sample.sources[gated_indices], roles, sampling_rate)
            if len(gated_indices)
            else None,
            ecg_components=np.flatnonzero(is_ecg),
            line_noise=line_noise,
            removes_line_noise=removes_line_noise and bool(line_noise),
            interpolates_bad_intervals=repairs,
            interpolators=fit_excluded_channel_weights(decomposition, starts, sample.width)
            if repairs
            else {},
        )


def _create_limiters(result: Result) -> tuple[PowerLimiter, ...]:
    channel_types = result.channel_type
    mixing = result.mean_mixing
    is_average_referenced = find_average_referenced(mixing @ mixing.T, channel_types.tolist())
    return tuple(
        PowerLimiter(
            channel_indices=np.flatnonzero(channel_types == channel_type),
            sampling_rate=result.sampling_rate or 0,
            is_eeg=channel_type == "eeg",
            preserves_mean=channel_type == "eeg" and bool(is_average_referenced.any()),
        )
        for channel_type in np.unique(channel_types)
    )


def _read_windows(channels: SegmentReader, starts: list[int], width: int) -> Iterator[Floats]:
    recording = channels.decomposition.recording
    rows = channels.decomposition.channel_indices
    for start in starts:
        yield channels.remove_offsets(read_channels(recording, rows, start, start + width), start)
