"""Where a scene's vertices, triangles and sums lie in the kernels' buffers."""

import math

from xrayfeed.generator.compute.jit import Record, host
from xrayfeed.generator.compute.vectors import Vector, apply, load, load_matrix
from xrayfeed.generator.radiographs.kernels.fields import AT_ONCE
from xrayfeed.generator.radiographs.kernels.raster import VOLUME_STEP
from xrayfeed.generator.radiographs.kernels.records import NO_INSERT
from xrayfeed.generator.radiographs.kernels.vertices import CLEARED
from xrayfeed.protocol.layout import Array

# A path may be twice the greatest depth, and several bodies may overlap within 31 bits.
_DEEPEST_QUANTA = 2.0**27
# With more, the middle of a piece could be far from a field that its end reaches.
_MOST_STEPS_IN_A_PIECE = 10


@host
def lay_out_sheets(scene: Record, products: Array, parts: Array, inserts: Array) -> None:
    """The labels' sheets come first, then the defects', and then those of the kept cells."""
    deepest_mm, vertices, triangles = 0.0, 0, 0
    rows, columns = scene["rows"], scene["columns"]
    rows[0] = columns[0] = 2**30
    rows[1] = columns[1] = 0
    for part in parts:
        deepest_mm = max(deepest_mm, -part["depths_mm"][0], part["depths_mm"][1])
        for ends, own in ((rows, part["rows"]), (columns, part["columns"])):
            ends[0], ends[1] = min(ends[0], own[0]), max(ends[1], own[1])
        mesh, places = part["mesh"], part["triangle_places"]
        has_defect = part["is_whole"] or products[part["product"]]["kept_cells"]
        part["first_vertex"], vertices = vertices, vertices + mesh["vertices"]
        places[0], places[1] = triangles, triangles + mesh["triangles"][0]
        triangles = places[2] = places[1] + (mesh["triangles"][1] if has_defect else 0)
    scene["vertices"], scene["triangles"] = vertices, triangles
    _set_scales(scene, deepest_mm, products[0]["fan"] != 0)

    scene["sheets"] = scene["materials"] if scene["sheets_per_label"] else 1
    samples = scene["sheets"] * _size_sheet(scene, scene)
    for part in parts:
        if part["insert"] != NO_INSERT:
            insert = inserts[part["insert"]]
            insert["first_sample"], samples = samples, samples + _size_sheet(scene, insert)
    scene["summed_samples"] = samples = -(-samples // CLEARED) * CLEARED
    for part in parts:
        if part["insert"] != NO_INSERT and not part["is_whole"]:
            insert = inserts[part["insert"]]
            insert["cell_samples"] = samples
            samples += 2 * products[part["product"]]["kept_cells"] * insert["sheet_samples"]
    scene["samples"] = samples


@host
def _size_sheet(scene: Record, window: Record) -> int:
    rows = min(window["rows"][1] - window["rows"][0], scene["band_rows"])
    columns = window["columns"][1] - window["columns"][0]
    window["sheet_samples"] = rows * columns * int(scene["rays_per_side"]) ** 2
    return int(window["sheet_samples"])


@host
def _set_scales(scene: Record, deepest_mm: float, is_fan: bool) -> None:
    scene["quanta_per_mm"], densest = _DEEPEST_QUANTA / deepest_mm, 1e-30
    for label in range(1, int(scene["materials"]) + 1):
        densest = max(densest, scene["mu_scale"][label])
    scene["path_scale"] = 1 / densest
    # The beam's cross-section grows as (1 + depth / source)^2, or in a fan without the square.
    growth = scene["per_source_mm"] / scene["quanta_per_mm"]
    scene["widening"][0] = (growth / 2 if is_fan else growth) / VOLUME_STEP
    scene["widening"][1] = 0 if is_fan else growth * growth / 3 / VOLUME_STEP
    side, inner = int(scene["rays_per_side"]), scene["inner_rays"]
    ends = 0 if scene["is_slice"] else 1
    inner[0], inner[1] = side, (scene["size"][1] - 1) * side
    inner[2], inner[3] = ends * side, (scene["size"][0] - ends) * side


@host
def plan_steps(body: Record, product: Record, part: Record, per_depth_mm: Vector) -> None:
    """For its grey fields. A ray goes `per_depth_mm` in the body frame for each mm of depth."""
    x, y, z = apply(load_matrix(part["to_voxels"]), per_depth_mm)
    cell = load(body["cell_voxels"])
    x, y, z = abs(x / cell[0]), abs(y / cell[1]), abs(z / cell[2])
    part["grid"], part["step_mm"] = 0 if x >= max(y, z) else 1 if y >= z else 2, 1 / max(x, y, z)
    turns, bend = apply(load_matrix(product["wave_per_mm"]), per_depth_mm), 1e-30
    for wave in range(len(turns)):
        bend += part["wave_bend"][wave] * turns[wave] ** 2
    straight_mm = math.sqrt(min(cell[0], min(cell[1], cell[2])) / bend)
    part["step_mm"] = min(part["step_mm"], straight_mm / AT_ONCE)
    steps = int(min(straight_mm / part["step_mm"], _MOST_STEPS_IN_A_PIECE))
    part["steps"] = max(steps // AT_ONCE, 1) * AT_ONCE
    depth_mm = part["depths_mm"][1] - part["depths_mm"][0]
    part["pieces"] = math.ceil(depth_mm / part["step_mm"] / part["steps"])
