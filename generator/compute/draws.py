"""Random values for one scene. `stream` is a key and a counter, which every draw advances."""

import math

from xrayfeed.generator.compute.jit import Record, host, u64
from xrayfeed.generator.compute.matrices import composed, rotation, store
from xrayfeed.generator.compute.random_numbers import random_bits
from xrayfeed.generator.compute.vectors import Matrix, Vector
from xrayfeed.protocol.layout import Array


@host
def next_bits(stream: Array) -> int:
    stream[1] += u64(1)
    return random_bits(stream[0], stream[1])


@host
def unit(stream: Array) -> float:
    return (next_bits(stream) >> u64(11)) * 2.0**-53


@host
def below(stream: Array, end: int) -> int:
    return int(unit(stream) * end)


@host
def between(stream: Array, low: float, high: float) -> float:
    return low + (high - low) * unit(stream)


@host
def within(stream: Array, span: Array) -> float:
    return between(stream, span[0], span[1])


@host
def count(stream: Array, span: Array) -> int:
    return int(span[0] + below(stream, span[1] - span[0] + 1))


@host
def log_between(stream: Array, low: float, high: float) -> float:
    return math.exp(between(stream, math.log(low), math.log(high)))


@host
def choice(stream: Array, chances: Array) -> int:
    """By chances that are summed up to 1."""
    drawn, chosen = unit(stream), 0
    while chosen < len(chances) - 1 and chances[chosen] <= drawn:
        chosen += 1
    return chosen


@host
def restart(stream: Array, seed: int, purpose: int, index: int) -> None:
    stream[0], stream[1] = random_bits(random_bits(seed, u64(purpose)), u64(index)), 0


@host
def per_axis(stream: Array, spans: Array) -> Vector:
    return (
        between(stream, spans[0, 0], spans[0, 1]),
        between(stream, spans[1, 0], spans[1, 1]),
        between(stream, spans[2, 0], spans[2, 1]),
    )


@host
def direction(stream: Array, in_plane: bool) -> Vector:
    z, angle = (2 * unit(stream) - 1) * (1 - in_plane), math.tau * unit(stream)
    radius = math.sqrt(1 - z * z)
    return radius * math.cos(angle), radius * math.sin(angle), z


@host
def foresee_affine(stream: Array, spans: Record, values: Array) -> None:
    """Write the scales, shears and turns that `affine` is about to draw."""
    began = stream[1]
    store(values[0:], per_axis(stream, spans["scale"]))
    store(values[3:], per_axis(stream, spans["shear"]))
    store(values[6:], per_axis(stream, spans["rotation_deg"]))
    stream[1] = began


@host
def affine(stream: Array, spans: Record) -> Matrix:
    """Scale, then shear, then turn about x, y and z."""
    scale, shear = per_axis(stream, spans["scale"]), per_axis(stream, spans["shear"])
    matrix = (scale[0], 0.0, 0.0), (0.0, scale[1], 0.0), (0.0, 0.0, scale[2])
    # One after the other, shears keep the volume, so no draw can flatten an object.
    matrix = composed(((1.0, shear[0], 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)), matrix)
    matrix = composed(((1.0, 0.0, 0.0), (0.0, 1.0, shear[1]), (0.0, 0.0, 1.0)), matrix)
    matrix = composed(((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (shear[2], 0.0, 1.0)), matrix)
    return composed(rotation(per_axis(stream, spans["rotation_deg"])), matrix)
