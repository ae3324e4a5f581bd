"""Blur, scatter and gain: one pass of a filter for each axis. An image's edge goes on outwards."""

from xrayfeed.generator.compute.elementary import log
from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u32, u64
from xrayfeed.generator.compute.random_numbers import random_bits
from xrayfeed.generator.physics import detector
from xrayfeed.generator.radiographs.kernels import tiles
from xrayfeed.generator.radiographs.kernels.arguments import Arriving, Binning, Spreading
from xrayfeed.generator.radiographs.kernels.records import BLUR, NOISE_BLUR, SCATTER
from xrayfeed.generator.radiographs.kernels.tiles import Tile, fill, line, overlap
from xrayfeed.protocol.layout import Array

_FILTERED, _GAIN, WORK_LINES = range(3)
# Not 0, so that a noiseless image stays as finite as one of 16 bits.
_DEAD_GAIN = 1e-5


@shared
def _bins(scene: Record) -> tuple[int, int]:
    """How many of scatter's bins cover an image."""
    across, down = u32(scene["scatter_bin"][0]), u32(scene["scatter_bin"][1])
    rows, columns = scene["size"][0], scene["size"][1]
    return i32(u32(rows + down - 1) // down), i32(u32(columns + across - 1) // across)


@shared
def _filter_down(tile: Tile, taps: Array, reach: int, plane: Array, rows: int) -> None:
    fill(tile, _FILTERED, f32(0))
    for tap in range(i32(reach + reach + i32(1))):
        weight = taps[u32(tap)]
        values = plane[u32(min(max(i32(tile.row - reach + tap), i32(0)), i32(rows - 1)))]
        for c in range(tile.count):
            tile.work[u64(c)] += weight * values[u64(tile.first) + u64(c)]


@shared
def _filter_across(tile: Tile, taps: Array, reach: int, values: Array, columns: int) -> None:
    fill(tile, _FILTERED, f32(0))
    for tap in range(i32(reach + reach + i32(1))):
        weight, first = taps[u32(tap)], i32(tile.first + tap - reach)
        if tile.count > 1 and first >= 0 and first + tile.count <= columns:
            for c in range(tile.count):
                tile.work[u64(c)] += weight * values[u64(first) + u64(c)]
        else:
            for c in range(tile.count):
                place = min(max(i32(first + c), i32(0)), i32(columns - 1))
                tile.work[u64(c)] += weight * values[u32(place)]


@shared
def spread(given: Spreading, tile: Tile) -> None:
    """Across for an even filter, down for an odd one. The noise's last pass gives -ln(I/I0)."""
    scene, which, source = given.scenes[tile.item], u32(given.which), given.source[tile.item]
    is_binned = which >> 1 == SCATTER >> 1
    rows, columns = _bins(scene) if is_binned else (scene["size"][0], scene["size"][1])
    if i32(tile.row) >= rows or tile.first >= columns:
        return
    taps, reach = given.taps[tile.item, which], scene["reach"][which]
    for channel in range(len(source)):
        if which & 1:
            _filter_down(tile, taps, reach, source[u32(channel)], rows)
        else:
            _filter_across(tile, taps, reach, source[u32(channel), tile.row], columns)
        target = given.target[tile.item, u32(channel), tile.row]
        for c in range(tile.count):
            value = tile.work[u64(c)]
            target[u64(tile.first) + u64(c)] = -log(value) if which == NOISE_BLUR + 1 else value


@shared
def gather_bin(given: Binning, tile: Tile) -> None:
    """The mean transmission in one of scatter's bins."""
    (scenes, transmissions, binned), item = given, tile.item
    across, down = scenes[item]["scatter_bin"][0], scenes[item]["scatter_bin"][1]
    channels, rows, columns = transmissions.shape[1:]
    top, left = i32(i32(tile.row) * down), i32(tile.first * across)
    bottom, right = min(i32(top + down), i32(rows)), min(i32(left + across), i32(columns))
    for channel in range(channels if top < bottom and left < right else 0):
        total = f32(0)
        for y in range(top, bottom):
            part = f32(0)
            for x in range(left, right):
                part += transmissions[item, u32(channel), u32(y), u32(x)]
            total += part
        mean = total / f32((bottom - top) * (right - left))
        binned[item, u32(channel), tile.row, u32(tile.first)] = mean


@shared
def _between(pixel: int, per_bin: int, bins: int) -> tuple[int, int, float]:
    """The bins whose centres lie around a pixel's, and how far it is towards the second."""
    place = min(max((f32(pixel) + f32(0.5)) / f32(per_bin) - f32(0.5), f32(0)), f32(bins - 1))
    return u32(i32(place)), u32(min(i32(place) + 1, bins - 1)), place - f32(i32(place))


@shared
def _add_scatter(tile: Tile, scene: Record, haze: Array) -> None:
    """Between the centres of two bins, it is linear."""
    (rows, columns), side = _bins(scene), scene["scatter_bin"][0]
    top, bottom, down = _between(i32(tile.row), scene["scatter_bin"][1], rows)
    share, per_side, low = scene["scatter_fraction"], f32(1) / f32(side), i32(0)
    left = i32(_between(tile.first, side, columns)[0])
    while low < tile.count:
        right = min(i32(left + 1), i32(columns - 1))
        end = i32(right * side + (side >> 1)) if right > left else i32(2**30)
        high = overlap(tile, i32(0), end)[1]
        first = haze[top, u32(left)] + down * (haze[bottom, u32(left)] - haze[top, u32(left)])
        last = haze[top, u32(right)] + down * (haze[bottom, u32(right)] - haze[top, u32(right)])
        for c in range(low, high):
            over = (f32(i32(tile.first + c)) + f32(0.5)) * per_side - (f32(left) + f32(0.5))
            scattered = first + max(over, f32(0)) * (last - first)
            at = tiles.column(tile, c)
            tile.work[at] += share * (scattered - tile.work[at])
        low, left = max(low, high), right


@shared
def _pattern(scene: Record, channel: int, row: int) -> int:
    # Over a belt, all lines come from the same pixels.
    number = u64(row) if scene["per_pixel_mm"][1] else u64(0)
    return u64((u64(u32(channel) % scene["layers"]) << u64(32)) + (number << u64(16)))


@shared
def _gain(key: int, pixel: int, error: float, dead_share: float) -> float:
    """What the flat field has not corrected; with a minus for a dead pixel."""
    bits = random_bits(key, pixel)
    normal = detector.normal_pair(detector.unit(bits, 0), detector.unit(bits, 21))[0]
    gain = max(f32(1) + error * normal, f32(0))
    return f32(-_DEAD_GAIN) if detector.unit(bits, 42) < dead_share else gain


@shared
def _drift(scene: Record, beam: Record) -> float:
    return f32((f32(1) + scene["dose_drift"]) * (f32(1) + beam["drift"]))


@shared
def gain_at(scene: Record, beam: Record, channel: int, row: int, column: int) -> float:
    pixel = _pattern(scene, channel, row) + u64(column)
    own = _gain(scene["gain_key"], pixel, scene["gain_error"], scene["dead_pixel_share"])
    return abs(own) * _drift(scene, beam)


@shared
def arrive(given: Arriving, tile: Tile) -> None:
    """After the blur's first pass: the mean reading over the flat field's, with a minus if dead."""
    scene, item, work, gains = given.scenes[tile.item], tile.item, tile.work, line(tile, _GAIN)
    key, error, dead_share = scene["gain_key"], scene["gain_error"], scene["dead_pixel_share"]
    taps, reach = given.taps[item, BLUR + 1], scene["reach"][BLUR + 1]
    for each in range(given.across.shape[1]):
        channel = u32(each)
        _filter_down(tile, taps, reach, given.across[item, channel], scene["size"][0])
        if scene["scatter_fraction"]:
            _add_scatter(tile, scene, given.haze[item, channel])
        fill(tile, _GAIN, f32(1))
        first = _pattern(scene, channel, tile.row) + u64(tile.first)
        for c in range(tile.count if error or dead_share else 0):
            work[gains + u64(c)] = _gain(key, first + u64(c), error, dead_share)
        drift, means = (
            _drift(scene, given.beams[item, channel]),
            given.means[item, channel, tile.row],
        )
        for c in range(tile.count):
            means[u64(tile.first) + u64(c)] = work[u64(c)] * (work[gains + u64(c)] * drift)
