"""One ray through one volume of the atlas.

The deformed volume is never built: the ray is mapped back into the stored one. There the warp bends
it, so it is cut into straight pieces, and each piece is traced exactly, from face to face. A voxel
holds its label and the size of the cube of equal labels around it, which a step crosses at once.
"""

import math

from xrayfeed.generator.jit import Record, f32, i32, shared, u32
from xrayfeed.generator.kernels.vectors import (
    Vector,
    add,
    along,
    apply,
    dot,
    length,
    load,
    load_matrix,
    load_row,
    subtract,
    times,
)
from xrayfeed.generator.kernels.waves import sin_turns
from xrayfeed.protocol.layout import Array

# A step ends this far past a face, in voxels: more than float32 loses in the largest volume. So
# every step leaves its voxel, also along a face, and entry and exit move alike.
_OVERSHOOT = 2.0**-9
_HUGE = 1e30

Crossing = tuple[float, float, float, float, float]
"""Integrals over t: of mu; of 1 and of the beam's area in material; the same two in kept regions."""


@shared
def voxel_code(voxels: Array, address: tuple[int, int, int], x: int, y: int, z: int) -> int:
    """Volumes are stored in bricks of 4 x 4 x 4, so that a cache line serves any direction."""
    start, per_y_brick, per_z_brick = address
    within = u32(x) * u32(16) + u32(z) * u32(4) + u32(y)
    bricks = (u32(y) >> u32(2)) * per_y_brick + (u32(z) >> u32(2)) * per_z_brick
    return u32(voxels[u32(start + within + bricks)])


@shared
def _reciprocal(slope: float) -> float:
    return f32(1) / (max(slope, f32(1e-12)) if slope >= f32(0) else min(slope, f32(-1e-12)))


@shared
def _reciprocals(direction: Vector) -> Vector:
    return _reciprocal(direction[0]), _reciprocal(direction[1]), _reciprocal(direction[2])


@shared
def _slab(start: float, inverse: float, size: float, margin: float) -> tuple[float, float]:
    a, b = (-margin - start) * inverse, (size + margin - start) * inverse
    return min(a, b), max(a, b)


@shared
def _clip(
    start: Vector, inverse: Vector, size: Vector, margin: Vector, first: float, last: float
) -> tuple[float, float]:
    """The stretch of [first, last] in which a line lies in the box [0, size], grown by a margin."""
    x = _slab(start[0], inverse[0], size[0], margin[0])
    y = _slab(start[1], inverse[1], size[1], margin[1])
    z = _slab(start[2], inverse[2], size[2], margin[2])
    return max(max(first, x[0]), max(y[0], z[0])), min(min(last, x[1]), min(y[1], z[1]))


@shared
def _face_offset(start: float, inverse: float) -> float:
    """With the voxel's index times `inverse`, this gives where the line leaves that voxel."""
    return ((f32(1 + _OVERSHOOT) if inverse > f32(0) else f32(-_OVERSHOOT)) - start) * inverse


@shared
def _cube_exit(leave: Vector, inverse: Vector, reach: float) -> float:
    x = leave[0] + reach * abs(inverse[0])
    y = leave[1] + reach * abs(inverse[1])
    z = leave[2] + reach * abs(inverse[2])
    return min(min(x, y), z)


@shared
def _nearest_seed_mm(scene: Record, first: int, end: int, point_mm: Vector) -> float:
    nearest = f32(_HUGE)
    for cell in range(first, end):
        offset = subtract(load_row(scene["seeds_mm"], u32(cell)), point_mm)
        nearest = min(nearest, dot(offset, offset))
    return math.sqrt(nearest)


@shared
def _voronoi(scene: Record, x: int, y: int, z: int) -> tuple[bool, float]:
    """Whether a voxel's cell is kept, and for how many mm along any ray that answer holds."""
    voxel_mm = load(scene["voxel_mm"])
    centre_mm = (
        (f32(x) + f32(0.5)) * voxel_mm[0],
        (f32(y) + f32(0.5)) * voxel_mm[1],
        (f32(z) + f32(0.5)) * voxel_mm[2],
    )
    kept_mm = _nearest_seed_mm(scene, i32(0), scene["kept_cells"], centre_mm)
    removed_mm = _nearest_seed_mm(scene, scene["kept_cells"], scene["cells"], centre_mm)
    return kept_mm < removed_mm, f32(0.5) * abs(kept_mm - removed_mm) - length(voxel_mm)


