"""A flow run's link to the UI: it publishes progress, and receives cancellations and pauses."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from queue import SimpleQueue
from typing import Self, cast
from uuid import UUID

from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.client.orchestration import get_client
from prefect.exceptions import CancelledRun, Pause
from prefect.runtime import flow_run

from streamica_flows.crash_detection import PROGRESS_TAG_PREFIX, record_process

UPDATE_INTERVAL_SECONDS = 5.0
CLOSE_TIMEOUT_SECONDS = 30.0


class Monitor:
    """Calls the server from its own thread, so that a slow server delays no work."""

    def __init__(self, description: str) -> None:
        self._run_id = UUID(flow_run.id)
        self._tags = list(flow_run.tags)
        self._fraction = 0.0
        self._description = description
        self._details = ""
        self._estimated_end: float | None = None
        self._artifact_id: UUID | None = None
        self._interruption: BaseException | None = None
        self._callbacks: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._closed = threading.Event()
        self._thread = threading.Thread(
            target=copy_context().run, args=(self._run_updates,), daemon=True
        )

    def __enter__(self) -> Self:
        with log_failure("record the run's process"):
            record_process(self._run_id, is_running=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._estimated_end = None
        self._closed.set()
        self._thread.join(CLOSE_TIMEOUT_SECONDS)

    def report_progress(
        self,
        fraction: float,
        description: str,
        seconds_left: float | None = None,
        *,
        details: str = "",
    ) -> None:
        """Tags must be short, so `details` appears only in the artifact."""
        self._fraction = fraction
        self._description = description
        self._details = details
        self._estimated_end = None if seconds_left is None else time.monotonic() + seconds_left

    def schedule_callback(self, callback: Callable[[], object]) -> None:
        self._callbacks.put(callback)

    def raise_if_interrupted(self) -> None:
        """Raise if the run has been cancelled or paused."""
        if self._interruption:
            raise self._interruption

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.raise_if_interrupted()
            time.sleep(0.2)

    def _run_updates(self) -> None:
        self._publish_progress()
        while not self._closed.wait(UPDATE_INTERVAL_SECONDS):
            self._publish_progress()
            self._poll_run_state()
        self._publish_progress(with_tags=False)
        with log_failure("record the run's process"):
            record_process(self._run_id, is_running=False)

    def _publish_progress(self, *, with_tags: bool = True) -> None:
        remaining = (
            []
            if self._estimated_end is None
            else [format_time_left(self._estimated_end - time.monotonic())]
        )
        percent = 100 * self._fraction
        message = " · ".join(filter(None, [*remaining, self._description, self._details]))
        with log_failure("show the progress"), get_client(sync_client=True) as client:
            progress = " · ".join([f"{percent:.0f}%", *remaining])
            progress_tags = (
                [PROGRESS_TAG_PREFIX + progress, PROGRESS_TAG_PREFIX + self._description]
                if with_tags
                else []
            )
            other_tags = [tag for tag in self._tags if not tag.startswith(PROGRESS_TAG_PREFIX)]
            client.update_flow_run(self._run_id, tags=[*other_tags, *progress_tags])
            if self._artifact_id:
                update_progress_artifact(self._artifact_id, percent, message)
            else:
                self._artifact_id = cast(
                    UUID, create_progress_artifact(percent, "progress", message)
                )
        while not self._callbacks.empty():
            with log_failure("report to the server"):
                self._callbacks.get()()

    def _poll_run_state(self) -> None:
        """Prefect stops only the processes that it started, and only between their tasks."""
        with log_failure("read the run's state"), get_client(sync_client=True) as client:
            run = client.read_flow_run(self._run_id)
            self._tags = run.tags
            if run.state and run.state.is_paused():
                self._interruption = Pause(state=run.state)
            elif run.state and (run.state.is_cancelling() or run.state.is_cancelled()):
                self._interruption = CancelledRun("Cancelled in Prefect. Run it again to resume.")


@contextmanager
def log_failure(action: str) -> Iterator[None]:
    """Log a failure and continue, so that an artifact or a restarting server cannot fail a long
    run.
    """
    try:
        yield
    except Exception as error:
        get_run_logger().warning("Could not %s: %r", action, error)


def format_time_left(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s left"
    return f"{seconds / 60:.0f} min left" if seconds < 5400 else f"{seconds / 3600:.1f} h left"
