"""The commands that make a result: separate and apply."""

import os
import time
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from streamica.cli.common import FullBand, Overwrite, add_execution_flags, add_option_flags
from streamica.errors import InvalidOptionError
from streamica.pipeline.execution.progress import open_progress_bar
from streamica.pipeline.execution.settings import Execution
from streamica.pipeline.options import APPLY_OPTION_NAMES, Options

Inputs = Annotated[
    list[str],
    typer.Argument(metavar="INPUT...", help="A recording, or several files to be joined in time."),
]
Output = Annotated[str, typer.Argument(help="The result, a Zarr store such as out.zarr.")]
Drop = Annotated[
    list[str] | None,
    typer.Option(metavar="LIST", help="What to remove: artifacts, labels such as eog, or numbers."),
]
Cleaned = Annotated[
    str | None, typer.Option(metavar="PATH", help="Where to write the recording without them.")
]


@add_option_flags()
@add_execution_flags
def separate(
    inputs: Inputs,
    output: Output,
    *,
    options: Options,
    drop: Drop = None,
    cleaned: Cleaned = None,
    full_band: FullBand = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="Follow a growing Zarr recording, until Ctrl-C.")
    ] = False,
    prefect: Annotated[
        bool, typer.Option("--prefect", help="Run as a Prefect flow even with no server set.")
    ] = False,
    overwrite: Overwrite = False,
    execution: Execution,
) -> None:
    """Separate a recording into independent components. Run it again to resume."""
    start_time = time.monotonic()
    from streamica.pipeline.clean import clean_if_outdated, validate_cleaning_request
    from streamica.pipeline.run import run_pipeline
    from streamica.report.summary import format_run_summary
    from streamica_storage.results.result import Result

    recording = inputs[0] if len(inputs) == 1 else inputs
    validate_cleaning_request(drop or [], cleaned, inputs, output=output, overwrite=overwrite)
    if follow:
        if len(inputs) > 1 or cleaned or prefect or execution.scheduler:
            raise InvalidOptionError(
                "--follow takes one Zarr recording, and runs in this process. Leave out other "
                "inputs, --prefect and --scheduler; and run `streamica clean` beside it."
            )
        return _run_follow(
            inputs[0], output, options, workers=execution.workers, overwrite=overwrite
        )
    if prefect or _has_prefect_server():
        from streamica_flows.cli_runtime import run_in_foreground
        from streamica_flows.recording import separate_recording

        with open_progress_bar() as progress, run_in_foreground(progress):
            outputs = separate_recording(
                recording,
                output,
                options,
                drop=drop or [],
                cleaned=cleaned,
                full_band=full_band,
                overwrite=overwrite,
                **execution.parameters,
            )
        seconds = time.monotonic() - start_time if outputs.fresh else None
        return typer.echo(format_run_summary(Result.open(output), seconds, outputs.cleaned))
    with open_progress_bar() as progress:
        execution = replace(execution, overwrite=overwrite, progress=progress)
        outcome = run_pipeline(recording, output, options, execution)
        written = clean_if_outdated(
            outcome.result, recording, drop or [], cleaned, execution, full_band=full_band
        )
    seconds = time.monotonic() - start_time if outcome.was_computed else None
    return typer.echo(format_run_summary(outcome.result, seconds, written))


@add_option_flags(APPLY_OPTION_NAMES)
@add_execution_flags
def apply(
    result: Annotated[str, typer.Argument(help="The result whose components are applied.")],
    inputs: Inputs,
    output: Output,
    *,
    options: Options,
    adapt: Annotated[
        bool, typer.Option("--adapt", help="Track the mixing, starting from the result's matrix.")
    ] = False,
    overwrite: Overwrite = False,
    execution: Execution,
) -> None:
    """Separate new data with a result's components, labels and marks."""
    start_time = time.monotonic()
    from streamica.pipeline.apply import apply_result
    from streamica.report.summary import format_run_summary
    from streamica_storage.results.result import Result

    with open_progress_bar() as progress:
        execution = replace(execution, overwrite=overwrite, progress=progress)
        outcome = apply_result(Result.open(result), inputs, output, options, execution, adapt=adapt)
    typer.echo(
        format_run_summary(
            outcome.result, time.monotonic() - start_time if outcome.was_computed else None
        )
    )


def _run_follow(
    recording: str, output: str, options: Options, *, workers: int | None, overwrite: bool
) -> None:
    import signal
    import threading

    from streamica.api.follow import follow
    from streamica.cli.common import console

    def print_progress(published: int, available: int) -> None:
        console.print(f"Published {published:,} of {available:,} samples")

    stop = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop.set())
    console.print("Following. Stop with Ctrl-C.")
    keywords = options.model_dump()
    follow(
        recording,
        output,
        until=stop,
        report=print_progress,
        workers=workers,
        overwrite=overwrite,
        **keywords,
    )
    typer.echo("Stopped. The same command resumes.")


def _has_prefect_server() -> bool:
    """Read Prefect's server setting directly, because importing Prefect takes seconds."""
    if "PREFECT_API_URL" in os.environ:
        return bool(os.environ["PREFECT_API_URL"])
    home = os.environ.get("PREFECT_HOME", "~/.prefect")
    file = Path(os.environ.get("PREFECT_PROFILES_PATH", f"{home}/profiles.toml")).expanduser()
    settings = tomllib.loads(file.read_text()) if file.is_file() else {}
    active = os.environ.get("PREFECT_PROFILE", settings.get("active"))
    return "PREFECT_API_URL" in settings.get("profiles", {}).get(active, {})
