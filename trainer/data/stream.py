"""An endless PyTorch dataset of fresh tuples."""

import operator
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Self

import torch
from torch.utils.data import IterableDataset

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import INDEX_END, check_range
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.loading import RecipeLike
from xrayfeed.protocol.splits import Split, index_in, split_of
from xrayfeed.protocol.wire.client import DEFAULT_TIMEOUT_S
from xrayfeed.protocol.wire.keys import KeyPath
from xrayfeed.trainer.data.position import Position, Share, own_share
from xrayfeed.trainer.data.ranks import in_group, rank_and_count
from xrayfeed.trainer.data.sources import Batches, Local, Ranges, Remote, Tensors, landing_device

_STATE_VERSION = 1
# So many batches that another loader took are waited for, before requests start anew.
_MOST_DROPPED = 3


class TupleStream(IterableDataset[Tensors]):
    """Yields batches of tuples in the order of their indices, and never the same tuple twice.

    Args:
        recipe: a preset's name, a TOML file, a dict or a `Recipe`.
        batch_size: tuples per batch.
        seed: with the recipe and an index, it fixes a tuple.
        split: train, validation or test. No two share a tuple or an object.
        start: the first tuple, counted within the split.
        device: where batches land.
        workers: the size of a pool of its own, 2 by default. With 0, this process generates.
        endpoints: addresses of running services, to use in place of a pool of its own.
        timeout_s: how long to wait for any tuple before raising `TimeoutError`.
        key: the trainer's key file, for services that need one; by default XRAYFEED_KEY.
    """

    def __init__(
        self,
        recipe: RecipeLike,
        batch_size: int = 32,
        seed: int = 0,
        *,
        split: Split = "train",
        start: int = 0,
        device: torch.device | str = "cpu",
        workers: int | None = None,
        endpoints: Sequence[str] | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        key: KeyPath | None = None,
    ) -> None:
        if workers is not None and endpoints is not None:
            raise InputError("give workers, for a pool of its own, or endpoints, but not both")
        if key and endpoints is None:
            raise InputError("a key is for a running service; name its endpoint too")
        self.job = Job.load(recipe)
        self.recipe = self.job.recipe
        self.split, start = split, index_in(split, start)
        check_range(self.recipe, seed, start, batch_size)
        self.batch_size, self.seed = int(batch_size), int(seed)
        self.device = landing_device(device)
        self._position = Position(int(start), self.batch_size)
        self._open: weakref.WeakSet[Batches] = weakref.WeakSet()
        self._closed = False
        self._rank: tuple[int, int] | None = None
        self.source = (
            Local(self.job, seed, self.device)
            if workers == 0
            else Remote(self.job, seed, self.device, workers, endpoints, timeout_s, key)
        )

    def __iter__(self) -> Iterator[Tensors]:
        """Go on from where the stream stands. Ranks and DataLoader workers take turns."""
        share, position, size = self._share(), self._position, self.batch_size
        stride = share.turns * size
        while starts := range(position.next_start(share), INDEX_END - size, stride):
            with closing(self._deliver((start, size) for start in starts)) as batches:
                for start, batch in batches:
                    # Another iterator, or a loaded state, may have moved the stream.
                    if (wanted := position.claim(share, start)) == start:
                        yield batch
                    elif wanted not in range(start, start + _MOST_DROPPED * stride, stride):
                        break

    def seek(self, index: int) -> None:
        """Go on from this index."""
        check_range(self.recipe, self.seed, index := index_in(self.split, index), 1)
        self._position.reset(int(index), self._share())

    def take(self, start: int, count: int) -> Generator[Tensors, None, None]:
        """The batches of just these indices. It does not move the stream."""
        start = index_in(self.split, start)
        size, end = self.batch_size, start + operator.index(count)
        ranges = ((first, min(size, end - first)) for first in range(start, end, size))
        with closing(self._deliver(ranges)) as batches:
            for _, batch in batches:
                yield batch

    @property
    def tuples_by_worker(self) -> dict[str, int]:
        """Who made what this process has received, and on which device."""
        return dict(self.source.tuples_by_worker)

    def state_dict(self) -> dict[str, Any]:
        return {
            "version": _STATE_VERSION,
            "recipe": self.job.fingerprint,
            "seed": self.seed,
            "next_index": self._position.saved(self._share()),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from where the saved stream stood."""
        own = self.state_dict()
        for key in ("version", "recipe", "seed"):
            if state.get(key) != own[key]:
                raise InputError(
                    f"the saved stream has another {key} ({state.get(key)!s:.20}, not "
                    f"{own[key]!s:.20}); use the same, or pass start={state.get('next_index', 0)}"
                )
        if (split := split_of(state["next_index"])) not in (
            self.split,
            split_of(own["next_index"]),
        ):
            raise InputError(f'the saved stream is of the {split} split; pass split="{split}"')
        self.seek(state["next_index"])

    def close(self) -> None:
        """Close the sockets, and stop the pool if it is the stream's own."""
        self._closed = True
        for batches in list(self._open):
            batches.close()
        self.source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        # A DataLoader's spawned worker is in no process group, and must still know its rank.
        rank = rank_and_count() if in_group() else self._rank
        return self.__dict__ | {"_open": None, "_rank": rank}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_open": weakref.WeakSet()}

    def _share(self) -> Share:
        return own_share(*(self._rank if self._rank and not in_group() else rank_and_count()))

    def _refuse_closed(self) -> None:
        if self._closed:
            raise InputError("the stream is closed; make a new one")

    def _deliver(self, ranges: Ranges) -> Batches:
        self._refuse_closed()
        with closing(self.source.batches(ranges)) as batches:
            self._open.add(batches)
            for start, batch in batches:
                batch = {name: t.to(self.device, non_blocking=True) for name, t in batch.items()}
                index = torch.arange(len(batch["image"]), device=self.device) + start
                yield start, {"index": index, **batch}
                self._refuse_closed()
