"""Where in a product there is room for a contaminant."""

from typing import NamedTuple

import numpy as np

from xrayfeed.generator.compute import draws
from xrayfeed.generator.compute.jit import Record, host
from xrayfeed.generator.compute.matrices import box_reach, composed, normalised
from xrayfeed.generator.compute.vectors import (
    Matrix,
    Vector,
    add,
    along,
    apply,
    length,
    load,
    load_matrix,
    load_row,
    times,
)
from xrayfeed.generator.radiographs.kernels.chords import voxel_code
from xrayfeed.generator.radiographs.scenes.placement import clearance
from xrayfeed.generator.radiographs.scenes.pose import warped
from xrayfeed.protocol.layout import Array

# A surface's normal is taken over this radius, which evens out its steps.
_NORMAL_VOXELS = 3.0
_SLIDING_STEPS = 12


class Site(NamedTuple):
    """One product of a scene, with the foreign objects in it."""

    voxels: Array
    body: Record
    product: Record
    objects: Array


@host
def half_sides_mm(shape: Record) -> Vector:
    """Of a SHAPE's box, without the empty voxels around it."""
    return times(add(load(shape["volume"]["corner_mm"]), load(shape["voxel_mm"])), -1.0)


@host
def point_in(stream: Array, own: Record) -> Vector:
    """Anywhere in the model that is in a HOST, or close to it."""
    point_mm = load_row(own["points_mm"], draws.below(stream, len(own["points_mm"])))
    apart_mm = own["spacing_mm"] * draws.unit(stream) ** (1 / 3)
    return along(point_mm, draws.direction(stream, False), apart_mm)


@host
def room(site: Site, model_mm: Vector) -> tuple[int, float]:
    """The label at a point, and for how many voxels it goes on along every axis."""
    volume, bits = site.body["volume"], site.body["label_bits"]
    within, outside = 0.5, 0.0
    x = y = z = 0
    for axis in range(3):
        place = (model_mm[axis] - volume["corner_mm"][axis]) / site.body["voxel_mm"][axis]
        near = min(max(place, 0.0), volume["size"][axis] - 1e-6)
        x, y, z = y, z, int(near)
        within, outside = min(within, near - z, z + 1 - near), max(outside, abs(place - near))
    address = volume["address"][0], volume["address"][1], volume["address"][2]
    code = np.int64(voxel_code(site.voxels, address, x, y, z))
    return int(code & ((1 << bits) - 1)), max((code >> bits) + within, outside)


@host
def find_surface(site: Site, model_mm: Vector, way: Vector) -> tuple[int, Vector, Vector]:
    """Walk until the label changes: the new one or else -1, the place, and the outward normal."""
    sides_mm, (first, free) = load(site.body["voxel_mm"]), room(site, model_mm)
    label = first
    while label == first:
        model_mm = along(model_mm, way, max(free, 0.25) * min(sides_mm))
        label, free = room(site, model_mm)
    outward = 0.0, 0.0, 0.0
    for number in range(27):
        side = number % 3 - 1.0, number // 3 % 3 - 1.0, number // 9 - 1.0
        side = times(side, 1 / max(length(side), 1.0))
        if room(site, along(model_mm, side, _NORMAL_VOXELS * max(sides_mm)))[0] == label:
            outward = add(outward, side)
    if length(outward) < 1:
        return -1, model_mm, way
    return label, model_mm, normalised(outward)


@host
def fits(
    site: Site, label: int, centre_mm: Vector, to_body: Matrix, shape: Record, probes_mm: Array
) -> bool:
    """Whether each of a shape's probes lies in a cube of that label, and in no foreign object."""
    reach_mm = box_reach(to_body, load(shape["probe_half_mm"]))
    bent_mm = (site.product["warp_stretch"] - 1) * length(reach_mm)
    reach_mm, voxel_mm = add(reach_mm, (bent_mm, bent_mm, bent_mm)), site.body["voxel_mm"]
    reach = max(reach_mm[0] / voxel_mm[0], reach_mm[1] / voxel_mm[1], reach_mm[2] / voxel_mm[2])
    for probe in range(len(probes_mm)):
        model_mm = warped(site.product, add(centre_mm, apply(to_body, load_row(probes_mm, probe))))
        found, free = room(site, model_mm)
        if found != label or free < reach:
            return False
        for part in site.objects:
            to_voxels = load_matrix(part["to_voxels"])
            apart = clearance(site.voxels, site.body, part, apply(to_voxels, model_mm))
            if apart < max(box_reach(to_voxels, reach_mm)):
                return False
    return True


@host
def slide_out(
    site: Site,
    label: int,
    point_mm: Vector,
    outward: Vector,
    to_body: Matrix,
    shape: Record,
    probes_mm: Array,
) -> tuple[bool, Vector]:
    """Move a shape off a surface until it is free: whether it got free, and where it is then."""
    across = composed((outward, outward, outward), to_body)
    half_mm = 0.5 * box_reach(across, half_sides_mm(shape))[0]
    probe_mm = length(box_reach(to_body, load(shape["probe_half_mm"])))
    step_mm = (half_mm + 2 * probe_mm + 2 * length(load(site.body["voxel_mm"]))) / _SLIDING_STEPS
    for step in range(1 + _SLIDING_STEPS):
        place_mm = along(point_mm, outward, half_mm + step * step_mm)
        if fits(site, label, place_mm, to_body, shape, probes_mm):
            return True, place_mm
    return False, point_mm
