"""How a product is deformed and, on a turntable, from where the scanner sees it."""

import math

import numpy as np

from xrayfeed.generator.compute import draws
from xrayfeed.generator.compute.jit import Record, host
from xrayfeed.generator.compute.matrices import (
    composed,
    inverted,
    rotation,
    store,
    store_matrix,
    transposed,
)
from xrayfeed.generator.compute.vectors import (
    Matrix,
    Vector,
    along,
    apply,
    dot,
    length,
    load,
    load_row,
    times,
)
from xrayfeed.generator.compute.waves import sin_turns
from xrayfeed.generator.radiographs.kernels.records import WAVES
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.line import MAX_PRODUCTS

# How far a ray's straight pieces may stray from its warped path, in voxels, at the very worst.
_BEND_TOLERANCE_VOXELS = 0.25
# How near a vertex is brought to the place that shows it.
_UNWARPED_PIXELS = 0.03

POSE = np.dtype(
    [
        # From the body frame to the view's, whose origin is here where the beam meets the axis of
        # the turntable, or the belt.
        ("matrix", "f8", (3, 3)),
        ("shift_mm", "f8", 3),
        # On a belt: the box around the product and its package, which is turned about the beam.
        ("middle_mm", "f8", 3),
        ("half_mm", "f8", 3),
        ("turn_deg", "f8"),
        ("wall_mm", "f8"),
        # For the label `pose`, in the order of PRODUCT_POSE.
        ("angles_deg", "f8", 3),
        ("affine", "f8", 9),
        ("translation_mm", "f8", 3),
    ],
    align=True,
)

# Where a scene's products are, and how drawing it went. One that missed its class is still valid,
# and truly labelled.
LAYOUT = np.dtype(
    [
        ("rig", "f8", 9),
        ("poses", POSE, MAX_PRODUCTS),
        # Foreign objects, which all lie in the first product.
        ("objects", "i8"),
        ("by_contaminants", "i8"),
        ("by_fraction", "i8"),
        ("products_fit", "?"),
        ("objects_fit", "?"),
        ("fraction_met", "?"),
        ("is_too_blurred", "?"),
        # Of a contaminant that found no place, or else -1.
        ("missed_kind", "i8"),
        ("nearest_mm", "f8"),
        ("farthest_mm", "f8"),
    ],
    align=True,
)


@host
def draw_turntable(stream: Array, plan: Record, pose: Record, turn_share: float) -> None:
    """A `turn_share` from 0 to 1 says where in its span the angle lies, which is else drawn."""
    draws.foresee_affine(stream, plan["body"], pose["affine"])
    body_to_world = draws.affine(stream, plan["body"])
    translation_mm = draws.per_axis(stream, plan["translation_mm"])
    tilt_deg, drawn_share = draws.within(stream, plan["tilt_deg"]), draws.unit(stream)
    low_deg, high_deg = plan["angle_deg"][0], plan["angle_deg"][1]
    angle_deg = low_deg + (high_deg - low_deg) * (drawn_share if turn_share < 0 else turn_share)
    roll_deg = draws.within(stream, plan["roll_deg"])
    store(pose["angles_deg"], (angle_deg, tilt_deg, roll_deg))
    store(pose["translation_mm"], translation_mm)
    rolled = rotation((0.0, roll_deg, 0.0))
    world_to_view = transposed(composed(rotation((tilt_deg, 0.0, angle_deg)), rolled))
    store_matrix(pose["matrix"], composed(world_to_view, body_to_world))
    store(pose["shift_mm"], apply(world_to_view, translation_mm))


@host
def draw_warp(
    stream: Array, plan: Record, product: Record, in_plane: bool, pixel_mm: float
) -> None:
    amplitude_mm = draws.within(stream, plan["elastic_mm"]) / WAVES
    product["warp_stretch"] = 1
    for wave in range(WAVES):
        wavelength_mm = draws.within(stream, plan["elastic_wavelength_mm"])
        store(product["wave_mm"][wave], times(draws.direction(stream, in_plane), amplitude_mm))
        store(
            product["wave_per_mm"][wave],
            times(draws.direction(stream, in_plane), 1 / wavelength_mm),
        )
        product["wave_phase"][wave] = draws.unit(stream)
        product["warp_stretch"] += math.tau * amplitude_mm / wavelength_mm
    # Each round leaves about two thirds of the steepest slope, of what was still to go.
    left, slope = (
        WAVES * amplitude_mm / (_UNWARPED_PIXELS * pixel_mm),
        (product["warp_stretch"] - 1) / 1.5,
    )
    product["unwarp_rounds"] = (
        math.ceil(math.log(left) / -math.log(slope)) if left > 1 else left > 0
    )


@host
def warped(product: Record, point_mm: Vector) -> Vector:
    """The point of the model that shows at a point of the body frame."""
    model_mm = point_mm
    for wave in range(WAVES):
        turns = dot(load_row(product["wave_per_mm"], wave), point_mm) + product["wave_phase"][wave]
        model_mm = along(model_mm, load_row(product["wave_mm"], wave), sin_turns(turns))
    return model_mm


@host
def unwarped(product: Record, model_mm: Vector) -> Vector:
    """About where in the body frame a point of the model appears."""
    point_mm = model_mm
    for wave in range(WAVES):
        turns = dot(load_row(product["wave_per_mm"], wave), model_mm) + product["wave_phase"][wave]
        point_mm = along(point_mm, load_row(product["wave_mm"], wave), -math.sin(math.tau * turns))
    return point_mm


@host
def set_part(
    part: Record, product: Record, body: Record, volume: Record, matrix: Matrix, centre_mm: Vector
) -> None:
    """Put a volume into the model, mapped by `matrix` about a point that lands on `centre_mm`."""
    inverse = inverted(matrix)
    for axis in range(3):
        voxel_mm = body["voxel_mm"][axis]
        row = times(inverse[axis], 1 / voxel_mm)
        store(part["to_voxels"][axis], row)
        store(part["from_voxels"][:, axis], times(transposed(matrix)[axis], voxel_mm))
        part["origin_voxels"][axis] = -dot(row, centre_mm) - volume["corner_mm"][axis] / voxel_mm
        part["size"][axis], part["address"][axis] = volume["size"][axis], volume["address"][axis]
        reach = 0.0
        for wave in range(WAVES):
            part["wave_voxels"][axis, wave] = dot(row, load_row(product["wave_mm"], wave))
            reach += abs(part["wave_voxels"][axis, wave])
        part["warp_reach_voxels"][axis] = reach
    for wave in range(WAVES):
        # A chord of length h strays from a curve by at most h^2 / 8 times its second derivative.
        curvature = math.tau**2 * length(load(part["wave_voxels"][:, wave]))
        part["wave_bend"][wave] = curvature / (8 * _BEND_TOLERANCE_VOXELS)
