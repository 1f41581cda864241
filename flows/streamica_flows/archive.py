"""The flow for a directory of recordings. It plans and records, and workers do the rest."""

import time
from collections import UserList
from collections.abc import Callable, Sequence
from contextlib import closing
from contextvars import ContextVar, copy_context
from copy import deepcopy
from functools import partial
from logging import ERROR, INFO, WARNING
from pathlib import PurePath
from typing import Any, cast

from prefect import Task, get_run_logger
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State
from prefect.exceptions import CancelledRun, Pause
from prefect.runtime import flow_run
from prefect.states import Failed

from streamica.archive.entries import Entry, format_state_counts
from streamica.archive.eta import EtaEstimator
from streamica.archive.items import GroupBy
from streamica.archive.jobs import Job, JobOutcome, create_failure, run_job, run_job_in_subprocess
from streamica.archive.outputs import Separated, call_with_retries
from streamica.archive.planner import Archive
from streamica.errors import ClusterStartupError, PipelineError
from streamica.pipeline.execution.runner import WORKER_TIMEOUT_SECONDS
from streamica.pipeline.execution.settings import Execution
from streamica.pipeline.execution.subprocess_pool import Crash
from streamica.pipeline.options import Options
from streamica.report.formatting import format_list
from streamica_flows.base import Labels, Location, define_flow
from streamica_flows.crash_detection import mark_crashed
from streamica_flows.monitor import Monitor, log_failure
from streamica_flows.recording import CallerContext, caller_context, separate_recording
from streamica_flows.ui_artifacts import publish_archive
from streamica_storage.files.locations import strip_credentials
from streamica_storage.formats.writing import Overwrite
from streamica_storage.results.result import Result

MIN_SAVE_INTERVAL_SECONDS = 10.0
# Past this many, failures are in the log and the index alone.
MAX_FAILED_TASK_RUNS = 100

EntryCallback = Callable[[Entry], None]
entry_callback: ContextVar[EntryCallback] = ContextVar("listener", default=lambda entry: None)


class ArchiveFailedError(PipelineError):
    """Some recordings have failed. The others are done."""


def _get_run_name() -> str:
    return PurePath(strip_credentials(flow_run.parameters["input_dir"])).name or "archive"


@define_flow(get_run_name=_get_run_name)
def separate_archive(
    input_dir: Location,
    output_dir: Location,
    options: Options = Options(),  # noqa: B008
    *,
    group_by: GroupBy = "file",
    drop: Labels = [],  # noqa: B006
    full_band: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    wait: float = WORKER_TIMEOUT_SECONDS,
) -> Sequence[Entry]:
    """Separate the recordings under a directory that are new or have changed.

    Args:
        input_dir: The directory or URL of the recordings. It may be a BIDS tree.
        output_dir: The directory or URL for the results. It may lie inside the input.
        options: How each recording is separated.
        group_by: Join the files of each directory, BIDS subject or BIDS session into one recording.
        drop: Also write each recording without these labels, such as eog. With marked, only
            those that have been reviewed.
        full_band: Subtract entire components from the unfiltered channels, as MNE does.
        overwrite: Also refit what was reviewed or cleaned with other options, and replace files
            that streamica did not write.
        workers: Cores to use. By default all.
        scheduler: The address of a Dask scheduler, or its scheduler file.
        wait: Seconds to wait for a cluster's first worker.
    """
    archive = Archive(
        input_dir, output_dir, options, drop, full_band=full_band, overwrite=overwrite
    )
    execution = Execution(workers=workers, scheduler=scheduler or None, worker_timeout_seconds=wait)
    with log_failure("look for crashed runs"):
        mark_crashed()
    with Monitor("Looking for recordings") as monitor:
        _ArchiveRun(archive, execution, monitor).run(group_by)
    entries = list(archive.entries.values())
    if failed := [entry.item.name for entry in entries if entry.state == "failed"]:
        raise ArchiveFailedError(
            f"{len(failed)} of {len(entries)} recordings failed: "
            f"{format_list(failed, max_count=8)}. "
            f"See {archive.index}"
        )
    # Prefect would search a plain list, entry by entry, for futures.
    return UserList(entries)


