"""Region removal: a defect is split into Voronoi cells, and those are kept that meet a fraction."""

from typing import NamedTuple, Self

import numpy as np

from xrayfeed.generator.compute import draws
from xrayfeed.generator.compute.jit import Record, f32, host, i32
from xrayfeed.generator.radiographs.scenes.library import BODY_POINTS, REGION_POINTS
from xrayfeed.generator.radiographs.scenes.views import View, in_view
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.defects import MAX_CELLS

_TRIES = 16


class Workspace(NamedTuple):
    visible: Array
    nearest_mm2: Array
    nearest_cell: Array
    seeds_mm: Array
    fractions: Array

    @classmethod
    def new(cls) -> Self:
        return cls(
            np.empty(REGION_POINTS, np.int32),
            np.empty(REGION_POINTS, np.float32),
            np.empty(REGION_POINTS, np.int32),
            np.empty((MAX_CELLS, 3), np.float32),
            np.empty(MAX_CELLS),
        )


@host
def remove_regions(
    stream: Array,
    plan: Record,
    body: Record,
    view: View,
    product: Record,
    work: Workspace,
    wanted: int,
) -> bool:
    """Choose the product's cells; return whether what is kept, in view, is in the wanted class."""
    low, high = plan["fractions"][wanted, 0], plan["fractions"][wanted, 1]
    body_points = _mark_visible(view, body["body_points_mm"], work.visible)
    per_point = body["region_fraction"] / REGION_POINTS * BODY_POINTS / max(body_points, 1)
    available = _mark_visible(view, body["region_points_mm"], work.visible) * per_point
    cells = product["cells"] = plan["cells"][wanted]
    for _ in range(_TRIES):
        _split(stream, body, work, cells, per_point)
        most = max(min(high, available), low)
        if plan["log_uniform"][wanted]:
            target = draws.log_between(stream, low, most)
        else:
            target = draws.between(stream, low, most)
        # The cells are in random order. Each is kept if it brings the sum nearer the target.
        total, kept = 0.0, 0
        for cell in range(cells):
            share = work.fractions[cell]
            keep = total + share / 2 < target and total + share <= high
            for axis in range(3):
                seed_mm = work.seeds_mm[cell, axis] - body["volume"]["corner_mm"][axis]
                product["seeds_mm"][kept if keep else cells - 1 - (cell - kept), axis] = seed_mm
            if keep:
                total, kept = total + share, kept + 1
        product["kept_cells"] = kept
        if total >= low:
            return True
        if available < low:
            break
    return False


@host
def _mark_visible(view: View, points_mm: Array, visible: Array) -> int:
    total = 0
    for point in range(points_mm.shape[1]):
        seen = in_view(view, (points_mm[0, point], points_mm[1, point], points_mm[2, point]))
        visible[point] = seen
        total += seen
    return total


@host
def _split(stream: Array, body: Record, work: Workspace, cells: int, per_point: float) -> None:
    """Draw seeds in the region, and find each cell's share of the body."""
    points_mm, seeds_mm = body["region_points_mm"], work.seeds_mm
    nearest_mm2, nearest_cell = work.nearest_mm2, work.nearest_cell
    nearest_mm2[:] = 1e30
    for cell in range(cells):
        chosen = draws.below(stream, REGION_POINTS)
        for axis in range(3):
            # Off the voxel's centre, so that no voxel is equally far from two seeds.
            jitter_mm = (draws.unit(stream) - 0.5) * body["voxel_mm"][axis]
            seeds_mm[cell, axis] = points_mm[axis, chosen] + jitter_mm
        x, y, z = seeds_mm[cell, 0], seeds_mm[cell, 1], seeds_mm[cell, 2]
        for point in range(REGION_POINTS):
            dx, dy, dz = points_mm[0, point] - x, points_mm[1, point] - y, points_mm[2, point] - z
            distance_mm2, best_mm2 = f32(dx * dx + dy * dy + dz * dz), nearest_mm2[point]
            best_cell = nearest_cell[point]
            nearest_cell[point] = i32(cell) if distance_mm2 < best_mm2 else best_cell
            nearest_mm2[point] = min(distance_mm2, best_mm2)
    work.fractions[:] = 0
    for point in range(REGION_POINTS):
        work.fractions[nearest_cell[point]] += work.visible[point] * per_point
