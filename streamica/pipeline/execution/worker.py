"""The code that runs on workers around the tasks: cancellation, subprocesses and probes.

A task receives nothing but its arguments, so the state of the jobs is global to the worker process.
"""

import asyncio
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from streamica.ica.kernels.blas import limit_blas_threads
from streamica.pipeline.execution.subprocess_pool import Crash, SubprocessPool
from streamica_storage.files.locations import get_filesystem

_PROBE_TIMEOUT_SECONDS = 30.0

_lock = threading.Lock()
_running_task_counts: Counter[str] = Counter()
_stopped_jobs: set[str] = set()
_subprocess_pools: defaultdict[str, SubprocessPool] = defaultdict(SubprocessPool)


def call_with_one_blas_thread[Item, Value](function: Callable[[Item], Value], item: Item) -> Value:
    with limit_blas_threads():
        return function(item)


def run_task(
    job_id: str, function: Callable[..., Any], arguments: tuple[tuple[Any, ...], dict[str, Any]]
) -> Any:
    """Call `function` with (positional, keyword) `arguments`, unless its job has been stopped."""
    with _lock:
        _require_active(job_id)
        _running_task_counts[job_id] += 1
    try:
        return function(*arguments[0], **arguments[1])
    finally:
        with _lock:
            _running_task_counts[job_id] -= 1
            if not _running_task_counts[job_id]:
                del _running_task_counts[job_id]


def run_in_subprocess[Item, Value](
    job_id: str, function: Callable[[Item], Value], item: Item
) -> Value | Crash:
    with _lock:
        _require_active(job_id)
        pool = _subprocess_pools[job_id]
    return pool.call(function, item)


def stop_job(job_id: str) -> int:
    """Start no more of a job's tasks, kill its subprocesses, and return how many tasks still run.

    Dask forgets a cancelled task, but cannot stop its thread.
    """
    with _lock:
        _stopped_jobs.add(job_id)
        pool = _subprocess_pools.pop(job_id, None)
    if pool:
        pool.kill_processes()
    return _running_task_counts[job_id]


def _require_active(job_id: str) -> None:
    if job_id in _stopped_jobs:
        raise RuntimeError(f"job {job_id} was cancelled")


def is_accessible(location: str) -> bool:
    try:
        fs, path = get_filesystem(location)
        return bool(fs.exists(path))
    except Exception:  # The clients of object stores share no class of errors.
        return False


async def probe_environment(locations: Sequence[str]) -> tuple[str, str]:
    """Return this worker's version of streamica, and the first location that it cannot access."""
    unverified = list(locations)
    with suppress(TimeoutError):
        async with asyncio.timeout(_PROBE_TIMEOUT_SECONDS):
            for location in locations:
                if not await asyncio.to_thread(is_accessible, location):
                    break
                unverified.remove(location)
    return version("streamica"), unverified[0] if unverified else ""
