import numpy as np


def centres_mm(shape, voxel_mm):
    """Open (z, y, x) grids of the voxels' centres."""
    sides = np.broadcast_to(voxel_mm, 3)
    return np.ix_(*((np.arange(n) - (n - 1) / 2) * h for n, h in zip(shape, sides, strict=True)))


def ball(shape, voxel_mm, radius_mm, centre_xyz_mm=(0, 0, 0)):
    z, y, x = centres_mm(shape, voxel_mm)
    cx, cy, cz = centre_xyz_mm
    return ((x - cx) ** 2 + (y - cy) ** 2 + (z - cz) ** 2 < radius_mm**2).astype(np.uint8)


def relative_l2(ours, theirs):
    return np.linalg.norm(np.asarray(ours, float) - theirs) / np.linalg.norm(theirs)
