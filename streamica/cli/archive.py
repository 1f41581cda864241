"""The commands for a directory of recordings: archive and serve."""

import logging
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streamica.cli.common import (
    FullBand,
    WarningHandler,
    add_execution_flags,
    add_option_flags,
    console,
)
from streamica.pipeline.execution.settings import Execution
from streamica.pipeline.options import Options

if TYPE_CHECKING:
    from streamica.archive.entries import Entry

InputDir = Annotated[str, typer.Argument(help="A directory or URL of recordings, or a BIDS tree.")]
OutputDir = Annotated[str, typer.Argument(help="Where the results go. It may lie in the input.")]
GroupBy = Annotated[
    Literal["file", "folder", "subject", "session"],
    typer.Option(help="Join the files of each directory, BIDS subject or BIDS session."),
]
Drop = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LIST",
        help="Also write each recording without these labels, as in artifacts or eog,ecg. "
        "With marked, only those that have been reviewed.",
    ),
]
Refit = Annotated[
    bool,
    typer.Option(
        "--overwrite",
        help="Also refit what was reviewed or cleaned with other options, and replace files "
        "that streamica did not write.",
    ),
]


@add_option_flags()
@add_execution_flags
def archive(
    input_dir: InputDir,
    output_dir: OutputDir,
    *,
    options: Options,
    group_by: GroupBy = "file",
    drop: Drop = None,
    full_band: FullBand = False,
    overwrite: Refit = False,
    execution: Execution,
) -> None:
    """Separate the recordings under a directory that are new or have changed."""
    from streamica.archive.entries import format_state_counts
    from streamica.archive.planner import Archive

    planner = Archive(input_dir, output_dir, options, drop or [], overwrite=overwrite)

    from streamica_flows.archive import entry_callback, separate_archive
    from streamica_flows.cli_runtime import run_in_foreground

    entry_callback.set(_print_entry)
    # A recording's own warnings come with its line, where it is clear whose they are.
    for handler in logging.getLogger("streamica").handlers:
        if isinstance(handler, WarningHandler):
            handler.addFilter(logging.Filter("streamica.cluster"))
    with run_in_foreground(), console.status("Working through the archive"):
        entries = separate_archive(
            planner.input,
            planner.output,
            options,
            group_by=group_by,
            drop=list(planner.request.drop),
            full_band=full_band,
            overwrite=overwrite,
            **execution.parameters,
        )
    typer.echo(f"{format_state_counts(entries)}.\nNext: open {planner.index}")


def _print_entry(entry: Entry) -> None:
    from streamica.report.summary import escape_control_characters

    if entry.state == "up to date":
        return
    deferral = (
        "changed in the last minute, so left for the next run" if entry.state == "arriving" else ""
    )
    details = "; ".join(filter(None, [entry.summary, entry.labels, entry.review, deferral]))
    style = "red" if entry.state == "failed" else None
    console.print(
        escape_control_characters(f"{entry.state:<11}{entry.item.name}  {details}".rstrip()),
        style=style,
    )
    for warning in entry.notes:
        console.print(escape_control_characters(f"{'':<11}{warning}"), style=style or "yellow")


@add_option_flags()
@add_execution_flags
def serve(
    input_dir: InputDir,
    output_dir: OutputDir,
    *,
    options: Options,
    cron: Annotated[
        str, typer.Option(metavar="SCHEDULE", help='When to run: "0 2 * * *" is nightly at two.')
    ],
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The schedule's. By default this machine's.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="For the server, if one is started.")
    ] = 4200,
    group_by: GroupBy = "file",
    drop: Drop = None,
    full_band: FullBand = False,
    execution: Execution,
) -> None:
    """Run archive on a schedule, and show its runs in the Prefect UI, until Ctrl-C."""
    from streamica.archive.planner import Archive

    planner = Archive(input_dir, output_dir, options, drop or [])

    from streamica_flows import scheduling, server
    from streamica_flows.cli_runtime import require_server

    scheduling.require_no_credentials(planner.input, planner.output, execution.scheduler or "")
    schedule = scheduling.parse_schedule(cron, timezone)
    with server.start_server_unless_configured(port) as password:
        require_server()
        typer.echo(
            f'Running at "{schedule.cron}" in {schedule.timezone}. Stop with Ctrl-C.\n'
            f"  Prefect UI  {scheduling.get_ui_address()}\n"
            + (f"  Password    in {password}\n" if password else "")
            + f"  Results     {planner.index}"
        )
        scheduling.serve_archive(
            schedule,
            input_dir=planner.input,
            output_dir=planner.output,
            options=options.model_dump(exclude_defaults=True),
            group_by=group_by,
            drop=list(planner.request.drop),
            full_band=full_band,
            **execution.parameters,
        )
