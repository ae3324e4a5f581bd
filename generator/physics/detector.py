"""From the signal that reaches a pixel to what it reads. docs/physics.md has the equations."""

import math
from typing import NamedTuple

from xrayfeed.generator.compute.elementary import log, survival
from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u64
from xrayfeed.generator.compute.random_numbers import random_bits
from xrayfeed.generator.compute.waves import sin_turns

# From this mean on, the quantile expansion's distribution is within 1e-4 of Poisson's.
MANY_PHOTONS = 32


class Readout(NamedTuple):
    """A beam's settings, in registers. An `open_beam_count` of 0 stands for no noise."""

    key: int
    open_beam_count: float
    sigma_count: float
    full_scale_count: float
    whole_counts: bool


@shared
def readout_of(beam: Record) -> Readout:
    open_count = beam["open_beam_count"] if beam["has_noise"] else f32(0)
    counts = open_count, beam["sigma_count"], beam["full_scale_count"]
    return Readout(beam["noise_key"], counts[0], counts[1], counts[2], beam["whole_counts"] != 0)


@shared
def unit(bits: int, shift: int) -> float:
    """21 of the bits as a number strictly between 0 and 1."""
    return (f32(i32((bits >> u64(shift)) & u64(2**21 - 1))) + f32(0.5)) * f32(2.0**-21)


@shared
def normal_pair(first: float, second: float) -> tuple[float, float]:
    """From two uniform numbers, after Box and Muller."""
    radius = math.sqrt(max(f32(-2) * log(first), f32(0)))
    return radius * sin_turns(second), radius * sin_turns(second + f32(0.25))


@shared
def _cut(x: float) -> float:
    """Without its fraction, which a float32 from 2^23 on does not have."""
    return f32(i32(min(x, f32(2**23)))) if x < f32(2**23) else x


@shared
def many_photons(mean: float, normal: float) -> float:
    # Giles (2016), Algorithm 955: the Poisson quantile in terms of the normal one.
    root, square = math.sqrt(max(mean, f32(MANY_PHOTONS))), normal * normal
    skew = f32(1 / 3) + square * f32(1 / 6) - normal * (f32(2) + square) / (f32(72) * root)
    return _cut(mean + root * normal + skew)


@shared
def _few_photons(mean: float, uniform: float) -> float:
    count = f32(0)
    chance = survival(mean)
    # The second test ends a search that rounding has kept from reaching `uniform`.
    while uniform > chance and (count < mean or chance > f32(1e-8)):
        uniform -= chance
        count += f32(1)
        chance *= mean / count
    return count


@shared
def mean_photons(readout: Readout, transmission: float, photons_per_count: float) -> float:
    return readout.open_beam_count * transmission * photons_per_count


@shared
def reading(readout: Readout, photons: float, per_count: float, draw: int, few: bool) -> float:
    """The count for a mean of `photons`, each 1 / `per_count` of a count.

    `few` says whether the mean is under MANY_PHOTONS. As a constant False, it leaves no branch.
    """
    bits = random_bits(readout.key, draw)
    normal, dark = normal_pair(unit(bits, 0), unit(bits, 21))
    drawn = _few_photons(photons, unit(bits, 42)) if few else many_photons(photons, normal)
    return counted(readout, drawn, per_count, dark)


@shared
def counted(readout: Readout, photons: float, per_count: float, normal: float) -> float:
    count = photons / per_count + readout.sigma_count * normal
    return _cut(max(count, f32(0)) + f32(0.5)) if readout.whole_counts else f32(count)


@shared
def corrected(
    readout: Readout, count: float, flat: float, photons_per_count: float
) -> tuple[float, bool, bool]:
    """-ln(count / flat field), and whether the count was starved or clipped."""
    # The logarithm needs a floor; half a step keeps a count of 0 apart from the next.
    least = max(f32(0.5) / photons_per_count, f32(0.5) if readout.whole_counts else f32(0))
    full_scale = readout.full_scale_count
    ratio = max(min(flat, full_scale), least) / max(min(count, full_scale), least)
    return log(ratio), count < least, count > full_scale
