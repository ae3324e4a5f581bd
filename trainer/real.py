"""Real labelled images, which training takes in place of a stream."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.job import Job, sha256
from xrayfeed.protocol.layout import Array, Batch
from xrayfeed.trainer.fixed import shuffled_batches
from xrayfeed.trainer.sources import Tensors

_HELD_BACK = 10
_HASHED_EVERY = 101


def in_batches(batch: Batch, numbers: Array, size: int, device: torch.device) -> Iterator[Tensors]:
    for first in range(0, len(numbers), size):
        chosen = numbers[first : first + size]
        arrays = {"index": chosen} | {name: array[chosen] for name, array in batch.items()}
        yield {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


class RealSet:
    """A tenth is held back for validation: of the `groups`, or of the images if those are few."""

    def __init__(self, job: Job, batch: Batch, groups: Array, seed: int, device: torch.device):
        self.job, self.recipe, self.seed, self.device = job, job.recipe, seed, device
        self.tuples_by_worker: dict[str, int] = {}
        units = groups if groups[-1] + 1 >= _HELD_BACK else np.arange(len(groups))
        rng = np.random.default_rng(seed)
        held = np.isin(units, rng.permutation(units[-1] + 1)[::_HELD_BACK])
        self._batch, self._held, self._kept = batch, *map(np.flatnonzero, (held, ~held))
        self._held = rng.permutation(self._held)
        if len(self._kept) < 2:
            raise InputError(f"training needs at least 3 real images, and there are {len(groups)}")
        self.batch_size = min(self.recipe.training.batch_size, len(self._kept))
        self._position = 0
        # Enough to tell one folder from another, and quick for a large one.
        sample = batch["image"].reshape(len(groups), -1)[:, ::_HASHED_EVERY]
        self._hash = sha256(sample.tobytes())

    def seek(self, index: int) -> None:
        self._position = index

    def __iter__(self) -> Iterator[Tensors]:
        tensors = {name: torch.from_numpy(array) for name, array in self._batch.items()}
        return shuffled_batches(tensors, self._kept, self.batch_size, self.seed, self._position)

    def take(self, start: int, count: int) -> Iterator[Tensors]:
        """The images that are held back, which serve both validation and the final score."""
        return in_batches(self._batch, self._held[:count], self.batch_size, self.device)

    def state_dict(self) -> dict[str, Any]:
        return {"next_index": 0, "real_images": self._hash}
