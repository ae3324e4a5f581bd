"""One ray through one volume of the atlas.

The deformed volume is never built: the ray is mapped back into the stored one. There the warp bends
it, so it is cut into straight pieces, and each piece is traced exactly, from face to face. A voxel
holds its label and the size of the cube of equal labels around it, which a step crosses at once.
A step must wait for its voxel, so a piece is traced from both ends, and the two waits overlap.
"""

import math
from typing import NamedTuple

from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u32
from xrayfeed.generator.compute.vectors import (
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
from xrayfeed.generator.compute.waves import sin_turns
from xrayfeed.generator.radiographs.kernels.records import EVEN
from xrayfeed.protocol.layout import Array

# Voxels are looked up this far ahead on each axis: more than float32 loses on the longest piece in
# the largest volume. So every step leaves its voxel, also when it runs along a face.
_LOOK_AHEAD = 2.0**-9
_LONGEST_PIECE = 1024
_HUGE = 1e30
# The two ends have met, but for rounding.
_MET = 1 - 2.0**-22


class Crossing(NamedTuple):
    """Integrals along a ray. A volume is a length times the squared distance from the source."""

    volume: float
    defect: float
    defect_volume: float


class _Line(NamedTuple):
    """A straight piece in voxels, start + s step for s from 0 to 1, seen from one of its ends."""

    start: Vector
    step: Vector
    inverse: Vector
    face: Vector
    distance: float
    distance_per_s: float


class _Cursor(NamedTuple):
    """How far a line is traced, and up to where the last Voronoi test holds."""

    s: float
    kept: bool
    settled_s: float


class _Lookup(NamedTuple):
    address: tuple[int, int, int]
    label_bits: int
    defect_label: int
    s_per_mm: float
    t_per_s: float


@shared
def voxel_code(voxels: Array, address: tuple[int, int, int], x: int, y: int, z: int) -> int:
    """Volumes are stored in bricks of 4 x 4 x 4, so that a cache line serves any direction."""
    start, per_y_brick, per_z_brick = address
    within = u32(x) * u32(16) + u32(z) * u32(4) + u32(y)
    bricks = (u32(y) >> u32(2)) * per_y_brick + (u32(z) >> u32(2)) * per_z_brick
    return u32(voxels[u32(start + within + bricks)])


@shared
def _reciprocal(slope: float) -> float:
    # Written so that no compiler turns the products with it back into divisions.
    return math.copysign(f32(1) / max(abs(slope), f32(1e-12)), slope)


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
    """Added to a voxel's index times `inverse`, this gives where the line leaves that voxel."""
    return ((f32(1) if inverse > f32(0) else f32(0)) - start) * inverse


@shared
def _cube_exit(leave: Vector, inverse: Vector, reach: float) -> float:
    x = leave[0] + reach * abs(inverse[0])
    y = leave[1] + reach * abs(inverse[1])
    z = leave[2] + reach * abs(inverse[2])
    return min(min(x, y), z)


@shared
def _nearest_seed_mm(product: Record, first: int, end: int, point_mm: Vector) -> float:
    nearest = f32(_HUGE)
    for cell in range(first, end):
        offset = subtract(load_row(product["seeds_mm"], u32(cell)), point_mm)
        nearest = min(nearest, dot(offset, offset))
    return math.sqrt(nearest)


@shared
def _voronoi(product: Record, x: int, y: int, z: int) -> tuple[bool, float]:
    """Whether a voxel's cell is kept, and for how many mm along any ray that answer holds."""
    voxel_mm = load(product["voxel_mm"])
    centre_mm = (
        (f32(x) + f32(0.5)) * voxel_mm[0],
        (f32(y) + f32(0.5)) * voxel_mm[1],
        (f32(z) + f32(0.5)) * voxel_mm[2],
    )
    kept_mm = _nearest_seed_mm(product, i32(0), product["kept_cells"], centre_mm)
    removed_mm = _nearest_seed_mm(product, product["kept_cells"], product["cells"], centre_mm)
    return kept_mm < removed_mm, f32(0.5) * abs(kept_mm - removed_mm) - length(voxel_mm)


@shared
def _warped(part: Record, line: Vector, phase: Vector) -> Vector:
    sines = sin_turns(phase[0]), sin_turns(phase[1]), sin_turns(phase[2])
    return add(line, apply(load_matrix(part["wave_voxels"]), sines))


@shared
def _line(start: Vector, step: Vector, inverse: Vector, distance: float, per_s: float) -> _Line:
    face = (
        _face_offset(start[0], inverse[0]),
        _face_offset(start[1], inverse[1]),
        _face_offset(start[2], inverse[2]),
    )
    ahead = (
        math.copysign(f32(_LOOK_AHEAD), inverse[0]),
        math.copysign(f32(_LOOK_AHEAD), inverse[1]),
        math.copysign(f32(_LOOK_AHEAD), inverse[2]),
    )
    return _Line(add(start, ahead), step, inverse, face, distance, per_s)


@shared
def _read(
    voxels: Array, address: tuple[int, int, int], line: _Line, s: float
) -> tuple[int, int, int, int]:
    point = along(line.start, line.step, s)
    x, y, z = i32(point[0]), i32(point[1]), i32(point[2])
    return x, y, z, voxel_code(voxels, address, x, y, z)


@shared
def _leave(line: _Line, x: int, y: int, z: int) -> Vector:
    """For each axis, the s at which the line leaves a voxel's layer."""
    inverse = line.inverse
    return add((f32(x) * inverse[0], f32(y) * inverse[1], f32(z) * inverse[2]), line.face)


@shared
def _advance(
    product: Record,
    paths: Array,
    lookup: _Lookup,
    line: _Line,
    cursor: _Cursor,
    voxel: tuple[int, int, int, int],
    s_end: float,
    sums: Crossing,
) -> tuple[_Cursor, Crossing]:
    """Cross the cube around one voxel, and add what lies in it."""
    x, y, z, code = voxel
    s, kept, settled_s = cursor
    volume, defect, defect_volume = sums
    inverse, leave = line.inverse, _leave(line, x, y, z)
    reach = u32(code >> lookup.label_bits)
    label = u32(code - (reach << lookup.label_bits))
    s_exit = min(_cube_exit(leave, inverse, f32(i32(reach))), s_end)
    if label == lookup.defect_label:
        if s >= settled_s:
            kept, holds_mm = _voronoi(product, x, y, z)
            settled_s = s + holds_mm * lookup.s_per_mm
        s_exit = min(s_exit, max(settled_s, _cube_exit(leave, inverse, f32(0))))
        if kept:
            defect += s_exit - s
            defect_volume += _volume(product, line, s, s_exit)
        else:
            label = product["region_host_label"]
    paths[label] += (s_exit - s) * lookup.t_per_s
    volume += _volume(product, line, s, s_exit) if label != u32(0) else f32(0)
    return _Cursor(s_exit, kept, settled_s), Crossing(volume, defect, defect_volume)


@shared
def _volume(product: Record, line: _Line, s: float, s_exit: float) -> float:
    distance = line.distance + (s + s_exit) * (f32(0.5) * line.distance_per_s)
    return (s_exit - s) * distance * max(distance, product["fan"])


@shared
def _texture_levels(
    voxels: Array, part: Record, start: Vector, step: Vector, first_s: float, last_s: float
) -> float:
    """The integral over s of a straight piece's texture, from one sample a voxel."""
    address = (
        u32(part["address"][0] + part["texture_offset"]),
        part["address"][1],
        part["address"][2],
    )
    samples = i32(i32((last_s - first_s) * length(step)) + i32(1))
    apart_s = (last_s - first_s) / f32(samples)
    s, total = first_s + f32(0.5) * apart_s, i32(0)
    for _ in range(samples):
        x, y, z = along(start, step, s)
        total = i32(total + i32(voxel_code(voxels, address, i32(x), i32(y), i32(z))))
        s += apart_s
    return f32(i32(total - samples * i32(EVEN))) * apart_s


@shared
def march(
    voxels: Array, product: Record, part: Record, paths: Array, origin: Vector, direction: Vector
) -> Crossing:
    """Integrate over t along origin + t direction in the body frame, from source to detector.

    What lies in each label is added to `paths[label]`.
    """
    zero, one = f32(0), f32(1)
    sums = Crossing(zero, zero, zero)
    to_voxels = load_matrix(part["to_voxels"])
    ray_start = add(apply(to_voxels, origin), load(part["origin_voxels"]))
    ray_step = apply(to_voxels, direction)
    size, source_t = load(part["size"]), product["source_t"]
    margin = load(part["warp_reach_voxels"])
    t, t_end = _clip(ray_start, _reciprocals(ray_step), size, margin, -source_t, one - source_t)
    if t >= t_end:
        return sums

    wave_per_mm = load_matrix(product["wave_per_mm"])
    phase = add(apply(wave_per_mm, origin), load(product["wave_phase"]))
    rate = apply(wave_per_mm, direction)
    bend = dot(load(part["wave_bend"]), (rate[0] * rate[0], rate[1] * rate[1], rate[2] * rate[2]))
    bend += dot(ray_step, ray_step) * f32(1 / _LONGEST_PIECE**2)
    pieces = i32(i32((t_end - t) * math.sqrt(bend)) + i32(1))
    piece_t = (t_end - t) / f32(pieces)
    lookup = _Lookup(
        (part["address"][0], part["address"][1], part["address"][2]),
        product["label_bits"],
        part["defect_label"],
        one / (piece_t * length(direction) * product["warp_stretch"]),
        piece_t,
    )
    # The outermost voxels are empty. Staying half a voxel inside keeps every read in the volume.
    inside = (f32(-0.5), f32(-0.5), f32(-0.5))
    settled_s = f32(_HUGE) if part["is_whole"] else zero

    end = _warped(part, along(ray_start, ray_step, t), along(phase, rate, t))
    while pieces > i32(0):
        pieces = i32(pieces - i32(1))
        start, distance = end, t + source_t
        t += piece_t
        end = _warped(part, along(ray_start, ray_step, t), along(phase, rate, t))
        step = subtract(end, start)
        inverse = _reciprocals(step)
        first_s, last_s = _clip(start, inverse, size, inside, zero, one)
        if part["texture_offset"] and first_s < last_s:
            levels = _texture_levels(voxels, part, start, step, first_s, last_s)
            paths[product["texture_label"]] += levels * product["texture_share"] * piece_t
        forth = _line(start, step, inverse, distance, piece_t)
        back = _line(end, times(step, -one), times(inverse, -one), distance + piece_t, -piece_t)
        front, rear = _Cursor(first_s, True, settled_s), _Cursor(one - last_s, True, settled_s)
        while front.s + rear.s < f32(_MET):
            ahead, behind = (
                _read(voxels, lookup.address, forth, front.s),
                _read(voxels, lookup.address, back, rear.s),
            )
            front, sums = _advance(product, paths, lookup, forth, front, ahead, one - rear.s, sums)
            rear, sums = _advance(product, paths, lookup, back, rear, behind, one - front.s, sums)

    return Crossing(sums[0] * piece_t, sums[1] * piece_t, sums[2] * piece_t)


@shared
def box_chord(start: Vector, step: Vector, size: Vector) -> tuple[float, float]:
    """The t at which start + t step enters and leaves the box [0, size]."""
    none = f32(0), f32(0), f32(0)
    return _clip(start, _reciprocals(step), size, none, f32(-_HUGE), f32(_HUGE))


@shared
def rigid_chord(voxels: Array, insert: Record, start: Vector, step: Vector) -> float:
    """For how much of t a straight ray is inside a volume of the labels 0 and 1."""
    inside = f32(-0.5), f32(-0.5), f32(-0.5)
    size, inverse = load(insert["size"]), _reciprocals(step)
    t, t_end = _clip(start, inverse, size, inside, f32(-_HUGE), f32(_HUGE))
    s = total = f32(0)
    if t >= t_end:
        return total
    piece = times(step, t_end - t)
    line = _line(along(start, step, t), piece, _reciprocals(piece), s, s)
    address = insert["address"][0], insert["address"][1], insert["address"][2]
    while s < f32(_MET):
        x, y, z, code = _read(voxels, address, line, s)
        reach = f32(i32(code >> u32(1)))
        s_exit = min(_cube_exit(_leave(line, x, y, z), line.inverse, reach), f32(1))
        total += s_exit - s if code & u32(1) else f32(0)
        s = s_exit
    return total * (t_end - t)
