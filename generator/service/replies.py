"""The memory into which a worker renders one client's tuples."""

from functools import partial

from xrayfeed.generator.compute.devices import gpu_index
from xrayfeed.protocol.buffers import Blocks, PrivateBlock
from xrayfeed.protocol.layout import Batch, Field, packed_offsets
from xrayfeed.protocol.wire.messages import BlockAddress
from xrayfeed.protocol.wire.shared_memory import SharedBlock

# Sizes are rounded up to a multiple of this, so that a block fits later requests too.
_STEP_BYTES = 2**20


class ReplyMemory:
    """No block goes to another client: the first may still be reading it, and can always do so."""

    def __init__(self, device: str) -> None:
        self._private = Blocks(partial(_allocate, PrivateBlock, device))
        self._shared = Blocks(partial(_allocate, SharedBlock, device))
        self._slots: dict[int, Batch] = {}

    def batch(
        self, fields: dict[str, Field], count: int, slot: int | None
    ) -> tuple[Batch, BlockAddress | None]:
        """With a slot it is shared, and stays as it is until that slot is asked for again."""
        *offsets, size = packed_offsets(count * each.nbytes for each in fields.values())
        if slot is not None:
            self._slots.pop(slot, None)
        block, memory = (self._private if slot is None else self._shared).borrow(size)
        batch = {
            name: memory[at : at + count * each.nbytes].view(each.dtype).reshape(count, *each.shape)
            for at, (name, each) in zip(offsets, fields.items(), strict=True)
        }
        if slot is not None:
            self._slots[slot] = batch
        return batch, block.address if isinstance(block, SharedBlock) else None


def _allocate(
    kind: type[PrivateBlock | SharedBlock], device: str, size_bytes: int
) -> PrivateBlock | SharedBlock:
    block = kind(-(-size_bytes // _STEP_BYTES) * _STEP_BYTES)
    if device != "cpu":
        from xrayfeed.generator.compute.cuda import pin

        pin(gpu_index(device), block.memory)
    return block
