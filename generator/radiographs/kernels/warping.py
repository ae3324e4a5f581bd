"""The warp, and rays that it bends."""

from typing import NamedTuple

from xrayfeed.generator.compute.jit import Record, shared
from xrayfeed.generator.compute.vectors import (
    Matrix,
    Vector,
    add,
    along,
    apply,
    load,
    load_matrix,
    subtract,
)
from xrayfeed.generator.compute.waves import sin_turns


class Warp(NamedTuple):
    voxels: Vector
    voxels_per_x: Vector
    phase: Vector
    phase_per_x: Vector
    waves: Matrix


class Waves(NamedTuple):
    shifts_mm: Matrix
    per_mm: Matrix
    phase: Vector


@shared
def moved(waves: Matrix, phase: Vector) -> Vector:
    """`waves` has a column for each wave."""
    return apply(waves, (sin_turns(phase[0]), sin_turns(phase[1]), sin_turns(phase[2])))


@shared
def waves_of(product: Record) -> Waves:
    a, b, c = load_matrix(product["wave_mm"])
    shifts_mm = (a[0], b[0], c[0]), (a[1], b[1], c[1]), (a[2], b[2], c[2])
    return Waves(shifts_mm, load_matrix(product["wave_per_mm"]), load(product["wave_phase"]))


@shared
def unwarped_once(waves: Waves, model_mm: Vector, guess_mm: Vector) -> Vector:
    """A better guess of where a point of the model shows in the body frame."""
    phase = add(apply(waves.per_mm, guess_mm), waves.phase)
    return subtract(model_mm, moved(waves.shifts_mm, phase))


@shared
def row_at_depth(product: Record, part: Record, y: float, depth_mm: float) -> Warp:
    """Where the rays of one row are at that depth, as a function of x."""
    start, step = product["start"], product["step"]
    y, t = y - product["origin_pixels"][1], depth_mm * product["per_detector_mm"]
    across = along(_column(start, 0), _column(step, 0), t)
    down = along(_column(start, 1), _column(step, 1), t)
    origin = along(along(_column(start, 2), _column(step, 2), t), down, y)
    origin = along(origin, across, -product["origin_pixels"][0])
    to_voxels, per_mm = load_matrix(part["to_voxels"]), load_matrix(product["wave_per_mm"])
    return Warp(
        add(apply(to_voxels, origin), load(part["origin_voxels"])),
        apply(to_voxels, across),
        add(apply(per_mm, origin), load(product["wave_phase"])),
        apply(per_mm, across),
        load_matrix(part["wave_voxels"]),
    )


@shared
def voxel_at(warp: Warp, x: float) -> Vector:
    """The place in the part's volume that shows there."""
    straight = along(warp.voxels, warp.voxels_per_x, x)
    return add(straight, moved(warp.waves, along(warp.phase, warp.phase_per_x, x)))


@shared
def _column(matrix: Record, number: int) -> Vector:
    return matrix[0, number], matrix[1, number], matrix[2, number]
