"""Real labelled images, which training takes in place of a stream."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array, Batch
from xrayfeed.protocol.recipes.job import Job, sha256
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.splits import split_of
from xrayfeed.trainer.data.fixed import shuffled_batches
from xrayfeed.trainer.data.sources import Tensors

_HELD_BACK = 10
_FEWEST_OBJECTS, _FEWEST_OF_A_CLASS = 5, 3
TOO_FEW = f"a score needs {_FEWEST_OBJECTS} objects, and {_FEWEST_OF_A_CLASS} of each class"


def in_batches(batch: Batch, numbers: Array, size: int, device: torch.device) -> Iterator[Tensors]:
    for first in range(0, len(numbers), size):
        chosen = numbers[first : first + size]
        arrays = {"index": chosen} | {name: array[chosen] for name, array in batch.items()}
        yield {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


def image_hashes(images: Array) -> Array:
    return np.array([sha256(image.tobytes())[:16] for image in images])


def unseen_rows(hashes: Array, groups: Array, seen: Collection[str]) -> Array:
    """Those of objects of which no image is among the `seen`."""
    return np.flatnonzero(~np.isin(groups, groups[np.isin(hashes, list(seen))]))


class RealSet:
    """Three sets, apart by the objects that `groups` number, and the same for every seed.

    With too few objects, or if it is not to be `tested`, there is no test set, and single images
    validate. Objects that a network to start from has `seen` are never tested on.
    """

    def __init__(
        self,
        job: Job,
        batch: Batch,
        groups: Array,
        seed: int,
        device: torch.device,
        seen: Collection[str] = (),
        tested: bool = True,
    ) -> None:
        self.job, self.recipe, self.seed, self.device = job, job.recipe, seed, device
        self.tuples_by_worker: dict[str, int] = {}
        if len(groups) < 3:
            raise InputError(f"training needs at least 3 real images, and there are {len(groups)}")
        self._batch, hashes = batch, image_hashes(batch["image"])
        strata, groups = _strata(job.recipe, batch), _joined(groups, hashes)
        is_classes = job.recipe.training.target == "label"
        # Sorted by their hashes, objects are in a random order that no seed changes.
        order = np.argsort(hashes, kind="stable")
        sets = (
            _dealt(groups, strata, order)
            if tested and len(set(groups)) >= _FEWEST_OBJECTS
            else None
        )
        if sets is None or not _can_score(sets, strata, is_classes):
            sets = _dealt(np.arange(len(groups)), strata, order)
            sets[sets == 2] = 0
            sets[order[0]] |= not sets.any()
        self._kept, self._validated, tests = (order[sets[order] == number] for number in range(3))
        self._tested = tests[np.isin(tests, unseen_rows(hashes, groups, seen))]
        if is_classes and set(strata[self._tested]) != set(strata):
            self._tested = self._tested[:0]
        self.batch_size = min(self.recipe.training.batch_size, len(self._kept))
        self.seen = sorted({*seen, *hashes[sets < 2].tolist()})
        self._position, self._hash = 0, sha256("".join(hashes).encode())

    @property
    def has_test_set(self) -> bool:
        return bool(len(self._tested))

    def seek(self, index: int) -> None:
        self._position = index

    def __iter__(self) -> Iterator[Tensors]:
        tensors = {name: torch.from_numpy(array) for name, array in self._batch.items()}
        return shuffled_batches(tensors, self._kept, self.batch_size, self.seed, self._position)

    def take(self, start: int, count: int) -> Iterator[Tensors]:
        """The images of the split that a stream has at `start`."""
        rows = {"train": self._kept, "validation": self._validated, "test": self._tested}
        return in_batches(self._batch, rows[split_of(start)][:count], self.batch_size, self.device)

    def state_dict(self) -> dict[str, Any]:
        return {"next_index": 0, "real_images": self._hash}


def _strata(recipe: Recipe, batch: Batch) -> Array:
    """Each image's class, or whether it shows a defect."""
    targets = batch[recipe.training.target]
    if not (isinstance(recipe, RadiographRecipe) and recipe.training.target == "label"):
        if not (has_defect := targets.reshape(len(targets), -1).any(axis=1)).any():
            raise InputError("no real image has a defect, so there is nothing to learn; add some")
        return np.asarray(has_defect, int)
    if missing := [name for n, name in enumerate(recipe.class_names) if n not in targets]:
        raise InputError(
            f"no real image has the class {missing[0]}; add some, or take it out of the recipe"
        )
    return targets


def _joined(groups: Array, hashes: Array) -> Array:
    """Objects that share an image are one."""
    objects, images = (np.unique(each, return_inverse=True)[1] for each in (groups, hashes))
    shape = (2 * len(groups),) * 2
    links = sparse.coo_array((np.ones(len(groups)), (objects, len(groups) + images)), shape)
    return np.asarray(sparse.csgraph.connected_components(links, directed=False)[1][objects])


def _dealt(groups: Array, strata: Array, order: Array) -> Array:
    """0, 1 or 2 for each image: to train, validate or test on. Each stratum is dealt on its own."""
    firsts = order[np.sort(np.unique(groups[order], return_index=True)[1])]
    # An object whose images differ counts as its greatest class, or as having a defect.
    own, sets = np.zeros((2, groups.max() + 1), int)
    np.maximum.at(own, groups, strata)
    for stratum in np.unique(strata):
        objects = groups[firsts][own[groups[firsts]] == stratum]
        if len(objects) >= _FEWEST_OF_A_CLASS:
            held = max(round(len(objects) / _HELD_BACK), 1)
            sets[objects[:held]], sets[objects[held : 2 * held]] = 1, 2
    return np.asarray(sets[groups])


def _can_score(sets: Array, strata: Array, is_classes: bool) -> bool:
    needed = set(strata) if is_classes else {1}
    return all(needed <= set(strata[sets == number]) for number in range(3))
