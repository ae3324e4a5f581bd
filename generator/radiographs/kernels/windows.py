"""Finding the inserts that show in a pixel, and their cells in a tuple's patches.

Patches are (plane, cell). After THICKNESS, an insert with a shadow has POINTS pairs of planes: a
share of the pixel, and its path there. With visibility, the last planes hold what each channel's
transmission would gain without the insert.
"""

from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u32, u64
from xrayfeed.generator.compute.vectors import Vector, apply, length, load_matrix
from xrayfeed.generator.radiographs.kernels.records import TILES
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
def next_insert(scene: Record, inserts: Array, row: int, column: int, slot: int) -> int:
    """The first from `slot` on whose window holds the pixel, or else their count."""
    shift, count = scene["tile_shift"], scene["insert_count"]
    near = scene["row_bits"][u32(row) >> shift] & scene["column_bits"][u32(column) >> shift]
    while slot < count:
        rest = u64(near >> u64(min(slot, i32(TILES - 1))))
        if not rest:
            break
        if rest & u64(1) and holds(inserts[u32(slot)], row, column):
            return i32(slot)
        slot = i32(slot + i32(1))
    return i32(count)
