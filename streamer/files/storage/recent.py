"""A few things kept in memory because they are likely to be asked for again at once."""

import threading
from collections.abc import Hashable
from typing import Any, TypeVar

_T = TypeVar("_T")


class Recent:
    """Safe across threads. The oldest go first, but the newest stays whatever its size."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._lock = threading.Lock()
        self._values: dict[Hashable, tuple[Any, int]] = {}
        self._size_bytes = 0

    def get(self, key: Hashable) -> Any:
        return self._values.get(key, (None, 0))[0]

    def put(self, key: Hashable, value: _T, size_bytes: int) -> _T:
        with self._lock:
            self._size_bytes += size_bytes - self._values.pop(key, (None, 0))[1]
            self._values[key] = value, size_bytes
            while self._size_bytes > self._limit_bytes and len(self._values) > 1:
                self._size_bytes -= self._values.pop(next(iter(self._values)))[1]
        return value

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._size_bytes -= self._values.pop(key, (None, 0))[1]
