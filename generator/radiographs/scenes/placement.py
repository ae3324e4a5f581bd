"""Foreign objects: which ones a scene holds, and where."""

import math
from typing import NamedTuple

from xrayfeed.generator.compute import draws
from xrayfeed.generator.compute.jit import Record, host, shared
from xrayfeed.generator.compute.matrices import IDENTITY, box_reach, determinant, store
from xrayfeed.generator.compute.vectors import (
    Matrix,
    Vector,
    add,
    along,
    apply,
    dot,
    length,
    load,
    load_matrix,
    load_row,
    subtract,
)
from xrayfeed.generator.radiographs.kernels.chords import voxel_code
from xrayfeed.generator.radiographs.scenes.library import Library
from xrayfeed.generator.radiographs.scenes.plan import ANYWHERE, SCANNED
from xrayfeed.generator.radiographs.scenes.pose import set_part, unwarped
from xrayfeed.generator.radiographs.scenes.views import View, in_view
from xrayfeed.protocol.layout import Array

_SHAPE_TRIES = 8
# Many places are tried for each shape, so that large objects are not rarer than the recipe says.
_PLACE_TRIES = 128
# Probes are in random order, so a few of them rule out most places.
_FIRST_PROBES = 12


class _Probes(NamedTuple):
    """Boxes that cover an object, before `matrix`; each one's reach, and all of theirs, after."""

    centres_mm: Array
    matrix: Matrix
    reach_mm: Vector
    radius_mm: float


