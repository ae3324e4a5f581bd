"""The rays of one pixel of one tuple, and the mean signal that they bring to it."""

import math
from typing import NamedTuple

from xrayfeed.generator.compute.elementary import survival
from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u32
from xrayfeed.generator.physics.photons import optical_depth
from xrayfeed.generator.radiographs.kernels.arguments import Tracing
from xrayfeed.generator.radiographs.kernels.march import march
from xrayfeed.generator.radiographs.kernels.records import CONTAMINANT, NO_INSERT, PACKAGE
from xrayfeed.generator.radiographs.kernels.windows import (
    FIRST_POINT,
    POINTS,
    THICKNESS,
    cell_of,
    holds,
    mm_per_t,
    next_insert,
    ray_of,
)
from xrayfeed.protocol.layout import Array

# A pixel's `work` holds these sums for each channel, and then the path through each label.
_LEAST_DEPTH, _SIGNAL, _VARIANCE, _OPEN_SIGNAL = range(4)
_PER_CHANNEL = 4
# A shadow whose optical depth has less variance within a pixel counts as even.
_EVEN_VARIANCE = 1e-5

Sums = tuple[float, float, float, float]
Volumes = tuple[float, float, float]
"""Of the bodies, of their kept regions, and of objects and contaminants."""


class _Pixel(NamedTuple):
    scene: Record
    products: Array
    parts: Array
    inserts: Array
    beams: Array
    mu_per_mm: Array
    patches: Array
    row: int
    column: int


def work_length(channels: int, materials: int) -> int:
    """Odd, so that neighbouring threads on a GPU use different banks of its shared memory."""
    return (_PER_CHANNEL * channels + 1 + materials) | 1


@shared
def _trace(
    voxels: Array, pixel: _Pixel, paths: Array, x: float, y: float, share: float, left_out: int
) -> Volumes:
    """Add a ray's paths through the parts to `paths`, and its share to the defects' thickness."""
    scene, ray_mm = pixel.scene, mm_per_t(pixel.scene, x, y)
    body_volume = region_volume = object_volume = f32(0)
    number = u32(0)
    while number < scene["part_count"]:
        part, number = pixel.parts[number], u32(number + u32(1))
        if not holds(part, pixel.row, pixel.column):
            continue
        product = pixel.products[part["product"]]
        origin_x, origin_y = product["origin_pixels"][0], product["origin_pixels"][1]
        origin, direction = ray_of(product, x - origin_x, y - origin_y)
        volume, defect, defect_volume = march(voxels, product, part, paths, origin, direction)
        if part["is_whole"]:
            object_volume += defect_volume
        else:
            body_volume, region_volume = body_volume + volume, region_volume + defect_volume
        if defect > f32(0):
            insert = pixel.inserts[u32(part["insert"])]
            if part["insert"] == left_out:
                paths[insert["label"]] -= defect
                paths[insert["host_label"]] += f32(0) if part["is_whole"] else defect
            elif part["is_whole"]:
                # An object lies wholly in its host, whose material it replaces.
                paths[insert["host_label"]] -= defect
            if left_out == NO_INSERT:
                cell = cell_of(insert, pixel.row, pixel.column)
                pixel.patches[THICKNESS, cell] += defect * ray_mm * share
                insert["is_met"] = 1
    for label in range(1, scene["materials"] + 1):
        paths[u32(label)] *= ray_mm * scene["mu_scale"][u32(label)]
    return body_volume, region_volume, object_volume


@shared
def _replace(scene: Record, insert: Record, paths: Array, path_mm: float) -> None:
    paths[insert["label"]] += path_mm * scene["mu_scale"][insert["label"]]
    paths[insert["host_label"]] -= path_mm * scene["mu_scale"][insert["host_label"]]


@shared
def _unevenness(pixel: _Pixel, insert: Record, cell: int) -> float:
    """The variance over the pixel of what a shadow adds to the optical depth, at one energy."""
    patches, scale, beam = pixel.patches, pixel.scene["mu_scale"], pixel.beams[0]
    variance = -patches[THICKNESS, cell] * patches[THICKNESS, cell]
    for point in range(1, POINTS):
        path_mm = patches[FIRST_POINT + 2 * point + 1, cell]
        variance += patches[FIRST_POINT + 2 * point, cell] * path_mm * path_mm
    mu_per_mm = pixel.mu_per_mm[u32(beam["first_node"] + (beam["nodes"] >> u32(1)))]
    label, host = insert["label"], insert["host_label"]
    contrast = mu_per_mm[u32(label - u32(1))] * scale[label]
    contrast -= mu_per_mm[u32(host - u32(1))] * scale[host] if host else f32(0)
    return f32(variance * contrast * contrast)


