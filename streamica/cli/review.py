"""The commands that follow a separation: report, mark, clean and export."""

from typing import TYPE_CHECKING, Annotated

import typer

from streamica.cli.common import FullBand, Overwrite, add_execution_flags
from streamica.pipeline.execution.progress import open_progress_bar
from streamica.pipeline.execution.settings import Execution

if TYPE_CHECKING:
    from streamica.pipeline.clean import Written

ResultArgument = Annotated[str, typer.Argument(help="The output of separate or apply.")]
RecordingOption = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH", help="The input, if it has moved. Repeat for joined files."),
]
FitOption = Annotated[
    str | None, typer.Option(metavar="ID", help="Refuse any other fit than this, from a report.")
]


def _create_list_option(help: str) -> object:
    return typer.Option(metavar="LIST", help=help)


def report(
    result: ResultArgument,
    output: Annotated[
        str | None, typer.Argument(help="An .html file; by default out.html for out.zarr.")
    ] = None,
    recording: RecordingOption = None,
) -> None:
    """Write an HTML report with topographies, spectra, ERPs and a cleaning preview."""
    from streamica.api.report import write_report

    typer.echo(f"Wrote {write_report(result, output, recording=recording)}")


def mark(
    result: ResultArgument,
    drop: Annotated[list[str] | None, _create_list_option("Components to drop, as in 0,7.")] = None,
    keep: Annotated[
        list[str] | None, _create_list_option("Components to keep despite a label.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Discard the earlier marks.")] = False,
    fit: FitOption = None,
) -> None:
    """Store decisions that overrule the labels. Without options, show them."""
    from streamica.api.mark import mark

    marks = mark(result, drop=drop or (), keep=keep or (), clear=clear, fit=fit)
    message = f"drop {_format_indices(marks.drop)}; keep {_format_indices(marks.keep)}"
    if marks.stale:
        typer.echo(f"Out of date, from an earlier fit: {message}")
    else:
        typer.echo(f"Marked: {message}" if marks.reviewed else "There are no marks.")


def label(
    result: ResultArgument,
    by: Annotated[
        str, typer.Option(help="streamica, or iclabel for EEG with positions.")
    ] = "streamica",
    recording: RecordingOption = None,
) -> None:
    """Label the components again, without a refit. Marks stay."""
    from streamica.api.label import label
    from streamica.report.summary import format_overview
    from streamica_storage.results.dataset import resolve_result

    typer.echo(
        "\n".join(format_overview(resolve_result(label(result, by=by, recording=recording))))
    )


@add_execution_flags
def clean(
    result: ResultArgument,
    output: Annotated[
        str, typer.Argument(help="A .zarr, .fif, .edf, .vhdr, .set… file, or a directory.")
    ],
    drop: Annotated[
        list[str] | None,
        _create_list_option("What to remove: artifacts, labels such as eog, numbers, or marked."),
    ] = None,
    keep: Annotated[
        list[str] | None, _create_list_option("Subtract all but these components.")
    ] = None,
    fit: FitOption = None,
    full_band: FullBand = False,
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="Begin here: samples, or as in 90s.")
    ] = None,
    stop: Annotated[
        str | None, typer.Option(metavar="TIME", help="End here: samples, or as in 5min.")
    ] = None,
    recording: RecordingOption = None,
    overwrite: Overwrite = False,
    *,
    execution: Execution,
) -> None:
    """Remove artifacts or components from the recording. Joined files give one output each."""
    from streamica.api.clean import clean

    with open_progress_bar() as progress:
        written = clean(
            result,
            output,
            drop=drop or (),
            keep=keep or (),
            fit=fit,
            full_band=full_band,
            start=start,
            stop=stop,
            recording=recording,
            overwrite=overwrite,
            **execution.parameters,
            progress=progress,
        )
    typer.echo(f"{'Kept' if keep else 'Dropped'} components: {_format_indices(written.components)}")
    _print_outputs(written)


def export(
    result: ResultArgument,
    output: Annotated[
        str, typer.Argument(help="NAME-ica.fif for MNE, NAME.set for EEGLAB, or .wav, .edf, .zarr…")
    ],
    components: Annotated[
        list[str] | None, _create_list_option("Components to write as signals; by default all.")
    ] = None,
    block: Annotated[
        int | None, typer.Option(help="For MNE and EEGLAB: this block's matrix.")
    ] = None,
    recording: RecordingOption = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the decomposition for MNE or EEGLAB, or the components as signals."""
    from streamica.api.export import export

    with open_progress_bar() as progress:
        written = export(
            result,
            output,
            components=components or (),
            block=block,
            recording=recording,
            overwrite=overwrite,
            progress=progress,
        )
    _print_outputs(written)


def _format_indices(components: tuple[int, ...]) -> str:
    return ",".join(map(str, components)) or "none"


def _print_outputs(written: Written) -> None:
    first, *rest = written.outputs
    typer.echo(f"Wrote {first} and {len(rest)} more" if rest else f"Wrote {first}")
