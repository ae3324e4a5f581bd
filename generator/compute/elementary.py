"""exp and log in plain arithmetic. A library call would keep a CPU's loop from vectorising."""

import math
from typing import Any

from xrayfeed.generator.compute.jit import f32, i32, shared

_ONE_BITS, _ROOT_HALF_BITS = 0x3F800000, 0x3F3504F3
_MANTISSA_BITS = 23
_LN_2 = math.log(2)


@shared
def survival(depth: float) -> float:
    """exp(-depth) for a depth from about 0, within 3e-7 (1 + depth). It ends at 2^-120."""
    halvings = min(depth * f32(1 / _LN_2), f32(120))
    whole = i32(halvings + f32(0.5))
    x = f32(whole) - halvings
    # A least-squares polynomial for 2^x, from -1/2 to 1/2.
    series = (f32(0.00132186773) * x + f32(0.00967170722)) * x + f32(0.0555089306)
    series = ((series * x + f32(0.240222379)) * x + f32(0.693146856)) * x + f32(1)
    scale: Any = i32(i32(_ONE_BITS) - (whole << i32(_MANTISSA_BITS)))
    return f32(series * scale.view(f32))


@shared
def log(x: float) -> float:
    """The natural logarithm of a positive, normal float32, within 3e-7 of its value."""
    number: Any = f32(x)
    bits = number.view(i32)
    exponent = i32(i32(bits - i32(_ROOT_HALF_BITS)) >> i32(_MANTISSA_BITS))
    rest: Any = i32(bits - (exponent << i32(_MANTISSA_BITS)))
    mantissa = rest.view(f32)
    z = (mantissa - f32(1)) / (mantissa + f32(1))
    square = z * z
    series = ((f32(2 / 7) * square + f32(2 / 5)) * square + f32(2 / 3)) * square + f32(2)
    return f32(series * z + f32(exponent) * f32(_LN_2))
