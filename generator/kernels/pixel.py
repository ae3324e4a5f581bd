"""One pixel of one tuple, and the labels that follow from all of its pixels.

An output that nobody asked for is an array of length 0.
"""

import math

from xrayfeed.generator.jit import Record, f32, i32, shared, u32
from xrayfeed.generator.kernels.detector import detect
from xrayfeed.generator.kernels.march import march
from xrayfeed.generator.kernels.records import (
    BODY_VOLUME,
    CLIPPED,
    CUT_OFF,
    OBJECT_VOLUME,
    REGION_VOLUME,
    STARVED,
)
from xrayfeed.generator.kernels.vectors import add, along, length, load, times
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipe import MAX_CLASSES

PLANES = ("image", "mask", "thickness_mm")
SCALARS = ("label", "defect_fraction", "cut_off", "starved_fraction", "clipped_fraction")


@shared
def _trace(
    voxels: Array, scene: Record, parts: Array, tally: Array, u_mm: float, v_mm: float
) -> tuple[float, float, float, float, float]:
    """A ray's optical depth, its mm of defect, and its volumes of body, region and objects."""
    sideways = along(times(load(scene["per_u"]), u_mm), load(scene["per_v"]), v_mm)
    origin = along(load(scene["centre"]), sideways, scene["source_t"])
    direction = add(load(scene["axis"]), sideways)
    depth = defect = body_volume = region_volume = object_volume = f32(0)
    number = u32(0)
    while number < scene["part_count"]:
        crossing = march(voxels, scene, parts[number], origin, direction)
        if number == 0:
            depth, body_volume, defect, region_volume = crossing
        elif crossing.defect > f32(0):
            # An object lies wholly in its host, whose material it replaces.
            host_per_mm = scene["mu_per_mm"][scene["object_host_label"]]
            depth += crossing.depth - host_per_mm * crossing.defect
            defect += crossing.defect
            object_volume += crossing.defect_volume
            tally[CUT_OFF + number] = 1
        number = u32(number + u32(1))
    ray_mm = length((u_mm, v_mm, scene["source_detector_mm"]))
    return depth * ray_mm, defect * ray_mm, body_volume, region_volume, object_volume


@shared
def render_pixel(
    voxels: Array,
    scenes: Array,
    parts: Array,
    tally: Array,
    planes: tuple[Array, Array, Array],
    item: int,
    row: int,
    column: int,
) -> tuple[int, int, int, int, int]:
    """Write the pixel, raise its flags in `tally`, and return what it adds to the sums."""
    image, mask, thickness_mm = planes
    scene = scenes[item]
    side = scene["rays_per_side"]
    pitch = f32(1) / f32(side)
    share = pitch * pitch
    defect_mm = body = region = objects = f32(0)
    # Rays add up as intensities. Counting them from the brightest keeps thick steel finite.
    depth, intensity = f32(0), f32(1)
    # One counter for all of the pixel's rays: nested loops would hold more of a GPU's registers.
    number = u32(0)
    while number < u32(side * side):
        down = i32((f32(number) + f32(0.5)) * pitch)
        u = f32(column) + (f32(number) + f32(0.5)) * pitch - f32(down)
        v = f32(row) + (f32(down) + f32(0.5)) * pitch
        u_mm = scene["corner_u_mm"] + u * scene["pixel_mm"]
        v_mm = scene["corner_v_mm"] + v * scene["pixel_mm"]
        ray = _trace(voxels, scene, parts[item], tally, u_mm, v_mm)
        if number == 0:
            depth = ray[0]
        elif ray[0] < depth:
            depth, intensity = ray[0], intensity * math.exp(ray[0] - depth) + f32(1)
        else:
            intensity += math.exp(depth - ray[0])
        defect_mm += ray[1]
        body += ray[2]
        region += ray[3]
        objects += ray[4]
        number = u32(number + u32(1))
    if side > 1:
        # In this form, the open beam comes out as exactly 0.
        depth -= math.log1p((intensity - f32(u32(side * side))) * share)

    rows, columns = image.shape[2], image.shape[3]
    value, starved, clipped = detect(scene, depth, row * columns + column)
    image[item, 0, row, column] = value
    if len(mask):
        mask[item, 0, row, column] = defect_mm > f32(0)
    if len(thickness_mm):
        thickness_mm[item, 0, row, column] = max(defect_mm, f32(0)) * share
    if body > f32(0) and (row == 0 or row == rows - 1 or column == 0 or column == columns - 1):
        tally[CUT_OFF] = 1
    scale, half = scene["tally_scale"] * share, f32(0.5)
    volumes = i32(body * scale + half), i32(region * scale + half), i32(objects * scale + half)
    return volumes[0], volumes[1], volumes[2], i32(starved), i32(clipped)


@shared
def _class_of(edges: Array, value: float) -> int:
    exceeded = 0
    for edge in range(MAX_CLASSES):
        if value > edges[edge]:
            exceeded += 1
    return exceeded


@shared
def finish_tuple(
    scenes: Array,
    tallies: Array,
    scalars: tuple[Array, Array, Array, Array, Array],
    pixels: int,
    item: int,
) -> None:
    """Turn a tuple's tallies into labels, which so describe just what its rays saw."""
    label, defect_fraction, cut_off, starved_fraction, clipped_fraction = scalars
    scene, tally = scenes[item], tallies[item]
    per_body = f32(1) / max(f32(tally[BODY_VOLUME]), f32(1))
    if len(label):
        objects = 0
        for number in range(1, scene["part_count"]):
            if tally[CUT_OFF + number]:
                objects += 1
        by_count = _class_of(scene["count_edges"], f32(objects))
        by_fraction = _class_of(scene["fraction_edges"], f32(tally[REGION_VOLUME]) * per_body)
        label[item] = by_count * scene["fraction_classes"] + by_fraction
    if len(defect_fraction):
        defect_fraction[item] = f32(tally[REGION_VOLUME] + tally[OBJECT_VOLUME]) * per_body
    cut_off[item] = tally[CUT_OFF] != 0
    starved_fraction[item] = f32(tally[STARVED]) / f32(pixels)
    clipped_fraction[item] = f32(tally[CLIPPED]) / f32(pixels)
