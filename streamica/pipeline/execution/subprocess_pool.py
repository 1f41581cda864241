"""Calls in reusable subprocesses, each with its own interpreter lock, whose crash costs one call.

A loky executor fails all its calls when one process dies, so each process has its own executor.
"""

import gc
import logging
import multiprocessing
import os
import re
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor

IDLE_TIMEOUT_SECONDS = 120.0
_PARENT_POLL_SECONDS = 0.1
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONFAULTHANDLER": "",
    # The upper limits of glibc's own adaptation. With the threshold that Dask's nanny sets, a short
    # fit spends a third of its time on page faults.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
}


@dataclass(frozen=True)
class Crash:
    """The outcome of a call whose process has died twice."""

    cause: str


class SubprocessPool:
    """The subprocesses of one job on one worker. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._executors: list[ProcessPoolExecutor] = []
        self._idle_executors: list[ProcessPoolExecutor] = []
        self._is_killed = False

    def call[Item, Value](self, function: Callable[[Item], Value], item: Item) -> Value | Crash:
        """Retry once in a new process, since an earlier call may have caused the first crash."""
        for is_retry in (False, True):
            with self._lock:
                if self._is_killed:
                    raise RuntimeError("the job was cancelled")
                if is_retry or not self._idle_executors:
                    self._executors.append(_create_executor())
                    self._idle_executors.append(self._executors[-1])
                executor = self._idle_executors.pop()
                future = executor.submit(function, item)
            try:
                value: Value = future.result()
            except BrokenProcessPool as error:
                cause = _describe_exit(error)
            else:
                self._idle_executors.append(executor)
                return value
        return Crash(cause)

    def kill_processes(self) -> None:
        """Kill every process. All that they write is atomic or resumable."""
        with self._lock:
            self._is_killed = True
        for executor in self._executors:
            executor.shutdown(kill_workers=True)


def _describe_exit(error: BrokenProcessPool) -> str:
    """loky gives the exit code only in its message, as in ``{SIGSEGV(-11)}``."""
    if not (match := re.search(r"\((-?\d+)\)\}", str(error))):
        return "unknown exit status"
    status = int(match[1])
    return f"exit status {status}" if status >= 0 else str(signal.strsignal(-status))


def _create_executor() -> ProcessPoolExecutor:
    # A Dask worker is a daemon, which may have no children because it would orphan them. These exit
    # with their parent.
    multiprocessing.current_process().daemon = False
    return ProcessPoolExecutor(
        max_workers=1,
        timeout=IDLE_TIMEOUT_SECONDS,
        initializer=_initialize_process,
        initargs=(os.getpid(),),
        env=_ENVIRONMENT,
    )


def _initialize_process(parent_pid: int) -> None:
    if os.name == "posix":
        os.setpgid(0, 0)  # Ctrl-C then reaches only the parent, which decides what to stop.
    gc.set_threshold(100_000)
    logging.getLogger("streamica").addHandler(logging.NullHandler())
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """An orphan would keep writing to outputs, and hold their locks against the next run."""
    while (parent := psutil.Process().parent()) and parent.pid == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)
