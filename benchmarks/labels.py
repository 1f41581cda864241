"""Fit the weights of the labels' scores to simulated recordings, and test them on others.

    python -m benchmarks.labels          # test the weights that are shipped
    python -m benchmarks.labels --fit    # fit them anew first

Each recording is separated with the default settings, or as in the foetal guide. A component
deserves the label of what makes most of its variance.
"""

import argparse
import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import mne
import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

import streamica
from benchmarks import physiology
from streamica.artifacts.classification import classifier
from streamica.artifacts.classification.features import ComponentFeatures, extract_features
from streamica.artifacts.classification.temporal_features import split_segments
from streamica.artifacts.labels import LABELS
from streamica.decomposition.projection import Decomposition
from streamica.decomposition.window_sampling import sample_uniformly
from streamica.preprocess.filters import FilterBand
from streamica_storage.formats.dispatch import open_recording
from streamica_storage.results.dataset import resolve_result

# What physiology says: the features that speak for each label, and those that speak against it.
# Only their weights are fitted, so a whim of the simulation cannot turn one round.
FEATURES = {
    "eog": (
        (
            "slow",
            "events",
            "pulses",
            "jumps",
            "dominant",
            "large",
            "front",
            "ocular",
            "blinking",
            "eog lead",
        ),
        ("focal", "rhythm", "beats", "fast"),
    ),
    "ecg": (("crest", "beats", "distant", "ecg lead"), ("focal",)),
    "line": (("hum",), ()),
    "muscle": (("fast", "sharp", "bursts", "rim", "focal", "smooth"), ("beats",)),
    "channel": (("focal", "large", "jumps"), ("smooth", "rhythm", "pulses")),
    "brain": (("rhythm", "smooth", "dominant", "large"), ("fast", "sharp", "focal", "hum")),
}
PLACED = {"front", "rim", "smooth", "ocular", "distant", "blinking"}
PENALTY = 0.3
# Simulated maps leave a lead little to add. Real ones do not, so it gets a weight of at least:
LEAST_LEAD = 4
KINDS = {"eeg": 0.72, "meg": 0.18, "abdomen": 0.1}


@dataclass(frozen=True)
class Case:
    evidence: ComponentFeatures
    deserved: list[str]


def iter_cases(seed: int, count: int) -> Iterator[Case]:
    """Yield each recording; one of the head also as if its sensors' places were unknown."""
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        kind = rng.choice(list(KINDS), p=list(KINDS.values()))
        info, parts = (
            physiology.simulate_abdomen(rng)
            if kind == "abdomen"
            else physiology.simulate_head(rng, magnetic=kind == "meg")
        )
        highpass = 20.0 if kind == "abdomen" and rng.random() < 0.5 else 1.0
        raw = mne.io.RawArray(1e-6 * sum(parts.values()), info, verbose="error")
        decomposition = Decomposition(
            resolve_result(streamica.separate(raw, highpass=highpass)), open_recording(raw)
        )
        sample = sample_uniformly(decomposition)
        if not (evidence := extract_features(decomposition, sample)):
            continue
        times = (sample.starts[:, None] + np.arange(sample.width)).ravel()
        yield (case := Case(evidence, find_true_labels(decomposition, parts, times)))
        if evidence.layout in ("eeg", "meg"):
            retained = {name: evidence.features[name] for name in evidence.features.keys() - PLACED}
            yield replace(case, evidence=replace(evidence, layout="unplaced", features=retained))


def find_true_labels(
    decomposition: Decomposition, parts: dict[str, np.ndarray], times: np.ndarray
) -> list[str]:
    result = decomposition.result
    band = FilterBand(result.attributes["highpass"], result.attributes["notch"])
    edges = np.array([0, result.sizes["time"]])
    activations = np.array(
        [
            band.apply_filter(
                result["mean_unmixing"] @ part[result["channel_row"]], result.sampling_rate, edges
            )
            for part in parts.values()
        ]
    )[..., times]
    variances = activations.var(2)
    if "fecg" in parts:  # Whoever looks for a foetus looks between the bursts of muscle.
        variances = np.median(
            split_segments(activations, round(2 * result.sampling_rate)).var(3), axis=2
        )
    # A heart is removed beat by beat, which spares the rest of its component: a third will do.
    # A foetus's brief beats stand out with less still.
    fractions = (
        variances / variances.sum(0) * [[{"ecg": 1.5, "fecg": 4}.get(one, 1)] for one in parts]
    )
    return [list(parts)[own.argmax()] if own.max() > 0.5 else "" for own in fractions.T]


