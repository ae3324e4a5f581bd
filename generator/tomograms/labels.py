"""A tuple's labels, and the last step of its image."""

from xrayfeed.generator.compute.column_shares import ColumnShare, own
from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u64
from xrayfeed.generator.tomograms.backprojection import unfold_row
from xrayfeed.generator.tomograms.records import Outlines, Outputs
from xrayfeed.protocol.layout import Array

# Keeps an upright edge's extent from being 0.
_LEAST_EXTENT = 2.0**-14
# Less material than this is what rounding left of edges that cancel.
_RESIDUE = 1e-4


@shared
def _unit(x: float) -> float:
    return min(max(x, f32(0)), f32(1))


@shared
def _cover_row(
    column_share: ColumnShare,
    scene: Record,
    edges: tuple[Array, Array, Array],
    fractions: Array,
    row: int,
) -> None:
    """Exact area averages: each edge adds its jump, times the pixel's area to its left."""
    vertices_mm, ends, jumps = edges
    materials, pixels = jumps.shape[1], fractions.shape[2]
    per_mm, middle = f32(1) / scene["pixel_mm"], f32(0.5) * f32(i32(pixels))
    lift = middle - f32(i32(row))
    for channel in range(len(fractions)):
        for column in own(column_share, 0, pixels):
            fractions[channel, row, u64(column)] = 0
    for edge in range(scene["edges"]):
        start, end = vertices_mm[ends[edge, 0]], vertices_mm[ends[edge, 1]]
        start_y, end_y = start[1] * per_mm + lift, end[1] * per_mm + lift
        rise = _unit(end_y) - _unit(start_y)
        if rise == f32(0):
            continue
        slope = (end[0] - start[0]) * per_mm / (end_y - start_y)
        from_x = start[0] * per_mm + middle + (_unit(start_y) - start_y) * slope
        to_x = from_x + rise * slope
        least_x, most_x = min(from_x, to_x), max(from_x, to_x)
        for material in range(materials):
            jump, target = rise * jumps[edge, material], fractions[material, row]
            for column in own(column_share, 0, min(i32(most_x) + 1, pixels)):
                # The mean, along the edge, of the pixel's width to the left of it.
                low = min(least_x - f32(i32(column)), f32(1))
                high = max(most_x - f32(i32(column)), low + f32(_LEAST_EXTENT))
                inside = (_unit(high) - _unit(low)) * (_unit(high) + _unit(low)) * f32(0.5)
                area = (inside + max(high - f32(1), f32(0))) / (high - low)
                target[u64(column)] += jump * area
    for column in own(column_share, 0, pixels):
        total = f32(0)
        for material in range(materials):
            total += fractions[material, row, column]
        filled = total > f32(_RESIDUE)
        for material in range(materials):
            share = _unit(fractions[material, row, column])
            fractions[material, row, column] = share if filled else f32(0)
        if len(fractions) > materials:
            fractions[materials, row, column] = _unit(f32(1) - total) if filled else f32(1)


@shared
def finish_row(
    column_share: ColumnShare,
    drawn: Outlines,
    sums: Array,
    tallies: Array,
    outputs: Outputs,
    views: int,
    item: int,
    row: int,
) -> None:
    slices, vertices_mm, ends, jumps = drawn
    image, fractions, pose, pixel_mm, starved_fraction, clipped_fraction = outputs
    scene = slices[item]
    unfold_row(column_share, sums[item], image[item], row)
    if len(fractions):
        edges = vertices_mm[item, 0], ends[item], jumps[item]
        _cover_row(column_share, scene, edges, fractions[item], row)
    if row == 0 and column_share.member == 0:
        readings = f32(image.shape[1] * views * int(scene["width"]))
        for at in range(pose.shape[1] if len(pose) else 0):
            pose[item, at] = scene["pose"][at]
        pixel_mm[item] = scene["pixel_mm"]
        starved_fraction[item] = f32(tallies[item, 0]) / readings
        clipped_fraction[item] = f32(tallies[item, 1]) / readings
