"""From a pixel's noiseless planes to its value in the image, with flaws and noise."""

import math

from xrayfeed.generator.compute.column_shares import ColumnShare, own
from xrayfeed.generator.compute.elementary import log, survival
from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u32, u64
from xrayfeed.generator.compute.random_numbers import random_bits
from xrayfeed.generator.compute.waves import sin_turns
from xrayfeed.generator.physics import detector
from xrayfeed.generator.radiographs.kernels.arguments import Exposing, Planes
from xrayfeed.generator.radiographs.kernels.optics import arriving

# Not 0, so that a noiseless image stays as finite as one of 16 bits.
_DEAD_GAIN = 1e-5


@shared
def _gain(scene: Record, channel: int, row: int, column: int) -> tuple[float, bool]:
    """What the flat field has not corrected, and whether the pixel is dead."""
    if scene["gain_error"] == f32(0) and scene["dead_pixel_share"] == f32(0):
        return f32(1), False
    # Over a belt, all lines come from the same pixels.
    line = u64(row) if scene["per_pixel_mm"][1] else u64(0)
    layer = u64(u32(channel) % scene["layers"])
    bits = random_bits(scene["gain_key"], (layer << u64(32)) + (line << u64(16)) + u64(column))
    if detector.unit(bits, 42) < scene["dead_pixel_share"]:
        return f32(_DEAD_GAIN), True
    radius, turns = detector.polar_normal(bits)
    return f32(1) + scene["gain_error"] * radius * sin_turns(turns), False


@shared
def mean_ratio(
    planes: Planes, item: int, channel: int, row: int, column: int
) -> tuple[float, float, bool]:
    """The mean reading over the flat field's; the gain that is in it; whether the pixel is dead."""
    scenes, beams, taps, depths, _, across, haze = planes
    if not len(across):
        return survival(depths[item, channel, row, column]), f32(1), False
    scene = scenes[item]
    gain, is_dead = _gain(scene, channel, row, column)
    gain *= (f32(1) + scene["dose_drift"]) * (f32(1) + beams[item, channel]["drift"])
    arrived = arriving(scene, taps[item], across[item, channel], haze[item, channel], row, column)
    return arrived * gain, gain, is_dead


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
def _read(
    readout: detector.Readout,
    noisy_flat: bool,
    ratio: float,
    per_count: float,
    pixel: int,
    few: bool,
) -> tuple[float, bool, bool]:
    """With `few` a constant False, it holds for many photons only, and has no branch."""
    flat, many = readout.open_beam_count, f32(detector.MANY_PHOTONS)
    mean = detector.mean_photons(readout, ratio, per_count)
    count = detector.reading(readout, mean, per_count, 2 * pixel, few and mean < many)
    if noisy_flat:
        mean = detector.mean_photons(readout, f32(1), per_count)
        flat = detector.reading(readout, mean, per_count, 2 * pixel + 1, few and mean < many)
    return detector.corrected(readout, count, flat, per_count)


@shared
def expose_row(
    column_share: ColumnShare, given: Exposing, item: int, channel: int, row: int
) -> tuple[int, int]:
    """Overwrite a row's depths with what it reads; return how many are starved and clipped."""
    planes, ratios = given
    beam, line = planes.beams[item, channel], planes.depths[item, channel, row]
    per_counts, readout = planes.per_counts[item, channel, row], detector.readout_of(beam)
    columns, noisy_flat = len(line), beam["noisy_flat"] != 0
    first_pixel, many = row * columns, f32(detector.MANY_PHOTONS)
    starved = clipped = scarce = i32(0)
    # The line now holds mean ratios, with a minus for dead pixels.
    for column in own(column_share, 0, columns):
        ratio, _, is_dead = mean_ratio(planes, item, channel, row, u32(column))
        line[u64(column)] = -ratio if is_dead else ratio
    for column in own(column_share, 0, 0 if readout.open_beam_count else columns):
        line[u64(column)] = -log(max(abs(line[u64(column)]), f32(1e-36)))
    # Few photons need a search, which would keep this loop from being vectorised.
    for column in own(column_share, 0, columns if readout.open_beam_count else 0):
        ratio, gain = line[u64(column)], per_counts[u64(column)]
        waits = detector.mean_photons(readout, min(ratio, f32(1)), gain) < many
        value, none, over = _read(readout, noisy_flat, ratio, gain, first_pixel + column, False)
        line[u64(column)], per_counts[u64(column)] = (ratio, -gain) if waits else (value, gain)
        starved, clipped = i32(starved + (none > waits)), i32(clipped + (over > waits))
        scarce = i32(scarce + waits)
    for column in own(column_share, 0, columns if scarce else 0):
        ratio, gain = line[u64(column)], -per_counts[u64(column)]
        if gain > f32(0):
            pixel = first_pixel + column
            line[u64(column)], none, over = _read(
                readout, noisy_flat, abs(ratio), gain, pixel, True
            )
            starved, clipped = i32(starved + (none and ratio >= f32(0))), i32(clipped + over)
    for column in own(column_share, 0, columns if len(ratios) else 0):
        ratios[item, channel, row, u64(column)] = math.exp(-line[u64(column)])
    return starved, clipped