class _ArchiveRun:
    """One run over an archive."""

    def __init__(self, archive: Archive, execution: Execution, monitor: Monitor) -> None:
        self._archive = archive
        self._execution = execution
        self._monitor = monitor
        self._log = get_run_logger()
        self._jobs: dict[str, Job] = {}
        self._eta = EtaEstimator([])
        self._n_jobs = self._n_failed = 0
        self._next_save_time = 0.0

    def run(self, group_by: GroupBy) -> None:
        self._plan_jobs(group_by)
        try:
            call_with_retries(self._run_concurrent_jobs, self._monitor.sleep)
            for job in list(self._jobs.values()):
                self._run_subflow(job)
        finally:
            self._archive.write_index()
            entries = list(self._archive.entries.values())
            self._monitor.report_progress(self._eta.done_fraction, format_state_counts(entries))
            publish_archive(entries, self._archive.index)

    def _plan_jobs(self, group_by: GroupBy) -> None:
        with closing(self._archive.plan_jobs(group_by)) as plan:
            for count, planned in enumerate(plan, start=1):
                self._monitor.report_progress(0, f"Checked {count:,}")
                self._monitor.raise_if_interrupted()
                if isinstance(planned, Job):
                    self._jobs[planned.item.name] = planned
                elif planned.state != "up to date":
                    self._log_entry(planned)
        self._eta = EtaEstimator(self._jobs.values())
        self._n_jobs = len(self._jobs)

    def _run_concurrent_jobs(self) -> None:
        """Run each small recording as one task."""
        request = self._archive.request
        jobs = list(self._jobs.values())
        if not jobs or any(
            location.startswith("memory://") for location in (request.input, request.output)
        ):
            return
        self._archive.write_index()  # Workers can then be asked whether they see the output.
        with self._execution.open_runner([request.input, request.output], local=False) as runner:
            threads = 1 if runner.is_distributed else max(runner.n_workers // len(jobs), 1)
            task = partial(run_job_in_subprocess, request, threads)
            for update in runner.map_in_subprocesses(task, jobs, stage="recording"):
                running = update.running
                for job, outcome in update.finished:
                    outcome = (
                        _create_crash_outcome(job, outcome)
                        if isinstance(outcome, Crash)
                        else outcome
                    )
                    if outcome.state != "queued":
                        self._finish_job(job, outcome, n_concurrent=max(len(running), 1))
                self._report_progress(running, self._eta.estimate_seconds_left())
                self._monitor.raise_if_interrupted()

    def _run_subflow(self, job: Job) -> None:
        """Run a large recording as a subflow, on all the workers."""
        start_time = time.monotonic()

        def report_stage(stage: str, seconds_left: float | None) -> None:
            eta = deepcopy(self._eta)
            if seconds_left is not None:
                eta.record_job(job, time.monotonic() - start_time + seconds_left)
            other_seconds = eta.estimate_seconds_left()
            self._report_progress(
                [job],
                None if other_seconds is None else other_seconds + (seconds_left or 0),
                f" ({stage})",
            )
            try:
                self._monitor.raise_if_interrupted()
            except Pause:
                raise CancelledRun("Its archive was paused, and will resume.") from None

        def write(
            *arguments: Any, index: str, replaceable: Overwrite, **keywords: Any
        ) -> tuple[Result, Separated]:
            caller_context.set(
                CallerContext(
                    caller_context.get().progress, job.item.name, index, report_stage, replaceable
                )
            )
            outputs = separate_recording(
                *arguments, **keywords, overwrite=True, **self._execution.parameters
            )
            return Result.open(arguments[1]), cast(Separated, outputs)

        try:
            outcome = copy_context().run(run_job, self._archive.request, job, write)
        except CancelledRun:
            outcome = JobOutcome("cancelled")
        # This is an error of the run, not of each recording.
        except ClusterStartupError:
            raise
        except Exception as error:
            outcome = create_failure(error)
        self._finish_job(job, outcome)
        self._monitor.raise_if_interrupted()

    def _finish_job(self, job: Job, outcome: JobOutcome, *, n_concurrent: int = 1) -> None:
        del self._jobs[job.item.name]
        self._eta.record_job(job, outcome.seconds, n_concurrent=n_concurrent)
        entry = self._archive.record_outcome(job, outcome)
        shown_messages = {*entry.notes, *entry.remarks}
        self._log_entry(entry, [line for line in outcome.log if line not in shown_messages])

    def _log_entry(self, entry: Entry, log: Sequence[str] = ()) -> None:
        """Prefect sends its log in batches."""
        description = "; ".join(
            filter(None, [entry.state, entry.summary, entry.labels, entry.review])
        )
        level = ERROR if entry.state == "failed" else WARNING if entry.notes or log else INFO
        self._log.log(
            level, "%s: %s", entry.item.name, "\n".join([description, *entry.notes, *log])
        )
        if entry.state == "failed":
            self._n_failed += 1
            if self._n_failed <= MAX_FAILED_TASK_RUNS:
                self._monitor.schedule_callback(partial(_create_failed_task_run, entry))
        entry_callback.get()(entry)

    def _report_progress(
        self, running: Sequence[Job], seconds_left: float | None, stage: str = ""
    ) -> None:
        done_text = f"{self._n_jobs - len(self._jobs):,} of {self._n_jobs:,} done"
        failed = f", {self._n_failed:,} failed" * bool(self._n_failed)
        names = format_list([PurePath(job.item.name).name for job in running], max_count=4) + stage
        self._monitor.report_progress(
            self._eta.done_fraction, names, seconds_left, details=done_text + failed
        )
        if running and (start_time := time.monotonic()) > self._next_save_time:
            with log_failure("write the index"):
                self._archive.write_index(running)
            # A large index is written less often, so that it takes at most 5% of the time.
            self._next_save_time = start_time + max(
                MIN_SAVE_INTERVAL_SECONDS, 20 * (time.monotonic() - start_time)
            )


def _create_crash_outcome(job: Job, crash: Crash) -> JobOutcome:
    cause = f"{job.item.name} has crashed the process that worked on it: {crash.cause}."
    return JobOutcome("failed", warnings=(f"{cause} It may be damaged, or need more memory.",))


def _create_failed_task_run(entry: Entry) -> None:
    task = Task(run_job, name="recording")
    name = entry.item.name
    with get_client(sync_client=True) as client:
        state: State[None] = Failed(message=entry.notes[0])
        client.create_task_run(task, flow_run.id, dynamic_key=name, name=name, state=state)
