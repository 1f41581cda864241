"""Separation of a recording, from a cold start or with the components of an earlier result."""

import inspect
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from streamica.api.open import create_dataset
from streamica.errors import InvalidOptionError
from streamica.pipeline import apply as applying
from streamica.pipeline.execution.progress import open_progress_bar
from streamica.pipeline.execution.runner import WORKER_TIMEOUT_SECONDS, Progress
from streamica.pipeline.execution.settings import Execution
from streamica.pipeline.options import APPLY_OPTION_NAMES, Options
from streamica.pipeline.run import run_pipeline
from streamica_storage.results.dataset import resolve_result
from streamica_storage.results.result import Location, Result

if TYPE_CHECKING:
    import xarray as xr


def _expose_options[Function: Callable[..., Any]](
    names: Iterable[str],
) -> Callable[[Function], Function]:
    """List options in a function's signature and docstring, in place of its ``**options``."""

    def decorate_function(function: Function) -> Function:
        signature = inspect.signature(function)
        fields = Options.model_fields
        parameters = [
            parameter for parameter in signature.parameters.values() if parameter.name != "options"
        ]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters += [
            inspect.Parameter(name, keyword, default=fields[name].default) for name in names
        ]
        entries = [
            f"{name} : default={fields[name].default!r}\n    {fields[name].description}"
            for name in names
        ]
        docstring = inspect.getdoc(function) or ""
        function.__doc__ = docstring.replace("**options", "\n".join(entries))
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return function

    return decorate_function


@_expose_options(Options.model_fields)
def separate(
    recording: Any,
    output: Location | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    wait: float = WORKER_TIMEOUT_SECONDS,
    overwrite: bool = False,
    progress: Progress | bool | None = None,
    **options: Any,
) -> "xr.Dataset":
    """Separate a recording into independent components, and label them.

    The unmixing matrix is tracked through drift and change points of the mixing. Calling it again
    resumes an interrupted run, and does nothing after a complete one.

    Parameters
    ----------
    recording : path-like, array, xarray object, mne.io.Raw, mne.Epochs, or a list of these
        Arrays are (channel, time). The items of a list are concatenated in time.
    output : path-like, optional
        The Zarr store to write. Without it the result is in memory, and is computed on threads.
    workers : int, optional
        The number of threads. By default an active `distributed.Client`, or else every core.
    scheduler : str, optional
        The address of a Dask scheduler, or its scheduler file.
    wait : float, default=600
        The seconds to wait for a cluster's first worker.
    overwrite : bool, default=False
        Replace the result of another recording or of other options.
    progress : callable or bool, optional
        Called with the name of a step, its finished tasks and their total. By default a progress
        bar is drawn in a terminal or a notebook, and False hides it.
    **options

    Returns
    -------
    xarray.Dataset
        The sources, matrices and labels. Those of a stored result are read lazily.

    Raises
    ------
    StorageError
        If the recording cannot be read, or the output cannot be written.
    PipelineError
        If an option is invalid, or the recording cannot be separated.

    Examples
    --------
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> result = streamica.separate(raw)
    >>> result.sources.shape
    (8, 10000)
    >>> str(result.label.values[0])
    'eog'
    """
    with open_progress_bar(progress) as callback:
        execution = Execution(
            workers=workers,
            scheduler=scheduler,
            worker_timeout_seconds=wait,
            overwrite=overwrite,
            progress=callback,
        )
        return create_dataset(
            run_pipeline(recording, output, Options.from_keywords(**options), execution).result
        )


@_expose_options(APPLY_OPTION_NAMES)
def apply(
    result: "xr.Dataset | Result | Location",
    recording: Any,
    output: Location | None = None,
    *,
    adapt: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    wait: float = WORKER_TIMEOUT_SECONDS,
    overwrite: bool = False,
    progress: Progress | bool | None = None,
    **options: Any,
) -> "xr.Dataset":
    """Separate new data with a result's components, in the same order, sign and scale.

    The labels and marks are inherited. By default the result's mean unmixing matrix stays fixed,
    and the new ``reliability`` states how well it still fits.

    Parameters
    ----------
    result : xarray.Dataset or path-like
        What `separate`, `apply` or `open` returned, or the path or URL of a stored result.
    recording : path-like, array, xarray object, mne.io.Raw, mne.Epochs, or a list of these
        The new data. Channels are matched by name.
    output : path-like, optional
        The Zarr store to write. Without it the result is in memory.
    adapt : bool, default=False
        Track the mixing of the new data, starting from the result's matrix.
    workers : int, optional
        The number of threads. By default an active `distributed.Client`, or else every core.
    scheduler : str, optional
        The address of a Dask scheduler, or its scheduler file.
    wait : float, default=600
        The seconds to wait for a cluster's first worker.
    overwrite : bool, default=False
        Replace the result of another recording or of other options.
    progress : callable or bool, optional
        Called with the name of a step, its finished tasks and their total. By default a progress
        bar is drawn in a terminal or a notebook, and False hides it.
    **options

    Returns
    -------
    xarray.Dataset
        The result for the new data.

    Examples
    --------
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> first_half = streamica.separate(raw.copy().crop(0, 20))
    >>> second_half = streamica.apply(first_half, raw.copy().crop(20))
    >>> bool((second_half.label == first_half.label).all())
    True
    """
    if fixed := sorted(options.keys() & Options.model_fields.keys() - set(APPLY_OPTION_NAMES)):
        raise InvalidOptionError(
            f"{', '.join(fixed)} cannot be set, as the result decides it. "
            "Leave it out, or use `separate`."
        )
    opened = resolve_result(result)
    validated = Options.from_keywords(**options)
    with open_progress_bar(progress) as callback:
        execution = Execution(
            workers=workers,
            scheduler=scheduler,
            worker_timeout_seconds=wait,
            overwrite=overwrite,
            progress=callback,
        )
        outcome = applying.apply_result(
            opened, recording, output, validated, execution, adapt=adapt
        )
    return create_dataset(outcome.result)
