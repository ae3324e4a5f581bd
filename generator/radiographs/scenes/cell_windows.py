"""The pixels in which the kept cells of a region can show. Only there do the kernels cut them."""

from xrayfeed.generator.compute.jit import Record, f32, host, i32, shared
from xrayfeed.generator.compute.vectors import (
    add,
    apply,
    dot,
    length,
    load,
    load_matrix,
    load_row,
    subtract,
)
from xrayfeed.generator.radiographs.kernels.records import WAVES
from xrayfeed.generator.radiographs.kernels.warping import unwarped_once, waves_of
from xrayfeed.generator.radiographs.scenes.library import REGION_BLOCKS
from xrayfeed.protocol.layout import Array

# The rows of `work`: each block's column, row and depth, and how far it lies outside of a cell.
_X, _Y, _DEPTH, _OUTSIDE, WORK_ROWS = range(5)
# The chord's ends lie this share of the kept cells' depth from their middle.
_CHORD = 0.25
_FAR = 2**20


@host
def frame_cells(body: Record, scene: Record, product: Record, insert: Record, work: Array) -> None:
    """The region's window, which is its body's, becomes the one around all kept cells."""
    warp_mm, stretch = WAVES * length(load(product["wave_mm"][0])), product["warp_stretch"] - 1
    # The kernels take bent rays for straight, and the blocks are unwarped in one round.
    slack_mm = body["block_reach_mm"] + warp_mm / 2
    reach_mm = body["block_reach_mm"] * (1 + stretch) + warp_mm * stretch
    spans, nearness = _project_blocks(body, scene, product, work)
    around, near, far = (_FAR, 0, _FAR, 0), _FAR, -_FAR
    for cell in range(product["kept_cells"]):
        _measure_outside(body, product, cell, work[_OUTSIDE])
        window, depths = (
            product["cell_windows"][cell],
            _extent(work[_DEPTH], work[_OUTSIDE], f32(body["block_reach_mm"])),
        )
        near, far = min(near, depths[0]), max(far, depths[1])
        for axis, ends in enumerate((insert["columns"], insert["rows"])):
            low, high = _extent(work[axis], work[_OUTSIDE], f32(slack_mm))
            per_mm = length(load(product["to_view"][2 * axis]))
            per_mm += spans[axis] * scene["per_source_mm"] * length(load(product["to_view"][1]))
            margin = int(min(reach_mm * per_mm * nearness, _FAR)) + 2
            window[2 * axis] = first = min(max(low - margin, ends[0]), ends[1])
            window[2 * axis + 1] = max(min(high + margin, ends[1]), first)
        left, right, top, bottom = around
        around = (
            min(left, window[0]),
            max(right, window[1]),
            min(top, window[2]),
            max(bottom, window[3]),
        )
    for end in range(2):
        blocks = (near + far) / 2 + (2 * end - 1) * _CHORD * (far - near + 2)
        product["chord_depths_mm"][end] = blocks * body["block_reach_mm"]
    insert["columns"][0], insert["columns"][1] = min(around[0], around[1]), around[1]
    insert["rows"][0], insert["rows"][1] = min(around[2], around[3]), around[3]


@host
def _project_blocks(
    body: Record, scene: Record, product: Record, work: Array
) -> tuple[tuple[int, int], float]:
    """Return how many pixels they lie from the middle, and their magnification, at the most."""
    warp, per_source_mm = waves_of(product), scene["per_source_mm"]
    to_view, offset = load_matrix(product["to_view"]), load(product["view_offset"])
    left, top, is_fan = (
        product["origin_pixels"][0],
        product["origin_pixels"][1],
        product["fan"] != 0,
    )
    blocks_mm, per_reach = body["region_blocks_mm"], f32(1 / body["block_reach_mm"])
    across = down = nearest = i32(0)
    for block in range(REGION_BLOCKS):
        model_mm = blocks_mm[0, block], blocks_mm[1, block], blocks_mm[2, block]
        x, depth_mm, y = add(apply(to_view, unwarped_once(warp, model_mm, model_mm)), offset)
        nearness = f32(1) / max(f32(1) + depth_mm * per_source_mm, f32(1e-3))
        x, y = _held(x * nearness), _held(y * (f32(1) if is_fan else nearness))
        work[_X, block], work[_Y, block] = x + left, y + top
        work[_DEPTH, block] = depth_mm * per_reach
        across, down = max(across, i32(abs(x))), max(down, i32(abs(y)))
        nearest = max(nearest, i32(nearness * f32(256)))
    return (across, down), max((nearest + 1) / 256, 1.0)


@shared
def _held(pixels: float) -> float:
    return min(max(pixels, f32(-_FAR)), f32(_FAR))


@host
def _measure_outside(body: Record, product: Record, cell: int, outside_mm: Array) -> None:
    blocks_mm, (x, y, z) = body["region_blocks_mm"], load(body["volume"]["corner_mm"])
    corner_mm, own_mm = (f32(x), f32(y), f32(z)), load_row(product["seeds_mm"], cell)
    outside_mm[:] = 0
    for other in range(product["cells"]):
        other_mm = load_row(product["seeds_mm"], other)
        apart_mm = subtract(other_mm, own_mm)
        per_mm = f32(1) / max(length(apart_mm), f32(1e-20))
        plane = f32(0.5) * dot(apart_mm, add(own_mm, other_mm)) + dot(apart_mm, corner_mm)
        for block in range(REGION_BLOCKS):
            point_mm = blocks_mm[0, block], blocks_mm[1, block], blocks_mm[2, block]
            outside_mm[block] = max(outside_mm[block], (dot(apart_mm, point_mm) - plane) * per_mm)


@host
def _extent(values: Array, outside_mm: Array, slack_mm: float) -> tuple[int, int]:
    low, high = i32(_FAR), i32(-_FAR)
    for block in range(REGION_BLOCKS):
        place, counts = i32(values[block]), outside_mm[block] <= slack_mm
        low = min(low, place if counts else i32(_FAR))
        high = max(high, place if counts else i32(-_FAR))
    return low, high
