"""The command that runs the whole job on a simulated recording with known sources."""

import shlex
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamica.cli.common import Overwrite, console
from streamica.pipeline.execution.progress import open_progress_bar

if TYPE_CHECKING:
    from streamica.simulate import Simulation
    from streamica_storage.results.result import Result

_HISTORY = "streamica-demo"  # Written to the EDF header, by which the demo recognizes its file.


def demo(
    folder: Annotated[Path, typer.Argument(help="Where its files go.")] = Path("streamica-demo"),
    overwrite: Overwrite = False,
) -> None:
    """Simulate an EEG, separate it as a Prefect flow, and compare with the true sources."""
    console.print("Simulating an EEG: brain rhythms, blinks, ECG, line noise and a slipping cap.")
    from streamica.api.convert import convert
    from streamica.report.summary import format_overview
    from streamica.simulate import simulate_eeg
    from streamica_storage.formats.dispatch import open_recording
    from streamica_storage.results.result import Result

    recording = str(folder / "simulated.edf")
    output = str(folder / "simulated.zarr")
    truth = simulate_eeg()
    overwrite = overwrite or _is_demo_recording(Path(recording))
    convert(replace(open_recording(truth.raw), history=_HISTORY), recording, overwrite=overwrite)

    console.print("Starting Prefect. `streamica separate` does without it, and starts at once.")
    from streamica_flows.cli_runtime import run_in_foreground
    from streamica_flows.recording import separate_recording

    with open_progress_bar() as progress, run_in_foreground(progress):
        console.print("Separating. The first run after an install also compiles the kernels.")
        start_time = time.monotonic()
        outputs = separate_recording(recording, output, report=True, overwrite=overwrite)
    duration_text = (
        f"in {time.monotonic() - start_time:.1f} s" if outputs.fresh else "in an earlier run"
    )
    result = Result.open(output)
    quoted = shlex.quote(output)
    lines = [
        f"\nSeparated {recording} {duration_text}.",
        *format_overview(result),
        "",
        *_format_recovery_table(truth, result),
        f"\nThe report is {outputs.report}. Open it in a browser, then try:",
        f"  streamica clean {quoted} {shlex.quote(str(folder / 'clean.edf'))} --drop artifacts",
        "  streamica separate YOUR.edf out.zarr",
        '  streamica serve YOUR_FOLDER results --cron "0 2 * * *"',
    ]
    typer.echo("\n".join(lines))


def _is_demo_recording(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _HISTORY.encode() in file.read(256)


def _format_recovery_table(truth: Simulation, result: Result) -> list[str]:
    """Match sources to components one to one, and tabulate their correlations."""
    import numpy as np
    from scipy.optimize import linear_sum_assignment
    from scipy.signal import butter, sosfiltfilt

    # The components are high-passed, so both are compared above that filter's transition band.
    cutoff_hz = 2 * result.metadata.highpass
    stacked = np.vstack([truth.sources, result.sources])
    stacked = sosfiltfilt(
        butter(4, cutoff_hz, "highpass", fs=result.sampling_rate, output="sos"), stacked
    )
    n_sources = len(truth.sources)
    correlations = np.abs(np.corrcoef(stacked)[:n_sources, n_sources:])
    lines = [f"  {'True source':<16}Component  Label   Correlation above {cutoff_hz:g} Hz"]
    background = []
    for source, component in zip(*linear_sum_assignment(correlations, maximize=True), strict=True):
        name = truth.names[source]
        label = result.label[component]
        correlation = correlations[source, component]
        if name.startswith("background"):
            background.append(correlation)
        else:
            lines.append(f"  {name:<16}{component:>9}  {label:<8}{correlation:.3f}")
    description = f"{len(background)} patches of background"
    return [*lines, f"  {description:<35}{min(background):.3f} to {max(background):.3f}"]
