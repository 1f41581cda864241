"""Writing a recording in another format."""

import logging
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any

from streamica.pipeline.execution.runner import open_runner
from streamica_storage.files.locations import resolve_location
from streamica_storage.formats.dispatch import open_recording
from streamica_storage.formats.staging import stage_recording
from streamica_storage.formats.writing import require_writable, write_recording
from streamica_storage.results.result import Location


def convert(
    recording: Any,
    output: Location,
    *,
    rate: float | None = None,
    variable: str | None = None,
    overwrite: bool = False,
    progress: Callable[[str, int, int], None] | None = None,
) -> list[str]:
    """Write a recording in another format, with all its channels and annotations.

    Parameters
    ----------
    recording : path-like, array, xarray object, data frame or mne.io.Raw
        Arrays are (channel, time).
    output : path-like
        A Zarr, FIF, EDF, BDF, BrainVision, EEGLAB, WAV or CSV file, by its suffix.
    rate : float, optional
        The sampling rate in Hz, for a recording that declares none.
    variable : str, optional
        The array to read from a file that holds several, or the stream of an XDF file.
    overwrite : bool, default=False
        Replace an existing output.
    progress : callable, optional
        Called with the name of a step, its finished tasks and their total.

    Returns
    -------
    list of str
        The warnings, such as of what the output format cannot hold. They are also logged.

    Examples
    --------
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> streamica.convert(raw, "rest.zarr")
    []
    """
    location = resolve_location(output)
    inputs = [resolve_location(recording)] if isinstance(recording, str | PathLike) else []
    require_writable(location, inputs, overwrite=overwrite)
    opened = open_recording(recording, sampling_rate=rate, variable=variable)
    # One thread reads while another writes. More would only decode the same chunks twice.
    with (
        stage_recording(opened, None) as source,
        open_runner(workers=1, progress=progress, local=True) as runner,
    ):
        map_function = partial(runner.stream, stage="convert")
        written = write_recording(source, location, overwrite=overwrite, map_function=map_function)
    warnings = [*opened.warnings, *written]
    for warning in warnings:
        logging.getLogger(__name__).warning(warning)
    return warnings
