"""How far a stream has come, and which batches are this process's among ranks and loaders."""

import fcntl
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils.data import get_worker_info

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import INDEX_END, Array

MAX_LOADER_WORKERS = 64
# Ranks share memory only if one process started them all, as Lightning's ddp_spawn does.
_RANKS_PER_MACHINE = 32
# After its workers' cells, a row holds their greatest value, and the first row its page's origin.
_FURTHEST, _ORIGIN = MAX_LOADER_WORKERS, MAX_LOADER_WORKERS + 1


class Share(NamedTuple):
    rank: int
    ranks: int
    loader: int
    loaders: int
    is_in_loader: bool

    @property
    def turn(self) -> int:
        """Of every round of `turns` batches, this process takes the one with this number."""
        return self.loader * self.ranks + self.rank

    @property
    def turns(self) -> int:
        return self.loaders * self.ranks

    @property
    def page(self) -> int:
        return 1 + self.rank % _RANKS_PER_MACHINE if self.ranks > 1 else 0

    @property
    def pages(self) -> list[int] | slice:
        """Those whose progress counts for this process."""
        return [0, self.page] if self.ranks > 1 else slice(None)


def own_share(rank: int, ranks: int) -> Share:
    info = get_worker_info()
    loader, loaders = (info.id, info.num_workers) if info else (0, 1)
    if loaders > MAX_LOADER_WORKERS:
        raise InputError(f"num_workers may be at most {MAX_LOADER_WORKERS}, got {loaders}")
    return Share(rank, ranks, loader, loaders, info is not None)


class Position:
    """It is in shared memory, since a DataLoader iterates over copies of the stream, and neither a
    second epoch nor a second loader may repeat the first.

    Rounds count from an origin. Each rank has a page, and there each worker of a loader with n
    workers has its own cell in row n, which holds the end of its last round. So a late starter does
    not mistake the progress of those beside it for its own. Page 0 is for all that are no rank.
    """

    def __init__(self, start: int, batch_size: int) -> None:
        shape = 1 + _RANKS_PER_MACHINE, MAX_LOADER_WORKERS, _ORIGIN + 1
        self._cells = torch.full(shape, start, dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]
        self._batch_size = batch_size
        descriptor, self._lock_path = tempfile.mkstemp(prefix="xrayfeed-stream-")
        os.close(descriptor)
        weakref.finalize(self, _remove, self._lock_path, os.getpid())

    def next_start(self, share: Share) -> int:
        """The first index of this process's next batch."""
        with self._locked() as cells:
            return self._next_start(cells, share)

    def claim(self, share: Share, start: int) -> int:
        """Take the batch at `start` if it is still the next. Return where the next was."""
        with self._locked() as cells:
            if (wanted := self._next_start(cells, share)) == start:
                end = min(start + (share.turns - share.turn) * self._batch_size, INDEX_END - 1)
                row = cells[share.page, share.loaders - 1]
                row[share.loader], row[_FURTHEST] = end, max(row[_FURTHEST], end)
            return wanted

    def saved(self, share: Share) -> int:
        """Where `reset` goes on with no batch twice. A loader's worker speaks for itself alone."""
        with self._locked() as cells:
            if share.is_in_loader:
                return max(self._next_start(cells, share) - share.turn * self._batch_size, 0)
            return int(cells[share.pages, :, _FURTHEST].max())

    def reset(self, start: int, share: Share) -> None:
        with self._locked() as cells:
            if not share.is_in_loader:
                cells[share.pages] = start
                return
            # The workers beside this one may have been reset already, and have gone on.
            row = cells[share.page, share.loaders - 1].copy()
            row[share.loader] = start
            row[_FURTHEST] = row[: share.loaders].max()
            cells[share.pages] = 0
            cells[share.page, share.loaders - 1] = row
            cells[share.page, 0, _ORIGIN] = start

    def _next_start(self, cells: Array, share: Share) -> int:
        reached = cells[:, :, _FURTHEST].copy()
        reached[share.page, share.loaders - 1] = cells[share.page, share.loaders - 1, share.loader]
        least = int(reached[share.pages].max())
        first = int(cells[share.page, 0, _ORIGIN]) + share.turn * self._batch_size
        return least + (first - least) % (share.turns * self._batch_size)

    @contextmanager
    def _locked(self) -> Iterator[Array]:
        # The system lifts a file's lock if a loader's worker is killed while it holds it.
        descriptor = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield self._cells.numpy()
        finally:
            # Closing alone would leave it locked, if another thread has forked meanwhile.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        Path(path).unlink(missing_ok=True)
