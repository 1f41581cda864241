"""The options and the console that the commands share."""

import inspect
import logging
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Annotated, Any

import typer
from rich.console import Console

from streamica.pipeline.execution.settings import Execution
from streamica.pipeline.options import Options

Command = Callable[..., None]

# Paths and channel names are text: never markup, and never broken across lines.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

_execution_option = partial(typer.Option, rich_help_panel="Where it runs")
Workers = Annotated[
    int | None, _execution_option(metavar="N", help="Threads. By default every core.")
]
Scheduler = Annotated[
    str | None,
    _execution_option(metavar="ADDRESS", help="A Dask scheduler, or its scheduler file."),
]
Wait = Annotated[float, _execution_option(metavar="SECONDS", help="How long to wait for a worker.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace what another run left at the output.")
]
FullBand = Annotated[
    bool,
    typer.Option(
        "--full-band", help="Subtract entire components from the unfiltered channels, as MNE does."
    ),
]

# The flag's type and metavar, where the model's own type is too complex for the command line.
_FLAG_TYPES: dict[str, tuple[Any, str]] = {
    "block": (str, "LENGTH"),
    "n_components": (float | None, "N"),
    "lowpass": (float, "HZ"),
    "montage": (str | None, "NAME"),
    "highpass": (str, "HZ"),
    "notch": (str, "HZ"),
    "channels": (list[str] | None, "NAMES"),
    "exclude": (list[str] | None, "NAMES"),
    "start": (str | None, "TIME"),
    "stop": (str | None, "TIME"),
    "skip": (list[str] | None, "NAMES"),
    "rate": (float | None, "HZ"),
    "variable": (str | None, "NAME"),
    "random_state": (int, "N"),
}


def add_option_flags(names: Iterable[str] = Options.model_fields) -> Callable[[Command], Command]:
    """Replace a command's `options` parameter by one flag for each field of `Options`."""
    return _expand_parameter(
        "options", Options.from_keywords, [_create_flag(name) for name in names]
    )


def add_execution_flags(command: Command) -> Command:
    """Replace a command's `execution` parameter by the flags that select its workers."""
    annotations = {"workers": Workers, "scheduler": Scheduler, "wait": Wait}
    flags = [
        _create_keyword_parameter(name, annotations[name], default)
        for name, default in Execution().parameters.items()
    ]

    def create_execution(*, workers: int | None, scheduler: str | None, wait: float) -> Execution:
        return Execution(workers=workers, scheduler=scheduler, worker_timeout_seconds=wait)

    return _expand_parameter("execution", create_execution, flags)(command)


def _expand_parameter(
    parameter: str, build: Callable[..., object], flags: list[inspect.Parameter]
) -> Callable[[Command], Command]:
    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def call_with_flags(**arguments: Any) -> None:
            built = build(
                **{flag.name: _split_list_flag(arguments.pop(flag.name)) for flag in flags}
            )
            command(**arguments, **{parameter: built})

        original = inspect.signature(command).parameters
        parameters = [*(item for name, item in original.items() if name != parameter), *flags]
        call_with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call_with_flags.__annotations__ = {item.name: item.annotation for item in parameters}
        return call_with_flags

    return decorate_command


def _create_keyword_parameter(name: str, annotation: Any, default: object) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _create_flag(name: str) -> inspect.Parameter:
    field = Options.model_fields[name]
    annotation, placeholder = _FLAG_TYPES.get(name, (field.annotation, None))
    option = typer.Option(
        help=field.description, metavar=placeholder, rich_help_panel="How it separates"
    )
    default = None if field.default == [] else field.default
    return _create_keyword_parameter(name, Annotated[annotation, option], default)


def _split_list_flag(value: Any) -> Any:
    """A list may be given by repeating its flag, or with commas."""
    if not isinstance(value, list):
        return value
    return [token.strip() for text in value for token in text.split(",") if token.strip()]


class WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(f"Warning: {record.getMessage()}", style="yellow")
