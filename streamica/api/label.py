"""Labelling a result's components again."""

from typing import TYPE_CHECKING, Any

from streamica.api.open import create_dataset
from streamica.artifacts.classification import classifier, iclabel
from streamica.decomposition.input_identity import get_source, remember_source, reopen_input
from streamica.decomposition.projection import Decomposition
from streamica.errors import InvalidOptionError
from streamica.pipeline.stages import label as stage
from streamica_storage.formats.dispatch import require_unchanged
from streamica_storage.results.amend import amend_result
from streamica_storage.results.dataset import resolve_result
from streamica_storage.results.result import Location, Result

if TYPE_CHECKING:
    import xarray as xr

LABELLERS = {"streamica": classifier.label_components, "iclabel": iclabel.label_components}


def label(
    result: "xr.Dataset | Result | Location", *, by: str = "streamica", recording: Any = None
) -> "xr.Dataset":
    """Classify a result's components again, without a refit. The marks are unchanged.

    Parameters
    ----------
    result : xarray.Dataset or path-like
        What `separate`, `apply` or `open` returned, or the path or URL of a stored result.
    by : {"streamica", "iclabel"}, default="streamica"
        ICLabel is for EEG with electrode positions, and needs ``pip install 'streamica[iclabel]'``.
    recording : path-like, list or in-memory recording, optional
        The input, if it has moved or was in memory.

    Returns
    -------
    xarray.Dataset
        The result with its new labels, which are also stored.

    Examples
    --------
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> result = streamica.separate(raw)
    >>> str(streamica.label(result).label.values[0])
    'eog'
    """
    if by not in LABELLERS:
        raise InvalidOptionError(f"There is no labeller {by!r}. Choose {' or '.join(LABELLERS)}.")
    opened = resolve_result(result)
    with reopen_input(opened, recording) as full_recording:
        variables = stage.label_and_summarize(
            Decomposition(opened, full_recording), by=LABELLERS[by]
        )
        require_unchanged(full_recording)
    amended = amend_result(opened, variables)
    remember_source(amended, get_source(opened, recording))
    return create_dataset(amended, recording)
