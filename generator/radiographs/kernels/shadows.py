"""The shadows of contaminants and packages, which may be far finer than a pixel.

Each pixel gets as many rays as the insert's detail needs. Their paths are then summed up as three
shares of the pixel, each with one path: none, and the two-point Gauss rule of those that hit. That
keeps the paths' first three moments, so that intensities, and not paths, can be averaged.
"""

import math
from typing import NamedTuple

from xrayfeed.generator.compute.jit import Record, f32, i32, i64, shared, u32, u64
from xrayfeed.generator.compute.vectors import (
    Vector,
    add,
    apply,
    length,
    load,
    load_matrix,
    subtract,
)
from xrayfeed.generator.radiographs.kernels.arguments import Shadowing
from xrayfeed.generator.radiographs.kernels.chords import box_chord, rigid_chord
from xrayfeed.generator.radiographs.kernels.records import CONTAMINANT, OBJECT_VOLUME, PACKAGE
from xrayfeed.generator.radiographs.kernels.tiles import Tile, tally
from xrayfeed.generator.radiographs.kernels.windows import FIRST_POINT, THICKNESS, mm_per_t, ray_of
from xrayfeed.protocol.layout import Array

_FEWEST_RAYS, _MOST_RAYS, _WALL_RAYS = 8, 512, 32
_GOLDEN = (math.sqrt(5) - 1) / 2
# Below this squared share of their mean, float32 cannot tell the paths' spread from rounding.
_LEAST_VARIANCE = 1e-4


class _Package(NamedTuple):
    size: Vector
    hollow_corner: Vector
    hollow_size: Vector
    is_round: bool


@shared
def _solid_chord(start: Vector, step: Vector, size: Vector, is_round: bool) -> float:
    """Through the box [0, size], or the cylinder about y that fills it."""
    first, last = box_chord(start, step, size, f32(0))
    if is_round:
        radius = f32(0.5) * size[0]
        x, z = start[0] - radius, start[2] - radius
        per_square = f32(1) / max(step[0] * step[0] + step[2] * step[2], f32(1e-12))
        nearest = -(x * step[0] + z * step[2]) * per_square
        x, z = x + nearest * step[0], z + nearest * step[2]
        half = math.sqrt(max(radius * radius - x * x - z * z, f32(0)) * per_square)
        first, last = max(first, nearest - half), min(last, nearest + half)
    return max(last - first, f32(0))


@shared
def _wall_chord(package: _Package, start: Vector, step: Vector, extra_mm: float) -> float:
    """Through a package whose side walls are thicker by `extra_mm`, inwards and outwards."""
    extra, twice = (extra_mm, f32(0), extra_mm), (extra_mm + extra_mm, f32(0), extra_mm + extra_mm)
    size, hollow = add(package.size, twice), subtract(package.hollow_size, twice)
    outer = _solid_chord(add(start, extra), step, size, package.is_round)
    inner = _solid_chord(
        subtract(start, add(package.hollow_corner, extra)), step, hollow, package.is_round
    )
    return max(outer - (inner if min(hollow[0], hollow[2]) > f32(0) else f32(0)), f32(0))


@shared
def _package(insert: Record) -> _Package:
    corner, size = load(insert["hollow_corner"]), load(insert["hollow_size"])
    return _Package(load(insert["size"]), corner, size, insert["is_round"] != 0)


@shared
def _ray_count(insert: Record, x: float, y: float, area: float) -> int:
    if insert["role"] == CONTAMINANT:
        return i32(min(max(area * insert["rays_per_pixel"], f32(_FEWEST_RAYS)), f32(_MOST_RAYS)))
    # Away from the side walls, a package is flat.
    start, step = ray_of(insert, x, y)
    corner, _ = ray_of(insert, x + f32(0.6), y + f32(0.6))
    apart_mm = length((corner[0] - start[0], f32(0), corner[2] - start[2])) * f32(1.5)
    floors = (insert["size"][1] - insert["hollow_size"][1]) / step[1]
    is_flat = _wall_chord(_package(insert), start, step, apart_mm) <= floors * f32(1.01)
    return i32(1) if is_flat else i32(_WALL_RAYS)


@shared
def _place(patch: tuple[float, ...], ray: int, rays: int) -> Vector:
    """A golden lattice: no two rays share a row or a column, so no thin line slips through."""
    turns = f32(_MOST_RAYS + 0.5) + (f32(ray) - f32(0.5) * f32(rays - 1)) * f32(_GOLDEN)
    across, below = (f32(ray) + f32(0.5)) / f32(rays), turns - f32(i32(turns))
    return patch[0] + across * patch[2], patch[1] + below * patch[3], f32(1)


