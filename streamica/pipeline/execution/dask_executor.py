"""A `concurrent.futures.Executor` on a Dask cluster.

Unlike `distributed.Client.get_executor`, it fails when no worker is left, and its shutdown waits
for cancelled tasks, which would otherwise keep writing.
"""

import asyncio
import operator
import pickle
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import cloudpickle
from dask.task_spec import Task
from distributed import KilledWorker

from streamica.errors import ClusterUnavailableError, WorkersDiedError
from streamica.pipeline.execution import worker
from streamica.pipeline.execution.cluster import Cluster

WORKER_CHECK_INTERVAL_SECONDS = 2.0
# Tasks that share a dependency are first scheduled on the worker that holds it, so a function below
# this size is sent with each task instead.
MAX_INLINE_FUNCTION_BYTES = 2**16


class DaskExecutor(Executor):
    """Functions and arguments are sent as bytes, so the scheduler needs no streamica."""

    def __init__(self, cluster: Cluster, stage: str) -> None:
        self._cluster = cluster
        self._job_id = uuid.uuid4().hex
        # Dask's dashboard groups tasks by the stage name in their keys.
        self._keys = ((f"{stage}-{self._job_id}", index) for index in count())
        self._serialized_functions: dict[Callable[..., Any], Any] = {}
        # The Dask futures of the tasks that have not returned a value.
        self._unfinished: set[Any] = set()
        self._shutdown_event = threading.Event()
        threading.Thread(target=self._poll_workers, name="streamica-workers", daemon=True).start()

    def submit[Value](
        self, function: Callable[..., Value], /, *args: Any, **kwargs: Any
    ) -> Future[Value]:
        if function not in self._serialized_functions:
            self._serialized_functions[function] = self._serialize_function(function)
        arguments = Task(None, pickle.loads, cloudpickle.dumps((args, kwargs)))
        dask_future = self._start_task(
            operator.call, self._serialized_functions[function], arguments
        )
        self._unfinished.add(dask_future)
        event_loop = self._cluster.client.loop.asyncio_loop
        return asyncio.run_coroutine_threadsafe(self._fetch_value(dask_future), event_loop)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Cancel the unfinished tasks, and wait until none is running, whatever the arguments."""
        self._shutdown_event.set()
        if self._unfinished:
            self._cancel_tasks()
            self._cluster.stop_job(self._job_id)
        self._serialized_functions.clear()

    def _serialize_function(self, function: Callable[..., Any]) -> Any:
        content = cloudpickle.dumps(partial(worker.run_task, self._job_id, function))
        if len(content) < MAX_INLINE_FUNCTION_BYTES:
            return Task(None, pickle.loads, content)
        return self._start_task(pickle.loads, content)

    def _start_task(self, function: Callable[..., Any], *arguments: Any) -> Any:
        key = next(self._keys)
        graph = {key: Task(key, function, *arguments)}
        with self._cluster.translate_connection_errors():
            return self._cluster.client.get(graph, [key], sync=False)[0]

    async def _fetch_value(self, dask_future: Any) -> Any:
        """Fetch a value in the client's event loop, and free it on the worker."""
        try:
            value = await dask_future
        except Exception, asyncio.CancelledError:
            raise await asyncio.to_thread(self._get_error, dask_future) from None
        finally:
            dask_future.release()
        self._unfinished.discard(dask_future)
        return value

    def _get_error(self, dask_future: Any) -> BaseException:
        with self._cluster.translate_connection_errors():
            if dask_future.status != "error":
                raise CancelledError
            error: BaseException = dask_future.exception()
        # A new worker that is misconfigured is the likeliest cause.
        self._cluster.check_workers()
        if isinstance(error, KilledWorker):
            return WorkersDiedError(
                f"Several workers of {self._cluster.name} died on the same task, most likely for "
                "lack of memory. Give each thread more, and run the same command again."
            )
        return error

    def _cancel_tasks(self) -> None:
        with suppress(ClusterUnavailableError), self._cluster.translate_connection_errors():
            self._cluster.client.cancel(list(self._unfinished))

    def _poll_workers(self) -> None:
        """Cancel the tasks if the cluster fails, since Dask would wait for a worker forever."""
        while not self._shutdown_event.wait(WORKER_CHECK_INTERVAL_SECONDS):
            try:
                self._cluster.check_workers()
            except ClusterUnavailableError as error:
                self._cluster.error = error
                self._cancel_tasks()
