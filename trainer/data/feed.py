"""What training needs of its data. A `TupleStream` is one, and so is a `RealSet`."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import torch

from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.support.progress import tracked
from xrayfeed.trainer.data.sources import Tensors


class Feed(Protocol):
    job: Job
    recipe: Recipe
    seed: int
    batch_size: int
    device: torch.device

    @property
    def tuples_by_worker(self) -> dict[str, int]: ...

    def __iter__(self) -> Iterator[Tensors]: ...

    def seek(self, index: int) -> None:
        """Go on as if this many tuples had been read."""

    def take(self, start: int, count: int) -> Iterator[Tensors]: ...

    def state_dict(self) -> dict[str, Any]: ...


def held_out(feed: Feed, start: int, tuples: int, doing: str) -> Iterable[Tensors]:
    """The batches of these indices, with their progress shown."""
    return tracked(feed.take(start, tuples), math.ceil(tuples / feed.batch_size), doing)
