"""Labels, from the patches and tallies that a tuple's rays left: so they say just what those saw.

An output that nobody asked for is an array of length 0.
"""

import math

from xrayfeed.generator.compute.jit import Record, f32, i32, i64, shared, u32, u64
from xrayfeed.generator.radiographs.kernels import records
from xrayfeed.generator.radiographs.kernels.arguments import (
    Finishing,
    Lists,
    Painting,
    Planes,
    Surveying,
)
from xrayfeed.generator.radiographs.kernels.exposure import mean_ratio, ratio_variance
from xrayfeed.generator.radiographs.kernels.optics import gain_at
from xrayfeed.generator.radiographs.kernels.records import BLUR, NO_INSERT
from xrayfeed.generator.radiographs.kernels.tiles import Tile, fill, within
from xrayfeed.generator.radiographs.kernels.windows import THICKNESS, cell_of, holds, next_insert
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.defects import MAX_CLASSES

# What a survey notes of a defect's row: its first column, its end, and its squared visibility.
_FIRST, _END, _SQUARES = range(3)
SURVEYED = 3
# Stands for a defect in a recipe that names no dose.
_PERFECT = 1e9

Box = tuple[float, float, float, float]


@shared
def _blurred_rows(scene: Record, insert: Record, rows: int) -> tuple[int, int]:
    reach = scene["reach"][BLUR + 1]
    return i32(max(insert["rows"][0] - reach, 0)), i32(min(insert["rows"][1] + reach, rows))


@shared
def _contrast(
    scene: Record, taps: Array, insert: Record, patches: Array, plane: int, place: tuple[int, ...]
) -> float:
    """How much the defect takes from a pixel's transmission, after the blur."""
    row, column, rows, columns = place
    across, down, total = scene["reach"][BLUR], scene["reach"][BLUR + 1], f32(0)
    for tap_down in range(i32(down + down + 1)):
        y = min(max(i32(row - down + tap_down), i32(0)), i32(rows - 1))
        for tap in range(across + across + 1 if insert["rows"][0] <= y < insert["rows"][1] else 0):
            x = min(max(i32(column - across + tap), i32(0)), i32(columns - 1))
            if holds(insert, y, x) and patches[THICKNESS, cell_of(insert, y, x)] > f32(0):
                weight = taps[BLUR + 1, u32(tap_down)] * taps[BLUR, u32(tap)]
                total += weight * patches[u32(plane), cell_of(insert, y, x)]
    return f32(total * (f32(1) - scene["scatter_fraction"]))


@shared
def _squared_visibility(
    planes: Planes, insert: Record, patches: Array, item: int, row: int
) -> float:
    scenes, beams, taps, depths, per_counts, means = planes
    scene, (channels, rows, columns) = scenes[item], depths.shape[1:]
    reach, total = scene["reach"][BLUR], f32(0)
    left, right = max(insert["columns"][0] - reach, 0), min(insert["columns"][1] + reach, columns)
    for each in range(channels):
        channel, plane = u32(each), len(patches) - channels + each
        for column in range(i32(left), i32(right)):
            place = i32(row), i32(column), i32(rows), i32(columns)
            contrast = _contrast(scene, taps[item], insert, patches, plane, place)
            if contrast:
                ratio = abs(mean_ratio(planes, (item, channel, row, u32(column))))
                gain = (
                    gain_at(scene, beams[item, channel], channel, row, column)
                    if len(means)
                    else f32(1)
                )
                per_count = per_counts[item, channel, row, u32(column)]
                variance = ratio_variance(beams[item, channel], ratio, per_count)
                signal = contrast * gain
                total += signal * signal / variance if variance else f32(_PERFECT**2)
    return total


@shared
def survey_row(given: Surveying, tile: Tile) -> None:
    item, slot, row = tile.item, tile.row, u32(tile.first)
    planes, inserts, patches, surveys = given
    scene, insert, noted = planes.scenes[item], inserts[item, slot], surveys[item, slot, row]
    if i32(slot) >= scene["insert_count"] or insert["role"] == records.PACKAGE:
        return
    top, bottom = _blurred_rows(scene, insert, surveys.shape[2])
    if not top <= i32(row) < bottom:
        return
    first, end = i32(2**30), i32(0)
    if insert["rows"][0] <= i32(row) < insert["rows"][1]:
        for column in range(insert["columns"][0], insert["columns"][1]):
            if patches[item, THICKNESS, cell_of(insert, row, column)] > f32(0):
                first, end = min(first, i32(column)), i32(column + 1)
    noted[_FIRST], noted[_END], noted[_SQUARES] = first, end, 0
    if scene["measures_visibility"]:
        noted[_SQUARES] = _squared_visibility(planes, insert, patches[item], item, row)


@shared
def _summed(scene: Record, insert: Record, survey: Array) -> tuple[Box, float]:
    """A defect's box and visibility."""
    left = top = f32(2**30)
    right = bottom = squares = f32(0)
    first, end = _blurred_rows(scene, insert, len(survey))
    for row in range(first, end):
        noted = survey[u32(row)]
        squares += noted[_SQUARES]
        if noted[_END]:
            left, right = min(left, noted[_FIRST]), max(right, noted[_END])
            top, bottom = min(top, f32(row)), f32(row + 1)
    return (left, top, right, bottom), min(math.sqrt(squares), f32(_PERFECT))


