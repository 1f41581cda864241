"""Map and reduce operations with progress, on a `concurrent.futures.Executor`.

The tasks and the order of merges depend on the items alone, so a result never depends on the number
of workers.
"""

import operator
import sys
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    Executor,
    Future,
    ThreadPoolExecutor,
    as_completed,
    wait,
)
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import TYPE_CHECKING, Any

from loky import cpu_count

from streamica.errors import InvalidOptionError, WorkersDiedError
from streamica.ica.kernels.blas import limit_blas_threads
from streamica.pipeline.execution import worker
from streamica.pipeline.execution.subprocess_pool import Crash

if TYPE_CHECKING:
    from streamica.pipeline.execution.cluster import Cluster

type Progress = Callable[[str, int, int], None]

WORKER_TIMEOUT_SECONDS = 600.0
# The memory that a subprocess may need for a small recording.
SUBPROCESS_BYTES = 2**29
# A reduction's values are small, so it submits far enough ahead that one slow task idles no worker.
REDUCTION_TASKS_PER_WORKER = 4


@dataclass(frozen=True)
class SubprocessUpdate[Item, Value]:
    """The items in progress, and those that have finished since the previous update."""

    running: list[Item]
    finished: list[tuple[Item, Value | Crash]]


@dataclass(frozen=True)
class Runner:
    """Runs tasks on `cluster`, or else on `n_threads` threads.

    Tasks must be idempotent, since one whose worker dies runs again. However an operation ends,
    none of its tasks is still running afterwards.
    """

    cluster: Cluster | None
    n_threads: int
    progress: Progress | None
    exit_stack: ExitStack

    @property
    def is_distributed(self) -> bool:
        return self.cluster is not None

    @property
    def n_workers(self) -> int:
        """The number of tasks that run at once."""
        return self.cluster.n_workers if self.cluster else self.n_threads

    @property
    def threads_per_single_task(self) -> int:
        """The number of threads that a task may start if it is the only one."""
        return 1 if self.cluster else self.n_threads

    def map[Item, Value](
        self, function: Callable[[Item], Value], items: Iterable[Item], *, stage: str
    ) -> list[Value]:
        items = list(items)
        report_task = self._start_progress(stage, len(items))
        task = partial(worker.call_with_one_blas_thread, function)
        with self._open_executor(stage, self.n_threads) as executor:
            futures = [executor.submit(task, item) for item in items]
            for future in as_completed(futures):
                future.result()
                report_task()
            return [future.result() for future in futures]

    def call[Value](self, function: Callable[[], Value], *, stage: str) -> Value:
        values: list[Value] = self.map(operator.call, [function], stage=stage)
        return values[0]

    def reduce[Item, Value](
        self,
        function: Callable[[Item], Value],
        items: Iterable[Item],
        merge: Callable[[Value, Value], Value],
        *,
        stage: str,
    ) -> Value:
        """Merge the values of one or more items pairwise, which holds O(log n) at a time."""
        lookahead = REDUCTION_TASKS_PER_WORKER * self.n_workers
        subtotals: list[Value] = []
        with closing(self._iter_values(function, list(items), stage, lookahead)) as values:
            for n_values, value in enumerate(values, start=1):
                subtotals.append(value)
                # As in a binary counter, there is one subtotal for each set bit.
                while len(subtotals) > n_values.bit_count():
                    subtotals[-2:] = [merge(*subtotals[-2:])]
        while len(subtotals) > 1:
            subtotals[-2:] = [merge(*subtotals[-2:])]
        return subtotals[0]

    def stream[Item, Value](
        self, function: Callable[[Item], Value], items: Iterable[Item], *, stage: str
    ) -> Iterator[Value]:
        """Yield the values in order, computing only one task per worker ahead of the consumer."""
        values = self._iter_values(function, list(items), stage, self.n_workers + 1)
        return self.exit_stack.enter_context(closing(values))

    def map_in_subprocesses[Item, Value](
        self, function: Callable[[Item], Value], items: Iterable[Item], *, stage: str
    ) -> Iterator[SubprocessUpdate[Item, Value]]:
        """Run each item in a subprocess of some worker, and yield an update at least every second.

        `function` must not raise.
        """
        updates = self._iter_subprocess_updates(function, iter(items), stage)
        return self.exit_stack.enter_context(closing(updates))

    def _iter_values[Item, Value](
        self, function: Callable[[Item], Value], items: list[Item], stage: str, lookahead: int
    ) -> Generator[Value]:
        report_task = self._start_progress(stage, len(items))
        task = partial(worker.call_with_one_blas_thread, function)
        with self._open_executor(stage, self.n_threads) as executor:
            futures = (executor.submit(task, item) for item in items)
            pending = deque(islice(futures, lookahead))
            while pending:
                value = pending.popleft().result()
                pending.extend(islice(futures, 1))
                report_task()
                yield value

    def _iter_subprocess_updates[Item, Value](
        self, function: Callable[[Item], Value], items: Iterator[Item], stage: str
    ) -> Generator[SubprocessUpdate[Item, Value]]:
        job_id = uuid.uuid4().hex
        task = partial(worker.run_in_subprocess, job_id, function)
        max_local_processes = min(self.n_threads, _count_affordable_subprocesses())
        pending: dict[Future[Value | Crash], Item] = {}
        finished: list[tuple[Item, Value | Crash]] = []
        with ExitStack() as stack:
            executor = stack.enter_context(self._open_executor(stage, max_local_processes))
            stack.callback(self.cluster.stop_job if self.cluster else worker.stop_job, job_id)
            while True:
                n_processes = self.cluster.n_workers if self.cluster else max_local_processes
                # One more task is queued for each process, so that none waits for the driver.
                for item in islice(items, max(2 * n_processes - len(pending), 0)):
                    pending[executor.submit(task, item)] = item
                yield SubprocessUpdate(list(islice(pending.values(), n_processes)), finished)
                if not pending:
                    return
                done, _ = wait(pending, timeout=1, return_when=FIRST_COMPLETED)
                finished = [(pending.pop(future), _get_value_or_crash(future)) for future in done]

    @contextmanager
    def _open_executor(self, stage: str, n_threads: int) -> Iterator[Executor]:
        executor: Executor
        if self.cluster:
            from streamica.pipeline.execution.dask_executor import DaskExecutor

            executor = DaskExecutor(self.cluster, stage)
        else:
            executor = ThreadPoolExecutor(n_threads, thread_name_prefix="streamica-task")
        try:
            yield executor
        finally:
            executor.shutdown(cancel_futures=True)

    def _start_progress(self, stage: str, total: int) -> Callable[[], None]:
        """Report that no task is done, and return a function that reports each further one."""
        n_done = count()

        def report_task() -> None:
            if self.progress:
                self.progress(stage, next(n_done), total)

        report_task()
        return report_task


