"""For how long a worker has been busy, counting work that is still under way."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Activity:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._began_s: list[float] = []
        self._busy_s = self._counted_s = 0.0

    @contextmanager
    def busy(self) -> Iterator[None]:
        with self._lock:
            self._began_s.append(began_s := self._count())
        try:
            yield
        finally:
            with self._lock:
                self._count()
                self._began_s.remove(began_s)

    def times_s(self) -> tuple[float, float]:
        """In all, with any thread at work; and on the oldest work that is under way."""
        with self._lock:
            now_s = self._count()
            return self._busy_s, now_s - min(self._began_s, default=now_s)

    def _count(self) -> float:
        now_s = time.monotonic()
        self._busy_s += now_s - self._counted_s if self._began_s else 0
        self._counted_s = now_s
        return now_s
