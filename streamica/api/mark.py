"""Storing the user's review in a result."""

from typing import TYPE_CHECKING

from streamica.artifacts.selection import ComponentSelector, parse_selector, select_components
from streamica.errors import InvalidOptionError
from streamica_storage.results.dataset import resolve_result
from streamica_storage.results.marks import Marks, lock_marks, read_marks, write_marks
from streamica_storage.results.result import Location, Result

if TYPE_CHECKING:
    import xarray as xr


def mark(
    result: "xr.Dataset | Result | Location",
    *,
    drop: ComponentSelector = (),
    keep: ComponentSelector = (),
    clear: bool = False,
    fit: str | None = None,
) -> Marks:
    """Store decisions to drop or keep components, which overrule their labels.

    New marks are added to the earlier ones, and a component's latest mark applies. Without `drop`,
    `keep` or `clear`, the marks are only read.

    Parameters
    ----------
    result : xarray.Dataset or path-like
        What `separate`, `apply` or `open` returned, or the path or URL of a stored result.
    drop, keep : str, int or list of these
        Component indices or labels. An index overrules a label, as in ``drop="eog", keep=3``.
    clear : bool, default=False
        Discard the earlier marks, so that `drop` and `keep` state the complete review.
    fit : str, optional
        Refuse any other decomposition than this one. A report states its ID.

    Returns
    -------
    Marks
        All marks: ``drop``, ``keep``, and whether they are ``reviewed`` or ``stale``.

    Examples
    --------
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> result = streamica.separate(raw)
    >>> streamica.mark(result, drop=[0, 2], keep=1).drop
    (0, 2)
    """
    opened = resolve_result(result)
    drop = parse_selector(drop)
    keep = parse_selector(keep)
    require_fit(opened, fit)
    if not (drop or keep or clear):
        return read_marks(opened)
    if conflicts := [str(selector) for selector in drop if selector in keep]:
        raise InvalidOptionError(
            f"Cannot both drop and keep {', '.join(conflicts)}. Give each once."
        )
    with lock_marks(opened.store):
        earlier = read_marks(opened)
        if clear or earlier.stale:
            earlier = Marks()
        dropped = set(select_components(opened, drop).components) - set(keep)
        retained = set(select_components(opened, keep).components) - set(drop)
        write_marks(
            opened,
            drop=set(earlier.drop) - retained | dropped,
            keep=set(earlier.keep) - dropped | retained,
        )
        return read_marks(opened)


def require_fit(result: Result, fit: str | None) -> None:
    """Refuse another fit, in which the same indices denote other components."""
    if fit is not None and fit != result.fit_id:
        raise InvalidOptionError(
            f"{result.store} holds fit {result.fit_id}, not {fit}: it is another result, or was "
            "fitted again. Make a new report with `streamica report`, and choose from that."
        )
