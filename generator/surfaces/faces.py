"""The faces between voxels of different labels."""

import numpy as np

from xrayfeed.generator.compute.jit import entry, host, u64
from xrayfeed.generator.surfaces.surface import Surface
from xrayfeed.protocol.layout import Array

# Thicker things all count as this many voxels thick.
MOST_THICKNESS = 8


def face_counts(labels: Array) -> Array:
    """By the higher and the lower of two labels."""
    counts = np.zeros((1 + int(labels.max()),) * 2, np.int64)
    _count(np.pad(labels, 1), counts)
    return counts


def voxel_faces(labels: Array, faces: int, is_slice: bool) -> tuple[Surface, Array]:
    """At most that many faces; and for each vertex, how many voxels thick the labels by it are.

    A slice has only its walls.
    """
    padded = np.pad(labels, 1)
    numbers = np.full((2, *padded.shape[1:]), -1, np.int32)
    # A face has four corners, and a corner at least two faces.
    vertices = np.zeros((2 * faces, 5), np.float32)
    triangles = np.empty((2 * faces, 5), np.int32)
    used, filled = _list(padded, 3 - is_slice, numbers, vertices, triangles)
    vertices = vertices[:used]
    surface = Surface(vertices[:, :3].astype(float), triangles[:filled])
    return surface, vertices[:, 3] / vertices[:, 4]


@entry
def _count(padded: Array, counts: Array) -> None:
    nz, ny, nx = padded.shape
    for z in range(1, nz):
        for y in range(1, ny):
            own, above, before = padded[z, y], padded[z - 1, y], padded[z, y - 1]
            for x in range(1, nx):
                label = own[u64(x)]
                for other in (own[u64(x - 1)], before[u64(x)], above[u64(x)]):
                    if label != other:
                        counts[max(label, other), min(label, other)] += 1


@entry
def _list(
    padded: Array, axes: int, numbers: Array, vertices: Array, triangles: Array
) -> tuple[int, int]:
    """`numbers` holds the vertices of two planes. A vertex sums and counts its thicknesses."""
    (nz, ny, nx), used, filled = padded.shape, 0, 0
    for z in range(1, nz):
        numbers[(z + 1) & 1] = -1
        for y in range(1, ny):
            own, above, before = padded[z, y], padded[z - 1, y], padded[z, y - 1]
            for x in range(1, nx):
                label, others = own[u64(x)], (own[u64(x - 1)], before[u64(x)], above[u64(x)])
                if others[0] == label and others[1] == label and others[2] == label:
                    continue
                for axis in range(axes):
                    if others[axis] != label:
                        pair = triangles[filled : filled + 2]
                        used = _add_face(padded, (x, y, z), axis, numbers, vertices, used, pair)
                        filled += 2
    return used, filled


@host
def _add_face(
    padded: Array,
    voxel: tuple[int, int, int],
    axis: int,
    numbers: Array,
    vertices: Array,
    used: int,
    pair: Array,
) -> int:
    """The face on the voxel's low side. Returns how many vertices there are then."""
    (x, y, z), (dx, dy, dz) = voxel, (int(axis == 0), int(axis == 1), int(axis == 2))
    inside, outside = padded[z - dz, y - dy, x - dx], padded[z, y, x]
    thickness = min(
        _run(padded, (x - dx, y - dy, z - dz), (-dx, -dy, -dz)), _run(padded, voxel, (dx, dy, dz))
    )
    first = second = third = fourth = 0
    for u, v in ((0, 0), (1, 0), (1, 1), (0, 1)):
        cx, cy, cz = x + u * dz + v * dy, y + u * dx + v * dz, z + u * dy + v * dx
        if numbers[cz & 1, cy, cx] < 0:
            numbers[cz & 1, cy, cx] = used
            vertices[used, 0], vertices[used, 1], vertices[used, 2] = cx - 1, cy - 1, cz - 1
            used += 1
        first, second, third, fourth = second, third, fourth, numbers[cz & 1, cy, cx]
        vertices[fourth, 3] += thickness
        vertices[fourth, 4] += 1
    if inside < outside:
        inside, outside, second, fourth = outside, inside, fourth, second
    for row, (b, c) in enumerate(((second, third), (third, fourth))):
        pair[row, 0], pair[row, 1], pair[row, 2] = first, b, c
        pair[row, 3], pair[row, 4] = inside, outside
    return used


@host
def _run(padded: Array, voxel: tuple[int, int, int], way: tuple[int, int, int]) -> int:
    """For how many voxels a label goes on. Around the volume, 0 does for ever."""
    (x, y, z), (nz, ny, nx) = voxel, padded.shape
    label = padded[z, y, x]
    for run in range(1, MOST_THICKNESS):
        x, y, z = x + way[0], y + way[1], z + way[2]
        if not (0 <= x < nx and 0 <= y < ny and 0 <= z < nz):
            break
        if padded[z, y, x] != label:
            return run
    return MOST_THICKNESS
