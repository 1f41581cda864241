"""The labels that a component can have, and which of them are artifacts."""

import numpy as np

from streamica.ica.arrays import Integers
from streamica_storage.results.result import Result

# Each label with its alias for --drop. An unclassified component has the empty label.
LABELS = {
    "eog": "eyes",
    "ecg": "heart",
    "line": "mains",
    "muscle": "muscle",
    "channel": "electrode",
    "fecg": "foetus",
    "brain": "brain",
}
ARTIFACT_LABELS = ("eog", "ecg", "line", "muscle", "channel")


def get_artifact_labels(result: Result) -> tuple[str, ...]:
    """Return the labels that are artifacts in a result. In an ECG recording, ``ecg`` is signal."""
    is_ecg_recording = (result.channel_type == "ecg").all()
    return tuple(label for label in ARTIFACT_LABELS if not (is_ecg_recording and label == "ecg"))


def find_artifact_components(result: Result) -> Integers:
    return np.flatnonzero(np.isin(result.label, get_artifact_labels(result)))
