"""Inspection of a result: an HTML report, or matplotlib figures."""

from typing import TYPE_CHECKING, Any

from streamica.artifacts.selection import ComponentSelector, select_components_or_all
from streamica.errors import InvalidOptionError
from streamica_storage.errors import UnwritableOutputError
from streamica_storage.files.atomic_write import read_file, write_file
from streamica_storage.files.locations import resolve_location, strip_credentials
from streamica_storage.results.dataset import resolve_result
from streamica_storage.results.result import Location, Result

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


def write_report(
    result: "xr.Dataset | Result | Location",
    output: Location | None = None,
    *,
    recording: Any = None,
    index: str = "",
) -> str:
    """Write a self-contained HTML page for the review of a result.

    If the recording is available, the page also shows ERPs, and the channels as `clean` will write
    them. An earlier report is replaced, and any other file is not.

    Parameters
    ----------
    result : xarray.Dataset or path-like
        What `separate`, `apply` or `open` returned, or the path or URL of a stored result.
    output : path-like, optional
        An ``.html`` file. By default ``out.zarr`` gives ``out.html``.
    index : str, optional
        The address of a page to link back to. By default that of the earlier report.
    recording : path-like, list or in-memory recording, optional
        The input, if it has moved or was in memory.

    Returns
    -------
    str
        The location of the page.

    Examples
    --------
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> result = streamica.separate(raw)
    >>> streamica.write_report(result, "report.html").endswith("report.html")
    True
    """
    from streamica.report.page import SIGNATURE, find_index_link, render_report

    opened = resolve_result(result)
    if output is None and opened.location is None:
        raise InvalidOptionError("The result is in memory. Name an output for its report.")
    location = resolve_location(output or f"{str(opened.location).removesuffix('.zarr')}.html")
    display_name = strip_credentials(location)
    if not display_name.lower().endswith((".html", ".htm")):
        raise InvalidOptionError(
            f"{display_name} is not a valid name for a report. Give one that ends in .html."
        )
    if (existing := read_file(location)) and SIGNATURE.encode() not in existing:
        raise UnwritableOutputError(
            f"{display_name} exists and is not a report. Name another output."
        )
    page = render_report(opened, index=index or find_index_link(existing), recording=recording)
    write_file(location, page.encode(errors="replace"))
    return display_name


def plot_overview(result: "xr.Dataset | Result | Location") -> "Figure":
    """Plot convergence, changes of the topographies, and channels before and after cleaning.

    Parameters
    ----------
    result : xarray.Dataset or path-like
        What `separate`, `apply` or `open` returned, or the path or URL of a stored result.

    Returns
    -------
    matplotlib.figure.Figure
        A pyplot figure.

    Examples
    --------
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> result = streamica.separate(raw)
    >>> streamica.plot_overview(result).savefig("overview.png")
    """
    from streamica.report.figures import create_overview_figure

    return create_overview_figure(resolve_result(result))


def plot_maps(
    result: "xr.Dataset | Result | Location", components: ComponentSelector = ()
) -> "Figure":
    """Plot the scalp topographies of components, or their weights if positions are unknown.

    Parameters
    ----------
    result : xarray.Dataset or path-like
        What `separate`, `apply` or `open` returned, or the path or URL of a stored result.
    components : str, int or list of these, optional
        Component indices or labels. By default the first 32.

    Returns
    -------
    matplotlib.figure.Figure
        A pyplot figure.

    Examples
    --------
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> result = streamica.separate(raw)
    >>> len(streamica.plot_maps(result, [0, 1, 2]).axes)
    3
    """
    from streamica.report.figures import create_topography_figure

    opened = resolve_result(result)
    return create_topography_figure(
        opened, select_components_or_all(opened, components, max_count=32)
    )


def plot_component(result: "xr.Dataset | Result | Location", component: int) -> "Figure":
    """Plot a component's topography, time course, spectrum, power over time and histogram.

    Parameters
    ----------
    result : xarray.Dataset or path-like
        What `separate`, `apply` or `open` returned, or the path or URL of a stored result.
    component : int
        The index of the component.

    Returns
    -------
    matplotlib.figure.Figure
        A pyplot figure.

    Examples
    --------
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> result = streamica.separate(raw)
    >>> len(streamica.plot_component(result, 0).axes)
    5
    """
    from streamica.report.figures import create_component_figure

    opened = resolve_result(result)
    return create_component_figure(opened, select_components_or_all(opened, component)[0])
