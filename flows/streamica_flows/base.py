"""The base of both flows: parameters without credentials, and logs without tracebacks of expected
errors.
"""

import logging
import os
from collections.abc import Callable
from functools import partial, wraps
from typing import Annotated, Any

import prefect.settings
from prefect import Flow
from prefect.context import FlowRunContext
from prefect.exceptions import CancelledRun
from prefect.logging.handlers import APILogHandler
from prefect.states import Cancelled
from pydantic import BeforeValidator, WithJsonSchema

from streamica.artifacts.labels import LABELS
from streamica.artifacts.selection import ARTIFACTS, MARKED
from streamica.errors import EXPECTED_ERRORS
from streamica_flows import settings
from streamica_flows.server import read_stored_password
from streamica_storage.files.locations import strip_credentials


def _convert_path_to_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


# Python may pass a `Path`, and the form still shows one plain field.
Location = Annotated[str, BeforeValidator(_convert_path_to_text)]
# The form lists the labels. Python may also pass their other names.
_LABEL_SCHEMA = {"type": "string", "enum": [ARTIFACTS, *LABELS, MARKED]}
Labels = Annotated[list[str], WithJsonSchema({"type": "array", "items": _LABEL_SCHEMA})]


class RedactingFlow[**Parameters, Value](Flow[Parameters, Value]):
    """A flow that receives its URLs in full, while the server stores them without credentials."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        with settings.apply_defaults_temporarily() as unset:
            defaults = {
                getattr(prefect.settings, name): value
                for name, value in unset.items()
                if "PREFECT" in name
            }
            with prefect.settings.temporary_settings(
                set_defaults=defaults | read_stored_password()
            ):
                return super().__call__(*arguments, **keywords)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        stored = super().serialize_parameters(parameters)
        return {name: _redact_credentials(value) for name, value in stored.items()}

    def with_options(self, **options: Any) -> Flow[Parameters, Value]:
        changed = super().with_options(**options)
        changed.__class__ = type(self)
        return changed


def _redact_credentials(value: Any) -> Any:
    if isinstance(value, list):
        return [_redact_credentials(item) for item in value]
    return strip_credentials(value) if isinstance(value, str) else value


def define_flow[**Parameters, Value](
    *, get_run_name: Callable[[], str]
) -> Callable[[Callable[Parameters, Value]], Flow[Parameters, Value]]:
    """Create a flow. Its state is kept in its output, so Prefect persists no result."""

    def create_flow(function: Callable[Parameters, Value]) -> Flow[Parameters, Value]:
        return RedactingFlow(
            handle_cancellation(function),
            flow_run_name=partial(_resolve_run_name, get_run_name),
            description=(function.__doc__ or "").splitlines()[0],
            persist_result=False,
        )

    return create_flow


def _resolve_run_name(get_default_name: Callable[[], str]) -> str:
    """Keep a name that the user typed when starting a deployment's run."""
    context = FlowRunContext.get()
    run = context.flow_run if context else None
    return run.name if run and run.deployment_id and not run.auto_scheduled else get_default_name()


def handle_cancellation[**Parameters, Value](
    function: Callable[Parameters, Value],
) -> Callable[Parameters, Value]:
    """End a flow or task as cancelled, not as failed, when it raises `CancelledRun`."""

    @wraps(function)
    def call_function(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Any:
        try:
            return function(*arguments, **keywords)
        except CancelledRun as cancellation:
            return Cancelled(message=str(cancellation))

    return call_function


def _strip_expected_traceback(record: logging.LogRecord) -> bool:
    """The user's own flows log here too, and keep their tracebacks."""
    is_streamica_flow = isinstance(getattr(FlowRunContext.get(), "flow", None), RedactingFlow)
    if (
        is_streamica_flow
        and record.exc_info
        and isinstance(error := record.exc_info[1], EXPECTED_ERRORS)
    ):
        record.msg = str(error)
        record.args = ()
        record.exc_info = None
    return True


def _forward_logs_to_ui() -> None:
    handler = APILogHandler()
    package_logger = logging.getLogger("streamica")
    handler.addFilter(lambda _: FlowRunContext.get() is not None)
    package_logger.addHandler(handler)
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_strip_expected_traceback)


_forward_logs_to_ui()
