"""Memory for batches, which is used again once nothing refers to it.

The system hands out new memory one page at a time, which costs more than copying an image into it.
"""

import mmap
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

import numpy as np

from xrayfeed.protocol.layout import Array, Batch, layout
from xrayfeed.protocol.recipes.recipe import Recipe

_MOST_IDLE_BLOCKS = 4
# The C library reuses smaller ones itself.
_LEAST_REUSED_BYTES = 2**17


class HasMemory(Protocol):
    memory: Array


Block = TypeVar("Block", bound=HasMemory)


class PrivateBlock:
    def __init__(self, size_bytes: int) -> None:
        # Whole pages, which a GPU can pin without touching anything else.
        self.memory: Array = np.frombuffer(mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE), np.uint8)


class Blocks(Generic[Block]):
    """Any thread may borrow from it."""

    def __init__(self, allocate: Callable[[int], Block]) -> None:
        self._allocate = allocate
        self._idle: deque[Block] = deque(maxlen=_MOST_IDLE_BLOCKS)

    def borrow(self, size_bytes: int) -> tuple[Block, Array]:
        """A block, and that many of its bytes. It is lent until they and their views are gone."""
        block = self._idle_block(size_bytes) or self._allocate(size_bytes)
        # Through a memoryview, so that views refer to this array and not straight to the block.
        lent = np.frombuffer(block.memory.data, np.uint8, size_bytes)
        weakref.finalize(lent, self._idle.append, block).atexit = False
        return block, lent

    def _idle_block(self, size_bytes: int) -> Block | None:
        with suppress(IndexError):
            while len((block := self._idle.pop()).memory) < size_bytes:
                pass
            return block
        return None


def batch_allocator(recipe: Recipe) -> Callable[[int], Batch]:
    """Like `empty_batch`. Each array has its own memory, so a label that is kept holds no image."""
    blocks = {name: (field, Blocks(PrivateBlock)) for name, field in layout(recipe).items()}

    def allocate(count: int) -> Batch:
        batch = {}
        for name, (field, own) in blocks.items():
            size = count * field.nbytes
            memory = own.borrow(size)[1] if size >= _LEAST_REUSED_BYTES else np.empty(size, "u1")
            batch[name] = memory.view(field.dtype).reshape(count, *field.shape)
        return batch

    return allocate
