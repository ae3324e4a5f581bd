"""Keeps workers that run different code from mixing different tuples into one stream."""

from collections.abc import Callable

import numpy as np

from xrayfeed.protocol.comparison import difference
from xrayfeed.protocol.errors import MixedCodeError
from xrayfeed.protocol.layout import Batch, rows_of

_MOST_TUPLES, _MOST_BYTES = 24, 2**24


class Agreement:
    """Keeps a stream's first tuples. A worker with other code must make the same ones to join.

    It has no lock, so that it can be forked and pickled. Each change is one step for Python.
    """

    def __init__(self, tuple_bytes: int) -> None:
        self._wanted = max(min(_MOST_TUPLES, _MOST_BYTES // tuple_bytes), 1)
        self._examples: list[tuple[int, Batch]] = []
        # The code and the address of each worker that offered tuples before any was accepted.
        self._offers: list[tuple[str, str]] = []
        self._examined: set[str] = set()

    @property
    def missing(self) -> int:
        """How many more tuples it would like to keep."""
        return max(self._wanted - sum(len(batch["image"]) for _, batch in self._examples), 0)

    def accepts(self, code: str, address: str) -> bool:
        """The code that offers tuples first is the stream's own."""
        if not self._offers:
            self._offers.append((code, address))
        return code == self._offers[0][0] or code in self._examined

    def keep(self, start: int, batch: Batch) -> None:
        if missing := self.missing:
            kept = {name: each.copy() for name, each in rows_of(batch, slice(missing)).items()}
            self._examples.append((start, kept))

    def examine(self, code: str, address: str, make: Callable[[int, int], Batch]) -> None:
        """Accept that code, or raise. `make(start, count)` asks its worker for tuples."""
        if not (examples := list(self._examples)):
            return
        made = _joined([make(start, len(batch["image"])) for start, batch in examples])
        if found := difference(made, _joined([batch for _, batch in examples])):
            raise MixedCodeError(
                f"the generators at {self._offers[0][1]} and {address} run different code, and "
                f"make different tuples ({found}); install the same xrayfeed on both, or use only "
                "one of them"
            )
        self._examined.add(code)


def _joined(batches: list[Batch]) -> Batch:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
