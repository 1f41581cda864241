"""Temporary files for samples that cannot be accessed at random in their source."""

import errno
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from streamica_storage.errors import WriteFailedError


class ScratchFile:
    """A temporary file on this machine, which is removed with this object."""

    def __init__(self) -> None:
        handle, self.path = tempfile.mkstemp(prefix="streamica-input-")
        os.close(handle)
        self._remove = weakref.finalize(self, _remove_file, self.path, os.getpid())

    def __getstate__(self) -> dict[str, str]:
        return {"path": self.path}

    @contextmanager
    def open_for_writing(self) -> Iterator[IO[bytes]]:
        try:
            with open(self.path, "wb") as file:
                yield file
        except BaseException as error:
            self._remove()
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise WriteFailedError(
                    f"{tempfile.gettempdir()} has no room for a working copy of the input. "
                    "Set TMPDIR to a larger directory."
                ) from error
            raise


def _remove_file(path: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid and os.path.exists(path):
        os.remove(path)
