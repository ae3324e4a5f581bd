"""Meshes as an object model: their own triangles to draw, and voxels to place defects by."""

import math

import numpy as np

from xrayfeed.generator.compute.jit import entry
from xrayfeed.generator.models.mesh_files import read_parts
from xrayfeed.generator.models.model import MAX_SIDE, Material, ObjectModel, check_shape
from xrayfeed.generator.surfaces.surface import welded
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.sources import ModelSource
from xrayfeed.protocol.support.progress import say

# Corners that are nearer than this many voxels are one.
_WELDED_VOXELS = 2.0**-12
# Where two parts touch, this share of one may seem to lie in the other.
_TOUCHING = 0.005
# Exporters leave hairline gaps between triangles. More open lines than this share are a hole.
_MOST_OPEN_LINES = 0.002
# Off the round numbers on which drawn edges lie, so that no line of voxels runs through one.
_NUDGE_VOXELS = np.array([0, math.sqrt(2), math.sqrt(3)]) * 1e-5


def mesh_model(data: bytes, source: ModelSource, voxels: int, origin: str) -> ObjectModel:
    """Unless the source gives `voxel_mm`, the mesh's box is cut into about that many voxels."""
    parts = read_parts(data, source, origin)
    corners_mm = np.concatenate(list(parts.values()))
    low_mm, high_mm = corners_mm.min(axis=(0, 1)), corners_mm.max(axis=(0, 1))
    sides_mm = high_mm - low_mm
    if not sides_mm.min() > 0:
        raise InputError(f"{origin} is flat; give a mesh that encloses a volume")
    longest = min(MAX_SIDE, 4 * round(voxels ** (1 / 3)))
    voxel_mm = source.voxel_mm or max(np.cbrt(sides_mm.prod() / voxels), sides_mm.max() / longest)
    # Voxels are stretched to fill the box, so that a plate keeps its very thickness.
    shape = np.maximum(np.round(sides_mm / voxel_mm), 1)
    try:
        check_shape(tuple(int(side) for side in shape[::-1]))
    except InputError:
        raise InputError(
            f"{origin}: voxel_mm = {voxel_mm:g} is too fine for a mesh of {sides_mm.max():.4g} mm; "
            "raise it, or check unit_mm"
        ) from None
    (nx, ny, nz), names = shape.astype(int), list(parts)
    labels, surfaces = np.zeros((nz, ny, nx), np.uint8), []
    # A part that lies in a larger one takes its place there.
    for name in sorted(names, key=lambda each: -np.ptp(parts[each], axis=(0, 1)).prod()):
        corners, crossings = (
            (parts[name] - low_mm) / sides_mm * shape,
            np.zeros((nz, ny, nx + 1), np.int8),
        )
        _cross(corners - 0.5 + _NUDGE_VOXELS, crossings)
        inside, way = _filled(crossings, origin if len(names) == 1 else f"{origin}, {name}")
        label, covered = 1 + names.index(name), np.bincount(labels[inside])
        labels[inside] = label
        if way and covered.max() > (1 - _TOUCHING) * covered.sum():
            surfaces.append(_closed(corners[:, ::way], label, int(covered.argmax())))
    exact = [each for each in surfaces if each is not None]
    surface = (
        welded(*map(np.concatenate, zip(*exact, strict=True))) if len(exact) == len(names) else None
    )
    if not surface:
        say(
            f"{origin} has bodies that overlap, gaps, or triangles that face the wrong way, so it "
            "is drawn from its voxels. For exact surfaces, export it as closed solids."
        )
    materials = tuple(Material(name, 0) for name in names)
    return ObjectModel(labels, tuple((sides_mm / shape)[::-1].tolist()), materials, surface=surface)


def _closed(corners: Array, inside: int, outside: int) -> tuple[Array, Array] | None:
    """Its corners and each triangle's labels; or None, unless each edge is also walked back."""
    sides = np.full((len(corners), 2), (inside, outside))
    for tried in (corners, np.round(corners / _WELDED_VOXELS) * _WELDED_VOXELS):
        starts = welded(tried, sides).triangles[:, :3].astype(np.int64)
        ends = np.roll(starts, -1, axis=1)
        if np.array_equal(np.sort(starts << 32 | ends, None), np.sort(ends << 32 | starts, None)):
            return tried, sides
    return None


def _filled(crossings: Array, origin: str) -> tuple[Array, int]:
    """Inside is where a line has entered more often than it has left, so bodies may overlap.

    Also returns 1 or -1 by the way that the triangles face, or 0 if bodies do overlap.
    """
    windings = np.cumsum(crossings, axis=2, dtype=np.int8, out=crossings)
    way = {(0, 1): -1, (-1, 0): 1}.get((int(windings.min()), int(windings.max())), 0)
    most_open = _MOST_OPEN_LINES * np.count_nonzero(windings.any(axis=2))
    if np.count_nonzero(windings[..., -1]) > most_open:
        # Some triangles may only face the wrong way.
        windings &= 1
    is_open, inside = windings[..., -1] != 0, windings[..., :-1] != 0
    if np.count_nonzero(is_open) > most_open or not inside.any():
        raise InputError(
            f"{origin} does not enclose a volume; close its holes, or export it as a solid"
        )
    for z, y in np.argwhere(is_open):
        inside[z, y] = inside[z, y - 1] if y else False
    return inside, way


@entry
def _cross(triangles: Array, crossings: Array) -> None:
    """Add 1 at the first voxel after each line along x enters the mesh, and -1 after it leaves."""
    nz, ny, end = crossings.shape
    for corners in triangles:
        (ax, ay, az), (bx, by, bz), (cx, cy, cz) = corners[0], corners[1], corners[2]
        for z in range(max(math.ceil(min(az, bz, cz)), 0), min(int(max(az, bz, cz) + 1), nz)):
            # Where the triangle's edges cut this plane. A sliver's box would hold far more lines.
            low, high = 1e30, -1e30
            for y0, z0, y1, z1 in ((ay, az, by, bz), (by, bz, cy, cz), (cy, cz, ay, az)):
                if (z0 <= z) != (z1 <= z):
                    cut = y0 + (y1 - y0) * (z - z0) / (z1 - z0)
                    low, high = min(low, cut), max(high, cut)
            if low > high:
                continue
            for y in range(max(int(low), 0), min(int(high) + 2, ny)):
                a = (by - y) * (cz - z) - (bz - z) * (cy - y)
                b = (cy - y) * (az - z) - (cz - z) * (ay - y)
                c = (ay - y) * (bz - z) - (az - z) * (by - y)
                if min(a, b, c) > 0 or max(a, b, c) < 0:
                    x = math.ceil((a * ax + b * bx + c * cx) / (a + b + c))
                    crossings[z, y, min(max(x, 0), end - 1)] += 1 if a > 0 else -1
