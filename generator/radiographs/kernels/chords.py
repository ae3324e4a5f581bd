"""A straight ray through a box, or through a contaminant's small volume of the atlas.

A voxel holds its label and the size of the cube of equal labels around it, which a step crosses at
once.
"""

import math

from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u32
from xrayfeed.generator.compute.vectors import Vector, add, along, load, times
from xrayfeed.protocol.layout import Array

# Voxels are looked up this far ahead on each axis: more than float32 loses in the largest volume.
# So every step leaves its voxel, also when it runs along a face.
_LOOK_AHEAD = 2.0**-9
_HUGE = 1e30
# The ray's end, but for rounding.
_END = 1 - 2.0**-22


@shared
def voxel_address(address: tuple[int, int, int], x: int, y: int, z: int) -> int:
    """Volumes are stored in bricks of 4 x 4 x 4, so that a cache line serves any direction."""
    start, per_y_brick, per_z_brick = address
    within = u32(x) * u32(16) + u32(z) * u32(4) + u32(y)
    bricks = (u32(y) >> u32(2)) * per_y_brick + (u32(z) >> u32(2)) * per_z_brick
    return u32(start + within + bricks)


@shared
def voxel_code(voxels: Array, address: tuple[int, int, int], x: int, y: int, z: int) -> int:
    return u32(voxels[voxel_address(address, x, y, z)])


@shared
def _reciprocal(slope: float) -> float:
    # Written so that no compiler turns the products with it back into divisions.
    return math.copysign(f32(1) / max(abs(slope), f32(1e-12)), slope)


@shared
def _reciprocals(direction: Vector) -> Vector:
    return _reciprocal(direction[0]), _reciprocal(direction[1]), _reciprocal(direction[2])


@shared
def _slab(start: float, inverse: float, size: float, margin: float) -> tuple[float, float]:
    a, b = (margin - start) * inverse, (size - margin - start) * inverse
    return min(a, b), max(a, b)


@shared
def box_chord(start: Vector, step: Vector, size: Vector, margin: float) -> tuple[float, float]:
    """The t at which start + t step enters and leaves the box [0, size], less a margin."""
    inverse = _reciprocals(step)
    x = _slab(start[0], inverse[0], size[0], margin)
    y = _slab(start[1], inverse[1], size[1], margin)
    z = _slab(start[2], inverse[2], size[2], margin)
    return max(x[0], max(y[0], z[0])), min(x[1], min(y[1], z[1]))


@shared
def _exit(voxel: int, reach: float, start: float, inverse: float) -> float:
    """Where along one axis the ray leaves the cube around a voxel."""
    return (f32(voxel) + f32(0.5) - start) * inverse + (reach + f32(0.5)) * abs(inverse)


@shared
def rigid_chord(voxels: Array, insert: Record, origin: Vector, direction: Vector) -> float:
    """For how much of t a ray is inside a volume of the labels 0 and 1."""
    # The outermost voxels are empty. Staying half a voxel inside keeps every read in the volume.
    t, t_end = box_chord(origin, direction, load(insert["size"]), f32(0.5))
    s = total = f32(0)
    if t >= t_end:
        return total
    start, step = along(origin, direction, t), times(direction, t_end - t)
    inverse, look = _reciprocals(step), f32(_LOOK_AHEAD)
    ahead = math.copysign(look, inverse[0]), math.copysign(look, inverse[1])
    early = add(start, (ahead[0], ahead[1], math.copysign(look, inverse[2])))
    address = insert["address"][0], insert["address"][1], insert["address"][2]
    while s < f32(_END):
        point = along(early, step, s)
        x, y, z = i32(point[0]), i32(point[1]), i32(point[2])
        code = voxel_code(voxels, address, x, y, z)
        reach = f32(i32(code >> u32(1)))
        s_exit = min(_exit(x, reach, start[0], inverse[0]), _exit(y, reach, start[1], inverse[1]))
        s_exit = min(min(s_exit, _exit(z, reach, start[2], inverse[2])), f32(1))
        total += s_exit - s if code & u32(1) else f32(0)
        s = s_exit
    return total * (t_end - t)
