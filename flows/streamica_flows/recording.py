"""The flow for one recording. Prefect sees a task for each stage, and Dask does the work."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import PurePath

from prefect import State, Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import CancelledRun
from prefect.runtime import flow_run

from streamica.archive.outputs import Separated, write_outputs
from streamica.pipeline.execution.runner import WORKER_TIMEOUT_SECONDS, Progress
from streamica.pipeline.execution.settings import Execution
from streamica.pipeline.options import Options
from streamica_flows.base import Location, define_flow, handle_cancellation
from streamica_flows.monitor import Monitor
from streamica_flows.ui_artifacts import publish_result
from streamica_storage.files.locations import strip_credentials
from streamica_storage.formats.writing import Overwrite

# The typical relative duration of each stage in a long run.
STAGE_WEIGHTS = {
    "survey": 2,
    "whiten": 20,
    "seed": 6,
    "fit": 40,
    "pool": 5,
    "write": 20,
    "label": 6,
    "report": 1,
    "clean": 50,
}


@dataclass(frozen=True)
class CallerContext:
    """What a command or an archive adds to a run, since a flow's parameters must be serializable.

    Attributes
    ----------
    title, index : the run's name, and the page that its report links back to
    replaceable : the cleaned files that may be replaced, whatever `overwrite` says
    report_stage : called with the run's stage and its seconds left. It may raise to stop the run
    """

    progress: Progress | None = None
    title: str = ""
    index: str = ""
    report_stage: Callable[[str, float | None], None] = lambda stage, left: None
    replaceable: Overwrite | None = None


caller_context: ContextVar[CallerContext] = ContextVar("caller", default=CallerContext())  # noqa: B039


def _list_files(recording: str | list[str]) -> list[str]:
    return [recording] if isinstance(recording, str) else recording


def _get_run_name() -> str:
    first, *more = _list_files(flow_run.parameters["recording"]) or ["nothing"]
    name = PurePath(strip_credentials(first)).name
    return caller_context.get().title or (f"{name} and {len(more)} more" if more else name)


@define_flow(get_run_name=_get_run_name)
def separate_recording(
    recording: Location | list[Location],
    output: Location,
    options: Options = Options(),  # noqa: B008
    *,
    report: bool = False,
    drop: list[str] = [],  # noqa: B006
    cleaned: Location | None = None,
    full_band: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    wait: float = WORKER_TIMEOUT_SECONDS,
) -> Separated:
    """Separate a recording into independent components. Run it again to resume.

    Args:
        recording: A path or URL, or several to be joined in time.
        output: The result, a Zarr store such as out.zarr.
        options: How the recording is separated.
        report: Write an HTML report beside the result.
        drop: Indices of components to remove, or labels: artifacts, eog, ecg, line, muscle,
            channel or marked.
        cleaned: Where to write the recording without them.
        full_band: Subtract entire components from the unfiltered channels, as MNE does.
        overwrite: Replace what another run left at the output.
        workers: Threads. By default every core.
        scheduler: The address of a Dask scheduler, or its scheduler file.
        wait: Seconds to wait for a cluster's first worker.
    """
    with Monitor("Opening the recording") as monitor:
        tracker = _ProgressTracker(monitor, cleans=bool(cleaned))
        execution = Execution(
            workers=workers,
            scheduler=scheduler or None,
            worker_timeout_seconds=wait,
            overwrite=overwrite,
            progress=tracker.report_step,
            run_stage=tracker.run_stage,
        )
        result, outputs = write_outputs(
            recording,
            output,
            options,
            report=report,
            index=caller_context.get().index,
            drop=drop,
            cleaned=cleaned,
            full_band=full_band,
            execution=execution,
            replaceable=caller_context.get().replaceable,
            sleep=monitor.sleep,
        )
        monitor.report_progress(1, "Done" if outputs.fresh else "The result was complete already")
    publish_result(result, [*filter(None, [outputs.report]), *outputs.cleaned])
    return outputs


class _ProgressTracker:
    """Converts the progress of stages to a fraction and a remaining time."""

    def __init__(self, monitor: Monitor, *, cleans: bool) -> None:
        self._monitor = monitor
        self._caller = caller_context.get()
        self._weights = {
            stage: n for stage, n in STAGE_WEIGHTS.items() if cleans or stage != "clean"
        }
        self._stage = ""
        # For each stage that has had tasks. A resumed run skips the others.
        self._done_fractions: dict[str, float] = {}
        self._start_time = self._step_start_time = time.monotonic()

    def run_stage[Value](self, stage: str, work: Callable[[], Value], /) -> Value:
        self._stage = stage
        self._publish_progress(stage)

        # Prefect would search an argument for futures, including its arrays.
        def task() -> Value:
            return work()

        value = Task(
            handle_cancellation(task),
            name=stage,
            task_run_name=stage,
            cache_policy=NO_CACHE,
            persist_result=False,
        )()
        if isinstance(value, State):  # The task has ended as cancelled.
            raise CancelledRun(value.message)
        if stage in self._done_fractions:
            self._done_fractions[stage] = 1
        return value

    def report_step(self, step: str, done: int, total: int) -> None:
        if self._caller.progress:
            self._caller.progress(step, done, total)
        if not done:
            self._step_start_time = time.monotonic()
        if total > 1 and done == total:
            seconds = time.monotonic() - self._step_start_time
            get_run_logger().info("%s: %d parts in %.1f s", step, total, seconds)
        if total and step == self._stage:
            self._done_fractions[step] = done / total
        self._publish_progress(
            f"{self._stage}: {done:,} of {total:,}" if total > 1 else self._stage
        )

    def _publish_progress(self, description: str) -> None:
        stages = list(self._weights)
        total = sum(self._weights.values())
        done_weight = sum(
            self._weights.get(stage, 0) * fraction
            for stage, fraction in self._done_fractions.items()
        )
        remaining_stages = stages[stages.index(self._stage) :] if self._stage in stages else []
        remaining_weight = sum(
            self._weights[stage] * (1 - self._done_fractions.get(stage, 0))
            for stage in remaining_stages
        )
        elapsed = time.monotonic() - self._start_time
        seconds = (
            elapsed * remaining_weight / done_weight
            if remaining_stages and done_weight >= total / 10
            else None
        )
        self._monitor.report_progress(1 - remaining_weight / total, description, seconds)
        self._monitor.raise_if_interrupted()
        self._caller.report_stage(description, seconds)
