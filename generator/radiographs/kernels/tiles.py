"""A tile is the columns of one row that a thread has: many on a CPU, and one on a GPU.

Steps loop over a tile's columns innermost. A CPU vectorises those loops, and on a GPU they vanish.
Values that pass from one loop to the next lie in the lines of `work`.
"""

from typing import NamedTuple

from xrayfeed.generator.compute.jit import Record, i32, i64, shared, u32, u64
from xrayfeed.generator.compute.sums import add_to
from xrayfeed.generator.radiographs.kernels.records import TALLY_LANES
from xrayfeed.protocol.layout import Array

# The floats in a CPU's vector. As many values can be read past the end of a tuple's samples.
LANES = 8


class Tile(NamedTuple):
    item: int
    row: int
    first: int
    count: int  # type: ignore[assignment]
    work: Array
    # Its lines that hold integers.
    whole: Array
    # Of each of its lines.
    width: int


@shared
def line(tile: Tile, number: int) -> int:
    """Where in `work` that line begins."""
    return u64(u32(number * tile.width))


@shared
def column(tile: Tile, c: int) -> int:
    """As an index. On a GPU it is plainly 0, so that a line can be a register."""
    return u64(0) if tile.width == 1 else u64(c)


@shared
def fill(tile: Tile, number: int, value: float) -> None:
    at = line(tile, number)
    for c in range(tile.count):
        tile.work[at + u64(c)] = value


@shared
def overlap(tile: Tile, first: int, end: int) -> tuple[int, int]:
    """The part of a range of columns that is the tile's, counted from its first."""
    return max(i32(first - tile.first), i32(0)), min(i32(end - tile.first), i32(tile.count))


@shared
def within(tile: Tile, window: Record) -> tuple[int, int]:
    """Likewise for a window. It is empty if that does not hold the row."""
    low, high = overlap(tile, window["columns"][0], window["columns"][1])
    return low, high if window["rows"][0] <= i32(tile.row) < window["rows"][1] else low


@shared
def whole_vectors(tile: Tile, low: int, high: int) -> tuple[int, int]:
    """A range of its columns, widened so that a CPU is left with no single ones."""
    ends = i32(low & -LANES), min(i32(i32(high + i32(LANES - 1)) & -LANES), i32(tile.count))
    return ends[0], ends[1] if low < high else ends[0]


@shared
def narrowed(tile: Tile, low: int, high: int) -> Tile:
    """Some of its columns, with their own part of each line. A GPU's tile has no parts."""
    if tile.width == 1:
        return tile
    first, count, skipped = i32(tile.first + low), i32(high - low), u32(low)
    return Tile(
        tile.item, tile.row, first, count, tile.work[skipped:], tile.whole[skipped:], tile.width
    )


@shared
def tally(tile: Tile, tallies: Array, which: int, amount: int) -> None:
    if amount:
        add_to(tallies[tile.item, u32(which)], u32(tile.first) & u32(TALLY_LANES - 1), i64(amount))
