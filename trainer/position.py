"""How far a stream has come, and which batches are this process's among ranks and loaders."""

from typing import NamedTuple

import torch
from torch.utils.data import get_worker_info

from xrayfeed.protocol.errors import InputError

MAX_LOADER_WORKERS = 64
# Ranks share memory only if one process started them all, as Lightning's ddp_spawn does.
_RANKS_PER_MACHINE = 32


class Share(NamedTuple):
    rank: int
    ranks: int
    loader: int
    loaders: int

    @property
    def turn(self) -> int:
        """Of every round of `turns` batches, this process takes the one with this number."""
        return self.loader * self.ranks + self.rank

    @property
    def turns(self) -> int:
        return self.loaders * self.ranks

    @property
    def cell(self) -> tuple[int, int, int]:
        page = 1 + self.rank % _RANKS_PER_MACHINE if self.ranks > 1 else 0
        return page, self.loaders - 1, self.loader


def own_share(rank: int, ranks: int) -> Share:
    info = get_worker_info()
    loader, loaders = (info.id, info.num_workers) if info else (0, 1)
    if loaders > MAX_LOADER_WORKERS:
        raise InputError(f"num_workers may be at most {MAX_LOADER_WORKERS}, got {loaders}")
    return Share(rank, ranks, loader, loaders)


class Position:
    """The first index of the next round. It is in shared memory, since a DataLoader iterates over
    copies of the stream, and a second epoch must not repeat the first.

    Each rank has a page, and there each worker of a loader with n workers has its own cell in row
    n. So a late starter does not mistake the progress of those beside it for its own. Page 0 is
    for a process that is no rank.
    """

    def __init__(self, start: int) -> None:
        shape = 1 + _RANKS_PER_MACHINE, MAX_LOADER_WORKERS, MAX_LOADER_WORKERS
        self._cells = torch.full(shape, start, dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]

    def reset(self, start: int, share: Share) -> None:
        self._cells.numpy()[self._pages(share)] = start

    def furthest(self, share: Share) -> int:
        return int(self._cells.numpy()[self._pages(share)].max())

    def first(self, share: Share) -> int:
        """Where this process goes on."""
        page, row, _ = share.cell
        reached = self._cells.numpy().max(axis=2)
        reached[page, row] = self.read(share)
        return int(reached[self._pages(share)].max())

    def read(self, share: Share) -> int:
        return int(self._cells.numpy()[share.cell])

    def write(self, share: Share, index: int) -> None:
        self._cells.numpy()[share.cell] = index

    @staticmethod
    def _pages(share: Share) -> list[int] | slice:
        return [0, share.cell[0]] if share.ranks > 1 else slice(None)
