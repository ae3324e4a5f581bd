"""The part of a volume that becomes a model, and how coarsely."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from xrayfeed.generator.io.frames import Sides
from xrayfeed.generator.radiographs.scenes.grey import block_sums
from xrayfeed.generator.scans.modelling.measuring import Labelled
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array


class Window(NamedTuple):
    """Each is along z, y and x."""

    shape: tuple[int, ...]
    box: tuple[slice, ...]
    binning: tuple[int, ...]

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        crop: Sequence[tuple[int | None, int | None]] | None,
        binning: int,
    ) -> Self:
        pairs = [(None, None)] * 3 if crop is None else crop
        if np.array(pairs, object).shape != (3, 2):
            raise InputError(f"`crop` takes a first and an end for each of z, y and x; got {crop}")
        box, sides = [], []
        for axis, (first, end), side in zip("zyx", pairs, shape, strict=True):
            if not (kept := range(side)[first:end]):
                raise InputError(f"`crop` leaves nothing of the {side} voxels along {axis}")
            sides.append(min(binning, len(kept)))
            box.append(slice(kept.start, kept.stop - len(kept) % sides[-1]))
        return cls(shape, tuple(box), tuple(sides))

    def averaged(self, grey: Array) -> Array:
        if (count := np.prod(self.binning)) == 1:
            return grey[self.box]
        return block_sums(grey[self.box], np.array(self.binning[::-1]), np.float32) / np.float32(
            count
        )

    def of_labels(self, labelled: Labelled) -> Labelled:
        """Each cube takes the label in its middle."""
        middles = tuple(
            slice(s.start + n // 2, s.stop, n) for s, n in zip(self.box, self.binning, strict=True)
        )
        if not (labels := labelled.labels[middles]).any():
            raise InputError("`crop` and `binning` leave none of `labels`")
        return labelled._replace(labels=labels, scanned=labelled.scanned[middles[1:]])

    def voxel_mm(self, whole_mm: Sides) -> Sides:
        z, y, x = np.multiply(whole_mm, self.binning).tolist()
        return z, y, x

    def centre_mm(self, whole_mm: Sides) -> Sides:
        """From the whole volume's."""
        doubled = [
            each.start + each.stop - side for each, side in zip(self.box, self.shape, strict=True)
        ]
        z, y, x = (np.multiply(doubled, whole_mm) / 2).tolist()
        return z, y, x
