"""Independent components of long multichannel recordings, in flat memory, while the mixing drifts.

Names are imported when first used, so that the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamica.api.clean import clean as clean
    from streamica.api.components import components as components
    from streamica.api.convert import convert as convert
    from streamica.api.export import export as export
    from streamica.api.follow import follow as follow
    from streamica.api.label import label as label
    from streamica.api.mark import mark as mark
    from streamica.api.open import open as open
    from streamica.api.report import plot_component as plot_component
    from streamica.api.report import plot_maps as plot_maps
    from streamica.api.report import plot_overview as plot_overview
    from streamica.api.report import write_report as write_report
    from streamica.api.separate import apply as apply
    from streamica.api.separate import separate as separate
    from streamica.api.to_mne import to_mne as to_mne
    from streamica.errors import PipelineError as PipelineError
    from streamica.estimator import FastICA as FastICA
    from streamica.ica.density.mggd import MGGD as MGGD
    from streamica.pipeline.options import Options as Options
    from streamica_storage.errors import StorageError as StorageError

_MODULE_BY_NAME = {
    "FastICA": "streamica.estimator",
    "MGGD": "streamica.ica.density.mggd",
    "Options": "streamica.pipeline.options",
    "PipelineError": "streamica.errors",
    "StorageError": "streamica_storage.errors",
    "apply": "streamica.api.separate",
    "clean": "streamica.api.clean",
    "components": "streamica.api.components",
    "convert": "streamica.api.convert",
    "export": "streamica.api.export",
    "follow": "streamica.api.follow",
    "label": "streamica.api.label",
    "mark": "streamica.api.mark",
    "open": "streamica.api.open",
    "plot_component": "streamica.api.report",
    "plot_maps": "streamica.api.report",
    "plot_overview": "streamica.api.report",
    "separate": "streamica.api.separate",
    "to_mne": "streamica.api.to_mne",
    "write_report": "streamica.api.report",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return __all__
