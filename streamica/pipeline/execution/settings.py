"""The parameters of a run that say where it executes. None of them changes its result."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from streamica.pipeline.execution.runner import (
    WORKER_TIMEOUT_SECONDS,
    Progress,
    Runner,
    open_runner,
)


class StageHook(Protocol):
    """Runs a stage, and may observe it, as a flow does by wrapping it in a task."""

    def __call__[Value](self, stage: str, function: Callable[[], Value], /) -> Value: ...


def run_stage_directly[Value](stage: str, function: Callable[[], Value], /) -> Value:
    return function()


@dataclass(frozen=True, kw_only=True)
class Execution:
    """Where a run executes, and the callbacks that observe it.

    Attributes
    ----------
    workers : the number of threads; by default an active Dask client, or else every core
    scheduler : the address of a Dask scheduler, or its scheduler file
    worker_timeout_seconds : how long to wait whenever the cluster has no worker
    overwrite : replace the result of another run, once the new one is complete
    in_memory : keep intermediate results in memory, because a restart costs less than checkpoints
    progress : called with a step's name, its number of finished tasks and their total
    """

    workers: int | None = None
    scheduler: str | None = None
    worker_timeout_seconds: float = WORKER_TIMEOUT_SECONDS
    overwrite: bool = False
    in_memory: bool = False
    progress: Progress | None = None
    run_stage: StageHook = run_stage_directly

    @property
    def parameters(self) -> dict[str, Any]:
        """The keywords by which the public functions and the flows are told where to run."""
        return {
            "workers": self.workers,
            "scheduler": self.scheduler,
            "wait": self.worker_timeout_seconds,
        }

    def open_runner(
        self, locations: Sequence[str], *, local: bool
    ) -> AbstractContextManager[Runner]:
        """Open a runner whose workers can access the `locations`; on threads if `local`."""
        return open_runner(
            workers=self.workers,
            scheduler=self.scheduler,
            worker_timeout_seconds=self.worker_timeout_seconds,
            progress=self.progress,
            locations=locations,
            local=local,
        )
