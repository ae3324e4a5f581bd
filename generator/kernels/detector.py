"""From attenuation to what a detector reads: equation 1 of the paper, in docs/method.md."""

import math

from xrayfeed.generator.jit import Record, f32, i32, shared, u64
from xrayfeed.generator.kernels.counters import random_bits
from xrayfeed.generator.kernels.waves import sin_turns

# From this mean on, the quantile expansion's distribution is within 1e-4 of Poisson's.
_MANY_PHOTONS = 32


@shared
def _unit(bits: int, shift: int) -> float:
    """21 of the bits as a number strictly between 0 and 1."""
    return (f32(i32((bits >> u64(shift)) & u64(2**21 - 1))) + f32(0.5)) * f32(2.0**-21)


@shared
def _poisson(mean: float, uniform: float, normal: float) -> float:
    if mean >= f32(_MANY_PHOTONS):
        # Giles (2016), Algorithm 955: the Poisson quantile in terms of the normal one.
        root, square = math.sqrt(mean), normal * normal
        skew = f32(1 / 3) + square * f32(1 / 6) - normal * (f32(2) + square) / (f32(72) * root)
        return f32(u64(mean + root * normal + skew))
    count = f32(0)
    chance = math.exp(-mean)
    # The second test ends a search that rounding has kept from reaching `uniform`.
    while uniform > chance and (count < mean or chance > f32(1e-8)):
        uniform -= chance
        count += f32(1)
        chance *= mean / count
    return count


@shared
def _reading(scene: Record, mean_count: float, bits: int) -> float:
    radius = math.sqrt(max(f32(-2) * math.log(_unit(bits, 0)), f32(0)))
    turns = _unit(bits, 21)
    gain = scene["photons_per_count"]
    photons = _poisson(gain * mean_count, _unit(bits, 42), radius * sin_turns(turns))
    return f32(photons / gain + scene["sigma_count"] * radius * sin_turns(turns + f32(0.25)))


@shared
def detect(scene: Record, depth: float, pixel: int) -> tuple[float, bool, bool]:
    """-ln(reading / flat field), and whether the reading was starved or clipped."""
    open_beam = scene["open_beam_count"]
    if open_beam == f32(0):
        return depth, False, False
    key, full_scale = scene["noise_key"], scene["full_scale_count"]
    count = _reading(scene, open_beam * math.exp(-depth), random_bits(key, 2 * pixel))
    flat = open_beam
    if scene["noisy_flat"]:
        flat = _reading(scene, open_beam, random_bits(key, 2 * pixel + 1))
    # The logarithm needs a floor; half a photon keeps a count of 0 apart from a count of 1.
    least = f32(0.5) / scene["photons_per_count"]
    ratio = max(min(flat, full_scale), least) / max(min(count, full_scale), least)
    return math.log(ratio), count < least, count > full_scale