def get_weight_bounds(label: str) -> dict[str, tuple[float | None, float | None]]:
    """Return the bounds of each of a label's weights."""
    pro, contra = FEATURES[label]
    rising, falling = (
        [*some, *(f"no {name}" for name in others)]
        for some, others in [(pro, contra), (contra, pro)]
    )
    bounds = (
        {"bias": (None, None)}
        | dict.fromkeys(rising, (0, None))
        | dict.fromkeys(falling, (None, 0))
    )
    # A lead may be absent, so it is never needed.
    if (lead := f"{label} lead") in pro:
        bounds |= {lead: (0, 0), f"no {lead}": (None, -LEAST_LEAD)}
    return bounds


def fit_weights(known: list[Case]) -> classifier.Weights:
    """Multinomial logistic regression, with each weight held to its sign."""
    features = {
        name: np.hstack([case.evidence.features[name] for case in known])
        for name in known[0].evidence.features
    }
    expected_labels = np.hstack([case.deserved for case in known])
    expected_labels[expected_labels == "fecg"] = "ecg"
    features = classifier.compute_regressors(features)
    labels = ["", *FEATURES]
    possible = np.vstack(
        [
            [[label in {"", *case.evidence.possible_labels} for label in labels]]
            * len(case.deserved)
            for case in known
        ]
    )
    truth = (expected_labels[:, None] == labels) & possible
    occurring = set(np.compress(possible.any(0), labels))
    truth[:, 0] = ~truth[:, 1:].any(1)
    terms = {
        (label, name): bounds
        for label in FEATURES
        for name, bounds in get_weight_bounds(label).items()
        if name in features and label in occurring
    }
    values = np.array([features[name] for _, name in terms]).T
    of_label = np.array([[label == item for item in labels] for label, _ in terms])
    penalty = PENALTY * np.array([name != "bias" for _, name in terms])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(np.where(possible, values * weights @ of_label, -1e3), axis=1)
        slope = (((np.exp(logs) - truth) @ of_label.T) * values).sum(0)
        return penalty @ weights**2 / 2 - logs[truth].sum(), slope + penalty * weights

    best = minimize(loss, np.zeros(len(terms)), jac=True, bounds=list(terms.values())).x
    weights: classifier.Weights = {label: {} for label, _ in terms}
    for (label, name), weight in zip(terms, best.round(2).tolist(), strict=True):
        if weight:
            weights[label][name] = weight
    return weights


def fit_all_layouts(known: list[Case]) -> dict[str, classifier.Weights]:
    layouts = sorted({case.evidence.layout for case in known})
    return {
        layout: fit_weights([case for case in known if case.evidence.layout == layout])
        for layout in layouts
    }


def print_scores(known: list[Case], weights: dict[str, classifier.Weights]) -> None:
    print("| Layout | Label | Deserved | Found | Right | Brain | Mean score |\n" + "|---" * 7 + "|")
    for layout in weights:
        own = [case for case in known if case.evidence.layout == layout]
        probabilities = np.vstack(
            [classifier.predict_probabilities(case.evidence, weights[layout]) for case in own]
        )
        arguments = np.array(classifier.assign_labels(probabilities))
        expected_labels = np.hstack([c.deserved for c in own])
        for column, label in enumerate(LABELS):
            if (called := arguments == label).any():
                fractions = (
                    called[expected_labels == label].mean(),
                    np.mean(expected_labels[called] == label),
                    np.mean(expected_labels[called] == "brain"),
                    probabilities[called, column].mean(),
                )
                cells = " | ".join(f"{fraction:.0%}" for fraction in fractions)
                print(f"| {layout} | `{label}` | {np.sum(expected_labels == label)} | {cells} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--fit", action="store_true", help="rewrite weights.json")
    logging.getLogger("streamica").setLevel(logging.ERROR)
    weights = classifier.load_weights()
    if parser.parse_args().fit:
        weights = fit_all_layouts(list(iter_cases(seed=0, count=600)))
        Path(classifier.__file__).with_name("weights.json").write_text(
            json.dumps(weights, indent=2) + "\n"
        )
    print_scores(list(iter_cases(seed=1, count=200)), weights)


if __name__ == "__main__":
    main()
