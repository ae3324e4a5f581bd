"""A fixed data set, gone through again and again, as the papers train."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import torch

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array, tuple_bytes
from xrayfeed.trainer.data.feed import Feed, held_out
from xrayfeed.trainer.data.ranks import rank_and_count
from xrayfeed.trainer.data.sources import Tensors

_MAX_BYTES = 2**35


class FixedSet:
    """The stream's next tuples, kept in host memory, and shuffled anew for every epoch."""

    def __init__(self, stream: Feed, tuples: int) -> None:
        most = _MAX_BYTES // tuple_bytes(stream.recipe)
        if not stream.batch_size <= tuples <= most:
            raise InputError(
                f"training.fixed_tuples = {tuples}: should be from one batch, {stream.batch_size}, "
                f"to the {most} that 32 GiB of memory hold"
            )
        self._tuples, self._batch_size = tuples, stream.batch_size
        self._kept: Tensors = {}
        start = stream.state_dict()["next_index"]
        for batch in held_out(stream, start, tuples, "Making the fixed set"):
            for name in ("image", stream.recipe.training.target):
                made = batch[name].cpu()
                if name not in self._kept:
                    self._kept[name] = made.new_empty(tuples, *made.shape[1:])
                self._kept[name][batch["index"].cpu() - start] = made
        self._seed, self._position = stream.seed, 0

    def seek(self, index: int) -> None:
        self._position = index

    def __iter__(self) -> Iterator[Tensors]:
        rows = np.arange(self._tuples)
        return shuffled_batches(self._kept, rows, self._batch_size, self._seed, self._position)


def shuffled_batches(
    kept: Tensors, rows: Array, size: int, seed: int, position: int
) -> Iterator[Tensors]:
    """Whole batches of these rows, without end, after `position` tuples. Ranks take turns."""
    rank, ranks = rank_and_count()
    shuffled_epoch = None
    for number in count(position // size + rank, ranks):
        epoch, place = divmod(number, len(rows) // size)
        if epoch != shuffled_epoch:
            order = torch.from_numpy(np.random.default_rng((seed, epoch)).permutation(rows))
            shuffled_epoch = epoch
        chosen = order[place * size : (place + 1) * size]
        yield {name: tensor[chosen] for name, tensor in kept.items()}
