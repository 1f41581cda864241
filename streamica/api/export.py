"""Writing a result for other programs: MNE's ICA file, an EEGLAB data set, or signals."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamica.artifacts.selection import (
    ComponentSelector,
    parse_selector,
    select_components_or_all,
)
from streamica.artifacts.sources import SourceReader, create_source_recording
from streamica.decomposition.input_identity import reopen_input
from streamica.decomposition.projection import Decomposition
from streamica.errors import InvalidOptionError
from streamica.pipeline.clean import Written
from streamica.pipeline.execution.runner import Runner, open_runner
from streamica.preprocess.preprocessing import Preprocessing
from streamica_storage.errors import UnwritableOutputError
from streamica_storage.files.atomic_write import write_file
from streamica_storage.files.locations import resolve_location, strip_credentials
from streamica_storage.formats.destinations import require_available
from streamica_storage.formats.writing import write_recording
from streamica_storage.recording import Recording, choose_chunk_length, split_range
from streamica_storage.recording.channels import get_positions
from streamica_storage.results.dataset import resolve_result
from streamica_storage.results.marks import read_marks
from streamica_storage.results.result import Location, Result

if TYPE_CHECKING:
    import xarray as xr

_WAV_PEAK = 0.9


def export(
    result: "xr.Dataset | Result | Location",
    output: Location,
    *,
    components: ComponentSelector = (),
    block: int | None = None,
    recording: Any = None,
    overwrite: bool = False,
    progress: Callable[[str, int, int], None] | None = None,
) -> Written:
    """Write a decomposition for MNE or EEGLAB, or its components as signals.

    Parameters
    ----------
    result : xarray.Dataset or path-like
        What `separate`, `apply` or `open` returned, or the path or URL of a stored result.
    output : path-like
        ``.fif`` is MNE's ICA file, and ``.set`` is the recording with EEGLAB's ICA fields. Any
        other format holds the components, with unit variance; in WAV each peaks at 0.9 of full
        scale.
    components : str, int or list of these, optional
        The indices or labels of the components to write as signals. By default all.
    block : int, optional
        For MNE and EEGLAB, use this block's matrix, and not the one for the whole recording.
    recording : path-like, list or in-memory recording, optional
        The input, if it has moved or was in memory.
    overwrite : bool, default=False
        Replace an existing output.
    progress : callable, optional
        Called with the name of a step, its finished tasks and their total.

    Returns
    -------
    Written
        The ``outputs``, ``components`` and ``warnings``.

    Examples
    --------
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> result = streamica.separate(raw)
    >>> streamica.export(result, "sources.zarr", components=[0, 1]).components
    (0, 1)
    """
    opened = resolve_result(result)
    location = resolve_location(output)
    is_for_mne, is_for_eeglab = (location.lower().endswith(suffix) for suffix in (".fif", ".set"))
    if parse_selector(components) if is_for_mne or is_for_eeglab else block is not None:
        raise InvalidOptionError(
            "The files for MNE (.fif) and EEGLAB (.set) hold all components and take a block. "
            "The other formats hold all blocks and take components."
        )
    require_available([location], opened, overwrite=overwrite)
    selected = select_components_or_all(opened, components)
    if is_for_mne:
        return Written.create_and_log([location], selected, _write_ica(opened, location, block))

    if is_for_eeglab:
        with (
            reopen_input(opened, recording) as full_recording,
            open_runner(progress=progress, local=True) as runner,
        ):
            map_function = partial(runner.stream, stage="export")
            warnings = _write_eeglab(
                opened,
                full_recording,
                location,
                block,
                overwrite=overwrite,
                map_function=map_function,
            )
        return Written.create_and_log([location], selected, warnings)

    with ExitStack() as stack:
        reader = SourceReader(opened, tuple(selected))
        if "sources" not in opened:
            source = Decomposition(opened, stack.enter_context(reopen_input(opened, recording)))
            reader = replace(reader, origin=source)
        runner = stack.enter_context(open_runner(progress=progress, local=True))
        if location.lower().endswith(".wav"):
            reader = _normalize_peaks(reader, opened, runner)
        map_function = partial(runner.stream, stage="export")
        signals = create_source_recording(opened, reader)
        warnings = write_recording(
            signals, location, overwrite=overwrite, map_function=map_function
        )
    return Written.create_and_log([location], selected, warnings)


def _write_ica(result: Result, location: str, block: int | None) -> list[str]:
    from streamica.artifacts.mne_ica import create_mne_ica, list_export_warnings

    if non_ascii_names := [name for name in result.channel.tolist() if not name.isascii()]:
        raise UnwritableOutputError(
            f"{strip_credentials(location)} cannot hold the channel name "
            f"{non_ascii_names[0]!r}, as MNE "
            "writes ASCII names only. Use streamica.to_mne in Python, which needs no file."
        )
    with tempfile.TemporaryDirectory() as directory:
        saved = Path(directory, "result-ica.fif")
        create_mne_ica(result, block=block).save(saved, verbose="error")
        write_file(location, saved.read_bytes())
    return list_export_warnings(result, block=block)


def _write_eeglab(
    result: Result, recording: Recording, location: str, block: int | None, **options: Any
) -> list[str]:
    from streamica.artifacts.mne_ica import get_matrices, list_export_warnings
    from streamica_storage.formats.eeglab.writer import IcaFields

    marks = read_marks(result)
    (unmixing, mixing, _) = get_matrices(result, block)
    channel_indices = Preprocessing.from_result(result, recording).channel_indices.tolist()
    components = IcaFields(channel_indices, unmixing, mixing, () if marks.stale else marks.drop)
    # EEGLAB draws no map without positions, so those of standard names are written too.
    pairs = zip(recording.channels, get_positions(recording.channels).tolist(), strict=True)
    channels = tuple(
        replace(channel, position=None if isnan(position[0]) else tuple(position))
        for channel, position in pairs
    )
    positioned = replace(recording, channels=channels)
    written = write_recording(positioned, location, components=components, **options)
    return [*written, *list_export_warnings(result, block=block)]


def _normalize_peaks(reader: SourceReader, result: Result, runner: Runner) -> SourceReader:
    intervals = split_range(result.metadata.n_samples, choose_chunk_length(result.sizes["channel"]))
    peaks = reduce(np.maximum, runner.stream(reader.compute_peaks, intervals, stage="peaks"))
    return replace(reader, gains=_WAV_PEAK / np.where(peaks > 0, peaks, 1))
