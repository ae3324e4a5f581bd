"""From a pixel's noiseless planes to its value in the image, with flaws and noise."""

import math

from xrayfeed.generator.compute.elementary import log, survival
from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u32, u64
from xrayfeed.generator.compute.random_numbers import random_bits
from xrayfeed.generator.physics import detector
from xrayfeed.generator.radiographs.kernels.arguments import Exposing, Planes
from xrayfeed.generator.radiographs.kernels.records import CLIPPED, STARVED
from xrayfeed.generator.radiographs.kernels.tiles import Tile, fill, line, tally
from xrayfeed.protocol.layout import Array

_RATIO, _NORMAL, _DARK, _COUNT, _FLAT, WORK_LINES = range(6)


@shared
def mean_ratio(planes: Planes, place: tuple[int, int, int, int]) -> float:
    """The mean reading over the flat field's, with a minus for a dead pixel."""
    return f32(planes.means[place] if len(planes.means) else survival(planes.depths[place]))


@shared
def ratio_variance(beam: Record, ratio: float, per_count: float) -> float:
    """Of a reading over the flat field. It is 0 without a dose, and vast where the pixel clips."""
    open_count, dark = beam["open_beam_count"], beam["sigma_count"] * beam["sigma_count"]
    if open_count == f32(0):
        return f32(0)
    if ratio * open_count > beam["full_scale_count"]:
        return f32(1e30)
    dark += f32(1 / 12) if beam["whole_counts"] else f32(0)
    # However few photons are expected, a reading cannot be surer than one of them.
    variance = max(ratio * open_count, f32(1) / per_count) / per_count + dark
    variance += ratio * ratio * (open_count / per_count + dark) if beam["noisy_flat"] else f32(0)
    return f32(variance / (open_count * open_count))


@shared
def _count_many(
    tile: Tile, readout: detector.Readout, per_counts: Array, draw: int, ratios: int, counts: int
) -> None:
    """As `detector.reading` for many photons, between two lines. A CPU overlaps short loops."""
    work, normals, darks = tile.work, line(tile, _NORMAL), line(tile, _DARK)
    for c in range(tile.count):
        bits = random_bits(readout.key, draw + 2 * c)
        work[normals + u64(c)], work[darks + u64(c)] = (
            detector.unit(bits, 0),
            detector.unit(bits, 21),
        )
    for c in range(tile.count):
        pair = detector.normal_pair(work[normals + u64(c)], work[darks + u64(c)])
        work[normals + u64(c)], work[darks + u64(c)] = pair
    for c in range(tile.count):
        per_count = per_counts[u64(tile.first) + u64(c)]
        mean = detector.mean_photons(readout, abs(work[line(tile, ratios) + u64(c)]), per_count)
        photons = detector.many_photons(mean, work[normals + u64(c)])
        count = detector.counted(readout, photons, per_count, work[darks + u64(c)])
        work[line(tile, counts) + u64(c)] = count


@shared
def _count_few(
    tile: Tile, readout: detector.Readout, per_counts: Array, draw: int, noisy_flat: bool
) -> None:
    """Again where photons are few. That takes a search, which cannot be vectorised."""
    for c in range(tile.count):
        per_count = per_counts[u64(tile.first) + u64(c)]
        for is_flat in range(1 + noisy_flat):
            ratio = f32(1) if is_flat else abs(tile.work[line(tile, _RATIO) + u64(c)])
            mean = detector.mean_photons(readout, ratio, per_count)
            if mean < f32(detector.MANY_PHOTONS):
                count = detector.reading(readout, mean, per_count, draw + 2 * c + is_flat, True)
                counts, flats = line(tile, _COUNT) + u64(c), line(tile, _FLAT) + u64(c)
                kept = tile.work[counts], tile.work[flats]
                tile.work[counts], tile.work[flats] = (
                    (kept[0], count) if is_flat else (count, kept[1])
                )


@shared
def expose(given: Exposing, tile: Tile) -> None:
    for channel in range(given.planes.depths.shape[1]):
        _expose_channel(given, tile, u32(channel))


@shared
def _expose_channel(given: Exposing, tile: Tile, channel: int) -> None:
    """Overwrite the depths with what is read."""
    (planes, ratios, tallies), item, row, first = given, tile.item, tile.row, u64(tile.first)
    beam, values = planes.beams[item, channel], planes.depths[item, channel, row]
    per_counts, readout = planes.per_counts[item, channel, row], detector.readout_of(beam)
    work, means, noisy_flat = tile.work, line(tile, _RATIO), beam["noisy_flat"] != 0
    draw, starved, clipped, scarce = 2 * (row * len(values) + tile.first), i32(0), i32(0), i32(0)
    for c in range(tile.count):
        work[means + u64(c)] = ratio = mean_ratio(planes, (item, channel, row, first + u64(c)))
        photons = detector.mean_photons(
            readout, min(abs(ratio), f32(1)), per_counts[first + u64(c)]
        )
        scarce = i32(scarce + (photons < f32(detector.MANY_PHOTONS)))
    if not readout.open_beam_count:
        for c in range(tile.count):
            values[first + u64(c)] = -log(max(abs(work[means + u64(c)]), f32(1e-36)))
    else:
        _count_many(tile, readout, per_counts, draw, _RATIO, _COUNT)
        fill(tile, _FLAT, f32(1) if noisy_flat else readout.open_beam_count)
        if noisy_flat:
            _count_many(tile, readout, per_counts, draw + 1, _FLAT, _FLAT)
        if scarce:
            _count_few(tile, readout, per_counts, draw, noisy_flat)
        for c in range(tile.count):
            count, flat = work[line(tile, _COUNT) + u64(c)], work[line(tile, _FLAT) + u64(c)]
            own = detector.corrected(readout, count, flat, per_counts[first + u64(c)])
            values[first + u64(c)], is_alive = own[0], work[means + u64(c)] >= f32(0)
            starved, clipped = i32(starved + (own[1] & is_alive)), i32(clipped + own[2])
    if len(ratios):
        for c in range(tile.count):
            ratios[item, channel, row, first + u64(c)] = math.exp(-values[first + u64(c)])
    tally(tile, tallies, STARVED, starved)
    tally(tile, tallies, CLIPPED, clipped)