@shared
def _at_once(tile: Tile, first: int, rays: int) -> int:
    """On a GPU it is a constant, so that the line is a register."""
    return i32(1) if tile.width == 1 else min(i32(rays - first), i32(tile.width))


@shared
def _trace(
    tile: Tile, voxels: Array, insert: Record, patch: tuple[float, ...], first: int, rays: int
) -> None:
    """Fill a line with the chords of a patch's rays, from `first` on."""
    starts, steps, package = (
        load_matrix(insert["start"]),
        load_matrix(insert["step"]),
        _package(insert),
    )
    count = _at_once(tile, first, rays)
    if insert["role"] == PACKAGE:
        for c in range(count):
            place = _place(patch, i32(first + c), rays)
            tile.work[u64(c)] = _wall_chord(
                package, apply(starts, place), apply(steps, place), f32(0)
            )
    else:
        for c in range(count):
            place = _place(patch, i32(first + c), rays)
            tile.work[u64(c)] = rigid_chord(
                voxels, insert, apply(starts, place), apply(steps, place)
            )


@shared
def _store_points(
    patches: Array, cell: int, share: float, moments: tuple[float, float, float]
) -> None:
    """`moments` are the mean first three powers of the paths in that share of the pixel."""
    mean, variance = moments[0], moments[1] - moments[0] * moments[0]
    low, high, low_share = mean, mean, f32(1)
    if variance > f32(_LEAST_VARIANCE) * mean * mean:
        skew = (moments[2] - mean * (f32(3) * variance + mean * mean)) / variance
        apart = math.sqrt(skew * skew + f32(4) * variance)
        low, high = mean + f32(0.5) * (skew - apart), mean + f32(0.5) * (skew + apart)
        low_share = (high - mean) / apart
    patches[THICKNESS, cell] = share * mean
    patches[FIRST_POINT, cell] = f32(1) - share if share < f32(1 - 1e-5) else f32(0)
    patches[FIRST_POINT + 1, cell] = 0
    patches[FIRST_POINT + 2, cell] = share * low_share
    patches[FIRST_POINT + 3, cell] = max(low, f32(0))
    patches[FIRST_POINT + 4, cell] = share - share * low_share
    patches[FIRST_POINT + 5, cell] = high


@shared
def cast_shadow(given: Shadowing, tile: Tile) -> None:
    """Fill one of every `lanes` cells of an insert."""
    voxels, scenes, inserts, patches, tallies, lanes = given
    item, slot, lane, volume = tile.item, tile.row, tile.first, i64(0)
    scene, insert = scenes[item], inserts[item, slot]
    if i32(slot) >= scene["insert_count"] or insert["role"] < CONTAMINANT:
        return
    top, left, bounds = insert["rows"][0], insert["columns"][0], insert["bounds_pixels"]
    width = i32(insert["columns"][1] - left)
    # As a sheet would count it.
    per_t = scene["source_detector_mm"] * scene["quanta_per_mm"] * insert["widening"]
    per_t *= f32(scene["rays_per_side"] * scene["rays_per_side"])
    for number in range(i32(lane), i32((insert["rows"][1] - top) * width), i32(lanes)):
        down = i32(u32(number) // u32(width))
        column, row = f32(left + number - down * width), f32(top + down)
        x, y = column - insert["origin_pixels"][0], row - insert["origin_pixels"][1]
        # Rays go only where the pixel and the shadow's bounds overlap.
        x0, y0 = max(x, bounds[0]), max(y, bounds[2])
        wide = max(min(x + f32(1), bounds[1]) - x0, f32(0))
        high = max(min(y + f32(1), bounds[3]) - y0, f32(0))
        rays = _ray_count(insert, x0 + f32(0.5) * wide, y0 + f32(0.5) * high, wide * high)
        to_mm = mm_per_t(scene, column + f32(0.5), row + f32(0.5))
        hits = first = second = third = f32(0)
        for ray in range(i32(0), rays, i32(tile.width)):
            _trace(tile, voxels, insert, (x0, y0, wide, high), i32(ray), rays)
            for c in range(_at_once(tile, ray, rays)):
                path_mm = tile.work[u64(c)] * to_mm
                hits += f32(1) if path_mm > f32(0) else f32(0)
                first, second = first + path_mm, second + path_mm * path_mm
                third += path_mm * path_mm * path_mm
        per_hit, share = f32(1) / max(hits, f32(1)), wide * high * hits / f32(rays)
        moments = first * per_hit, second * per_hit, third * per_hit
        _store_points(patches[item], u32(insert["first_cell"] + number), share, moments)
        if share > f32(0):
            insert["is_met"] = 1
            volume += i64(share * moments[0] / to_mm * per_t)
    tally(tile, tallies, OBJECT_VOLUME, volume)
