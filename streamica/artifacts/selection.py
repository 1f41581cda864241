"""Parsing of component selectors, such as ``eog,ecg,3,marked``, and their resolution to indices."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamica.artifacts.labels import LABELS, get_artifact_labels
from streamica.errors import InvalidOptionError
from streamica_storage.results.marks import Marks, read_marks
from streamica_storage.results.result import Result

ComponentSelector = str | int | Iterable[str | int]

MARKED = "marked"
ARTIFACTS = "artifacts"
_ALIASES = {word: label for label, word in LABELS.items()} | {"artefacts": ARTIFACTS}
# These artifacts are corrected in the channels, even if no component has the label.
_CHANNEL_LEVEL_LABELS = ("line", "channel")


@dataclass(frozen=True)
class Selection:
    """A resolved selector.

    Attributes
    ----------
    components : indices of the selected components
    labels : the labels that the selector named
    excluded : the components that a mark excludes from selection by label
    """

    components: tuple[int, ...]
    warnings: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    excluded: tuple[int, ...] = ()


def parse_selector(selector: ComponentSelector) -> list[str | int]:
    """Split at commas and spaces, and validate what does not depend on a result."""
    items = (
        selector if isinstance(selector, Iterable) and not isinstance(selector, str) else [selector]
    )
    tokens: list[str | int] = []
    for token in re.findall(r"[^,\s]+", ",".join(map(str, items)).lower()):
        if not (token.isdecimal() or token in (*LABELS, *_ALIASES, MARKED, ARTIFACTS)):
            raise InvalidOptionError(
                f"{token!r} is not a component selector. "
                f"Give numbers from 0, labels ({', '.join(LABELS)}), '{ARTIFACTS}' or '{MARKED}'."
            )
        tokens.append(int(token) if token.isdecimal() else _ALIASES.get(token, token))
    return tokens


def select_components(
    result: Result, selector: ComponentSelector, *, to: Literal["drop", "keep"] | None = None
) -> Selection:
    """Resolve a selector. An index always selects. A label does unless a mark opposes `to`."""
    tokens = parse_selector(selector)
    marks = read_marks(result)
    selected = {_validate_index(result, token) for token in tokens if isinstance(token, int)}
    if MARKED in tokens:
        _require_review(result, marks)
        selected.update(marks.keep if to == "keep" else marks.drop)
    named_labels = [*tokens, *(get_artifact_labels(result) if ARTIFACTS in tokens else ())]
    labels = tuple(label for label in LABELS if label in named_labels)
    warnings = []
    excluded = set(marks.keep if to == "drop" else marks.drop) if to and not marks.stale else set()
    hint = "" if result.sampling_rate else " Labels need a sampling rate: separate with --rate."
    for label in labels:
        labelled = set(np.flatnonzero(result.label == label).tolist())
        selected |= labelled - excluded
        if not labelled and label in tokens and label not in _CHANNEL_LEVEL_LABELS:
            warnings.append(f"No component of {result.metadata.name} is labelled {label}.{hint}")
    if ARTIFACTS in tokens and hint:
        warnings.append(f"No component of {result.metadata.name} is labelled.{hint}")
    if labels and to and marks.stale:
        warnings.append(f"The marks of {result.store} are from an earlier fit, and are not used.")
    return Selection(tuple(sorted(selected)), tuple(warnings), labels, tuple(sorted(excluded)))


def select_components_or_all(
    result: Result, selector: ComponentSelector, *, max_count: int | None = None
) -> list[int]:
    """Select the first `max_count` components if the selector is empty. Otherwise it must match."""
    if not (tokens := parse_selector(selector)):
        return list(range(result.sizes["component"]))[:max_count]
    selection = select_components(result, tokens, to="keep")
    if not selection.components:
        raise InvalidOptionError(
            f"No component of {result.store} matches {','.join(map(str, tokens))}. "
            "Choose by number from the report."
        )
    return list(selection.components)


def _validate_index(result: Result, index: int) -> int:
    if index >= (n_components := result.sizes["component"]):
        raise InvalidOptionError(
            f"There is no component {index} in {result.store}. Choose from 0 to {n_components - 1}."
        )
    return index


def _require_review(result: Result, marks: Marks) -> None:
    if marks.stale:
        raise InvalidOptionError(
            f"The marks of {result.store} are out of date: they were made for an earlier fit, "
            "whose numbers meant other components. Look at a new report, and mark again."
        )
    if not marks.reviewed:
        raise InvalidOptionError(
            f"There are no marks in {result.store}. "
            "Make some with `streamica mark`, or give labels or numbers."
        )