@shared
def _note(
    lists: Lists,
    place: tuple[int, int],
    box: tuple[float, ...],
    values: tuple[float, float, int],
) -> None:
    boxes, visibility, size_mm, kinds, _ = lists
    if len(boxes):
        own = boxes[place]
        own[0], own[1], own[2], own[3] = box
    if len(visibility):
        visibility[place] = values[0]
    if len(size_mm):
        size_mm[place] = values[1]
    if len(kinds):
        kinds[place] = values[2]


@shared
def _list_defects(
    scene: Record,
    inserts: Array,
    surveys: Array,
    lists: Lists,
    item: int,
) -> tuple[int, int]:
    """Rank the defects that count; return how many are objects, and how many contaminants."""
    zero, rank, objects, contaminants = f32(0), i32(0), i32(0), i32(0)
    for slot in range(scene["insert_count"]):
        insert = inserts[u32(slot)]
        role, box, visibility = insert["role"], (zero, zero, zero, zero), zero
        counts = insert["is_met"] != 0 and role != records.PACKAGE
        if counts and len(surveys):
            box, visibility = _summed(scene, insert, surveys[item, u32(slot)])
            counts = role == records.REGION or visibility >= scene["min_visibility"]
        insert["rank"] = rank if counts else NO_INSERT
        if counts:
            _note(lists, (item, u32(rank)), box, (visibility, insert["size_mm"], insert["kind"]))
            rank, objects = i32(rank + 1), i32(objects + (role == records.OBJECT))
            contaminants = i32(contaminants + (role == records.CONTAMINANT))
    for unused in range(rank, lists.kinds.shape[1]):
        _note(lists, (item, u32(unused)), (zero, zero, zero, zero), (zero, zero, i32(-1)))
    return objects, contaminants


@shared
def _note_pose(scene: Record, inserts: Array, drawn: Array, pose: Array) -> None:
    """What was drawn, how many defects count, and the place of each in the order of their ranks."""
    for at in range(len(pose)):
        pose[at] = drawn[at] if at < len(drawn) else f32(0)
    for slot in range(scene["insert_count"]):
        insert = inserts[u32(slot)]
        if insert["rank"] != NO_INSERT:
            pose[len(drawn)] += f32(1)
            for axis in range(3):
                pose[len(drawn) + 1 + 3 * insert["rank"] + axis] = insert["place"][axis]


@shared
def _class_of(edges: Array, value: float) -> int:
    exceeded = 0
    for edge in range(MAX_CLASSES):
        if value > edges[edge]:
            exceeded += 1
    return exceeded


@shared
def _total(tallies: Array, which: int) -> int:
    total = i64(0)
    for lane in range(records.TALLY_LANES):
        total += tallies[which, lane]
    return max(total, i64(0))


@shared
def finish_tuple(given: Finishing, tile: Tile) -> None:
    """Tuples lie along the grid's last axis, where a GPU has the most threads."""
    item = u32(tile.first)
    scenes, inserts, drawn_pose, tallies, surveys, lists, scalars, readings = given
    label, defect_fraction, cut_off, starved_fraction, clipped_fraction = scalars
    scene, tally = scenes[item], tallies[item]
    objects, contaminants = _list_defects(scene, inserts[item], surveys, lists, item)
    if len(lists.pose):
        _note_pose(scene, inserts[item], drawn_pose[item], lists.pose[item])
    per_body = f32(1) / max(f32(_total(tally, records.BODY_VOLUME)), f32(1))
    region = _total(tally, records.REGION_VOLUME)
    if len(label):
        edges, classes = scene["class_edges"], scene["classes"]
        counted = _class_of(edges[0], f32(objects)) * classes[1]
        counted += _class_of(edges[1], f32(contaminants))
        label[item] = counted * classes[2] + _class_of(edges[2], f32(region) * per_body)
    if len(defect_fraction):
        defect_fraction[item] = f32(region + _total(tally, records.OBJECT_VOLUME)) * per_body
    cut_off[item] = _total(tally, records.CUT_OFF) != 0
    starved_fraction[item] = f32(_total(tally, records.STARVED)) / f32(readings)
    clipped_fraction[item] = f32(_total(tally, records.CLIPPED)) / f32(readings)


@shared
def paint_pixels(given: Painting, tile: Tile) -> None:
    (scenes, inserts, patches, mask, thickness_mm, instances), item, row = (
        given,
        tile.item,
        tile.row,
    )
    scene, own, first, total_mm = scenes[item], inserts[item], u64(tile.first), tile.work
    for rank in range(instances.shape[1] if len(instances) else 0):
        for c in range(tile.count):
            instances[item, u32(rank), row, first + u64(c)] = 0
    fill(tile, 0, f32(0))
    slot = next_insert(tile, scene, own, i32(0))
    while slot < scene["insert_count"]:
        insert, paths_mm = own[u32(slot)], patches[item, THICKNESS]
        (low, high), cell = within(tile, insert), i32(cell_of(insert, row, tile.first))
        if insert["rank"] != NO_INSERT:
            for c in range(tile.count):
                total_mm[u64(c)] += paths_mm[u64(cell + c)] if low <= c < high else f32(0)
            for c in range(low, high if len(instances) else low):
                is_there = paths_mm[u64(cell + c)] > f32(0)
                instances[item, u32(insert["rank"]), row, first + u64(c)] = is_there
        slot = next_insert(tile, scene, own, i32(slot + i32(1)))
    if len(mask):
        for c in range(tile.count):
            mask[item, 0, row, first + u64(c)] = total_mm[u64(c)] > f32(0)
    if len(thickness_mm):
        for c in range(tile.count):
            thickness_mm[item, 0, row, first + u64(c)] = total_mm[u64(c)]
