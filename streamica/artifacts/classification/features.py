"""Extraction of the features of a result's components, for the classifier and its explanations."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamica.artifacts.classification import temporal_features
from streamica.artifacts.classification.qrs import QrsFeatures
from streamica.artifacts.classification.spatial_features import (
    compute_amplitude_features,
    compute_position_features,
)
from streamica.decomposition.projection import Decomposition
from streamica.decomposition.scalp import Scalp, find_scalp, get_scaled_topographies
from streamica.decomposition.window_sampling import SourceWindows, sample_by_importance
from streamica.ica.arrays import Floats
from streamica.preprocess.bad_channels.detection import HEAD_SENSOR_TYPES
from streamica.preprocess.spectra import WindowedSpectra

LEAD_BANDS_HZ = {"eog": (1.0, 12.0), "ecg": (8.0, 36.0)}

# Below this rate, the shape of a blink or a QRS complex is not resolved.
MIN_SAMPLING_RATE_HZ = 40.0
MIN_AUDIO_RATE_HZ = 8000.0
MIN_EMG_RATE_HZ = 100.0
# With this many sensors, a cortical source projects to more than one.
MIN_DENSE_SENSOR_COUNT = 12
MIN_WINDOW_SECONDS = 1.0


@dataclass(frozen=True)
class ReferenceLead:
    """An EOG or ECG channel that was not separated, and its correlation with each component."""

    name: str
    channel_type: str
    correlations: Floats


@dataclass(frozen=True, kw_only=True)
class ComponentFeatures:
    """Each feature has a value in [0, 1] for each component.

    Attributes
    ----------
    layout : ``eeg`` or ``meg`` if the sensor positions are known, ``unplaced`` if they are not, and
        ``body`` for leads that are not on a head, whose topographies are uninformative
    list_possible_labels : the labels that this type of recording can have
    peak_channels : the channel at which each topography is largest
    line_frequencies : the frequency of each component's line noise, if it has any
    """

    layout: str
    possible_labels: frozenset[str]
    features: dict[str, Floats]
    qrs: QrsFeatures
    leads: tuple[ReferenceLead, ...]
    peak_channels: list[str]
    line_frequencies: list[int]

    @classmethod
    def from_spectra(
        cls,
        spectra: WindowedSpectra,
        topographies: Floats,
        *,
        names: np.ndarray,
        scalp: Scalp | None,
        possible_labels: frozenset[str],
        leads: tuple[ReferenceLead, ...] = (),
    ) -> Self:
        qrs = QrsFeatures.from_spectra(spectra)
        features = temporal_features.compute_spectral_features(
            spectra
        ) | temporal_features.compute_ocular_features(spectra)
        features |= temporal_features.compute_emg_features(spectra) | qrs.features
        for channel_type in LEAD_BANDS_HZ:
            correlations = [
                lead.correlations for lead in leads if lead.channel_type == channel_type
            ]
            features[f"{channel_type} lead"] = (
                np.max([np.zeros(len(topographies)), *correlations], axis=0) ** 4
            )
        layout = "body"
        peak_indices = np.abs(topographies).argmax(1)
        if "eog" in possible_labels:
            layout = "unplaced"
            features = features | compute_amplitude_features(topographies)
        if scalp and "eog" in possible_labels:
            layout = "eeg" if scalp.channel_type == "eeg" else "meg"
            peak_indices = scalp.channel_indices[
                np.abs(scalp.extract_field(topographies)).argmax(1)
            ]
            features |= compute_position_features(topographies, scalp)
            # A recording with blinks also has saccades, so one component's blinks are evidence for
            # all.
            blinks = features["pulses"] * features["slow"] * features["front"]
            features["blinking"] = np.full(len(topographies), blinks.max())
        return cls(
            layout=layout,
            possible_labels=possible_labels,
            features=features,
            qrs=qrs,
            leads=leads,
            peak_channels=names[peak_indices].tolist(),
            line_frequencies=[
                temporal_features.LINE_FREQUENCIES_HZ[index]
                for index in temporal_features.compute_line_fractions(spectra).argmax(0)
            ],
        )


def extract_features(
    decomposition: Decomposition, sample: SourceWindows
) -> ComponentFeatures | None:
    """Return None if the recording is not physiological, or is too short to classify."""
    result = decomposition.result
    sampling_rate = decomposition.result.sampling_rate or 0
    possible_labels = list_possible_labels(result.channel_type, sampling_rate)
    if not possible_labels or sample.width < MIN_WINDOW_SECONDS * sampling_rate:
        return None
    sample = sample_by_importance(decomposition, sample)
    spectra = WindowedSpectra.from_windows(sample.sources, sampling_rate, sample.weights)
    return ComponentFeatures.from_spectra(
        spectra,
        get_scaled_topographies(result),
        names=result.channel,
        scalp=find_scalp(result),
        possible_labels=possible_labels,
        leads=_read_reference_leads(decomposition, sample, spectra),
    )


def list_possible_labels(channel_types: np.ndarray, sampling_rate: float) -> frozenset[str]:
    n_head_sensors = np.isin(channel_types, HEAD_SENSOR_TYPES).sum()
    is_untyped = set(channel_types) <= {"signal", "misc"}
    is_physiological = sampling_rate >= MIN_SAMPLING_RATE_HZ and not (
        is_untyped and sampling_rate >= MIN_AUDIO_RATE_HZ
    )
    conditions = {
        "line": sampling_rate > 2 * min(temporal_features.LINE_FREQUENCIES_HZ),
        "ecg": is_physiological,
        "fecg": is_physiological and set(channel_types) <= {"signal", "misc", "ecg", "bio", "emg"},
        "eog": is_physiological
        and (n_head_sensors or set(channel_types) <= {"signal", "misc", "eog"}),
        "muscle": n_head_sensors and sampling_rate >= MIN_EMG_RATE_HZ,
        "channel": is_physiological and n_head_sensors >= MIN_DENSE_SENSOR_COUNT,
        "brain": is_physiological and n_head_sensors,
    }
    return frozenset(label for label, is_possible in conditions.items() if is_possible)


def _read_reference_leads(
    decomposition: Decomposition, sample: SourceWindows, spectra: WindowedSpectra
) -> tuple[ReferenceLead, ...]:
    recording = decomposition.recording
    channel_indices = list(decomposition.reference_indices)
    if not channel_indices:
        return ()
    windows = [
        recording.read(index, index + sample.width)[channel_indices]
        for index in sample.starts.tolist()
    ]
    values = np.stack(windows, axis=1)
    values[~np.isfinite(values).all(axis=2)] = 0
    values /= np.abs(values).max((1, 2), keepdims=True) + temporal_features.TINY
    leads = WindowedSpectra.from_windows(
        values, sample.width / spectra.window_seconds, sample.weights
    )
    correlations = {
        channel_type: temporal_features.correlate_with_leads(
            spectra, leads, *LEAD_BANDS_HZ[channel_type]
        )
        for channel_type in LEAD_BANDS_HZ
    }
    channels = [recording.channels[channel_index] for channel_index in channel_indices]
    return tuple(
        ReferenceLead(
            channel.name, channel.channel_type, correlations[channel.channel_type][:, index]
        )
        for index, channel in enumerate(channels)
        if channel.channel_type in correlations
    )
