"""The ways in which a body can lie on a belt."""

import numpy as np

from xrayfeed.protocol.layout import Array

_SPIRAL_DIRECTIONS = 230
HULL_POINTS = _SPIRAL_DIRECTIONS + 26
RESTS = 64
# A belt shakes a body off its narrow sides: the chance of a pose falls with this power of the
# height of its centre of mass.
_SHAKING = 4


def _directions() -> Array:
    """Evenly spread, and then towards a cube's corners, edges and faces."""
    number = np.arange(_SPIRAL_DIRECTIONS)
    z, angle = 1 - (2 * number + 1) / _SPIRAL_DIRECTIONS, np.pi * (3 - np.sqrt(5)) * number
    spiral = np.column_stack(
        [np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z]
    )
    return np.vstack([spiral, np.delete(np.argwhere(np.ones((3, 3, 3))) - 1, 13, axis=0)])


def hull_points(labels: Array) -> Array:
    """The (x, y, z) corners of voxels that lie farthest out, in voxels from the volume's corner."""
    filled = labels > 0
    z, y = np.nonzero(filled.any(axis=2))
    first, end = (
        filled.argmax(axis=2)[z, y],
        filled.shape[2] - filled[..., ::-1].argmax(axis=2)[z, y],
    )
    centres = np.vstack([np.column_stack([x, y, z]) for x in (first, end - 1)]) + 0.5
    directions = _directions()
    farthest = [np.argmax(centres @ direction) for direction in directions]
    return np.asarray(centres[farthest] + np.where(directions < 0, -0.5, 0.5))


def centre_of_volume(labels: Array) -> Array:
    """(x, y, z), in voxels from the volume's corner."""
    counts = (np.count_nonzero(labels, axis=others) for others in ((0, 1), (0, 2), (1, 2)))
    return np.array([np.average(np.arange(len(each)) + 0.5, weights=each) for each in counts])


def rests(hull_mm: Array, centre_mm: Array) -> tuple[Array, Array]:
    """The outward normals of RESTS faces that it can lie on, and their summed-up chances."""
    from scipy.spatial import ConvexHull

    faces = np.unique(ConvexHull(hull_mm - centre_mm).equations.round(9), axis=0)
    normals, heights_mm = faces[:, :3], -faces[:, 3]
    # It stays on a face if the point under its centre is on that face, and so within all others.
    is_stable = (heights_mm[:, None] * (normals @ normals.T) <= heights_mm * (1 + 1e-6)).all(axis=1)
    normals, heights_mm = normals[is_stable], heights_mm[is_stable]
    # Dropped any way up, it rolls to the nearest of them.
    nearest = (_directions()[:_SPIRAL_DIRECTIONS] @ normals.T).argmax(axis=1)
    weights = np.bincount(nearest, minlength=len(normals)) / heights_mm**_SHAKING
    likeliest = np.resize(np.argsort(-weights, kind="stable"), RESTS)
    chances = np.cumsum(np.where(np.arange(RESTS) < len(weights), weights[likeliest], 0))
    return normals[likeliest], chances / chances[-1]
