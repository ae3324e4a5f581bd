"""Region removal: between which depths each ray is in each kept Voronoi cell."""

from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u32, u64
from xrayfeed.generator.compute.vectors import (
    Vector,
    add,
    along,
    dot,
    load,
    load_row,
    subtract,
    times,
)
from xrayfeed.generator.radiographs.kernels.arguments import Cutting
from xrayfeed.generator.radiographs.kernels.tiles import (
    Tile,
    column,
    fill,
    line,
    overlap,
    whole_vectors,
)
from xrayfeed.generator.radiographs.kernels.vertices import get_point, put_point
from xrayfeed.generator.radiographs.kernels.warping import row_at_depth, voxel_at
from xrayfeed.generator.radiographs.kernels.windows import row_of_samples
from xrayfeed.protocol.layout import Array

_START, _STEP, _ENTER, _LEAVE, WORK_LINES = 0, 3, 6, 7, 8

_Span = tuple[int, int]


@shared
def _scaled(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@shared
def _aim(
    tile: Tile, product: Record, part: Record, x: float, y: float, pitch: float, span: _Span
) -> None:
    """Each ray in mm from the volume's corner, as a function of depth. `x` is the first one's."""
    near_mm, far_mm = product["chord_depths_mm"][0], product["chord_depths_mm"][1]
    voxel_mm = load(product["voxel_mm"])
    for end in range(2):
        warp = row_at_depth(product, part, y, far_mm if end else near_mm)
        for c in range(span[0], span[1]):
            point_mm = _scaled(voxel_at(warp, x + f32(i32(c)) * pitch), voxel_mm)
            put_point(tile, _STEP * end, c, point_mm)
    per_mm = f32(1) / (far_mm - near_mm)
    for c in range(span[0], span[1]):
        step = times(subtract(get_point(tile, _STEP, c), get_point(tile, _START, c)), per_mm)
        put_point(tile, _START, c, along(get_point(tile, _START, c), step, -near_mm))
        put_point(tile, _STEP, c, step)


@shared
def _cut_cell(tile: Tile, product: Record, cell: int, span: _Span) -> None:
    """Narrow each ray's depths to where that seed is nearer than any other."""
    work, enter, leave = tile.work, line(tile, _ENTER), line(tile, _LEAVE)
    own_mm = load_row(product["seeds_mm"], u32(cell))
    for other in range(product["cells"]):
        if other == cell:
            continue
        other_mm = load_row(product["seeds_mm"], u32(other))
        normal = subtract(other_mm, own_mm)
        plane = f32(0.5) * dot(normal, add(own_mm, other_mm))
        for c in range(span[0], span[1]):
            slope = dot(normal, get_point(tile, _STEP, c))
            room = plane - dot(normal, get_point(tile, _START, c))
            reach = room / max(abs(slope), f32(1e-12))
            first, last = work[enter + column(tile, c)], work[leave + column(tile, c)]
            work[enter + column(tile, c)] = max(first, -reach) if slope < f32(0) else first
            work[leave + column(tile, c)] = last if slope < f32(0) else min(last, reach)


@shared
def _store(tile: Tile, samples: Array, at: int, apart: int, span: _Span, quanta: float) -> None:
    enter, leave = line(tile, _ENTER), line(tile, _LEAVE)
    for c in range(span[0], span[1]):
        first, last = tile.work[enter + column(tile, c)], tile.work[leave + column(tile, c)]
        samples[u64(at) + u64(c)] = i32((first if first < last else f32(0)) * quanta)
        samples[u64(at + apart) + u64(c)] = i32((last if first < last else f32(0)) * quanta)


@shared
def _rays_of(tile: Tile, window: Array, side: int, row: int, origin: int) -> _Span:
    """Those of the tile that lie in a cell's window. Its columns count from the ray `origin`."""
    low, high = overlap(tile, i32(window[0] * side - origin), i32(window[1] * side - origin))
    return low, high if window[2] * side <= row < window[3] * side else low


@shared
def cut_cells(given: Cutting, tile: Tile) -> None:
    """The grid is of the band's rays, and its columns count from each region's window."""
    scene, samples = given.scenes[tile.item], given.samples[tile.item]
    side = i32(scene["rays_per_side"])
    row, pitch = i32(given.top * side + tile.row), f32(1) / f32(side)
    for number in range(scene["part_count"]):
        part = given.parts[tile.item, u32(number)]
        if part["is_whole"]:
            continue
        product = given.products[tile.item, part["product"]]
        insert = given.inserts[tile.item, u32(part["insert"])]
        origin, apart = i32(insert["columns"][0] * side), insert["sheet_samples"]
        low, high = overlap(tile, i32(0), i32(insert["columns"][1] * side - origin))
        if low >= high or not insert["rows"][0] * side <= row < insert["rows"][1] * side:
            continue
        left, is_aimed = i32(origin + tile.first), False
        at = i32(insert["cell_samples"] + row_of_samples(insert, side, given.top, row) + left)
        for cell in range(product["kept_cells"]):
            span = _rays_of(tile, product["cell_windows"][u32(cell)], side, row, origin)
            if span[0] >= span[1]:
                continue
            if not is_aimed:
                x, y = (f32(left) + f32(0.5)) * pitch, (f32(row) + f32(0.5)) * pitch
                _aim(tile, product, part, x, y, pitch, whole_vectors(tile, low, high))
                is_aimed = True
            fill(tile, _ENTER, part["depths_mm"][0])
            fill(tile, _LEAVE, part["depths_mm"][1])
            _cut_cell(tile, product, cell, whole_vectors(tile, span[0], span[1]))
            _store(tile, samples, i32(at + 2 * cell * apart), apart, span, scene["quanta_per_mm"])
