"""Cone-beam back-projection: the fan beam's, with a detector row for each of a column's voxels."""

import numpy as np

from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u32
from xrayfeed.generator.tomograms.backprojection import Hit, Point, between
from xrayfeed.protocol.layout import Array

# Lengths are in voxels, which are as wide as a column is at the axis.
GRID = np.dtype(
    [
        ("side", "i4"),
        ("columns", "u4"),
        ("seen_voxels", "f4"),
        # The reciprocal of the source's distance, which is 0 for a parallel beam.
        ("per_source", "f4"),
        ("columns_per_voxel", "f4"),
        ("axis_slope", "f4"),
        # Where the axis passes through the plane of the source.
        ("foot_column", "f4"),
        ("foot_row", "f4"),
        ("last_row", "f4"),
        ("rows_per_column", "f4"),
        ("rows_per_slice", "f4"),
        # Of the first slice, above the plane of the source.
        ("first_height", "f4"),
    ],
    align=True,
)


@shared
def point_of(grid: Record, row: int, column: int) -> Point:
    middle = f32(0.5) * f32(i32(grid["side"] - i32(1)))
    x, y = f32(i32(column)) - middle, f32(i32(row)) - middle
    slope, per_voxel = grid["axis_slope"], grid["columns_per_voxel"]
    return Point(
        x * grid["per_source"],
        y * grid["per_source"],
        (x - slope * y) * per_voxel,
        (y + slope * x) * per_voxel,
        grid["foot_column"],
        x * x + y * y <= grid["seen_voxels"] * grid["seen_voxels"],
    )


@shared
def rows_of(grid: Record, column: float, nearness: float) -> tuple[float, float]:
    """The row that the first slice's voxel falls on, and the step to the next slice's."""
    step = grid["rows_per_slice"] * nearness
    leaning = (column - grid["foot_column"]) * grid["rows_per_column"]
    return grid["foot_row"] + leaning + grid["first_height"] * step, step


@shared
def row_of(last_row: float, rows: tuple[float, float], z: int) -> tuple[int, float]:
    """The row above a voxel, and the next one's share. Beyond the cone, the object goes on."""
    place = min(max(rows[0] + rows[1] * f32(i32(z)), f32(0)), last_row)
    return i32(place), place - f32(i32(place))


@shared
def blended(upper: float, lower: float, share: float) -> float:
    return upper + (lower - upper) * share


@shared
def voxel_value(
    view: Array, columns: int, hit: Hit, last_row: float, rows: tuple[float, float], z: int
) -> float:
    """A CPU takes these steps in separate loops.

    The view's rows follow each other in one line, so that an address takes 32-bit arithmetic.
    """
    row, share = row_of(last_row, rows, z)
    upper = u32(hit[0] + u32(row) * columns), hit[1], hit[2]
    lower = u32(upper[0] + columns), hit[1], hit[2]
    return blended(between(view, upper, 0, False), between(view, lower, 0, False), share)
