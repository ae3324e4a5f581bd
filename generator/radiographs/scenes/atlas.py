"""Volumes of one byte a voxel, all in one array: labels to place defects by, and grey fields."""

from typing import Any

import numpy as np

from xrayfeed.generator.compute.jit import entry, shared, u64
from xrayfeed.generator.models.model import MAX_VOXELS
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

_BRICK = 4
_u8: Any = np.uint8

# `corner_mm` is the volume's low corner, seen from the point that it turns about.
VOLUME = np.dtype([("address", "u4", 3), ("size", "f8", 3), ("corner_mm", "f8", 3)], align=True)


class Atlas:
    def __init__(self) -> None:
        self._blocks: list[Array] = []
        self._length = 0

    def add(
        self, labels: Array, label_bits: int, voxel_mm: Array, corner_mm: Array, is_slice: bool
    ) -> Array:
        """Store a (z, y, x) volume inside a layer of empty voxels, and return its VOLUME.

        A slice goes on above and below, so that only its own plane limits a voxel's reach.
        """
        padded = _padded(labels, 0, is_slice)
        codes = uniform_reach(padded, 255 >> label_bits)
        codes <<= label_bits
        codes |= padded
        nz, ny, nx = codes.shape
        return np.array((self._store(codes), (nx, ny, nz), corner_mm - voxel_mm), VOLUME)

    def add_bytes(self, codes: Array, around: int) -> tuple[tuple[int, ...], Array]:
        """Store them inside a layer of that value. Return the address, and the last (x, y, z)."""
        padded = _padded(codes, around, False)
        return self._store(padded), np.array(codes.shape[::-1]) + 1

    def _store(self, codes: Array) -> tuple[int, int, int]:
        if self._length + codes.size > MAX_VOXELS * 1.5:
            raise InputError("object.models: together they hold over 3 billion voxels; use fewer")
        nz, ny, nx = codes.shape
        bricks = codes.reshape(nz // _BRICK, _BRICK, ny // _BRICK, _BRICK, nx)
        self._blocks.append(bricks.transpose(0, 2, 4, 1, 3).ravel())
        self._length += codes.size
        # See `voxel_address`, which has already counted y once and z four times.
        return self._length - codes.size, 16 * nx - 4, 4 * nx * ny - 16

    def voxels(self) -> Array:
        return np.concatenate(self._blocks)


def _padded(volume: Array, empty: int, is_slice: bool) -> Array:
    padded = np.pad(
        volume, [(1, 1 + -(n + 2) % _BRICK) for n in volume.shape], constant_values=empty
    )
    if is_slice:
        padded[:] = padded[1]
    return padded


def uniform_reach(labels: Array, most: int) -> Array:
    """For each voxel, how many layers of voxels around it all have its label, up to `most`.

    This is the chessboard distance to another label, less 1. SciPy's takes eight bytes a voxel and
    a pass for each label, and every worker waits for it.
    """
    reach, labels = np.full(labels.shape, most, np.uint8), np.ascontiguousarray(labels)
    for way in (1, -1):
        _sweep(labels, reach, way)
    return reach


@entry
def _sweep(labels: Array, reach: Array, way: int) -> None:
    """Carry distances on from the 13 neighbours that come before a voxel, in that direction."""
    nz, ny, nx = labels.shape
    for row in range(nz * ny):
        z, y = divmod(row if way > 0 else nz * ny - 1 - row, ny)
        own, line = labels[z, y], reach[z, y]
        for near_z, near_y in ((z - way, y - 1), (z - way, y), (z - way, y + 1), (z, y - way)):
            if 0 <= near_z < nz and 0 <= near_y < ny:
                theirs, given = labels[near_z, near_y], reach[near_z, near_y]
                for shift in range(-1, 2):
                    for x in range(max(-shift, 0), min(nx - shift, nx)):
                        at, near = u64(x), u64(x + shift)
                        line[at] = _carried(line[at], given[near], own[at] == theirs[near])
        x = 0 if way > 0 else nx - 1
        last = line[u64(x)]
        for _ in range(nx - 1):
            x += way
            last = line[u64(x)] = _carried(line[u64(x)], last, own[u64(x)] == own[u64(x - way)])


@shared
def _carried(own: int, neighbours: int, is_alike: bool) -> int:
    return min(own, _u8(_u8(neighbours + 1) * _u8(is_alike)))
