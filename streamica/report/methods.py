"""A methods paragraph to paste into a paper, and the papers that it cites."""

from dataclasses import dataclass

import numpy as np

from streamica.decomposition.bad_channels import get_omitted_bad_channels
from streamica.report import formatting
from streamica_storage.results.result import Result

PAPERS = {
    "Hyvärinen, 1999": "Hyvärinen, A. (1999). Fast and robust fixed-point algorithms for "
    "independent component analysis. IEEE Transactions on Neural Networks, 10(3), 626–634.",
    "Pion-Tonachini et al., 2019": "Pion-Tonachini, L., Kreutz-Delgado, K., & Makeig, S. (2019). "
    "ICLabel: An automated electroencephalographic independent component classifier, dataset, "
    "and website. NeuroImage, 198, 181–197.",
    "Waheed et al., 2011": "Waheed, M. E.-S., Mohamed, O. A., & Abd El-aziz, M. E. (2011). "
    "Mixture of generalized gamma density-based score function for FastICA. Mathematical "
    "Problems in Engineering, 2011, 150294.",
}
# How `clean` removes the components of each label. Any other is subtracted entirely.
REMOVAL_DESCRIPTIONS = {
    "eog": "Eye components were subtracted below 3 Hz, and at all frequencies while the eyes "
    "moved; their slow part was estimated apart from the drift of the electrodes.",
    "ecg": "The mean heartbeat and its main variations were subtracted from each beat.",
    "line": "Any line noise was subtracted from every channel as narrow spectral lines.",
    "muscle": "Muscle components, and those that burst together with them, were subtracted at the "
    "times and frequencies where they were active.",
    "channel": "Components of single electrodes were subtracted where they were active.",
}
REPAIR_DESCRIPTIONS = {
    "channel": "Bad channels were predicted from the others.",
    "line": REMOVAL_DESCRIPTIONS["line"],
}


@dataclass(frozen=True)
class Methods:
    """Everything but the removed components, which the page adds from its checkboxes."""

    paragraph: str
    papers: list[str]


def create_methods(result: Result) -> Methods:
    sentences = (
        _describe_data(result),
        _describe_exclusions(result),
        _describe_fit(result),
        _describe_tracking(result),
        _describe_labels(result),
    )
    paragraph = " ".join(filter(None, sentences))
    return Methods(paragraph, [paper for key, paper in PAPERS.items() if key in paragraph])


def _describe_data(result: Result) -> str:
    metadata = result.metadata
    sizes = result.sizes
    rate_text = f" at {result.sampling_rate:g} Hz" if result.sampling_rate else ""
    band = formatting.describe_filters(result)
    filtered = f" For the fit, the data were {band}, without phase shift." if band else ""
    return (
        "Independent component analysis was run with "
        f"streamica {metadata.versions['streamica']} "
        f"on {formatting.format_count(sizes['channel'], 'channel')} "
        f"({formatting.format_samples(result, sizes['time'])}{rate_text}).{filtered}"
    )


def _describe_exclusions(result: Result) -> str:
    bad = list(get_omitted_bad_channels(result))
    n_excluded_samples = result.sizes["time"] - int(result.block_usable.sum())
    exclusions = []
    if bad:
        count = formatting.format_count(len(bad), "bad channel")
        exclusions.append(f"{count} ({formatting.format_list(bad)})")
    if reasons := np.unique(result.span_reason).tolist():
        exclusions.append(
            f"{formatting.format_samples(result, max(n_excluded_samples, 0))} of data "
            f"({', '.join(reasons)})"
        )
    return f"The fit left out {' and '.join(exclusions)}." if exclusions else ""


def _describe_fit(result: Result) -> str:
    metadata = result.metadata
    count = formatting.format_count(result.sizes["component"], "component")
    if metadata.applied:
        return f"The {count} of an earlier decomposition were applied."
    options = metadata.options
    score = f"the {options['fun']} contrast"
    if options["fun"] == "mggd":
        score = "scores from mixtures of generalised gamma densities (Waheed et al., 2011)"
    discarded_variance = metadata.discarded_variance
    retained = (
        f", which kept {formatting.format_percent(1 - discarded_variance)} of the variance"
        if discarded_variance > 1e-4
        else ""
    )
    refined = ", which were refined by maximum likelihood" if options["refine"] else ""
    if metadata.has_temporal_refinement:
        refined += " of their densities and of their power in time and frequency"
    return (
        f"After whitening{retained}, FastICA (Hyvärinen, 1999) with {score} gave {count}{refined}."
    )


def _describe_tracking(result: Result) -> str:
    applied = result.metadata.applied
    n_change_points = len(result.jumps)
    if result.sizes["block"] == 1 or (applied and not applied["adapt"]):
        return ""
    outcome = f", and had {formatting.format_count(n_change_points, 'jump')}" * bool(
        n_change_points
    )
    if not result.map_change.any():
        outcome = ", and showed no lasting change"
    block_length = formatting.format_block_length(result)
    return f"The unmixing matrix was tracked in blocks of {block_length}{outcome}."


def _describe_labels(result: Result) -> str:
    if not result.sampling_rate:
        return ""
    if any("ICLabel" in evidence for evidence in result.label_evidence.tolist()):
        return "Components were labelled by ICLabel (Pion-Tonachini et al., 2019)."
    return (
        "Components were labelled automatically from their topographies, spectra and time courses."
    )
