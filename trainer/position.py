"""How far a stream has come, and which batches are this process's among ranks and loaders."""

import os
from typing import NamedTuple

import torch
import torch.distributed
from torch.utils.data import get_worker_info

from xrayfeed.protocol.errors import InputError

MAX_LOADER_WORKERS = 64


class Share(NamedTuple):
    """Of every round of `turns` batches, this process takes the one numbered `turn`."""

    turn: int
    turns: int
    loaders: int
    loader: int


def own_share() -> Share:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        # A spawned DataLoader worker has no process group, but it has torchrun's variables.
        rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    info = get_worker_info()
    loader, loaders = (info.id, info.num_workers) if info else (0, 1)
    if loaders > MAX_LOADER_WORKERS:
        raise InputError(f"num_workers may be at most {MAX_LOADER_WORKERS}, got {loaders}")
    return Share(loader * ranks + rank, loaders * ranks, loaders, loader)


class Position:
    """The first index of the next round. It is in shared memory, since a DataLoader iterates over
    copies of the stream, and a second epoch must not repeat the first.

    Each worker of a loader with n workers has its own cell in row n, so a late starter does not
    mistake its siblings' progress for its own.
    """

    def __init__(self, start: int) -> None:
        shape = MAX_LOADER_WORKERS + 1, MAX_LOADER_WORKERS
        self._cells = torch.full(shape, start, dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]

    def reset(self, start: int) -> None:
        self._cells.fill_(start)

    def furthest(self) -> int:
        return int(self._cells.numpy().max())

    def read(self, share: Share) -> int:
        cells = self._cells.numpy()
        others = max(cells[: share.loaders].max(), cells[share.loaders + 1 :].max(initial=0))
        return int(max(others, cells[share.loaders, share.loader]))

    def write(self, share: Share, index: int) -> None:
        self._cells.numpy()[share.loaders, share.loader] = index
