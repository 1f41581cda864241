"""The command that writes a recording in another format."""

from typing import Annotated

import typer

from streamica.cli.common import Overwrite
from streamica.pipeline.execution.progress import open_progress_bar
from streamica_storage.files.locations import strip_credentials


def convert(
    recording: Annotated[str, typer.Argument(metavar="INPUT", help="A file, a store or a URL.")],
    output: Annotated[
        str, typer.Argument(help="A .zarr, .fif, .edf, .bdf, .vhdr, .set, .wav or .csv file.")
    ],
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="For a file that does not state its rate.")
    ] = None,
    variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="For a file that holds several arrays.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a recording in another format, with all its channels and annotations."""
    from streamica.api.convert import convert

    with open_progress_bar() as progress:
        convert(
            recording, output, rate=rate, variable=variable, overwrite=overwrite, progress=progress
        )
    typer.echo(f"Wrote {strip_credentials(output)}")
