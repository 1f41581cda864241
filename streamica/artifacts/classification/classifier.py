"""A multinomial logistic classifier of components, and the explanation of each label.

The odds of a label against "unclassified" are a product of powers of each feature x and of 1 − x,
so one feature can rule a label out. The exponents are fitted to simulated recordings by
``benchmarks/labels.py``, separately for each sensor layout.
"""

import json
from functools import cache
from importlib.resources import files
from itertools import compress

import numpy as np

from streamica.artifacts.classification.features import ComponentFeatures, extract_features
from streamica.artifacts.labels import LABELS
from streamica.decomposition.projection import Decomposition
from streamica.decomposition.window_sampling import SourceWindows
from streamica.ica.arrays import Floats

Weights = dict[str, dict[str, float]]

# A missed EOG or foetal component costs more than a false positive. The worst channel artifacts are
# detected before the fit, and a false positive there removes the cortex under the electrode.
PROBABILITY_THRESHOLDS = np.array(
    [{"eog": 0.4, "fecg": 0.4, "channel": 0.9}.get(label, 0.5) for label in LABELS]
)

FEATURE_LOG_OFFSET = 0.1  # Bounds the logarithm of a feature.


@cache
def load_weights() -> dict[str, Weights]:
    weights: dict[str, Weights] = json.loads((files(__package__) / "weights.json").read_text())
    return weights


def label_components(decomposition: Decomposition, sample: SourceWindows) -> dict[str, np.ndarray]:
    """Return the labels, their evidence and all scores, by their stored names."""
    n_components = len(sample.sources)
    scores: Floats = np.zeros((n_components, len(LABELS)))
    labels = [""] * n_components
    reasons = [""] * n_components
    if component_features := extract_features(decomposition, sample):
        scores = predict_probabilities(component_features)
        labels = assign_labels(scores)
        reasons = [
            explain_label(component_features, component, label)
            for component, label in enumerate(labels)
        ]
    return {
        "label": np.array(labels),
        "label_evidence": np.array(reasons),
        "label_name": np.array(list(LABELS)),
        "label_score": scores,
    }


def compute_regressors(features: dict[str, Floats]) -> dict[str, Floats]:
    """Return the logarithms of each feature and of its complement, and the bias term."""
    with_complements = features | {f"no {name}": 1 - values for name, values in features.items()}
    logarithms = {
        name: np.log(values + FEATURE_LOG_OFFSET) for name, values in with_complements.items()
    }
    return logarithms | {"bias": np.ones(len(features["slow"]))}


def predict_probabilities(
    component_features: ComponentFeatures, weights: Weights | None = None
) -> Floats:
    """Return (component, label) in the order of `LABELS`."""
    features = compute_regressors(component_features.features)
    odds = dict.fromkeys(LABELS, 0 * features["bias"])
    for label, label_weights in (weights or load_weights()[component_features.layout]).items():
        if label in component_features.possible_labels:
            odds[label] = np.exp(
                sum(weight * features[name] for name, weight in label_weights.items())
            )
    total = 1 + sum(odds.values())
    if "fecg" in component_features.possible_labels:
        is_foetal = component_features.qrs.find_foetal(odds["ecg"] / total)
        odds["fecg"] = odds["ecg"] * is_foetal
        odds["ecg"] = odds["ecg"] * ~is_foetal
    return np.asarray((np.array(list(odds.values())) / total).T)


def assign_labels(scores: Floats) -> list[str]:
    return [
        next(compress(LABELS, is_above_threshold), "")
        for is_above_threshold in scores > PROBABILITY_THRESHOLDS
    ]


def explain_label(component_features: ComponentFeatures, component: int, label: str) -> str:
    """Say in one line why a component has its label."""
    features = {
        name: float(values[component]) for name, values in component_features.features.items()
    }
    location = f"largest at {component_features.peak_channels[component]}"
    leads = [
        (lead.correlations[component], lead.name)
        for lead in component_features.leads
        if lead.channel_type == label
    ]
    if leads and (best := max(leads))[0] > 0.6:
        return f"follows the lead {best[1]} (r = {best[0]:.2f})"
    match label:
        case "eog" if features["pulses"] > 0.3:
            return f"blink-shaped pulses, {location}"
        case "eog":
            return f"{'slow, with sudden steps' if features['jumps'] > 0.3 else 'slow'}, {location}"
        case "ecg" | "fecg" if features["beats"] > 0.3:
            heart_rate_bpm = component_features.qrs.heart_rate_bpm[component]
            return f"sharp, steady pulses at {heart_rate_bpm:.0f} beats a minute"
        case "ecg" | "fecg":
            return "sharp pulses that never pause"
        case "line":
            frequency_hz = component_features.line_frequencies[component]
            return f"{features['hum']:.0%} of its power is at {frequency_hz} Hz and its harmonics"
        case "muscle":
            return f"fast, broad activity{' in bursts' * (features['bursts'] > 0.5)}, {location}"
        case "channel":
            return f"in {component_features.peak_channels[component]} alone"
        case "brain":
            return f"{'a rhythm' if features['rhythm'] > 0.5 else 'a falling spectrum'}, {location}"
    return ""
