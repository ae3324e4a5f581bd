"""Fan-beam back-projection onto a square grid.

Turning view and pixel alike by a quarter changes nothing. So the views that are quarter turns apart
form a *group*, whose geometry is worked out once, for eight *lanes*: four turns of two channels.
Where the number of views is no multiple of four, some lanes hold zeros.
"""

import math
from typing import NamedTuple

from xrayfeed.generator.compute.column_shares import ColumnShare, own
from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u32, u64
from xrayfeed.protocol.layout import Array

TURNS, PAIR = 4, 2
LANES = TURNS * PAIR

Hit = tuple[int, float, float]
"""The column left of where a view sees a point; and its weight, and the next one's."""

Lanes = tuple[float, float, float, float, float, float, float, float]


class Point(NamedTuple):
    """A pixel's centre, in units of the source's distance and of columns.

    One that some view misses is not `seen`. It holds only air, and stays 0.
    """

    x: float
    y: float
    x_columns: float
    y_columns: float
    centre_column: float
    seen: bool


def group_count(views: int) -> int:
    return views // math.gcd(views, TURNS)


@shared
def _index(column: int, lane: int, lanes_last: bool) -> tuple[int, int]:
    """A CPU loads a column's lanes as one vector; a GPU's threads load a lane's columns."""
    return (u64(column), u64(lane)) if lanes_last else (u64(lane), u64(column))


@shared
def pack_group(
    column_share: ColumnShare,
    filtered: Array,
    packed: Array,
    place: tuple[int, int, int],
    lanes_last: bool,
) -> None:
    """From (item, channel, view, column) to (item, pair, group, column and lane)."""
    item, pair, group = place
    channels, views = filtered.shape[1], filtered.shape[2]
    target = packed[item, pair, group]
    columns = target.shape[0] if lanes_last else target.shape[1]
    for lane in range(LANES):
        channel = PAIR * pair + lane % PAIR
        quarters = lane // PAIR * views + group * (views // packed.shape[2])
        present = quarters % TURNS == 0 and channel < channels
        source = filtered[item, channel if present else 0, quarters // TURNS]
        for column in own(column_share, 0, columns):
            target[_index(column, lane, lanes_last)] = source[u64(column)] if present else f32(0)


@shared
def point_of(scene: Record, pixels: int, row: int, column: int) -> Point:
    middle, pixel_mm = f32(0.5) * f32(i32(pixels - 1)), scene["pixel_mm"]
    x_mm, y_mm = (f32(i32(column)) - middle) * pixel_mm, (f32(i32(row)) - middle) * pixel_mm
    return Point(
        x_mm / scene["source_object_mm"],
        y_mm / scene["source_object_mm"],
        x_mm / scene["column_mm"],
        y_mm / scene["column_mm"],
        f32(0.5) * f32(scene["width"]) - f32(0.5),
        x_mm * x_mm + y_mm * y_mm <= scene["seen_mm"] * scene["seen_mm"],
    )


@shared
def sight(point: Point, directions: Array, view: int) -> tuple[float, float]:
    """The column at which a view sees the point, and how much nearer than the axis it is."""
    cosine, sine = directions[0, u64(view)], directions[1, u64(view)]
    nearness = f32(1) / (f32(1) + point.y * cosine - point.x * sine)
    across = point.x_columns * cosine + point.y_columns * sine
    return point.centre_column + across * nearness, nearness


@shared
def split(column: float, nearness: float) -> Hit:
    left, weight = i32(column), nearness * nearness
    right_weight = weight * (column - f32(left))
    return u32(left), weight - right_weight, right_weight


@shared
def locate(point: Point, directions: Array, group: int) -> Hit:
    column, nearness = sight(point, directions, group)
    return split(column, nearness)


@shared
def between(group: Array, hit: Hit, lane: int, last: bool) -> float:
    left, right = _index(hit[0], lane, last), _index(u64(hit[0]) + u64(1), lane, last)
    return f32(hit[1] * group[left] + hit[2] * group[right])


@shared
def add_group(sums: Lanes, group: Array, hit: Hit, lanes_last: bool) -> Lanes:
    return (
        sums[0] + between(group, hit, 0, lanes_last),
        sums[1] + between(group, hit, 1, lanes_last),
        sums[2] + between(group, hit, 2, lanes_last),
        sums[3] + between(group, hit, 3, lanes_last),
        sums[4] + between(group, hit, 4, lanes_last),
        sums[5] + between(group, hit, 5, lanes_last),
        sums[6] + between(group, hit, 6, lanes_last),
        sums[7] + between(group, hit, 7, lanes_last),
    )


@shared
def load_lanes(at: Array) -> Lanes:
    return at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7]


@shared
def store_lanes(at: Array, sums: Lanes) -> None:
    at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7] = sums


@shared
def unfold_row(column_share: ColumnShare, sums: Array, image: Array, row: int) -> None:
    """A row of `image` (channel, row, column), from `sums` (pair, row, column, lane)."""
    last = image.shape[1] - 1
    for channel in range(len(image)):
        lanes, lane = sums[channel // PAIR], channel % PAIR
        for column in own(column_share, 0, last + 1):
            image[channel, row, column] = (
                lanes[row, column, lane]
                + lanes[last - column, row, lane + PAIR]
                + lanes[last - row, last - column, lane + 2 * PAIR]
                + lanes[column, last - row, lane + 3 * PAIR]
            )
