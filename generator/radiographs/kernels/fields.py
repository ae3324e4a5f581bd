"""Sums a model's grey fields along each pixel's ray, at fixed steps.

A ray is cut into straight pieces at fixed depths. No sample waits for another.
"""

from xrayfeed.generator.compute.jit import Record, f32, i32, i64, shared, u32, u64
from xrayfeed.generator.compute.vectors import Vector, along, load, subtract, times
from xrayfeed.generator.radiographs.kernels import records
from xrayfeed.generator.radiographs.kernels.arguments import Sampling
from xrayfeed.generator.radiographs.kernels.chords import voxel_address
from xrayfeed.generator.radiographs.kernels.records import EVEN
from xrayfeed.generator.radiographs.kernels.tiles import (
    Tile,
    column,
    line,
    narrowed,
    tally,
    whole_vectors,
    within,
)
from xrayfeed.generator.radiographs.kernels.vertices import get_point, put_point
from xrayfeed.generator.radiographs.kernels.warping import row_at_depth, voxel_at
from xrayfeed.protocol.layout import Array

# A piece has a multiple of this many samples, which are read together.
AT_ONCE = 5
# Lines of `work`: a piece's near end, its far one, and the step from one sample to the next. Those
# from _SUM on hold integers.
_NEAR, _FAR, _STEP, _SUM, _ADDRESS = 0, 3, 6, 9, 10
WORK_LINES = _ADDRESS + AT_ONCE

_Bytes = tuple[tuple[int, int, int], Vector]


@shared
def _place_ends(tile: Tile, product: Record, part: Record, grid: Record, depth_mm: float) -> None:
    """The far ends become the near ones. Both are in the grid's cells."""
    warp = row_at_depth(product, part, f32(tile.row) + f32(0.5), depth_mm)
    x, per_voxel, origin = f32(tile.first) + f32(0.5), load(grid["per_voxel"]), load(grid["origin"])
    per_step = f32(1) / f32(part["steps"])
    for c in range(tile.count):
        point, near = voxel_at(warp, x + f32(i32(c))), get_point(tile, _FAR, c)
        cell = point[0] * per_voxel[0], point[1] * per_voxel[1], point[2] * per_voxel[2]
        put_point(tile, _NEAR, c, near)
        put_point(tile, _FAR, c, subtract(cell, origin))
        put_point(tile, _STEP, c, times(subtract(subtract(cell, origin), near), per_step))


@shared
def _address(volume: _Bytes, cell: Vector) -> int:
    """A volume's outermost cells are empty."""
    x, y, z = (
        _held(cell[0], volume[1][0]),
        _held(cell[1], volume[1][1]),
        _held(cell[2], volume[1][2]),
    )
    return voxel_address(volume[0], i32(x), i32(y), i32(z))


@shared
def _bytes(volume: Record) -> _Bytes:
    address = volume["address"]
    return (address[0], address[1], address[2]), load(volume["last"])


@shared
def _held(place: float, last: float) -> float:
    return min(max(place, f32(0)), last)


@shared
def _near_columns(tile: Tile, voxels: Array, grid: Record, steps: int) -> tuple[int, int]:
    """From the first to the last whose piece comes near a level."""
    low, high, at = i32(0), i32(tile.count), line(tile, _ADDRESS)
    near, scale, half = _bytes(grid["near"]), load(grid["near_per_cell"]), f32(0.5) * f32(steps)
    for c in range(tile.count):
        x, y, z = along(get_point(tile, _NEAR, c), get_point(tile, _STEP, c), half)
        block = x * scale[0] + f32(2), y * scale[1] + f32(2), z * scale[2] + f32(2)
        tile.whole[at + u64(c)] = _address(near, block)
    while low < high and not voxels[u32(tile.whole[at + column(tile, low)])]:
        low = i32(low + i32(1))
    while low + 1 < high and not voxels[u32(tile.whole[at + column(tile, high - 1)])]:
        high = i32(high - i32(1))
    return whole_vectors(tile, low, high)


@shared
def _sum_piece(tile: Tile, voxels: Array, volume: Record, steps: int) -> None:
    whole, total, levels = tile.whole, line(tile, _SUM), _bytes(volume)
    for first in range(i32(0), steps, i32(AT_ONCE)):
        for c in range(tile.count):
            step = get_point(tile, _STEP, c)
            start = along(get_point(tile, _NEAR, c), step, f32(i32(first)) + f32(0.5))
            for each in range(AT_ONCE):
                whole[line(tile, _ADDRESS + each) + u64(c)] = _address(
                    levels, along(start, step, f32(each))
                )
        for c in range(tile.count):
            own = i32(-AT_ONCE * EVEN)
            for each in range(AT_ONCE):
                own = i32(own + i32(voxels[u32(whole[line(tile, _ADDRESS + each) + u64(c)])]))
            whole[total + u64(c)] += own


@shared
def _sum_part(tile: Tile, voxels: Array, product: Record, part: Record, grid: Record) -> None:
    steps, near_mm = part["steps"], part["depths_mm"][0]
    for c in range(tile.count):
        tile.whole[line(tile, _SUM) + u64(c)] = 0
    for piece in range(part["pieces"] + 1):
        _place_ends(tile, product, part, grid, near_mm + f32(i32(piece * steps)) * part["step_mm"])
        low, high = _near_columns(tile, voxels, grid, steps) if piece else (i32(0), i32(0))
        if low < high:
            _sum_piece(narrowed(tile, low, high), voxels, grid["levels"], steps)


@shared
def sample_fields(given: Sampling, tile: Tile) -> None:
    """In mm of depth, times the share of its label that each level stands for."""
    scene, sums, total = given.scenes[tile.item], given.sums[tile.item], line(tile, _SUM)
    for number in range(len(sums)):
        field, own = given.fields[scene["model"], u32(number)], sums[u32(number), tile.row]
        for c in range(tile.count):
            own[u64(tile.first) + u64(c)] = 0
        for place in range(scene["part_count"] if field["share"] else 0):
            part = given.parts[tile.item, u32(place)]
            low, high = within(tile, part)
            if part["is_whole"] or low >= high:
                continue
            product = given.products[tile.item, part["product"]]
            low, high = whole_vectors(tile, low, high)
            _sum_part(
                narrowed(tile, low, high), given.voxels, product, part, field["grids"][part["grid"]]
            )
            for c in range(low, high):
                levels = f32(tile.whole[total + column(tile, c)])
                own[u64(tile.first) + u64(c)] += levels * field["share"] * part["step_mm"]
        if field["is_body"]:
            _tally(tile, scene, own, given.tallies, sums.shape[1:])


@shared
def _tally(tile: Tile, scene: Record, own: Array, tallies: Array, size: tuple[int, int]) -> None:
    """For a label that has no surface, and nothing around it."""
    quanta = scene["quanta_per_mm"] * f32(scene["rays_per_side"] * scene["rays_per_side"])
    volume, is_at_edge = i64(0), False
    for c in range(tile.count):
        x = i32(tile.first + c)
        volume += i64(own[u32(x)] * quanta)
        is_end = (tile.row == 0 or tile.row == size[0] - 1) and not scene["is_slice"]
        is_at_edge |= own[u32(x)] > 0 and (is_end or x == 0 or x == size[1] - 1)
    tally(tile, tallies, records.BODY_VOLUME, volume)
    tally(tile, tallies, records.CUT_OFF, is_at_edge)
