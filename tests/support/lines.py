"""Small scenes of a factory line."""

import numpy as np

from xrayfeed.generator.physics.materials import resolve

EACH_DEFECT = ["label", "mask", "thickness_mm", "instances", "boxes", "visibility", "size_mm"]
KEV = 50
STEEL_PER_MM = float(resolve("steel").mu_per_mm(KEV)[0])


def block(side_mm=40, high_mm=10):
    """With voxels of 1 mm. The beam runs along its height."""
    return np.ones((side_mm, high_mm, side_mm), np.uint8)


def with_one(**kind):
    """Changes that give every tuple one contaminant."""
    kind = {"shape": "sphere", "material": "steel"} | kind
    kinds = [{key: value for key, value in kind.items() if value is not None}]
    return {"object.kev": KEV, "contaminants": {"counts": [1], "kinds": kinds}}


def belt(line_mm=1.0, **more):
    """A belt on which one product lies as it is, in the middle."""
    return {
        "belt": {"speed_mm_s": 100 * line_mm, "line_rate_hz": 100, "pose": "fixed", "spread": 0}
        | more
    }


def moments(weights, axis):
    """The mean and the variance of each image's rows (0) or columns (1)."""
    profile = weights.sum(axis=2 - axis, dtype=float)
    places = np.arange(profile.shape[1]) + 0.5
    mean = profile @ places / profile.sum(axis=1)
    return mean, profile @ places**2 / profile.sum(axis=1) - mean**2
