"""A lock with a heartbeat, for any disk or object store, without a service or a shared clock.

The holder is the process that created the lock file with the highest number. It rewrites that file
every second. A file that stops changing belongs to a dead process, and is superseded by the next
number.
"""

import json
import logging
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

from streamica_storage.errors import StorageError, UnwritableOutputError, WriteFailedError
from streamica_storage.files.processes import is_process_dead
from streamica_storage.files.stores import PARTIAL_SUFFIX, PersistentStore

HEARTBEAT_INTERVAL_SECONDS = 1.0
HEARTBEAT_TIMEOUT_SECONDS = 20.0
POLL_INTERVAL_SECONDS = 0.05
_PREFIX = "lock-"
_MAX_ATTEMPTS = 5

logger = logging.getLogger("streamica.storage")


class Lease:
    """Locks a store from construction to `release`. Messages call it `subject`.

    A live holder is waited for up to `timeout_seconds`.
    """

    def __init__(self, store: PersistentStore, subject: str, *, timeout_seconds: float = 0) -> None:
        self._store = store
        self._subject = subject
        self._deadline = time.monotonic() + timeout_seconds
        self._holder = {"host": socket.gethostname(), "pid": os.getpid(), "id": uuid.uuid4().hex}
        self._key = self._acquire_lock()
        self._released = threading.Event()
        self._heartbeat_thread = threading.Thread(
            target=self._send_heartbeats, name="streamica-lease", daemon=True
        )
        self._heartbeat_thread.start()

    def is_held(self) -> bool:
        newest = self._get_newest_number()
        return f"{_PREFIX}{newest}" == self._key and self._read_holder(newest).get("id") == self._id

    def require_held(self) -> None:
        if not self.is_held():
            raise UnwritableOutputError(
                f"Another run took over {self._subject} while this one was paused, "
                "or its staging directory "
                "was removed. Let any other run finish, then run the same command again."
            )

    def release(self) -> None:
        self._released.set()
        self._heartbeat_thread.join()
        if self.is_held():
            names = self._store.list_names() - {self._key}
            leftovers = [
                name for name in names if name.startswith(_PREFIX) or name.endswith(PARTIAL_SUFFIX)
            ]
            for name in (*leftovers, self._key):
                self._store.remove(name)

    @property
    def _id(self) -> object:
        return self._holder["id"]

    def _list_lock_numbers(self) -> list[int]:
        suffixes = (
            name.removeprefix(_PREFIX)
            for name in self._store.list_names()
            if name.startswith(_PREFIX)
        )
        return [int(suffix) for suffix in suffixes if suffix.isdecimal()]

    def _get_newest_number(self) -> int:
        return max(self._list_lock_numbers(), default=0)

    def _read_holder(self, number: int) -> dict[str, Any]:
        """Return a lock file's content. It is empty if its holder was killed while creating it."""
        try:
            return dict(json.loads(self._store.read(f"{_PREFIX}{number}") or b"{}"))
        except ValueError:
            return {}

    def _acquire_lock(self) -> str:
        attempts = 0
        while attempts < _MAX_ATTEMPTS or time.monotonic() < self._deadline:
            attempts += 1
            self._store.make_directory()
            newest = self._get_newest_number()
            dead_holder = self._wait_for_holder(newest) if newest else {}
            if dead_holder is None:
                continue
            key = f"{_PREFIX}{newest + 1}"
            if self._store.create_exclusively(key, json.dumps(self._holder).encode()):
                # Another process may have taken over and released meanwhile, so that the
                # numbering has restarted.
                if not newest or (
                    newest in self._list_lock_numbers() and self._read_holder(newest) == dead_holder
                ):
                    return key
                self._store.remove(key)
        raise WriteFailedError(
            f"{self._subject} cannot be locked. Try again, or name another output."
        )

    def _wait_for_holder(self, number: int) -> dict[str, Any] | None:
        """Return the content of a dead holder's lock file, or None if the lock has changed."""
        holder = self._read_holder(number)
        if _is_dead_local_process(holder):
            return holder
        logger.info("%s is locked. Waiting to see whether that run is alive.", self._subject)
        heartbeat_deadline = time.monotonic() + HEARTBEAT_TIMEOUT_SECONDS
        while time.monotonic() < heartbeat_deadline:
            time.sleep(POLL_INTERVAL_SECONDS)
            if number not in self._list_lock_numbers():
                return None
            if (current := self._read_holder(number)) and current != holder:
                if time.monotonic() < self._deadline:
                    return None
                raise UnwritableOutputError(
                    f"{self._subject} is being written by process {current.get('pid')} on "
                    f"{current.get('host')}. Wait for that run, stop it, or name another output."
                )
        return holder

    def _send_heartbeats(self) -> None:
        while not self._released.wait(HEARTBEAT_INTERVAL_SECONDS):
            with suppress(StorageError):  # A full disk is for the run's own writes to report.
                if not self.is_held():
                    return
                content = self._holder | {"beat": time.time()}
                self._store.write(self._key, json.dumps(content).encode())


def _is_dead_local_process(holder: dict[str, Any]) -> bool:
    return holder.get("host") == socket.gethostname() and is_process_dead(holder["pid"])
