"""Puts a volume on the grid that its header, or another volume's, describes."""

from itertools import product

import numpy as np

from xrayfeed.generator.io.frames import Placement
from xrayfeed.protocol.layout import Array

_LEAST_SHEAR_VOXELS = 0.25


def resampled(
    values: Array, own: Placement, wanted: Placement, shape: tuple[int, ...], outside: float = 0
) -> Array:
    """Each voxel takes the nearest value, which keeps labels, and noise, as they are."""
    import SimpleITK

    image = SimpleITK.GetImageFromArray(values)
    image.SetOrigin(own.origin_mm)
    image.SetSpacing(own.spacing_mm)
    image.SetDirection(own.direction)
    way = SimpleITK.Transform(), SimpleITK.sitkNearestNeighbor
    moved = SimpleITK.Resample(image, shape[::-1], *way, *wanted, outside)
    return np.asarray(SimpleITK.GetArrayFromImage(moved))


def without_shear(values: Array, placement: Placement) -> tuple[Array, Placement]:
    """The slices of a tilted gantry, stacked at a right angle."""
    steps_mm, sides = _steps_mm(placement), np.array(values.shape[::-1])
    axes, within = np.linalg.qr(steps_mm)
    signs = np.sign(np.diag(within))
    axes, within = axes * signs, within * signs[:, None]
    spacing_mm = np.diag(within)
    corners = np.array(list(product((0, 1), repeat=3))) * (sides - 1)
    moved = corners @ within.T / spacing_mm
    if np.abs(moved - corners).max() < _LEAST_SHEAR_VOXELS:
        return values, placement
    first, last = np.floor(moved.min(axis=0) + 1e-6), np.ceil(moved.max(axis=0) - 1e-6)
    origin_mm = placement.origin_mm + axes @ (first * spacing_mm)
    wanted = Placement(tuple(origin_mm), tuple(spacing_mm), tuple(axes.ravel()))
    shape = tuple(int(side) for side in (last - first + 1)[::-1])
    outside = float(np.quantile(values[:, [0, -1]], 0.5, method="lower"))
    return resampled(values, placement, wanted, shape, outside), wanted


def upright(values: Array, placement: Placement) -> tuple[Array, Placement]:
    """Transposed and flipped, so that each axis is the nearest to the header's x, y or z."""
    from scipy.optimize import linear_sum_assignment

    steps_mm, direction = _steps_mm(placement), np.reshape(placement.direction, (3, 3))
    order = linear_sum_assignment(np.abs(direction), maximize=True)[1]
    signs = np.where(direction[range(3), order] < 0, -1, 1)
    lasts = np.array(values.shape[::-1])[order] - 1
    origin_mm = placement.origin_mm + steps_mm[:, order] @ (lasts * (signs < 0))
    turned = values.T.transpose(order)[:: signs[0], :: signs[1], :: signs[2]].T
    spacing_mm = tuple(placement.spacing_mm[axis] for axis in order)
    return turned, Placement(
        tuple(origin_mm), spacing_mm, tuple((direction[:, order] * signs).flat)
    )


def _steps_mm(placement: Placement) -> Array:
    """A column for each of the array's x, y and z."""
    return np.asarray(np.reshape(placement.direction, (3, 3)) * placement.spacing_mm)
