"""An STL mesh as an object model: the voxels whose centres lie inside it."""

import io
import math
from typing import Any

import numpy as np

from xrayfeed.generator.compute.jit import entry
from xrayfeed.generator.models.model import MAX_SIDE, Material, ObjectModel, check_shape
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.sources import ModelSource

MATERIAL = "solid"
# Exporters leave hairline gaps between triangles. More open lines than this share are a hole.
_MOST_OPEN_LINES = 0.002
# Off the round numbers on which drawn edges lie, so that no line of voxels runs through one.
_NUDGE_VOXELS = np.array([0, math.sqrt(2), math.sqrt(3)]) * 1e-5


def mesh_model(data: bytes, source: ModelSource, voxels: int, origin: str) -> ObjectModel:
    """Unless the source gives `voxel_mm`, the mesh's box is cut into about that many voxels."""
    corners_mm = _triangles(data, origin) * (source.unit_mm or 1)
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
    nx, ny, nz = shape.astype(int)
    crossings = np.zeros((nz, ny, nx + 1), np.int8)
    _cross((corners_mm - low_mm) / sides_mm * shape - 0.5 + _NUDGE_VOXELS, crossings)
    labels = _filled(crossings, origin)
    return ObjectModel(labels, tuple((sides_mm / shape)[::-1].tolist()), (Material(MATERIAL, 0),))


def _triangles(data: bytes, origin: str) -> Array:
    from trimesh.exchange.stl import load_stl

    try:
        loaded: Any = load_stl(io.BytesIO(data))
        solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
        corners = np.concatenate([np.asarray(s["vertices"], float)[s["faces"]] for s in solids])
    except MemoryError:
        raise
    # Its readers of text and of bytes each have their own ways to fail.
    except Exception:
        corners = np.empty(0)
    if not (len(corners) and np.isfinite(corners).all()):
        raise InputError(f"{origin} is not an STL mesh, or is damaged; export it again")
    return corners


def _filled(crossings: Array, origin: str) -> Array:
    """Inside is where a line has entered more often than it has left, so bodies may overlap."""
    windings = np.cumsum(crossings, axis=2, dtype=np.int8, out=crossings)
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
    return np.asarray(inside.view(np.uint8))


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
