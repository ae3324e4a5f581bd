"""Asks workers for ranges of indices, and hands out whole batches in order. Needs no torch."""

import logging
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from xrayfeed.protocol.errors import InputError, StreamTimeoutError, WireError
from xrayfeed.protocol.layout import check_range, tuple_bytes
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.wire.agreement import Agreement
from xrayfeed.protocol.wire.endpoints import check_endpoint
from xrayfeed.protocol.wire.keys import Key
from xrayfeed.protocol.wire.link import Link
from xrayfeed.protocol.wire.links import Links
from xrayfeed.protocol.wire.pending import PendingBatches, Tally
from xrayfeed.protocol.wire.requests import IN_FLIGHT

DEFAULT_TIMEOUT_S = 180.0
PREFETCH_BYTES = 2**29
_NOTICE_AFTER_S = 5.0

Arrays = TypeVar("Arrays", bound=Mapping[str, Any])
_log = logging.getLogger("xrayfeed")


class Client:
    """Holds no socket until `fetch` runs, so it can be forked and pickled."""

    def __init__(
        self,
        job: Job,
        seed: int,
        endpoints: Sequence[str],
        timeout_s: float = DEFAULT_TIMEOUT_S,
        key: Key | None = None,
    ) -> None:
        endpoints = [endpoints] if isinstance(endpoints, str) else endpoints
        if not endpoints:
            raise InputError("endpoints is empty; name a running service, or leave it out")
        if not timeout_s > 0:
            raise InputError(f"the timeout must be above 0 s, got {timeout_s}")
        self.job, self.seed, self.timeout_s, self._key = job, int(seed), timeout_s, key
        self.endpoints = [check_endpoint(endpoint) for endpoint in endpoints]
        self.tally, self._agreement = Tally(), Agreement(tuple_bytes(job.recipe))
        job.check_size()

    def fetch(
        self, ranges: Iterable[tuple[int, int]], allocate: Callable[[int], Arrays]
    ) -> Generator[tuple[int, Arrays], None, None]:
        """Yield the start and the arrays of each (start, count), which must rise.

        `allocate(count)` makes a batch's arrays, as anything that NumPy can view.
        """
        ranges = iter(ranges)
        waiting: deque[Arrays] = deque()
        pending = PendingBatches(self.tally)
        new_link = partial(
            Link, job=self.job, seed=self.seed, pending=pending, agreement=self._agreement
        )
        links = Links(self.endpoints, self._key, pending, new_link)
        # Also runs at exit, while the links' threads can still close their sockets.
        close = weakref.finalize(links, links.close)
        try:
            window = 2
            while True:
                for start, count in islice(ranges, max(window - len(waiting), 0)):
                    check_range(self.job.recipe, self.seed, start, count)
                    waiting.append(allocate(count))
                    views = {name: np.asarray(each) for name, each in waiting[-1].items()}
                    pending.post(int(start), views)
                    affordable = PREFETCH_BYTES // (count * tuple_bytes(self.job.recipe))
                    window = max(2, min(2 + IN_FLIGHT * links.serving(), affordable))
                if not waiting:
                    return
                start = self._wait(pending, links)
                self.tally.listed = links.listed()
                yield start, waiting.popleft()
        finally:
            close()

    def _wait(self, pending: PendingBatches, links: Links) -> int:
        began_s, noticed = time.monotonic(), False
        while (order := pending.collect(wait_s=0.1)) is None:
            where = ", ".join(self.endpoints)
            if links.all_refuse():
                raise WireError(f"no generator at {where} can serve:{links.problems()}")
            waited_s = time.monotonic() - max(began_s, pending.delivered_s)
            if waited_s > self.timeout_s:
                raise StreamTimeoutError(
                    f"no tuple from {where} in {self.timeout_s:g} s; start `xrayfeed serve` "
                    f"there, or raise the timeout:{links.problems()}"
                )
            if waited_s > _NOTICE_AFTER_S and not noticed and not links.serving():
                waiting = f"waiting up to {self.timeout_s:g} s for a generator at {where}"
                _log.warning("%s:%s", waiting, links.problems())
                noticed = True
        return order.start


def devices_of(tuples_by_worker: Mapping[str, int]) -> str:
    return ", ".join(sorted({worker.partition(" on ")[2] for worker in tuples_by_worker}))
