"""The scanner of one tuple, and how places and rays in its view map to the image.

The view's frame is in mm from the source: x along a row, y along the beam, z down a column.
"""

import math
from typing import NamedTuple

from xrayfeed.generator.compute import draws
from xrayfeed.generator.compute.jit import Record, host, shared
from xrayfeed.generator.compute.matrices import (
    box_reach,
    composed,
    diagonal,
    inverted,
    store,
    store_matrix,
    transposed,
)
from xrayfeed.generator.compute.vectors import (
    Matrix,
    Vector,
    add,
    apply,
    dot,
    load,
    load_matrix,
    load_row,
    subtract,
    times,
)
from xrayfeed.protocol.layout import Array

Bounds = tuple[float, float, float, float]
"""Left, right, top and bottom, in pixels."""

_MARGIN_PIXELS = 0.01


class Rig(NamedTuple):
    """Over a belt, `cone` is 0, and v is the belt's travel in place of a length on the detector."""

    source_mm: float
    detector_mm: float
    corner_u_mm: float
    corner_v_mm: float
    column_mm: float
    row_mm: float
    columns: float
    rows: float
    cone: float


class View(NamedTuple):
    """Maps one product's body frame to the view's."""

    matrix: Matrix
    offset_mm: Vector
    rig: Rig


@host
def draw_rig(stream: Array, plan: Record) -> Rig:
    source_mm = draws.within(stream, plan["source_object_mm"])
    detector_mm = draws.within(stream, plan["source_detector_mm"])
    pixel_mm, columns, rows = plan["pixel_mm"], float(plan["columns"]), float(plan["rows"])
    u_mm = draws.within(stream, plan["column_offset_mm"]) - columns * pixel_mm / 2
    middle_mm = draws.within(stream, plan["row_offset_mm"])
    row_mm = draws.within(stream, plan["line_mm"]) if plan["has_belt"] else pixel_mm
    v_mm, cone = middle_mm - rows * row_mm / 2, 1.0 - plan["has_belt"]
    return Rig(source_mm, detector_mm, u_mm, v_mm, pixel_mm, row_mm, columns, rows, cone)


@host
def rig_of(layout: Record) -> Rig:
    r = layout["rig"]
    return Rig(r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8])


@host
def view_of(rig: Rig, pose: Record) -> View:
    return View(
        load_matrix(pose["matrix"]), add(load(pose["shift_mm"]), (0.0, rig.source_mm, 0.0)), rig
    )


@shared
def _row_depth_mm(rig: Rig, depth_mm: float) -> float:
    """The depth by which lengths down a column are magnified."""
    return rig.cone * depth_mm + (1 - rig.cone) * rig.detector_mm


@shared
def in_view(view: View, point_mm: Vector) -> bool:
    rig, (x, depth, z) = view.rig, add(apply(view.matrix, point_mm), view.offset_mm)
    row_depth = _row_depth_mm(rig, depth)
    u = x * rig.detector_mm - rig.corner_u_mm * depth
    v = z * rig.detector_mm - rig.corner_v_mm * row_depth
    across = (u >= 0) & (u <= rig.columns * rig.column_mm * depth)
    return across & (v >= 0) & (v <= rig.rows * rig.row_mm * row_depth)


@host
def projected(rig: Rig, point_mm: Vector) -> tuple[float, float]:
    depth_mm = max(point_mm[1], 1e-6 * rig.source_mm)
    u_mm = point_mm[0] * rig.detector_mm / depth_mm
    v_mm = point_mm[2] * rig.detector_mm / _row_depth_mm(rig, depth_mm)
    return (u_mm - rig.corner_u_mm) / rig.column_mm, (v_mm - rig.corner_v_mm) / rig.row_mm


@host
def bounds_of(rig: Rig, matrix: Matrix, middle_mm: Vector, half: Vector) -> Bounds:
    """Of a box that `matrix` maps into the view, with its middle at that place."""
    left = top = 1e30
    right = bottom = -1e30
    for x in (-half[0], half[0]):
        for y in (-half[1], half[1]):
            for z in (-half[2], half[2]):
                column, row = projected(rig, add(middle_mm, apply(matrix, (x, y, z))))
                left, right = min(left, column), max(right, column)
                top, bottom = min(top, row), max(bottom, row)
    return left, right, top, bottom


@host
def set_window(window: Record, rig: Rig, bounds: Bounds) -> None:
    for ends, low, high, size in (
        (window["columns"], bounds[0], bounds[1], rig.columns),
        (window["rows"], bounds[2], bounds[3], rig.rows),
    ):
        ends[0] = math.floor(min(max(low - _MARGIN_PIXELS, 0.0), size))
        ends[1] = math.ceil(min(max(high + _MARGIN_PIXELS, 0.0), size))


@host
def set_rays(rays: Record, rig: Rig, point_mm: Vector, to_own: Matrix, own_point: Vector) -> None:
    """In a frame of their own. Starting at the depth of a near point keeps float32 exact enough."""
    x, y = projected(rig, point_mm)
    rays["origin_pixels"][0], rays["origin_pixels"][1] = x, y
    per_x = point_mm[1] / rig.detector_mm * rig.column_mm
    per_y = _row_depth_mm(rig, point_mm[1]) / rig.detector_mm * rig.row_mm
    along_x, _, along_z = transposed(to_own)
    store_matrix(
        rays["start"], transposed((times(along_x, per_x), times(along_z, per_y), own_point))
    )
    u_mm, v_mm = rig.corner_u_mm + x * rig.column_mm, rig.corner_v_mm + y * rig.row_mm
    step = (
        (rig.column_mm, 0.0, u_mm),
        (0.0, 0.0, rig.detector_mm),
        (0.0, rig.row_mm * rig.cone, v_mm * rig.cone),
    )
    store_matrix(rays["step"], composed(to_own, step))


@host
def aim(view: View, plan: Record, body: Record, product: Record) -> tuple[float, float]:
    """Set a product's rays, and its way into the view. Return how near and far its box lies."""
    rig, to_body = view.rig, inverted(view.matrix)
    origin_mm = 0.0, rig.source_mm, 0.0
    set_rays(product, rig, origin_mm, to_body, apply(to_body, subtract(origin_mm, view.offset_mm)))
    per_column = rig.detector_mm / (rig.source_mm * rig.column_mm)
    per_row = rig.detector_mm / (_row_depth_mm(rig, rig.source_mm) * rig.row_mm)
    x_mm, depth_mm, z_mm = subtract(view.offset_mm, origin_mm)
    store_matrix(product["to_view"], composed(diagonal((per_column, 1.0, per_row)), view.matrix))
    store(product["view_offset"], (x_mm * per_column, depth_mm, z_mm * per_row))
    if body["is_slice"]:
        # Its walls are stretched over the whole row.
        store(product["to_view"][2], (0.0, 0.0, 4 / body["voxel_mm"][2]))
        product["view_offset"][2] = 0.5 - product["origin_pixels"][1]
        store(product["start"][:, 1], (0.0, 0.0, 0.0))
        store(product["step"][:, 1], (0.0, 0.0, 0.0))
    product["per_detector_mm"] = 1 / rig.detector_mm
    product["fan"] = body["is_slice"] or plan["has_belt"]

    low_mm, high_mm = load_row(body["box_mm"], 0), load_row(body["box_mm"], 1)
    half_mm = times(subtract(high_mm, low_mm), 0.5)
    middle_mm = dot(view.matrix[1], add(low_mm, half_mm)) + view.offset_mm[1]
    reach_mm = box_reach(view.matrix, half_mm)[1]
    return middle_mm - reach_mm, middle_mm + reach_mm
