"""Conversion of a result to MNE's ICA object."""

import logging
from typing import TYPE_CHECKING, Any

from streamica_storage.results.dataset import resolve_result
from streamica_storage.results.result import Location, Result

if TYPE_CHECKING:
    import xarray as xr


def to_mne(
    result: "xr.Dataset | Result | Location", *, block: int | None = None, info: Any = None
) -> Any:
    """Convert a result to MNE's ICA object.

    That object has one unmixing matrix. If the mixing changes over time, a warning states the
    resulting error.

    Parameters
    ----------
    result : xarray.Dataset or path-like
        What `separate`, `apply` or `open` returned, or the path or URL of a stored result.
    block : int, optional
        Use this block's matrix, and not the one for the whole recording.
    info : mne.Info, optional
        That of your recording, so that MNE's plots use its montage or MEG geometry.

    Returns
    -------
    mne.preprocessing.ICA
        It has the labels in ``labels_``, and the components marked to drop in ``exclude``.

    Examples
    --------
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> result = streamica.separate(raw)
    >>> streamica.to_mne(result).n_components_
    8
    """
    from streamica.artifacts.mne_ica import create_mne_ica, list_export_warnings

    opened = resolve_result(result)
    ica = create_mne_ica(opened, block=block, info=info)
    for caveat in list_export_warnings(opened, block=block):
        logging.getLogger(__name__).warning(caveat)
    return ica