@shared
def _warped(part: Record, line: Vector, phase: Vector) -> Vector:
    sines = sin_turns(phase[0]), sin_turns(phase[1]), sin_turns(phase[2])
    return add(line, apply(load_matrix(part["wave_voxels"]), sines))


@shared
def march(voxels: Array, scene: Record, part: Record, origin: Vector, direction: Vector) -> Crossing:
    """Integrate along origin + t direction, given in the body frame, from source to detector."""
    zero, one = f32(0), f32(1)
    to_voxels = load_matrix(part["to_voxels"])
    line_start = add(apply(to_voxels, origin), load(part["origin_voxels"]))
    line_step = apply(to_voxels, direction)
    size, source_t = load(part["size"]), scene["source_t"]
    margin = load(part["warp_reach_voxels"])
    t, t_end = _clip(line_start, _reciprocals(line_step), size, margin, -source_t, one - source_t)
    if t >= t_end:
        return zero, zero, zero, zero, zero

    wave_per_mm = load_matrix(scene["wave_per_mm"])
    phase = add(apply(wave_per_mm, origin), load(scene["wave_phase"]))
    rate = apply(wave_per_mm, direction)
    bend = dot(load(part["wave_bend"]), (rate[0] * rate[0], rate[1] * rate[1], rate[2] * rate[2]))
    pieces = i32(i32((t_end - t) * math.sqrt(bend)) + i32(1))
    piece_t = (t_end - t) / f32(pieces)

    address = part["address"][0], part["address"][1], part["address"][2]
    label_bits, region_label = scene["label_bits"], scene["region_label"]
    label_mask = u32((u32(1) << label_bits) - u32(1))
    # The outermost voxels are empty. Staying half a voxel inside keeps every read in the volume.
    inside = (f32(-0.5), f32(-0.5), f32(-0.5))
    # Within a piece, s runs from 0 to 1, and the integrals are over s until the end.
    s_per_mm = one / (piece_t * length(direction) * scene["warp_stretch"])
    depth = solid = solid_volume = region = region_volume = zero
    kept, settled_s = False, zero

    end = _warped(part, along(line_start, line_step, t), along(phase, rate, t))
    while pieces > i32(0):
        pieces = i32(pieces - i32(1))
        start, from_source_t = end, t + source_t
        t += piece_t
        end = _warped(part, along(line_start, line_step, t), along(phase, rate, t))
        step = subtract(end, start)
        inverse = _reciprocals(step)
        s, s_end = _clip(start, inverse, size, inside, zero, one)
        face = (
            _face_offset(start[0], inverse[0]),
            _face_offset(start[1], inverse[1]),
            _face_offset(start[2], inverse[2]),
        )
        while s < s_end:
            point = along(start, step, s)
            x, y, z = i32(point[0]), i32(point[1]), i32(point[2])
            code = voxel_code(voxels, address, x, y, z)
            leave = add((f32(x) * inverse[0], f32(y) * inverse[1], f32(z) * inverse[2]), face)
            s_exit = min(_cube_exit(leave, inverse, f32(i32(code >> label_bits))), s_end)
            label = u32(code & label_mask)
            if label == region_label:
                if s >= settled_s:
                    kept, holds_mm = _voronoi(scene, x, y, z)
                    settled_s = s + holds_mm * s_per_mm
                s_exit = min(s_exit, max(settled_s, _cube_exit(leave, inverse, zero)))
                if not kept:
                    label = scene["region_host_label"]
            span = s_exit - s if label != u32(0) else zero
            # A pixel's beam widens with the square of the distance from the source.
            distance = from_source_t + f32(0.5) * (s + s_exit) * piece_t
            volume = span * distance * distance
            depth += scene["mu_per_mm"][label] * span
            solid += span
            solid_volume += volume
            if label == region_label:
                region += span
                region_volume += volume
            s = s_exit
        settled_s -= one

    totals = times((depth, solid, solid_volume), piece_t)
    return totals[0], totals[1], totals[2], region * piece_t, region_volume * piece_t
