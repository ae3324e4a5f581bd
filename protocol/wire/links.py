"""A link to every pool behind the endpoints and to each of its workers, as they come and go."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import zmq

from xrayfeed.protocol.wire.connection import Connection
from xrayfeed.protocol.wire.endpoints import resolve
from xrayfeed.protocol.wire.keys import Key
from xrayfeed.protocol.wire.link import MOST_STRIKES, Link
from xrayfeed.protocol.wire.pending import PendingBatches

_RESOLVE_EVERY_S = 2.0
# One I/O thread moves about 3 GB/s.
_IO_THREADS = 8
# Each link has three sockets.
_MOST_SOCKETS = 2**14
_MOST_PROBLEMS = 4


class Links:
    def __init__(
        self,
        endpoints: Sequence[str],
        key: Key | None,
        pending: PendingBatches,
        new_link: Callable[[str], Link],
    ) -> None:
        self._endpoints, self._key, self._pending, self._new_link = (
            endpoints,
            key,
            pending,
            new_link,
        )
        self._context: zmq.Context[Any] = zmq.Context(_IO_THREADS)
        self._context.max_sockets = _MOST_SOCKETS
        self._named: set[str] = set()
        self._running: dict[str, tuple[Link, threading.Thread]] = {}
        self._lock = threading.Lock()
        threading.Thread(target=self._discover, name="xrayfeed-names", daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._pending.closed.set()
            running = list(self._running.values())
        for _, thread in running:
            thread.join()
        self._context.term()
        self._pending.clear()

    def serving(self) -> int:
        return sum(link.serving for link in self._links())

    def listed(self) -> int:
        return len({each.worker for link in self._links() for each in link.workers})

    def all_refuse(self) -> bool:
        """Waiting is of no use. One bad generator among good ones must not end a run."""
        workers = [link for link in self._links() if link.counts]
        return bool(workers) and all(link.strikes >= MOST_STRIKES for link in workers)

    def problems(self) -> str:
        places = defaultdict(list)
        for link in sorted(self._links(), key=lambda link: not link.error):
            places[link.problem].append(link.address)
            for worker in link.workers:
                if worker.last_error:
                    places[f"its last error was {worker.last_error}"].append(worker.worker)
        places.pop("", None)
        lines = [
            f"{first}{f' and {len(more)} more' if more else ''}: {problem}"
            for problem, (first, *more) in places.items()
        ]
        return "".join(f"\n  {line}" for line in lines[:_MOST_PROBLEMS] or ["no such host"])

    def _links(self) -> list[Link]:
        with self._lock:
            return [link for link, _ in self._running.values()]

    def _discover(self) -> None:
        while not self._pending.closed.is_set():
            self._named = {address for each in self._endpoints for address in resolve(each)}
            self._add(self._named)
            self._pending.closed.wait(_RESOLVE_EVERY_S)

    def _add(self, addresses: Iterable[str]) -> None:
        with self._lock:
            for address in addresses:
                if address not in self._running and not self._pending.closed.is_set():
                    link, steps = self._new_link(address), (self._connect, self._keeps, self._add)
                    thread = threading.Thread(target=link.run, args=steps, daemon=True)
                    self._running[address] = link, thread
                    thread.start()

    def _connect(self, address: str) -> Connection:
        return Connection(self._context, address, self._key, self._pending.closed)

    def _keeps(self, address: str) -> bool:
        """Asked only between connections, so a name server's lapse breaks none that works."""
        with self._lock:
            listed = any(address in link.listed for link, _ in self._running.values())
            if (listed or address in self._named) and not self._pending.closed.is_set():
                return True
            del self._running[address]
            return False
