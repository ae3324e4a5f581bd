"""Finding the inserts that show in a pixel, and their cells in a tuple's patches.

Patches are (plane, cell). After THICKNESS, an insert with a shadow has POINTS pairs of planes: a
share of the pixel, and its path there. With visibility, the last planes hold what each channel's
transmission would gain without the insert.
"""

from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u32, u64
from xrayfeed.generator.compute.vectors import Vector, apply, length, load_matrix
from xrayfeed.generator.radiographs.kernels.records import TILES
from xrayfeed.generator.radiographs.kernels.tiles import Tile, within
from xrayfeed.protocol.layout import Array

THICKNESS, FIRST_POINT, POINTS = 0, 1, 3


@shared
def ray_of(rays: Record, x: float, y: float) -> tuple[Vector, Vector]:
    """Its start and step, for a place that is measured from `origin_pixels`."""
    place = x, y, f32(1)
    return apply(load_matrix(rays["start"]), place), apply(load_matrix(rays["step"]), place)


@shared
def mm_per_t(scene: Record, x: float, y: float) -> float:
    """From the source to a place in the image."""
    u_mm = scene["corner_mm"][0] + x * scene["per_pixel_mm"][0]
    v_mm = scene["corner_mm"][1] + y * scene["per_pixel_mm"][1]
    return length((u_mm, v_mm, scene["source_detector_mm"]))


@shared
def holds(window: Record, row: int, column: int) -> bool:
    rows, columns, y, x = window["rows"], window["columns"], i32(row), i32(column)
    return bool((rows[0] <= y) & (y < rows[1]) & (columns[0] <= x) & (x < columns[1]))


@shared
def cell_of(insert: Record, row: int, column: int) -> int:
    top, (left, right) = insert["rows"][0], (insert["columns"][0], insert["columns"][1])
    return u32(insert["first_cell"] + i32(i32(row) - top) * i32(right - left) + i32(column) - left)


@shared
def row_of_samples(window: Record, side: int, top: int, row: int) -> int:
    """Where column 0 of a row of rays would lie in the window's sheet of the band from `top`."""
    left, width = window["columns"][0], i32(window["columns"][1] - window["columns"][0])
    return i32(i32(i32(row - max(window["rows"][0], i32(top)) * side) * width - left) * side)


@shared
def next_insert(tile: Tile, scene: Record, inserts: Array, slot: int) -> int:
    """The first from `slot` on whose window reaches into the tile, or else their count."""
    shift, count, columns = scene["tile_shift"], scene["insert_count"], u64(0)
    for strip in range(
        i32(tile.first >> shift), i32(i32(tile.first + tile.count - 1) >> shift) + 1
    ):
        columns |= scene["column_bits"][u32(strip)]
    near = scene["row_bits"][u32(tile.row) >> shift] & columns
    while slot < count:
        rest = u64(near >> u64(min(slot, i32(TILES - 1))))
        if not rest:
            break
        if rest & u64(1):
            low, high = within(tile, inserts[u32(slot)])
            if low < high:
                return i32(slot)
        slot = i32(slot + i32(1))
    return i32(count)
