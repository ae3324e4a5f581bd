"""Memory that a worker writes and a client on the same machine reads, in place of frames.

A block is a file with no name, which the client opens through /proc. So only the same user can
open it, nothing is left behind after a crash, and a small /dev/shm does not limit it.
"""

import mmap
import os
import secrets
import weakref
from collections import OrderedDict

import numpy as np

from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.wire.messages import SLOTS, BlockAddress


def is_enabled() -> bool:
    # Python lacks the call if it was built against an old C library.
    return os.environ.get("XRAYFEED_SHARED_MEMORY") != "0" and hasattr(os, "memfd_create")


class SharedBlock:
    def __init__(self, size_bytes: int) -> None:
        token = secrets.token_hex(16)
        descriptor = os.memfd_create(_name(token))
        weakref.finalize(self, os.close, descriptor).atexit = False
        os.fchmod(descriptor, 0o600)
        os.ftruncate(descriptor, size_bytes)
        self.memory: Array = np.frombuffer(mmap.mmap(descriptor, size_bytes), np.uint8)
        self.address = BlockAddress(pid=os.getpid(), descriptor=descriptor, token=token)


class BlockReader:
    """Keeps the blocks open that a worker has used last."""

    def __init__(self) -> None:
        self._open: OrderedDict[str, Array] = OrderedDict()

    def read(self, address: BlockAddress) -> Array | None:
        """None if this process cannot reach the block, or its worker has ended."""
        if address.token not in self._open:
            try:
                self._open[address.token] = _map(address)
            except (OSError, ValueError):
                return None
        self._open.move_to_end(address.token)
        if len(self._open) > SLOTS:
            self._open.popitem(last=False)
        return self._open[address.token]


def _name(token: str) -> str:
    return f"xrayfeed-{token}"


def _map(address: BlockAddress) -> Array:
    # A peer chooses these numbers, so nothing is opened unless it bears the peer's secret name.
    link = f"/proc/{address.pid}/fd/{address.descriptor}"
    _require_block(link, address.token)
    with open(link, "rb") as file:  # noqa: PTH123
        _require_block(f"/proc/self/fd/{file.fileno()}", address.token)
        return np.frombuffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), np.uint8)


def _require_block(link: str, token: str) -> None:
    if os.readlink(link) != f"/memfd:{_name(token)} (deleted)":  # noqa: PTH115
        raise FileNotFoundError(link)
