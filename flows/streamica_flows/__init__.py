"""Prefect flows around streamica's pipeline. Prefect is imported when a flow is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamica_flows.settings import apply_defaults_temporarily

if TYPE_CHECKING:
    from streamica_flows.archive import separate_archive as separate_archive
    from streamica_flows.recording import separate_recording as separate_recording

_MODULE_BY_NAME = {
    "separate_archive": "streamica_flows.archive",
    "separate_recording": "streamica_flows.recording",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with apply_defaults_temporarily(("DO_NOT_TRACK",)):  # Prefect reports its own import.
        return getattr(import_module(_MODULE_BY_NAME[name]), name)
