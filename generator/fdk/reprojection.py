"""A small volume's line integrals at a scan's own views, to hold against the scan."""

import math

import numpy as np

from xrayfeed.generator.jit import entry
from xrayfeed.generator.scans.geometry import Geometry
from xrayfeed.generator.threads import for_each
from xrayfeed.protocol.layout import Array


@entry
def _project_view(volume: Array, rig: Array, downs: Array, image: Array) -> None:
    """`rig` is a source, a detector's centre, u and v, in voxels. Beyond its ends, z goes on."""
    last_z, middle = len(volume) - 2, (volume.shape[1] - 2) / 2
    for row in range(len(downs)):
        for column in range(image.shape[1]):
            across, down = column - (image.shape[1] - 1) / 2, downs[row]
            dx = rig[3] + across * rig[6] + down * rig[9] - rig[0]
            dy = rig[4] + across * rig[7] + down * rig[10] - rig[1]
            dz = rig[5] + across * rig[8] + down * rig[11] - rig[2]
            level = math.hypot(dx, dy)
            dx, dy, dz = dx / level, dy / level, dz / level
            along = -(rig[0] * dx + rig[1] * dy)
            x0, y0, z0 = rig[0] + along * dx, rig[1] + along * dy, rig[2] + along * dz
            half, total = int(math.sqrt(max(middle**2 - x0**2 - y0**2, 0))), 0.0
            for step in range(-half, half + 1 if half else 0):
                x, y = x0 + step * dx + middle, y0 + step * dy + middle
                z = min(max(z0 + step * dz + last_z / 2, 0), last_z)
                i, j, k = int(x), int(y), int(z)
                for c in range(2):
                    for b in range(2):
                        left, right = volume[k + c, j + b, i], volume[k + c, j + b, i + 1]
                        share = (z - k if c else 1 - z + k) * (y - j if b else 1 - y + j)
                        total += share * (left + (right - left) * (x - i))
            image[row, column] = total * math.sqrt(1 + dz * dz)


def reproject(volume: Array, geometry: Geometry, rows: Array) -> Array:
    """(view, row, column) for these rows, from what FDK made under this geometry."""
    padded = np.pad(volume, [(0, 1)] * 3, mode="edge") * np.float32(geometry.voxel_mm)
    rigs, downs = geometry.as_cone().vectors() / geometry.voxel_mm, rows - (geometry.rows - 1) / 2
    images = np.empty((len(rigs), len(rows), geometry.columns), np.float32)

    def project(view: int) -> None:
        _project_view(padded, rigs[view], downs, images[view])

    for_each(project, len(rigs), "Checking the views", len(rigs))
    return images
