"""A sine that costs a few multiplications on every device."""

import math

from xrayfeed.generator.compute.jit import f32, i32, shared


@shared
def sin_turns(turns: float) -> float:
    """sin(2 pi turns) in float32, within 2e-6: a least-squares polynomial over one period."""
    # On a CPU, math.floor is a call into a library.
    x = turns - f32(i32(turns + math.copysign(f32(0.5), turns)))
    square = x * x
    series = f32(-12.2687614) * square + f32(41.2036821)
    series = series * square - f32(76.579674)
    series = series * square + f32(81.5961374)
    series = series * square - f32(41.3414193)
    return f32((series * square + f32(6.28318279)) * x)
