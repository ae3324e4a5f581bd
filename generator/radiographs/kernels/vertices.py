"""Deforms and projects the vertices of a tuple's parts, and clears its sheets."""

from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u32, u64
from xrayfeed.generator.compute.vectors import (
    Vector,
    add,
    apply,
    load,
    load_matrix,
    subtract,
)
from xrayfeed.generator.radiographs.kernels.arguments import Projecting
from xrayfeed.generator.radiographs.kernels.records import SUB_RAYS
from xrayfeed.generator.radiographs.kernels.tiles import Tile, column, line, overlap
from xrayfeed.generator.radiographs.kernels.warping import unwarped_once, waves_of
from xrayfeed.protocol.layout import Array

# Lines of `work`: the place in the model, and the place in the body frame that shows it.
_MODEL, _BODY, WORK_LINES = 0, 3, 6
# Each column of the grid clears this many samples.
CLEARED = 8
# Differences of two coordinates, and their products, must fit in 32 and 64 bits.
_FARTHEST = 2.0**29


@shared
def get_point(tile: Tile, first_line: int, c: int) -> Vector:
    at, width = line(tile, first_line) + column(tile, c), u64(tile.width)
    return tile.work[at], tile.work[at + width], tile.work[at + width + width]


@shared
def put_point(tile: Tile, first_line: int, c: int, point: Vector) -> None:
    at, width = line(tile, first_line) + column(tile, c), u64(tile.width)
    tile.work[at], tile.work[at + width], tile.work[at + width + width] = point


@shared
def _bounded(coordinate: float) -> float:
    return min(max(coordinate, f32(-_FARTHEST)), f32(_FARTHEST))


@shared
def _unwarp(tile: Tile, product: Record, low: int, high: int) -> None:
    """The warp leads from the body frame to the model, so this repeats p = model - warp(p)."""
    waves = waves_of(product)
    for _ in range(product["unwarp_rounds"]):
        for c in range(low, high):
            point = unwarped_once(waves, get_point(tile, _MODEL, c), get_point(tile, _BODY, c))
            put_point(tile, _BODY, c, point)


@shared
def _project(
    tile: Tile, scene: Record, product: Record, low: int, high: int, placed: Array
) -> None:
    to_view, offset = load_matrix(product["to_view"]), load(product["view_offset"])
    # Ray 0 is at half their distance, and cutting off the fraction is to round.
    per_pixel, half = f32(scene["rays_per_side"]) * f32(SUB_RAYS), f32(SUB_RAYS / 2 - 0.5)
    left = product["origin_pixels"][0] * per_pixel - half
    top = product["origin_pixels"][1] * per_pixel - half
    per_source_mm, is_fan = scene["per_source_mm"], product["fan"] != f32(0)
    for c in range(low, high):
        x, depth_mm, z = add(apply(to_view, get_point(tile, _BODY, c)), offset)
        nearness = f32(1) / max(f32(1) + depth_mm * per_source_mm, f32(1e-3))
        x, z = (
            x * nearness * per_pixel + left,
            z * (f32(1) if is_fan else nearness) * per_pixel + top,
        )
        at = u64(tile.first) + u64(c)
        placed[0, at], placed[1, at], placed[2, at] = _bounded(x), _bounded(z), depth_mm * nearness


@shared
def project_vertices(given: Projecting, tile: Tile) -> None:
    """Each gets its place among the rays, and a depth that is linear in that place."""
    scene, vertices, samples = given.scenes[tile.item], given.vertices, given.samples[tile.item]
    first = i32(tile.first * CLEARED)
    for c in range(min(i32(tile.count * CLEARED), i32(scene["summed_samples"] - first))):
        samples[u64(first) + u64(c)] = 0
    for number in range(scene["part_count"] if tile.first < scene["vertices"] else 0):
        part = given.parts[tile.item, u32(number)]
        mesh, start = part["mesh"], part["first_vertex"]
        low, high = overlap(tile, start, start + mesh["vertices"])
        if low < high:
            to_model, origin = load_matrix(part["from_voxels"]), load(part["origin_voxels"])
            for c in range(low, high):
                at = u64(mesh["first_vertex"] + tile.first - start) + u64(c)
                voxel = vertices[0, at], vertices[1, at], vertices[2, at]
                point = apply(to_model, subtract(voxel, origin))
                put_point(tile, _MODEL, c, point)
                put_point(tile, _BODY, c, point)
            product = given.products[tile.item, part["product"]]
            _unwarp(tile, product, low, high)
            _project(tile, scene, product, low, high, given.placed[tile.item])
