"""The command that describes a result."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from streamica_storage.results.result import Result

_COMPONENT_VARIABLES = (
    "explained_variance",
    "reliability",
    "identifiable",
    "label",
    "label_evidence",
)


def info(
    result: Annotated[str, typer.Argument(help="The output of separate or apply.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Read every chunk, and fail if one is damaged.")
    ] = False,
) -> None:
    """Show whether a result is complete, what was fitted, and each component."""
    from streamica_storage.results import result as stored

    state = stored.get_status(result)
    opened = stored.Result.open(result) if state["run"] or not as_json else None
    if verify and opened:
        state["damage"] = stored.verify_result(result)
    if as_json:
        is_intact = opened and not state.get("damage")
        details = _collect_details(opened) if opened and is_intact else {"complete": False}
        typer.echo(json.dumps(state | details, indent=2, ensure_ascii=False))
    elif opened:
        typer.echo("\n".join(state.get("damage") or _format_lines(opened, state)))
    if state.get("damage"):
        raise typer.Exit(1)


def _list_components(result: Result) -> list[dict[str, Any]]:
    columns = [result[name].tolist() for name in _COMPONENT_VARIABLES]
    return [dict(zip(_COMPONENT_VARIABLES, row, strict=True)) for row in zip(*columns, strict=True)]


def _collect_details(result: Result) -> dict[str, Any]:
    from streamica_storage.results.marks import read_marks

    marks = read_marks(result)
    omitted = (result[name].tolist() for name in ("omitted_channel", "omitted_reason"))
    return result.attributes | {
        "rate": result.sampling_rate,
        "channels": result.channel.tolist(),
        "omitted": dict(zip(*omitted, strict=True)),
        "n_blocks": result.sizes["block"],
        "n_converged": int(result.converged.sum()),
        "jumps": result.jumps.tolist(),
        "marks": {
            "drop": marks.drop,
            "keep": marks.keep,
            "stale": marks.stale,
            "reviewed": marks.reviewed,
        },
        "components": _list_components(result),
    }


def _format_lines(result: Result, state: dict[str, Any]) -> list[str]:
    from streamica.report.summary import escape_control_characters, format_overview

    status = "complete" if state["complete"] else "still growing"
    verified = ", and every chunk is intact" if "damage" in state else ""
    lines = [
        f"The result of {result.metadata.name} is {status}{verified}.",
        *format_overview(result),
    ]
    lines += [f"  {'Warning':<12}{warning.message}" for warning in result.metadata.warnings]
    if state["draft"]:
        lines.append(f"An unfinished run that would replace it lies in {state['draft']}.")
    lines += ["", "  Component  Variance  Interference  Label"]
    for index, row in enumerate(_list_components(result)):
        interference = f"{row['reliability']:.0f} dB" if row["identifiable"] else "not unique"
        label = row["label"] and f"{row['label']}: {row['label_evidence']}"
        lines.append(
            f"  {index:>9}  {row['explained_variance']:>8.1%}  {interference:>12}  {label}"
        )
    return [escape_control_characters(line).rstrip() for line in lines]
