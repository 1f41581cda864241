"""A least-recently-used cache that threads share, and that is sent to workers empty."""

from collections.abc import Callable, Hashable
from threading import Condition
from typing import Any

import cachetools


class LruCache[Key: Hashable, Value]:
    def __init__(self, max_size: int) -> None:
        self._values = cachetools.LRUCache[Any, Value](max_size)
        self._condition = Condition()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._values.maxsize,)

    def get_or_compute(self, key: Key, compute: Callable[[Key], Value]) -> Value:
        """Threads that need the same value wait for the first, which computes it."""
        return cachetools.cached(self._values, condition=self._condition)(compute)(key)
