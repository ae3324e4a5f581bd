"""A surface, and how its triangles are made small enough to be bent."""

from typing import NamedTuple

import numpy as np

from xrayfeed.protocol.layout import Array


class Surface(NamedTuple):
    """`vertices` are (x, y, z) in voxels from the volume's corner.

    A row of `triangles` holds three vertices, the label inside and the label outside. From outside,
    the vertices run anticlockwise. The triangles around each label close, and need not be manifold.
    """

    vertices: Array
    triangles: Array

    def area_mm2(self, voxel_mm: Array) -> float:
        a, b, c = (self.vertices * voxel_mm)[self.triangles[:, :3].T]
        return float(np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2)


def subdivided(surface: Surface, voxel_mm: Array, longest_mm: float) -> Surface:
    """Halve longest edges until none is longer. An edge is so cut in all of its triangles."""
    corners, sides = surface.vertices[surface.triangles[:, :3]], surface.triangles[:, 3:]
    done: list[tuple[Array, Array]] = []
    while len(corners):
        x, y, z = np.moveaxis((np.roll(corners, -1, axis=1) - corners) * voxel_mm, 2, 0)
        squares = x * x + y * y + z * z
        is_long = squares.max(axis=1) > longest_mm**2
        if not (done or is_long.any()):
            return surface
        done.append((corners[~is_long], sides[~is_long]))
        order = (squares[is_long].argmax(axis=1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(corners[is_long], order[..., None], axis=1).swapaxes(0, 1)
        middle = (a + b) / 2
        corners = np.stack([a, middle, c, middle, b, c], axis=1).reshape(-1, 3, 3)
        sides = sides[is_long].repeat(2, axis=0)
    return welded(*map(np.concatenate, zip(*done, strict=True))) if done else surface


def welded(corners: Array, sides: Array) -> Surface:
    """From each triangle's own three corners."""
    points = corners.reshape(-1, 3)
    order = np.lexsort(points.T)
    is_new = np.append(True, np.diff(points[order], axis=0).any(axis=1))
    numbers = np.empty(len(points), np.int32)
    numbers[order] = np.cumsum(is_new) - 1
    triangles = np.hstack([numbers.reshape(-1, 3), sides], dtype=np.int32)
    # Neighbours in the list are then neighbours in an image, which a CPU's caches need.
    return Surface(points[order][is_new], triangles[triangles[:, 0].argsort(kind="stable")])
