"""The estimator's thread pool, which replaces BLAS's own threads."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from streamica.ica.kernels.blas import limit_blas_threads
from streamica.ica.kernels.tiled_samples import MapFunction

# For less work, the threads' overhead exceeds their gain.
MIN_PARALLEL_ELEMENTS = 500_000


@contextmanager
def open_thread_pool(n_elements: int) -> Iterator[MapFunction]:
    """Map on as many threads as BLAS may use, so that joblib's and threadpoolctl's limits hold."""
    if n_elements < MIN_PARALLEL_ELEMENTS:
        yield map
        return
    n_threads = min(
        (library["num_threads"] for library in _get_blas_controller().info()), default=1
    )
    with limit_blas_threads(), ThreadPoolExecutor(n_threads) as pool:
        yield pool.map


@cache
def _get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")
