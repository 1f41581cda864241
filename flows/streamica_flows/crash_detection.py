"""Detection of runs whose process was killed, which Prefect would show as running indefinitely."""

import os
import socket
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.states import Crashed

from streamica_storage.files.processes import get_start_time, is_process_dead

# The UI refreshes tags automatically, but not artifacts.
PROGRESS_TAG_PREFIX = "▸ "
_PROCESS_LABEL = "streamica.process"
_UNFINISHED_STATE_FILTER = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}


def record_process(run: UUID, *, is_running: bool) -> None:
    """Record whether this process executes the run. A resumed run gets another process."""
    with get_client(sync_client=True) as client:
        signature = _describe_this_process() if is_running else ""
        client.update_flow_run_labels(run, {_PROCESS_LABEL: signature})


def mark_crashed(orphaned: UUID | None = None) -> None:
    """Mark as crashed the runs of dead processes on this host, which frees their deployments.

    `orphaned` is a deployment that nothing has been serving, so that its runs without a process are
    dead too.
    """
    with get_client(sync_client=True) as client:
        unfinished = FlowRunFilter.model_validate({"state": _UNFINISHED_STATE_FILTER})
        for run in client.read_flow_runs(flow_run_filter=unfinished):
            if _is_dead(run, orphaned):
                message = "Its process was killed. The next run resumes its work."
                client.set_flow_run_state(run.id, Crashed(message=message), force=True)
                client.update_flow_run(
                    run.id,
                    tags=[tag for tag in run.tags if not tag.startswith(PROGRESS_TAG_PREFIX)],
                )
                record_process(run.id, is_running=False)
                run_filter = FlowRunFilter.model_validate({"id": {"any_": [run.id]}})
                for task in client.read_task_runs(flow_run_filter=run_filter):
                    if task.state and not task.state.is_final():
                        client.set_task_run_state(task.id, Crashed(), force=True)


def _describe_this_process() -> str:
    return f"{socket.gethostname()} {os.getpid()} {get_start_time(os.getpid())}"


def _is_dead(run: FlowRun, orphaned: UUID | None) -> bool:
    if not run.labels.get(_PROCESS_LABEL):
        return orphaned is not None and run.deployment_id == orphaned
    host, pid, start_time = str(run.labels[_PROCESS_LABEL]).rsplit(" ", 2)
    return host == socket.gethostname() and is_process_dead(int(pid), float(start_time))