@host
def place_objects(
    stream: Array,
    plan: Record,
    library: Library,
    body: Record,
    view: View,
    product: Record,
    parts: Array,
    spheres_mm: Array,
    by_count: int,
) -> tuple[int, bool]:
    """Add that class's objects after the first part, all in view: how many, and if enough fit."""
    fewest, most = plan["counts"][by_count, 0], plan["counts"][by_count, 1]
    if plan["placement"] == SCANNED:
        count = draws.count(stream, plan["counts"][by_count])
        placed = _keep_scanned(stream, library, body, view, product, parts, count)
        return placed, placed == count
    # As many are placed as the highest class has, and then some removed. Otherwise crowding would
    # make the objects of high classes smaller, and a network could read the class from their size.
    placed = 0
    while placed < len(parts) - 1 and _place(
        stream, plan, library, body, view, product, parts[1:], spheres_mm, placed
    ):
        placed += 1
    # Where the highest class is a range, a full host may end it early.
    enough: bool = placed >= max(plan["counts"][plan["count_classes"] - 1, 0], len(parts) // 2)
    count = fewest + draws.below(stream, max(min(most, placed) - fewest, 0) + 1)
    while placed > count:
        parts[1 + draws.below(stream, placed)] = parts[placed]
        placed -= 1
    return placed, enough


@host
def _set_object(
    part: Record, product: Record, body: Record, shape: Record, matrix: Matrix, centre_mm: Vector
) -> None:
    set_part(part, product, body, shape["volume"], matrix, centre_mm)
    part["product"], part["is_whole"], part["mesh"] = 0, True, shape["mesh"]
    part["defect_label"] = body["object_label"]
    part["volume_mm3"] = shape["volume_mm3"] * determinant(matrix)


@host
def _keep_scanned(
    stream: Array,
    library: Library,
    body: Record,
    view: View,
    product: Record,
    parts: Array,
    count: int,
) -> int:
    shapes = library.shapes[body["first_shape"] : body["first_shape"] + body["shapes"]]
    visible = 0
    for shape in shapes:
        centre_mm = load(shape["centre_mm"])
        if in_view(view, unwarped(product, centre_mm)):
            # Reservoir sampling: every subset of the visible objects is equally likely.
            slot = visible if visible < count else draws.below(stream, visible + 1)
            visible += 1
            if slot < count:
                _set_object(parts[1 + slot], product, body, shape, IDENTITY, centre_mm)
    return min(visible, count)


@host
def _place(
    stream: Array,
    plan: Record,
    library: Library,
    body: Record,
    view: View,
    product: Record,
    objects: Array,
    spheres_mm: Array,
    placed: int,
) -> bool:
    for _ in range(_SHAPE_TRIES):
        shape = library.shapes[body["first_shape"] + draws.below(stream, body["shapes"])]
        probes_mm = library.probes_mm[shape["first_probe"] : shape["first_probe"] + shape["probes"]]
        matrix = draws.affine(stream, plan["object"])
        probe_reach_mm = box_reach(matrix, load(shape["probe_half_mm"]))
        farthest_mm2 = 0.0
        for probe in range(len(probes_mm)):
            offset_mm = apply(matrix, load_row(probes_mm, probe))
            farthest_mm2 = max(farthest_mm2, dot(offset_mm, offset_mm))
        radius_mm = math.sqrt(farthest_mm2) + length(probe_reach_mm)
        probes = _Probes(probes_mm, matrix, probe_reach_mm, radius_mm)
        few = _Probes(probes_mm[:_FIRST_PROBES], matrix, probe_reach_mm, radius_mm)
        others = objects[:placed], spheres_mm
        for _ in range(_PLACE_TRIES):
            centre_mm = _draw_centre(stream, plan, body, shape)
            if (
                _is_free(library.voxels, plan, body, others, few, centre_mm)
                and _is_free(library.voxels, plan, body, others, probes, centre_mm)
                and in_view(view, unwarped(product, centre_mm))
            ):
                store(spheres_mm[placed], centre_mm)
                spheres_mm[placed, 3] = radius_mm
                _set_object(objects[placed], product, body, shape, matrix, centre_mm)
                return True
    return False


@host
def _draw_centre(stream: Array, plan: Record, body: Record, shape: Record) -> Vector:
    if plan["placement"] == ANYWHERE:
        x_mm, y_mm, z_mm = draws.per_axis(stream, body["box_mm"].T)
        return x_mm, y_mm, z_mm * (1 - body["is_slice"])
    shift_mm = draws.within(stream, plan["shift_mm"])
    return along(load(shape["centre_mm"]), draws.direction(stream, body["is_slice"]), shift_mm)


@host
def _is_free(
    voxels: Array,
    plan: Record,
    body: Record,
    others: tuple[Array, Array],
    probes: _Probes,
    centre_mm: Vector,
) -> bool:
    in_host = _is_in_host(voxels, body, probes, centre_mm, plan["margin_mm"])
    return in_host and _is_apart(voxels, body, others, probes, centre_mm, plan["gap_mm"])


@shared
def _probe_mm(probes: _Probes, number: int, centre_mm: Vector) -> Vector:
    return add(centre_mm, apply(probes.matrix, load_row(probes.centres_mm, number)))


@host
def _is_apart(
    voxels: Array,
    body: Record,
    others: tuple[Array, Array],
    probes: _Probes,
    centre_mm: Vector,
    gap_mm: float,
) -> bool:
    objects, spheres_mm = others
    reach_mm = add(probes.reach_mm, (gap_mm, gap_mm, gap_mm))
    for other in range(len(objects)):
        distance_mm = length(subtract(load_row(spheres_mm, other), centre_mm))
        if distance_mm < probes.radius_mm + gap_mm + spheres_mm[other, 3]:
            to_voxels = load_matrix(objects[other]["to_voxels"])
            x, y, z = box_reach(to_voxels, reach_mm)
            reach = max(x, y) if body["is_slice"] else max(x, y, z)
            for number in range(len(probes.centres_mm)):
                point = apply(to_voxels, _probe_mm(probes, number, centre_mm))
                if clearance(voxels, body, objects[other], point) < reach:
                    return False
    return True


@shared
def clearance(voxels: Array, body: Record, part: Record, turned: Vector) -> float:
    """A point is at least this many of a placed object's voxels from it, on some axis."""
    x, y, z = add(turned, load(part["origin_voxels"]))
    nx, ny, nz = load(part["size"])
    near = min(max(x, 0.5), nx - 0.5), min(max(y, 0.5), ny - 0.5), min(max(z, 0.5), nz - 0.5)
    address = part["address"][0], part["address"][1], part["address"][2]
    code, bits = (
        voxel_code(voxels, address, int(near[0]), int(near[1]), int(near[2])),
        body["label_bits"],
    )
    within = -1.0 if code & ((1 << bits) - 1) else float(code >> bits)
    return max(within, abs(x - near[0]), abs(y - near[1]), abs(z - near[2]))


@host
def _is_in_host(
    voxels: Array, body: Record, probes: _Probes, centre_mm: Vector, margin_mm: float
) -> bool:
    """Whether each probe lies in a cube of the host's voxels."""
    volume, bits = body["volume"], body["label_bits"]
    address = volume["address"][0], volume["address"][1], volume["address"][2]
    per_mm = 1 / body["voxel_mm"][0], 1 / body["voxel_mm"][1], 1 / body["voxel_mm"][2]
    x_mm, y_mm, z_mm = add(probes.reach_mm, (margin_mm, margin_mm, margin_mm))
    reach = max(x_mm * per_mm[0], y_mm * per_mm[1], z_mm * per_mm[2])
    from_corner_mm, size = subtract(centre_mm, load(volume["corner_mm"])), load(volume["size"])
    for number in range(len(probes.centres_mm)):
        point_mm = _probe_mm(probes, number, from_corner_mm)
        x, y, z = point_mm[0] * per_mm[0], point_mm[1] * per_mm[1], point_mm[2] * per_mm[2]
        if not (0 <= x < size[0] and 0 <= y < size[1] and 0 <= z < size[2]):
            return False
        code = voxel_code(voxels, address, int(x), int(y), int(z))
        if code & ((1 << bits) - 1) != body["object_host_label"] or code >> bits < reach:
            return False
    return True
