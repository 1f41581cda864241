"""A limit of one BLAS thread for each task. Nested BLAS and Dask threads are many times slower."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController


class _BlasThreadLimit:
    """A reference-counted context manager, because the limit is global to the process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_holders = 0
        self._original_limits: dict[str, tuple[Any, int]] = {}

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            # Every holder sets it, because some builds keep the limit for each thread.
            for library in _find_blas_libraries(len(sys.modules)):
                self._original_limits.setdefault(library.filepath, (library, library.num_threads))
                _set_threads(library, 1)
            self._n_holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_holders -= 1
                while self._original_limits and not self._n_holders:
                    _set_threads(*self._original_limits.popitem()[1])


@lru_cache(maxsize=1)
def _find_blas_libraries(n_modules: int) -> list[Any]:
    """Search again after any import, which may have loaded another BLAS, such as SciPy's."""
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(library: Any, n_threads: int) -> None:
    # OpenBLAS accepts a limit only from its controlling thread, and holders may be any thread.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(n_threads)
    OpenBLASController.clear_controlling_thread()


limit_blas_threads = _BlasThreadLimit()