@shared
def _shadows(pixel: _Pixel, left_out: int) -> tuple[int, int, float]:
    """The first shadow in the pixel and the most uneven, or NO_INSERT; and their volume."""
    scene, inserts, row, column = pixel.scene, pixel.inserts, pixel.row, pixel.column
    first, uneven, most, volume = i32(NO_INSERT), i32(NO_INSERT), f32(_EVEN_VARIANCE), f32(0)
    slot = next_insert(scene, inserts, row, column, i32(0))
    while slot < scene["insert_count"]:
        insert = inserts[u32(slot)]
        cell = cell_of(insert, row, column)
        if insert["role"] < CONTAMINANT:
            if left_out == NO_INSERT:
                pixel.patches[THICKNESS, cell] = 0
        elif slot != left_out and pixel.patches[THICKNESS, cell] > f32(0):
            first = slot if first == NO_INSERT else first
            volume += pixel.patches[THICKNESS, cell] * insert["volume_per_t"]
            unevenness = _unevenness(pixel, insert, cell)
            if unevenness > most:
                uneven, most = slot, unevenness
        slot = next_insert(scene, inserts, row, column, i32(slot + i32(1)))
    return first, uneven, volume / mm_per_t(scene, f32(column), f32(row))


@shared
def _add_even_shadows(pixel: _Pixel, paths: Array, slot: int, uneven: int, left_out: int) -> None:
    scene, inserts, row, column = pixel.scene, pixel.inserts, pixel.row, pixel.column
    while slot < scene["insert_count"]:
        insert = inserts[u32(slot)]
        if insert["role"] >= CONTAMINANT and slot != uneven and slot != left_out:
            _replace(scene, insert, paths, pixel.patches[THICKNESS, cell_of(insert, row, column)])
        slot = next_insert(scene, inserts, row, column, i32(slot + i32(1)))


@shared
def _add_light(sums: Sums, depth: float, signal: float, variance: float) -> Sums:
    """Rays and energies add up as intensities. Counting from the brightest keeps steel finite."""
    least, signals, variances, open_signal = sums
    share = survival(abs(depth - least))
    if depth < least:
        least, signals, variances, share = depth, signals * share, variances * share, f32(1)
    return least, signals + signal * share, variances + variance * share, open_signal + signal


@shared
def _add_ray(
    beam: Record, mu_per_mm: Array, materials: int, paths_mm: Array, weight: float, kept: Array
) -> None:
    """With no materials, the ray has crossed nothing, and all of its energies are alike."""
    sums = kept[_LEAST_DEPTH], kept[_SIGNAL], kept[_VARIANCE], kept[_OPEN_SIGNAL]
    signal = variance = f32(0)
    for each in range(beam["nodes"]):
        node = u32(each)
        signal += beam["signal"][node] * weight
        variance += beam["counts_per_photon"][node] * weight
        if materials or u32(node + u32(1)) == beam["nodes"]:
            depth = optical_depth(mu_per_mm[u32(beam["first_node"] + node)], paths_mm, materials)
            sums, signal, variance = _add_light(sums, depth, signal, variance), f32(0), f32(0)
    kept[_LEAST_DEPTH], kept[_SIGNAL], kept[_VARIANCE], kept[_OPEN_SIGNAL] = sums


@shared
def _add_points(pixel: _Pixel, work: Array, paths: Array, materials: int, uneven: int) -> None:
    """Add a ray to each channel's sums, once for each share of the pixel's uneven shadow."""
    weight, added_mm = f32(1), f32(0)
    for point in range(1 if uneven == NO_INSERT else POINTS):
        if uneven != NO_INSERT:
            insert = pixel.inserts[u32(uneven)]
            cell, plane = cell_of(insert, pixel.row, pixel.column), u32(FIRST_POINT + 2 * point)
            weight, path_mm = pixel.patches[plane, cell], pixel.patches[u32(plane + u32(1)), cell]
            _replace(pixel.scene, insert, paths, path_mm - added_mm)
            added_mm = path_mm
        for channel in range(len(pixel.beams) if weight > f32(0) else 0):
            beam, sums = pixel.beams[u32(channel)], work[u32(_PER_CHANNEL * channel) :]
            _add_ray(beam, pixel.mu_per_mm, materials, paths[1:], weight, sums)


@shared
def _rays_per_side(pixel: _Pixel) -> int:
    """Beside all parts, one ray stands for all: shadows are averaged over the pixel already."""
    number = u32(0)
    while number < pixel.scene["part_count"]:
        if holds(pixel.parts[number], pixel.row, pixel.column):
            return u32(pixel.scene["rays_per_side"])
        number = u32(number + u32(1))
    return u32(1)


