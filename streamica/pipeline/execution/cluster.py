"""The connection to a Dask scheduler, and the validation of its workers."""

import asyncio
import logging
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from distributed import Client
from distributed.client import ClosedClientError

from streamica.errors import ClusterStartupError, ClusterUnavailableError
from streamica.pipeline.execution import worker
from streamica_storage.files.locations import resolve_location, strip_credentials
from streamica_storage.results.manifest import STAGING_SUFFIX

CONNECT_TIMEOUT_SECONDS = 15.0
STOP_TIMEOUT_SECONDS = 120.0
_LOG_INTERVAL_SECONDS = 30.0

logger = logging.getLogger("streamica.cluster")


class Cluster:
    """A client whose workers have this version of streamica, and can access the run's files.

    Attributes
    ----------
    name : how messages refer to the scheduler
    n_workers : the number of worker threads at the latest check
    error : why the tasks were cancelled, if a check has failed
    """

    def __init__(
        self, client: Any, name: str, worker_timeout_seconds: float, locations: Sequence[str]
    ) -> None:
        self.client = client
        self.name = name
        self.n_workers = 0
        self.error: ClusterUnavailableError | None = None
        self._worker_timeout_seconds = worker_timeout_seconds
        probe_paths = [_find_probe_path(location) for location in locations if location]
        self._probe_paths = [path for path in probe_paths if path]
        self._validated_addresses: set[str] = set()
        self.check_workers()

    def check_workers(self) -> None:
        """Wait until there is a worker, and validate those that are new."""
        with self.translate_connection_errors():
            thread_counts = self.client.nthreads() or self._wait_for_workers()
            self.n_workers = sum(thread_counts.values())
            if new_addresses := sorted(thread_counts.keys() - self._validated_addresses):
                responses = self.client.run(
                    worker.probe_environment,
                    self._probe_paths,
                    workers=new_addresses,
                    on_error="return",
                )
                for address, response in responses.items():
                    self._validate_worker(address, response)
                self._validated_addresses.update(new_addresses)

    def stop_job(self, job_id: str) -> None:
        """Stop a job on every worker, and wait for its running tasks."""
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        with suppress(ClusterUnavailableError), self.translate_connection_errors():
            count_running = partial(self.client.run, worker.stop_job, job_id, on_error="ignore")
            while any(count_running().values()) and time.monotonic() < deadline:
                time.sleep(0.05)

    @contextmanager
    def translate_connection_errors(self) -> Iterator[None]:
        try:
            if self.client.status != "running":
                raise ConnectionError("the connection is closed")
            yield
        except (OSError, CancelledError, ClosedClientError) as error:
            raise self.error or ClusterUnavailableError(
                f"Lost the connection to {self.name}. Once it is back, run the same command "
                "again: finished work is kept."
            ) from error

    def _wait_for_workers(self) -> dict[str, int]:
        start_time = time.monotonic()
        n_messages = 0
        with ExitStack() as stack:
            # An adaptive cluster starts workers only when it has a task.
            stack.callback(self.client.submit(int, pure=False).release)
            while not (thread_counts := self.client.nthreads()):
                elapsed = time.monotonic() - start_time
                if elapsed >= self._worker_timeout_seconds:
                    raise ClusterStartupError(
                        f"No worker has joined {self.name} in {self._worker_timeout_seconds:g} s. "
                        "Start some, or allow more time with --wait."
                    )
                if elapsed >= n_messages * _LOG_INTERVAL_SECONDS:
                    n_messages += 1
                    remaining = self._worker_timeout_seconds - elapsed
                    logger.warning("Waiting for workers on %s, %.0f s more.", self.name, remaining)
                time.sleep(0.2)
        return dict(thread_counts)

    def _validate_worker(self, address: str, response: Any) -> None:
        subject = f"The worker {address} of {self.name}"
        local_version = version("streamica")
        if isinstance(response, OSError):  # It has died since, and Dask will replace it.
            return
        if isinstance(response, BaseException):
            raise ClusterStartupError(
                f"{subject} cannot run streamica: {response}. Install streamica {local_version} on "
                "every worker, under the same version of Python as here."
            )
        worker_version, inaccessible_path = response
        if worker_version != local_version:
            raise ClusterStartupError(
                f"{subject} has streamica {worker_version}. Install {local_version} there."
            )
        if inaccessible_path:
            raise ClusterStartupError(
                f"{subject} cannot see {strip_credentials(inaccessible_path)}. Use a shared disk "
                "with the same paths everywhere, or a bucket for which the workers have "
                "credentials."
            )


def _find_probe_path(location: str) -> str:
    """Return an existing path at or beside a location, since an output may not exist yet."""
    location = resolve_location(location)
    candidates = (location + STAGING_SUFFIX, location, os.path.dirname(location))
    return next(filter(worker.is_accessible, candidates), "")


def _connect_client(scheduler: str, name: str) -> Any:
    is_file = "://" not in scheduler and (":" not in scheduler or os.path.exists(scheduler))
    # A batch job may start the scheduler and this process together.
    deadline = time.monotonic() + CONNECT_TIMEOUT_SECONDS
    while is_file and not os.path.exists(scheduler) and time.monotonic() < deadline:
        time.sleep(0.2)
    try:
        if is_file:
            os.stat(scheduler)  # The client would wait for it forever.
        target = {"scheduler_file" if is_file else "address": scheduler}
        return Client(**target, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except Exception as error:  # Each transport, and each malformed address, has its own class.
        raise ClusterStartupError(
            f"Cannot reach {name}: {str(error).rstrip('.')}. Check that it runs, and give "
            "its address as tcp://HOST:PORT or the path of its scheduler file."
        ) from error


def _close_client(client: Any) -> None:
    """Closing cancels a client's attempts to reconnect, which Dask would log as a crash."""

    def is_relevant(record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))

    dask_logger = logging.getLogger("distributed.client")
    dask_logger.addFilter(is_relevant)
    try:
        client.close()
    finally:
        dask_logger.removeFilter(is_relevant)


@contextmanager
def open_cluster(
    target: Any, worker_timeout_seconds: float, locations: Sequence[str]
) -> Iterator[Cluster]:
    """`target` is an address, a scheduler file, or a client, which is left open."""
    with ExitStack() as stack:
        if isinstance(target, Client):
            name = "the active Dask client's scheduler"
            client = target
        else:
            name = f"the Dask scheduler {strip_credentials(str(target))}"
            client = _connect_client(str(target), name)
            stack.callback(_close_client, client)
        yield Cluster(client, name, worker_timeout_seconds, locations)
