"""The batches that a client is waiting for, shared between its reader and its links."""

import heapq
import threading
from collections import deque
from dataclasses import dataclass, field

from xrayfeed.protocol.layout import Batch


@dataclass
class Order:
    """One batch. Links fill its arrays in place."""

    start: int
    arrays: Batch
    missing: int


@dataclass(order=True, frozen=True)
class Piece:
    """A range of an order's indices, which one worker makes."""

    start: int
    count: int
    order: Order = field(compare=False)

    def arrays(self) -> Batch:
        first = self.start - self.order.start
        return {name: each[first : first + self.count] for name, each in self.order.arrays.items()}


class Board:
    def __init__(self) -> None:
        self.closed = threading.Event()
        self.delivered = 0
        self._orders: deque[Order] = deque()
        self._unclaimed: list[Piece] = []
        self._error: Exception | None = None
        lock = threading.Lock()
        self._work, self._result = threading.Condition(lock), threading.Condition(lock)

    def __len__(self) -> int:
        return len(self._orders)

    def post(self, start: int, arrays: Batch) -> None:
        order = Order(start, arrays, len(arrays["image"]))
        self._orders.append(order)
        self.give_back(Piece(start, order.missing, order))

    def give_back(self, piece: Piece) -> None:
        with self._work:
            heapq.heappush(self._unclaimed, piece)
            self._work.notify_all()

    def claim(self, most: int, wait_s: float) -> Piece | None:
        """Up to `most` of the lowest indices that no link is working on."""
        with self._work:
            if not self._work.wait_for(lambda: self._unclaimed, wait_s):
                return None
            piece = heapq.heappop(self._unclaimed)
            if piece.count > most:
                rest = Piece(piece.start + most, piece.count - most, piece.order)
                heapq.heappush(self._unclaimed, rest)
            return Piece(piece.start, min(piece.count, most), piece.order)

    def complete(self, piece: Piece) -> None:
        with self._result:
            piece.order.missing -= piece.count
            self.delivered += piece.count
            self._result.notify()

    def fail(self, error: Exception) -> None:
        with self._result:
            self._error = self._error or error
            self._result.notify()

    def collect(self, wait_s: float) -> Order | None:
        """The oldest order, once it is whole."""
        with self._result:
            self._result.wait_for(lambda: self._error or not self._orders[0].missing, wait_s)
            if self._error:
                raise self._error
            return None if self._orders[0].missing else self._orders.popleft()
