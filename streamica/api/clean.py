"""Removal of components from a recording."""

from typing import TYPE_CHECKING, Any

from streamica.api.mark import require_fit
from streamica.artifacts.selection import ComponentSelector
from streamica.pipeline.clean import write_cleaned
from streamica.pipeline.execution.progress import open_progress_bar
from streamica.pipeline.execution.runner import WORKER_TIMEOUT_SECONDS, Progress
from streamica.pipeline.execution.settings import Execution
from streamica.pipeline.in_memory import create_cleaned_copy
from streamica_storage.results.dataset import resolve_result
from streamica_storage.results.result import Location, Result

if TYPE_CHECKING:
    import xarray as xr


def clean(
    result: "xr.Dataset | Result | Location",
    output: Location | None = None,
    *,
    drop: ComponentSelector = (),
    keep: ComponentSelector = (),
    fit: str | None = None,
    full_band: bool = False,
    recording: Any = None,
    start: int | str | None = None,
    stop: int | str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    wait: float = WORKER_TIMEOUT_SECONDS,
    progress: Progress | bool | None = None,
) -> Any:
    """Remove artifacts or other components from the recording that was separated.

    The output has all channels and annotations of the input, and its full frequency band.

    Parameters
    ----------
    result : xarray.Dataset or path-like
        What `separate`, `apply` or `open` returned, or the path or URL of a stored result.
    output : path-like, optional
        A file, whose suffix selects the format, or a directory. Concatenated files give one output
        each: ``run1_clean.edf`` for ``clean.edf``, or ``run1.edf`` in a directory. Without it, a
        cleaned copy of the data in memory is returned.
    drop : str, int or list of these
        ``"artifacts"``, labels, component indices or ``"marked"``, as in ``["eog", 3]``. A label
        does not select the components that are marked to keep.
    keep : str, int or list of these
        Back-project only these components.
    fit : str, optional
        Refuse any other decomposition than this one. A report states its ID.
    full_band : bool, default=False
        Subtract each component entirely from the unfiltered channels, as MNE does.
    recording : path-like, list or in-memory recording, optional
        The input, if it has moved or was in memory.
    start, stop : int or str, optional
        The interval of the result to write, in samples or as a duration such as ``"90s"``.
    overwrite : bool, default=False
        Replace an existing output. An input is never replaced.
    workers : int, optional
        The number of threads. By default an active `distributed.Client`, or else every core.
    scheduler : str, optional
        The address of a Dask scheduler, or its scheduler file.
    wait : float, default=600
        The seconds to wait for a cluster's first worker.
    progress : callable or bool, optional
        Called with the name of a step, its finished tasks and their total. By default a progress
        bar is drawn in a terminal or a notebook, and False hides it.

    Returns
    -------
    Written, or the type of the input
        With an output, its ``outputs``, ``components`` and ``warnings``. Without one, a copy of the
        Raw, Epochs, array or xarray object.

    Examples
    --------
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> result = streamica.separate(raw)
    >>> cleaned = streamica.clean(result, drop="artifacts")
    >>> bool(cleaned.get_data("Fp1").std() < raw.get_data("Fp1").std() / 2)
    True
    """
    opened = resolve_result(result)
    require_fit(opened, fit)
    request: dict[str, Any] = {"drop": drop, "keep": keep, "full_band": full_band}
    request |= {"recording": recording, "start": start, "stop": stop}
    with open_progress_bar(progress) as callback:
        execution = Execution(
            workers=workers,
            scheduler=scheduler,
            worker_timeout_seconds=wait,
            overwrite=overwrite,
            progress=callback,
        )
        if output is None:
            return create_cleaned_copy(opened, execution, **request)
        return write_cleaned(opened, output, execution, **request)
