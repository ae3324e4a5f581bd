"""A small volume's line integrals at a scan's own views, to hold against the scan."""

import math

import numpy as np

from xrayfeed.generator.compute.jit import entry, f32, i32, shared, u64
from xrayfeed.generator.compute.threads import for_each
from xrayfeed.generator.scans.fdk.voxels import blended
from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.protocol.layout import Array


@shared
def _along_x(values: Array, at: int, share: float) -> float:
    return blended(values[u64(at)], values[u64(at + 1)], share)


@entry
def _project_view(values: Array, side: int, rig: Array, downs: Array, image: Array) -> None:
    """`rig` is a source, a detector's centre, u and v, in voxels. Beyond its ends, z goes on."""
    middle, plane = (side - 2) / 2, side * side
    last_z = f32(len(values) // plane - 2)
    for row in range(len(downs)):
        for column in range(image.shape[1]):
            across, down = column - (image.shape[1] - 1) / 2, downs[row]
            dx = rig[3] + across * rig[6] + down * rig[9] - rig[0]
            dy = rig[4] + across * rig[7] + down * rig[10] - rig[1]
            dz = rig[5] + across * rig[8] + down * rig[11] - rig[2]
            level = math.hypot(dx, dy)
            dx, dy, dz = dx / level, dy / level, dz / level
            # To where the ray passes the axis, from which it steps a voxel at a time each way.
            along = -(rig[0] * dx + rig[1] * dy)
            x0, y0, z0 = rig[0] + along * dx, rig[1] + along * dy, rig[2] + along * dz
            half, total = int(math.sqrt(max(middle**2 - x0**2 - y0**2, 0))), f32(0)
            for step in range(-half, half + 1 if half else 0):
                x = f32(x0 + middle) + f32(step) * f32(dx)
                y = f32(y0 + middle) + f32(step) * f32(dy)
                z = min(max(f32(z0 + last_z / 2) + f32(step) * f32(dz), f32(0)), last_z)
                at = i32(z) * plane + i32(y) * side + i32(x)
                x, y, z = x - f32(i32(x)), y - f32(i32(y)), z - f32(i32(z))
                near = blended(_along_x(values, at, x), _along_x(values, at + side, x), y)
                at += plane
                far = blended(_along_x(values, at, x), _along_x(values, at + side, x), y)
                total += blended(near, far, z)
            image[row, column] = total * math.sqrt(1 + dz * dz)


def reproject(volume: Array, geometry: Geometry, rows: Array) -> Array:
    """(view, row, column) for these rows, from what FDK made under this geometry."""
    padded = np.pad(volume, [(0, 1)] * 3, mode="edge") * np.float32(geometry.voxel_mm)
    rigs, downs = geometry.as_cone().vectors() / geometry.voxel_mm, rows - (geometry.rows - 1) / 2
    images = np.empty((len(rigs), len(rows), geometry.columns), np.float32)

    def project(view: int) -> None:
        _project_view(padded.ravel(), padded.shape[1], rigs[view], downs, images[view])

    for_each(project, len(rigs), "Checking the views", len(rigs))
    return images
