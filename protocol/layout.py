"""Which arrays a batch holds, and which indices exist."""

import math
import operator
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe

Array = NDArray[Any]
Batch = dict[str, Array]

# Indices are int64.
INDEX_END = 2**63

MAX_BATCH_TUPLES = 2**15
MAX_BATCH_BYTES = 2**32
ALIGNMENT_BYTES = 256

# These have a row for each defect. `kinds` comes with any of them, and is -1 in unused rows.
PER_DEFECT = ("instances", "boxes", "visibility", "size_mm", "kinds")
_ALWAYS = ("image", "pixel_mm", "cut_off", "starved_fraction", "clipped_fraction")


class Field(NamedTuple):
    """One tuple's share of an array."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def all_fields(recipe: Recipe) -> dict[str, Field]:
    """Everything that can be rendered. A batch also holds `index`, which needs no rendering."""
    size = recipe.image_size
    common = {
        "image": Field((recipe.channels, *size), "float32"),
        "clean": Field((recipe.channels, *size), "float32"),
        "pose": Field((len(recipe.pose_names),), "float32"),
        "starved_fraction": Field((), "float32"),
        "clipped_fraction": Field((), "float32"),
    }
    if isinstance(recipe, TomogramRecipe):
        return common | {
            "fractions": Field((len(recipe.fraction_names), *size), "float32"),
            "pixel_mm": Field((), "float32"),
        }
    defects = max(recipe.most_defects, 1)
    return common | {
        "instances": Field((defects, *size), "uint8"),
        "boxes": Field((defects, 4), "float32"),
        "visibility": Field((defects,), "float32"),
        "size_mm": Field((defects,), "float32"),
        "kinds": Field((defects,), "int64"),
        "mask": Field((1, *size), "uint8"),
        "thickness_mm": Field((1, *size), "float32"),
        "label": Field((), "int64"),
        "defect_fraction": Field((), "float32"),
        "cut_off": Field((), "bool"),
    }


def layout(recipe: Recipe) -> dict[str, Field]:
    """The fields that the recipe asks for."""
    wanted = {*_ALWAYS, *recipe.labels}
    wanted |= {"kinds"} if wanted & set(PER_DEFECT) else set()
    return {name: field for name, field in all_fields(recipe).items() if name in wanted}


def tuple_bytes(recipe: Recipe) -> int:
    return sum(field.nbytes for field in layout(recipe).values())


def empty_batch(recipe: Recipe, count: int) -> Batch:
    return {
        name: np.empty((count, *field.shape), field.dtype) for name, field in layout(recipe).items()
    }


def rows_of(batch: Batch, rows: slice) -> Batch:
    return {name: array[rows] for name, array in batch.items()}


def packed_offsets(sizes_bytes: Iterable[int]) -> list[int]:
    """Where each of these arrays starts if they share one buffer, and that buffer's size."""
    return [0, *accumulate(-(-size // ALIGNMENT_BYTES) * ALIGNMENT_BYTES for size in sizes_bytes)]


def check_range(recipe: Recipe, seed: int, start: int, count: int) -> None:
    seed, start, count = map(operator.index, (seed, start, count))
    most = min(MAX_BATCH_TUPLES, MAX_BATCH_BYTES // tuple_bytes(recipe))
    if not most:
        raise InputError(
            f"one tuple of this recipe takes {tuple_bytes(recipe) / 2**30:.3g} GiB, and the limit "
            f"is {MAX_BATCH_BYTES // 2**30} GiB; make the images smaller, or ask for fewer labels"
        )
    if not 1 <= count <= most:
        raise InputError(f"the batch size must be from 1 to {most} for this recipe, got {count}")
    if not 0 <= seed < 2**64:
        raise InputError(f"the seed must be from 0 to 2**64 - 1, got {seed}")
    if not 0 <= start <= INDEX_END - count:
        raise InputError(f"indices must be from 0 to 2**63 - 1, got {start} to {start + count - 1}")
