"""Asks workers for ranges of indices, and hands out whole batches in order. Needs no torch."""

import logging
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import zmq

from xrayfeed.protocol import codec
from xrayfeed.protocol.board import Board
from xrayfeed.protocol.endpoints import check_endpoint, resolve, with_port
from xrayfeed.protocol.errors import InputError, StreamTimeoutError
from xrayfeed.protocol.job import Job
from xrayfeed.protocol.layout import check_range, tuple_bytes
from xrayfeed.protocol.link import IN_FLIGHT, Link

DEFAULT_TIMEOUT_S = 180.0
PREFETCH_BYTES = 2**29
_RESOLVE_EVERY_S = 2.0
_NOTICE_AFTER_S = 5.0
# One I/O thread moves about 3 GB/s.
_IO_THREADS = 8

Arrays = TypeVar("Arrays", bound=Mapping[str, Any])
_log = logging.getLogger("xrayfeed")


class Client:
    """Holds no socket until `fetch` runs, so it can be forked and pickled."""

    def __init__(
        self, job: Job, seed: int, endpoints: Sequence[str], timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> None:
        endpoints = [endpoints] if isinstance(endpoints, str) else endpoints
        if not endpoints:
            raise InputError("endpoints is empty; name a running service, or leave it out")
        self.job, self.seed, self.timeout_s = job, int(seed), timeout_s
        self.endpoints = [check_endpoint(endpoint) for endpoint in endpoints]
        self.tuples_by_worker: Counter[str] = Counter()

    def fetch(
        self,
        ranges: Iterable[tuple[int, int]],
        allocate: Callable[[int], Arrays],
        check: Callable[[], None] = lambda: None,
    ) -> Generator[tuple[int, Arrays], None, None]:
        """Yield the start and the arrays of each (start, count), which must rise.

        `allocate(count)` makes a batch's arrays, as anything that NumPy can view.
        `check` is called while waiting, and may raise to give up.
        """
        ranges = iter(ranges)
        waiting: deque[Arrays] = deque()
        links = _Links(self)
        # Also runs at exit, while the links' threads can still close their sockets.
        close = weakref.finalize(links, links.close)
        try:
            window = 2
            while True:
                for start, count in islice(ranges, max(window - len(waiting), 0)):
                    check_range(self.job.recipe, self.seed, start, count)
                    waiting.append(allocate(count))
                    views = {name: np.asarray(each) for name, each in waiting[-1].items()}
                    links.board.post(int(start), views)
                    affordable = PREFETCH_BYTES // (count * tuple_bytes(self.job.recipe))
                    window = max(2, min(2 + IN_FLIGHT * len(links.workers), affordable))
                if not waiting:
                    return
                yield self._wait(links, check), waiting.popleft()
        finally:
            close()

    def _wait(self, links: "_Links", check: Callable[[], None]) -> int:
        since_s, delivered, noticed = time.monotonic(), links.board.delivered, False
        where = ", ".join(self.endpoints)
        while (order := links.board.collect(wait_s=0.1)) is None:
            check()
            if links.board.delivered != delivered:
                since_s, delivered = time.monotonic(), links.board.delivered
            waited_s = time.monotonic() - since_s
            if waited_s > self.timeout_s:
                raise StreamTimeoutError(
                    f"no tuple from {where} in {self.timeout_s:g} s; "
                    "start `xrayfeed serve` there, or raise timeout_s"
                )
            if waited_s > _NOTICE_AFTER_S and not links.workers and not noticed:
                _log.warning("waiting up to %g s for a generator at %s", self.timeout_s, where)
                noticed = True
        return order.start


def devices_of(tuples_by_worker: Mapping[str, int]) -> str:
    return ", ".join(sorted({worker.partition(" on ")[2] for worker in tuples_by_worker}))


class _Links:
    """A link to every worker behind the endpoints, also to those that appear later."""

    def __init__(self, client: Client) -> None:
        self.board = Board()
        self.workers: set[str] = set()
        self._client = client
        self._context: zmq.Context[Any] = zmq.Context(_IO_THREADS)
        self._threads: dict[str, threading.Thread] = {}
        self._lock = threading.Lock()
        threading.Thread(target=self._discover, name="xrayfeed-names", daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self.board.closed.set()
        for thread in self._threads.values():
            thread.join()
        self._context.term()

    def _discover(self) -> None:
        while not self.board.closed.is_set():
            for endpoint in self._client.endpoints:
                for address in resolve(endpoint):
                    self._connect(address)
            self.board.closed.wait(_RESOLVE_EVERY_S)

    def _connect(self, address: str) -> None:
        with self._lock:
            if address in self._threads or self.board.closed.is_set():
                return
            job, seed = self._client.job, self._client.seed
            link = Link(self._context, address, job, seed, self.board, self._greet, self._count)
            self._threads[address] = threading.Thread(
                target=link.run, name=f"xrayfeed-{address}", daemon=True
            )
            self._threads[address].start()

    def _greet(self, address: str, welcome: codec.Welcome) -> None:
        self.workers.add(address)
        for port in welcome.ports:
            self._connect(with_port(address, port))

    def _count(self, welcome: codec.Welcome, count: int) -> None:
        with self._lock:
            self._client.tuples_by_worker[f"{welcome.worker} on {welcome.device}"] += count