@shared
def _shade(voxels: Array, pixel: _Pixel, work: Array, left_out: int) -> Volumes:
    """Leave each channel's sums in `work`, as they are without one insert."""
    scene, paths = pixel.scene, work[u32(_PER_CHANNEL * len(pixel.beams)) :]
    for channel in range(len(pixel.beams)):
        sums = work[u32(_PER_CHANNEL * channel) :]
        sums[_LEAST_DEPTH] = 1e30
        sums[_SIGNAL] = sums[_VARIANCE] = sums[_OPEN_SIGNAL] = 0
    first, uneven, shadow_volume = _shadows(pixel, left_out)
    materials = u32(scene["materials"] + (u32(0) if first == NO_INSERT else scene["additions"]))
    side = _rays_per_side(pixel)
    pitch = f32(1) / f32(side)
    share = pitch * pitch
    body = region = objects = f32(0)
    # One counter for all of the pixel's rays: nested loops would hold more of a GPU's registers.
    number = u32(0)
    while number < u32(side * side):
        down = i32((f32(number) + f32(0.5)) * pitch)
        x = f32(pixel.column) + (f32(number) + f32(0.5)) * pitch - f32(down)
        y = f32(pixel.row) + (f32(down) + f32(0.5)) * pitch
        for label in range(materials + 1):
            paths[u32(label)] = 0
        ray = _trace(voxels, pixel, paths, x, y, share, left_out)
        if first != NO_INSERT:
            _add_even_shadows(pixel, paths, first, uneven, left_out)
        is_open = first == NO_INSERT and ray[0] + ray[2] == f32(0)
        _add_points(pixel, work, paths, u32(0) if is_open else materials, uneven)
        body, region, objects = body + ray[0], region + ray[1], objects + ray[2]
        number = u32(number + u32(1))
    return body * share, region * share, objects * share + shadow_volume


@shared
def _depth(sums: Array) -> tuple[float, float]:
    """-ln(I/I0), and how many photons make one count."""
    signal = max(sums[_SIGNAL], f32(1e-30))
    # In this form, the open beam comes out as exactly 0.
    depth, lost = sums[_LEAST_DEPTH], sums[_OPEN_SIGNAL] - signal
    if lost > f32(0):
        depth += math.log1p(lost / signal)
    return depth, signal / max(sums[_VARIANCE], f32(1e-30))


@shared
def _next_defect(pixel: _Pixel, slot: int) -> int:
    """The next after `slot` that a ray of the pixel met."""
    scene, inserts, row, column = pixel.scene, pixel.inserts, pixel.row, pixel.column
    while slot < scene["insert_count"]:
        slot = next_insert(scene, inserts, row, column, i32(slot + i32(1)))
        if slot < scene["insert_count"] and inserts[u32(slot)]["role"] != PACKAGE:
            cell = cell_of(inserts[u32(slot)], row, column)
            if pixel.patches[THICKNESS, cell] > f32(0):
                break
    return slot


@shared
def trace_pixel(
    given: Tracing,
    work: Array,
    item: int,
    row: int,
    column: int,
) -> tuple[int, int, int, int]:
    """Write the pixel's noiseless planes, and return what it adds to the traced tallies.

    For visibility, it is then traced again without each of its defects.
    """
    voxels, depths, transmissions = given.voxels, given.depths, given.transmissions
    scene, own = given.scenes[item], given.patches[item]
    products, parts, inserts = given.products[item], given.parts[item], given.inserts[item]
    beams, mu_per_mm = given.beams[item], given.mu_per_mm[scene["model"]]
    pixel = _Pixel(scene, products, parts, inserts, beams, mu_per_mm, own, row, column)
    channels, rows, columns = depths.shape[1:]
    body = region = objects = f32(0)
    left_out = i32(NO_INSERT)
    while left_out < scene["insert_count"]:
        volumes = _shade(voxels, pixel, work, left_out)
        for channel in range(channels):
            depth, per_count = _depth(work[u32(_PER_CHANNEL * channel) :])
            place = item, u32(channel), row, column
            if left_out == NO_INSERT:
                body, region, objects = volumes
                depths[place], given.per_counts[place] = depth, per_count
                if len(transmissions):
                    transmissions[place] = survival(depth)
            else:
                cell = cell_of(pixel.inserts[u32(left_out)], row, column)
                gained = survival(depth) - survival(depths[place])
                own[u32(len(own) - channels + channel), cell] = gained
        if not scene["measures_visibility"]:
            break
        left_out = _next_defect(pixel, left_out)

    at_end = (row == 0 or row == rows - 1) and not scene["is_slice"]
    cut_off = body > f32(0) and (at_end or column == 0 or column == columns - 1)
    scale, half = scene["tally_scale"], f32(0.5)
    tallied = i32(body * scale + half), i32(region * scale + half), i32(objects * scale + half)
    return tallied[0], tallied[1], tallied[2], i32(cut_off)
