"""Blur and scatter: one pass of a filter for each axis. An image's edge goes on outwards."""

from xrayfeed.generator.compute.elementary import log
from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u32
from xrayfeed.generator.radiographs.kernels.arguments import Binning, Spreading
from xrayfeed.generator.radiographs.kernels.records import BLUR, NOISE_BLUR, SCATTER
from xrayfeed.protocol.layout import Array


@shared
def _bins(scene: Record, rows: int, columns: int) -> tuple[int, int]:
    """How many of scatter's bins cover an image."""
    across, down = u32(scene["scatter_bin"][0]), u32(scene["scatter_bin"][1])
    return i32(u32(rows + down - 1) // down), i32(u32(columns + across - 1) // across)


@shared
def _filtered(
    scene: Record, taps: Array, which: int, plane: Array, end: int, row: int, column: int
) -> float:
    """Across for an even `which`, and down for an odd one, over a line of `end` values."""
    reach, total = scene["reach"][u32(which)], f32(0)
    first = i32((i32(row) if which & 1 else i32(column)) - reach)
    for tap in range(i32(reach + reach + i32(1))):
        place = u32(min(max(i32(first + tap), i32(0)), i32(end - 1)))
        value = plane[place, u32(column)] if which & 1 else plane[u32(row), place]
        total += taps[u32(which), u32(tap)] * value
    return total


@shared
def spread(given: Spreading, item: int, row: int, column: int) -> None:
    """One pass. The last of the noise's blur ends in -ln(I/I0)."""
    scenes, taps, source, target, which, rows, columns = given
    scene = scenes[item]
    ends = _bins(scene, rows, columns) if which >> 1 == SCATTER >> 1 else (i32(rows), i32(columns))
    if i32(row) >= ends[0] or i32(column) >= ends[1]:
        return
    end = ends[0] if which & 1 else ends[1]
    for each in range(source.shape[1]):
        channel = u32(each)
        value = _filtered(scene, taps[item], which, source[item, channel], end, row, column)
        target[item, channel, row, column] = -log(value) if which == NOISE_BLUR + 1 else value


@shared
def gather_bin(given: Binning, item: int, row: int, column: int) -> None:
    """The mean transmission in one of scatter's bins."""
    scenes, transmissions, binned = given
    across, down = scenes[item]["scatter_bin"][0], scenes[item]["scatter_bin"][1]
    channels, rows, columns = transmissions.shape[1:]
    top, left = i32(i32(row) * down), i32(i32(column) * across)
    bottom, right = min(i32(top + down), i32(rows)), min(i32(left + across), i32(columns))
    for channel in range(channels if top < bottom and left < right else 0):
        total = f32(0)
        for y in range(top, bottom):
            line = f32(0)
            for x in range(left, right):
                line += transmissions[item, u32(channel), u32(y), u32(x)]
            total += line
        binned[item, u32(channel), row, column] = total / f32((bottom - top) * (right - left))


@shared
def _between(pixel: int, per_bin: int, bins: int) -> tuple[int, int, float]:
    """The bins whose centres lie around a pixel's, and how far it is towards the second."""
    place = min(max((f32(pixel) + f32(0.5)) / f32(per_bin) - f32(0.5), f32(0)), f32(bins - 1))
    return u32(i32(place)), u32(min(i32(place) + 1, bins - 1)), place - f32(i32(place))


@shared
def arriving(
    scene: Record, taps: Array, across: Array, haze: Array, row: int, column: int
) -> float:
    """The transmission after the blur's second pass, and with scatter, for one channel."""
    rows, columns = across.shape
    direct = _filtered(scene, taps, BLUR + 1, across, rows, row, column)
    if scene["scatter_fraction"] == f32(0):
        return direct
    bins = _bins(scene, rows, columns)
    top, bottom, down = _between(row, scene["scatter_bin"][1], bins[0])
    left, right, over = _between(column, scene["scatter_bin"][0], bins[1])
    upper = haze[top, left] + over * (haze[top, right] - haze[top, left])
    lower = haze[bottom, left] + over * (haze[bottom, right] - haze[bottom, left])
    return f32(direct + scene["scatter_fraction"] * (upper + down * (lower - upper) - direct))
