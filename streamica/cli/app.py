"""The list of commands. Each imports what it needs only when it runs."""

import logging
from typing import Annotated

import typer

import streamica
from streamica.cli import archive, convert, demo, info, review, separate

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"streamica {streamica.__version__}")
        raise typer.Exit


@app.callback()
def _configure_app(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Log each automatic decision.")] = False,
) -> None:
    """Separate long multichannel recordings into independent components."""
    if debug:
        handler = logging.StreamHandler()
        handler.addFilter(lambda record: record.levelno < logging.WARNING)
        logging.getLogger("streamica").addHandler(handler)
        logging.getLogger("streamica").setLevel(logging.DEBUG)


for command in (
    demo.demo,
    separate.separate,
    separate.apply,
    info.info,
    review.report,
    review.label,
    review.mark,
    review.clean,
    review.export,
    convert.convert,
    archive.archive,
    archive.serve,
):
    app.command()(command)
