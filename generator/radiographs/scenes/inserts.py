"""A scene's list of defects and packages, and the pixels in which each can show."""

import math

from xrayfeed.generator.compute.jit import Record, host, u64
from xrayfeed.generator.compute.matrices import (
    IDENTITY,
    box_reach,
    composed,
    determinant,
    inverted,
    store,
)
from xrayfeed.generator.compute.vectors import (
    Matrix,
    Vector,
    add,
    along,
    apply,
    load,
    load_matrix,
    subtract,
    times,
)
from xrayfeed.generator.radiographs.kernels.records import (
    NO_INSERT,
    NO_LABEL,
    OBJECT,
    REGION,
    TILES,
)
from xrayfeed.generator.radiographs.scenes.pose import unwarped
from xrayfeed.generator.radiographs.scenes.sheets import plan_steps
from xrayfeed.generator.radiographs.scenes.views import (
    Rig,
    View,
    bounds_of,
    projected,
    set_rays,
    set_window,
)
from xrayfeed.protocol.layout import Array


@host
def add_insert(scene: Record, inserts: Array, role: int, label: int, host_label: int) -> Record:
    insert = inserts[scene["insert_count"]]
    insert["role"], insert["label"], insert["host_label"] = role, label, host_label
    insert["kind"] = insert["size_mm"] = insert["widening"] = 0
    scene["insert_count"] += 1
    return insert


@host
def set_shadow(
    insert: Record, rig: Rig, to_view: Matrix, middle_mm: Vector, middle: Vector, half: Vector
) -> None:
    """For a box of the insert's own frame, whose `middle` lies at `middle_mm` in the view."""
    bounds, (x, y) = bounds_of(rig, to_view, middle_mm, half), projected(rig, middle_mm)
    set_window(insert, rig, bounds)
    store(insert["place"], (x, y, middle_mm[1]))
    set_rays(insert, rig, middle_mm, inverted(to_view), middle)
    for side in range(4):
        insert["bounds_pixels"][side] = bounds[side] - (x if side < 2 else y)


@host
def add_part(
    view: View,
    plan: Record,
    body: Record,
    product: Record,
    part: Record,
    scene: Record,
    inserts: Array,
) -> None:
    """Find a part's window and, if it holds a defect, list that."""
    as_doubles = composed(IDENTITY, load_matrix(part["to_voxels"]))
    to_view, half = composed(view.matrix, inverted(as_doubles)), times(load(part["size"]), 0.5)
    middle_mm = add(view.offset_mm, apply(to_view, subtract(half, load(part["origin_voxels"]))))
    reach = add(half, load(part["warp_reach_voxels"]))
    set_window(part, view.rig, bounds_of(view.rig, to_view, middle_mm, reach))
    depth_mm, reach_mm = middle_mm[1] - view.rig.source_mm, box_reach(to_view, reach)[1]
    part["depths_mm"][0], part["depths_mm"][1] = depth_mm - reach_mm, depth_mm + reach_mm
    if not part["is_whole"]:
        rise = middle_mm[2] / middle_mm[1] * view.rig.cone * (1 - body["is_slice"])
        ray = apply(inverted(view.matrix), (middle_mm[0] / middle_mm[1], 1.0, rise))
        plan_steps(body, product, part, ray)
    part["insert"] = NO_INSERT if part["defect_label"] == NO_LABEL else scene["insert_count"]
    if part["insert"] == NO_INSERT:
        return
    if part["is_whole"]:
        model_mm = apply(inverted(as_doubles), subtract(half, load(part["origin_voxels"])))
        insert = add_insert(scene, inserts, OBJECT, part["defect_label"], body["object_host_label"])
        volume_mm3 = part["volume_mm3"] * determinant(view.matrix)
        # Of a ball of the same volume or, in a slice, a disc of the same area.
        if body["is_slice"]:
            insert["size_mm"] = math.sqrt(4 / math.pi * volume_mm3 / body["voxel_mm"][2])
        else:
            insert["size_mm"] = (6 / math.pi * volume_mm3) ** (1 / 3)
    else:
        insert = add_insert(scene, inserts, REGION, part["defect_label"], body["region_host_label"])
        insert["kind"] = plan["region_kind"]
        model_mm = along((0.0, 0.0, 0.0), load(body["volume"]["corner_mm"]), 1.0)
        for cell in range(product["kept_cells"]):
            model_mm = along(model_mm, load(product["seeds_mm"][cell]), 1 / product["kept_cells"])
    place_mm = add(view.offset_mm, apply(view.matrix, unwarped(product, model_mm)))
    x, y = projected(view.rig, place_mm)
    store(insert["place"], (x, y, place_mm[1]))
    for end in range(2):
        insert["rows"][end], insert["columns"][end] = part["rows"][end], part["columns"][end]


@host
def index_inserts(scene: Record, inserts: Array) -> None:
    """Give each its cells, and note it in the strips of tiles that it reaches."""
    cells, shift = 0, scene["tile_shift"]
    for slot in range(scene["insert_count"]):
        insert, bit = inserts[slot], u64(1) << u64(min(slot, TILES - 1))
        insert["first_cell"], area = cells, 1
        for ends, strips in (
            (insert["rows"], scene["row_bits"]),
            (insert["columns"], scene["column_bits"]),
        ):
            area *= ends[1] - ends[0]
            for tile in range(ends[0] >> shift, ((ends[1] - 1) >> shift) + 1):
                strips[tile] |= bit
        cells += area
    scene["cells"] = cells
