"""The batches that a client is waiting for, shared between its reader and its links.

Several links may work on one piece, but only the first to finish writes it. So each tuple arrives
exactly once, whichever worker dies, freezes or answers late.
"""

import heapq
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from xrayfeed.protocol.layout import Array, Batch, rows_of

# A piece is overdue after this long, and four times what another link would need for it.
_GRACE_S, _GRACE_FACTOR = 0.75, 4


@dataclass
class Order:
    """One batch. Links fill its arrays in place."""

    start: int
    arrays: Batch
    missing: int


@dataclass(order=True)
class Piece:
    """A range of an order's indices, which one worker makes."""

    start: int
    count: int = field(compare=False)
    order: Order = field(compare=False)
    holders: set[object] = field(default_factory=set, compare=False)
    asked_s: float = field(default=0, compare=False)

    def arrays(self) -> Batch:
        first = self.start - self.order.start
        return rows_of(self.order.arrays, slice(first, first + self.count))


@dataclass
class Tally:
    """What has arrived, how long the workers say that it took, and how many the pools list."""

    listed: int = 0
    tuples_by_worker: Counter[str] = field(default_factory=Counter)
    sample_s: float = 0
    render_s: float = 0


class PendingBatches:
    def __init__(self, tally: Tally) -> None:
        self.closed = threading.Event()
        self.delivered_s = time.monotonic()
        self._tally = tally
        self._orders: deque[Order] = deque()
        self._unclaimed: list[Piece] = []
        self._claimed: dict[int, Piece] = {}
        self._error: Exception | None = None
        lock = threading.Lock()
        self._work, self._result = threading.Condition(lock), threading.Condition(lock)

    def post(self, start: int, arrays: Batch) -> None:
        order = Order(start, arrays, len(arrays["image"]))
        self._orders.append(order)
        with self._work:
            heapq.heappush(self._unclaimed, Piece(start, order.missing, order))
            self._work.notify_all()

    def claim(self, holder: object, most: int, tuple_s: float, wait_s: float) -> Piece | None:
        """What is overdue at a pace of `tuple_s`, or up to `most` of the lowest free indices."""
        with self._work:
            if not (piece := self._overdue(holder, tuple_s)):
                if not self._work.wait_for(lambda: self._unclaimed, wait_s):
                    return None
                piece = heapq.heappop(self._unclaimed)
                if piece.count > most:
                    rest = Piece(piece.start + most, piece.count - most, piece.order)
                    heapq.heappush(self._unclaimed, rest)
                    piece.count = most
                self._claimed[piece.start] = piece
            piece.holders.add(holder)
            piece.asked_s = time.monotonic()
            return piece

    def give_back(self, holder: object, piece: Piece) -> None:
        with self._work:
            piece.holders.remove(holder)
            if not piece.holders and piece.start in self._claimed:
                del self._claimed[piece.start]
                heapq.heappush(self._unclaimed, piece)
                self._work.notify_all()

    def deliver(
        self,
        piece: Piece,
        copies: Iterable[tuple[Array, Array]],
        worker: str,
        stage_s: tuple[float, float],
    ) -> bool:
        """Copy each source to its target, unless another link has been quicker."""
        with self._result:
            if not self._claimed.pop(piece.start, None):
                return False
        for target, source in copies:
            target[:] = source
        with self._result:
            piece.order.missing -= piece.count
            self._tally.tuples_by_worker[worker] += piece.count
            self._tally.sample_s += stage_s[0]
            self._tally.render_s += stage_s[1]
            self.delivered_s = time.monotonic()
            self._result.notify()
        return True

    def fail(self, error: Exception) -> None:
        with self._result:
            self._error = self._error or error
            self._result.notify()

    def collect(self, wait_s: float) -> Order | None:
        """The oldest order, once it is whole."""
        with self._result:
            self._result.wait_for(lambda: self._error or not self._orders[0].missing, wait_s)
            if not self._orders[0].missing:
                return self._orders.popleft()
            if self._error:
                raise self._error
            return None

    def clear(self) -> None:
        """Let go of the arrays here. PyTorch aborts if a daemon thread frees one as Python ends."""
        self._orders.clear()
        self._unclaimed.clear()
        self._claimed.clear()
        self._error = None

    def _overdue(self, holder: object, tuple_s: float) -> Piece | None:
        since_s = time.monotonic() - _GRACE_S
        late = (
            piece
            for piece in self._claimed.values()
            if piece.asked_s < since_s - _GRACE_FACTOR * tuple_s * piece.count
            and holder not in piece.holders
        )
        return min(late, default=None)
