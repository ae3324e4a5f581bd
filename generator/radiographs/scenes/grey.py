"""A body's grey fields: its texture, and labels that are too fine for triangles."""

import math
from collections.abc import Iterator

import numpy as np

from xrayfeed.generator.radiographs.kernels.records import EVEN, FIELD, NEAR_CELLS
from xrayfeed.generator.radiographs.scenes.atlas import Atlas
from xrayfeed.protocol.layout import Array

# A field that is longer is kept three times: each copy has two cells in one along another axis.
_MOST_STEPS = 160
# Past so many faces for each voxel, or in all, sampling a label is faster than drawing it.
_FACES_PER_VOXEL, _FEW_FACES, _MOST_FACES = 1 / 8, 2**17, 2**25
FULL = 127


def cell_voxels(shape: tuple[int, ...], voxel_mm: Array, pixel_mm: float) -> tuple[Array, Array]:
    """As (x, y, z), a cell's sides across the beam, where it is at most a pixel; and along it."""
    sides = np.array(shape[::-1])
    across = np.clip(pixel_mm // voxel_mm, 1, sides).astype(int)
    return across, np.minimum(across * (1 + ((sides / across).max() > _MOST_STEPS)), sides)


def fine_labels(labels: Array, faces: Array, volumes: Array) -> Iterator[tuple[Array, int, int]]:
    """While there are too many faces, give a label to its neighbour in all three arguments.

    Yields its mask, the label, and the neighbour.
    """
    while faces.sum() > min(max(labels.size * _FACES_PER_VOXEL, _FEW_FACES), _MOST_FACES):
        pair = map(int, np.unravel_index(faces.argmax(), faces.shape))
        label, host = sorted(pair, key=lambda each: volumes[each] if each else math.inf)
        yield (mask := labels == label), label, host
        labels[mask], volumes[host], volumes[label] = host, volumes[host] + volumes[label], 0
        both = faces + faces.T
        both[host] += both[label]
        both[:, host] += both[:, label]
        both[label] = both[:, label] = 0
        faces[:] = np.tril(both, -1)


def add_field(atlas: Atlas, levels: Array, across: Array, along: Array) -> Array:
    """Store int8 levels, and return the FIELD for the caller to complete."""
    field, near = np.zeros((), FIELD), _near(levels, NEAR_CELLS * along)
    for axis, grid in enumerate(field["grids"]):
        if axis and (across == along).all():
            field["grids"][axis] = field["grids"][0]
            continue
        sides = np.where(np.arange(3) == axis, along, across)
        codes = _binned(levels, sides).view(np.uint8) ^ np.uint8(EVEN)
        grid["levels"], grid["near"] = atlas.add_bytes(codes, EVEN), atlas.add_bytes(near, 0)
        grid["per_voxel"], grid["origin"] = 1 / sides, 1 / sides - 1
        grid["near_per_cell"] = sides / (NEAR_CELLS * along)
    return field


def block_sums(values: Array, sides: Array, dtype: type) -> Array:
    """Over blocks of (x, y, z) voxels. Those at the far faces may be smaller."""
    for axis, side in enumerate(sides[::-1]):
        if side > 1:
            lines = np.moveaxis(values, axis, 0)
            total: Array = lines[::side].astype(dtype, order="K")
            for first in range(1, side):
                total[: len(lines[first::side])] += lines[first::side]
            values = np.moveaxis(total, 0, axis)
    return values.astype(dtype, copy=False)


def _binned(levels: Array, sides: Array) -> Array:
    if sides.prod() == 1:
        return levels
    sums = block_sums(levels, sides, np.int16 if sides.prod() < 256 else np.int32)
    return np.asarray(np.rint(sums * np.float32(1 / sides.prod())), np.int8)


def _near(levels: Array, sides: Array) -> Array:
    """For blocks of those sides, whether one of them or a neighbour holds a level.

    It has one more block on each side.
    """
    return np.asarray(grown(np.pad(block_sums(levels != 0, sides, bool), 1), 1), np.uint8)


def grown(mask: Array, voxels: int) -> Array:
    """By a cube. SciPy's filter takes ten times as long, and every worker waits for it."""
    mask = mask.copy()
    for axis in [0, 1, 2] * voxels:
        lines = np.moveaxis(mask, axis, 0)
        lines[1:] |= lines[:-1]
        lines[:-1] |= lines[1:]
    return mask
