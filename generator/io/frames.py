"""A stack of images that are read one at a time, from any thread, and what its file says of it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from xrayfeed.protocol.errors import InputError, XrayfeedError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.scans import MAX_VIEWS

MAX_SIDE = 2**14

Sides = tuple[float, float, float]
"""In the order z, y, x."""


class Placement(NamedTuple):
    """Where a header puts a volume, in ITK's terms, which are (x, y, z)."""

    origin_mm: tuple[float, ...]
    spacing_mm: tuple[float, ...]
    direction: tuple[float, ...]


@dataclass(frozen=True)
class Frames:
    """`read` gives (row, column), and for a picture in colour (row, column, channel)."""

    names: Sequence[str]
    shape: tuple[int, int]
    read: Callable[[int], Array]
    # How the images are nested, as in (channel, slice). By default they are a plain list.
    nesting: tuple[int, ...] | None = None
    # All images as one array, where that takes no second copy.
    read_all: Callable[[], Array] | None = None
    # Its z is 0 if the file states only the pixel.
    voxel_mm: Sides | None = None
    placement: Placement | None = None
    # "scaled log" is a logarithm whose factor is unknown.
    values: Literal["counts", "log", "scaled log"] | None = None
    is_lossy: bool = False

    def __post_init__(self) -> None:
        if (
            not 0 < len(self.names) <= MAX_VIEWS
            or not 0 < min(self.shape) <= max(self.shape) <= MAX_SIDE
        ):
            raise InputError(
                f"give 1 to {MAX_VIEWS:,} images of up to {MAX_SIDE} pixels a side, "
                f"not {len(self.names):,} of {self.shape[0]} x {self.shape[1]}"
            )

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def of_shape(
        cls, name: str, shape: Sequence[int], read: Callable[[int], Array], **facts: Any
    ) -> Self:
        if len(shape) < 2:
            raise ValueError(f"it holds values of shape {tuple(shape)}, not images")
        names = page_names(name, math.prod(shape[:-2]))
        return cls(names, (shape[-2], shape[-1]), read, tuple(shape[:-2]), **facts)

    @classmethod
    def of_array(cls, name: str, array: Any) -> Self:
        """Of a NumPy array or an HDF5 data set."""
        if array.dtype.kind not in "buif":
            raise ValueError(f"it holds {array.dtype}, not grey values")

        def read(number: int) -> Array:
            with reading(name):
                nesting = array.shape[:-2]
                return np.asarray(array[np.unravel_index(number, nesting) if nesting else ()])

        return cls.of_shape(name, array.shape, read, read_all=lambda: array[()])

    def some(self, numbers: Sequence[int]) -> Self:
        return replace(
            self,
            names=[self.names[number] for number in numbers],
            read=lambda place: self.read(numbers[place]),
            nesting=None,
            read_all=None,
        )

    def from_sinograms(self, name: str) -> "Frames":
        """Each image is one detector row, with a line for each view."""
        stack = np.empty((len(self), *self.shape), self.read(0).dtype)
        for number in range(len(self)):
            stack[number] = self.read(number)
        return replace(Frames.of_array(name, stack.swapaxes(0, 1)), values=self.values)


def page_names(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}[{n}]" for n in range(min(count, MAX_VIEWS + 1))]


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (XrayfeedError, MemoryError, ImportError):
        raise
    # Each library and each codec has errors of its own for a damaged file.
    except Exception as error:
        # ITK's message ends with the cause, after lines that place it in ITK's source.
        cause = str(error).strip().rpartition("\n")[2] or "it is damaged"
        raise InputError(f"cannot read {path}: {cause}") from None