def _count_affordable_subprocesses() -> int:
    from distributed.system import MEMORY_LIMIT

    return max(1, int(MEMORY_LIMIT) // SUBPROCESS_BYTES - 1)


def _get_value_or_crash[Value](future: Future[Value]) -> Value | Crash:
    try:
        return future.result()
    except WorkersDiedError:
        return Crash("several workers died on it")


def _find_active_client() -> Any:
    """There can be none unless the caller has imported `distributed`, which is slow to import."""
    try:
        return sys.modules["distributed"].default_client()
    except KeyError, AttributeError, ValueError:
        return None


@contextmanager
def open_runner(
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    worker_timeout_seconds: float = WORKER_TIMEOUT_SECONDS,
    progress: Progress | None = None,
    locations: Sequence[str] = (),
    local: bool = False,
) -> Iterator[Runner]:
    """Yield a runner on `scheduler`, else on `workers` threads, an active client or every core.

    Parameters
    ----------
    scheduler : the address of a Dask scheduler, or the path of its scheduler file
    worker_timeout_seconds : how long to wait whenever the cluster has no worker
    progress : called in the caller's thread with the stage, the tasks done and their total
    locations : paths and URLs that the workers must be able to access
    local : use threads whatever else is given, because the data lives in this process
    """
    if workers is not None and workers < 1:
        raise InvalidOptionError(f"workers={workers} is invalid. Give 1 or more.")
    target = None if local else scheduler or (None if workers else _find_active_client())
    with ExitStack() as stack:
        stack.enter_context(limit_blas_threads())
        cluster = None
        if target is not None:
            from streamica.pipeline.execution.cluster import open_cluster

            cluster = stack.enter_context(open_cluster(target, worker_timeout_seconds, locations))
        yield Runner(cluster, workers or cpu_count(), progress, stack)
