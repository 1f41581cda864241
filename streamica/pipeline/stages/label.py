"""The labelling stage. It needs only a result and its recording, so it can be repeated later."""

import logging
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from streamica.artifacts.classification.classifier import label_components
from streamica.decomposition.projection import Decomposition
from streamica.decomposition.window_sampling import SourceWindows, sample_uniformly
from streamica.pipeline.context import RunContext, define_stage
from streamica.pipeline.stages.initial_fit import InitialFit
from streamica.pipeline.stages.normalization import ComponentNormalization
from streamica.pipeline.stages.summaries import Variables, compute_summaries, fit_densities
from streamica.preprocess.spectra import compute_welch_spectrum

Labeller = Callable[[Decomposition, SourceWindows], Variables]


logger = logging.getLogger(__name__)


@define_stage("label")
def write_labels(
    context: RunContext,
    initial_fit: InitialFit,
    normalization: ComponentNormalization,
    inherited: Variables | None = None,
) -> None:
    """Store the labels, the summaries and the final densities of the components."""
    decomposition = Decomposition(context.writer.get_result(), context.recording)
    scores = initial_fit.warm_start.scores.reorder_components(
        normalization.order, np.sign(normalization.gains)
    )
    tasks: list[Callable[[], Any]] = [
        partial(label_and_summarize, decomposition, inherited),
        partial(fit_densities, decomposition, scores),
    ]
    variables, density_terms = context.runner.map(operator.call, tasks, stage="label")
    for component in np.flatnonzero(variables["label"]):
        label, evidence = (variables[name][component] for name in ("label", "label_evidence"))
        logger.debug("Component %d is labelled %s: %s.", component, label, evidence)
    context.writer.write_variables(variables | {"density": density_terms})


def label_and_summarize(
    decomposition: Decomposition,
    inherited: Variables | None = None,
    *,
    by: Labeller = label_components,
) -> Variables:
    """Return the labels, unless they are `inherited`, and the summaries that depend on them."""
    sample = sample_uniformly(decomposition)
    sampling_rate = decomposition.result.sampling_rate
    length = max(round(2 * sampling_rate), 128) if sampling_rate else 512
    spectra = [
        compute_welch_spectrum(time_series, sampling_rate or 1.0, length=length)
        for time_series in sample.sources
    ]
    labels = inherited or by(decomposition, sample)
    return labels | compute_summaries(sample, spectra, labels["label"])
