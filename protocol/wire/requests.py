"""Requests for tuples on one connection, and the replies, in frames or in shared memory."""

from itertools import cycle, repeat
from typing import NamedTuple

from xrayfeed.protocol.errors import WireError
from xrayfeed.protocol.layout import Array, Batch, empty_batch
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.wire import codec, shared_memory
from xrayfeed.protocol.wire.connection import Connection, LostError
from xrayfeed.protocol.wire.messages import Make, Readiness, Tuples, Welcome

# With three requests out, a worker draws one and renders one while the third travels.
IN_FLIGHT = 3


class Reply(NamedTuple):
    """Its block may be written again once IN_FLIGHT later requests have been sent."""

    recipe: Recipe
    header: Tuples
    frames: list[memoryview]
    block: Array | None

    def copies(self, start: int, into: Batch) -> list[tuple[Array, Array]]:
        """Targets and their sources. It raises unless the reply holds what `into` is for."""
        return codec.match_tuples(self.header, self.frames, self.block, start, into)

    def batch(self, start: int, count: int) -> Batch:
        batch = empty_batch(self.recipe, count)
        for target, source in self.copies(start, batch):
            target[:] = source
        return batch


class Requests:
    def __init__(self, connection: Connection, job: Job, seed: int, welcome: Welcome) -> None:
        self._connection, self._job, self._seed = connection, job, seed
        self._blocks = shared_memory.BlockReader()
        offered = welcome.block if shared_memory.is_enabled() else None
        is_shared = offered is not None and self._blocks.read(offered) is not None
        self._slots = cycle(range(IN_FLIGHT)) if is_shared else repeat(None)
        self.transport = "in shared memory" if is_shared else "in frames"

    def send(self, start: int, count: int) -> None:
        recipe, slot = self._job.recipe_json, next(self._slots)
        request = Make(recipe=recipe, seed=self._seed, start=start, count=count, slot=slot)
        self._connection.send([codec.encode(request)])

    def receive(self) -> Reply:
        header, frames = self._connection.receive()
        if isinstance(header, Readiness):
            raise LostError("it has dropped the recipe from its cache")
        if not isinstance(header, Tuples):
            raise WireError(f"it answered make with {header.type}")
        block = self._blocks.read(header.block) if header.block else None
        if header.block and block is None:
            raise LostError("its shared memory is gone")
        return Reply(self._job.recipe, header, frames, block)

    def fetch(self, start: int, count: int) -> Batch:
        self.send(start, count)
        return self.receive().batch(start, count)
