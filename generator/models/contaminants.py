"""The built-in shapes of contaminants, as masks that a scene stretches to its drawn size.

A shape is 1 long in x, 1 wide in y and 1 thick in z. One that is bent needs a larger box than that.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xrayfeed.generator.models.model import bounding_box
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.values import Span

_VOXELS = 48

Random = np.random.RandomState


class Form(NamedTuple):
    inside: Callable[[Random, Array, Array, Array], Array]
    variants: int
    # Length over thickness.
    aspect: Span
    # 0 for a plate, which is as wide as it is long, and 1 for a rod, as wide as it is thick.
    narrowness: Span
    # How many probes cover it along x, y and z.
    probes: tuple[int, int, int]
    box: tuple[float, float, float] = (1, 1, 1)


def _ball(_: Random, x: Array, y: Array, z: Array) -> Array:
    return np.asarray(x**2 + y**2 + z**2 < 0.25)


def _rod(_: Random, x: Array, y: Array, z: Array) -> Array:
    return np.asarray((y**2 + z**2 < 0.25) & (abs(x) < 0.5))


def _ripple(random: Random, waves: float, *axes: Array) -> Array:
    """A smooth field from -1 to 1, with up to about that many waves in a length."""
    total: Array = np.zeros(())
    for _ in range(3):
        turns = sum(random.uniform(-waves, waves) * axis for axis in axes) + random.uniform()
        total = total + np.sin(2 * np.pi * turns) / 3
    return total


def _broken(random: Random, faces: int, *axes: Array) -> Array:
    """What is left of a ball when random planes cut pieces off."""
    inside: Array = np.asarray(sum(axis**2 for axis in axes) < 0.25)
    for normal in random.standard_normal((faces, len(axes))):
        height = sum(n * axis for n, axis in zip(normal, axes, strict=True))
        inside = inside & (height < np.linalg.norm(normal) * random.uniform(0.12, 0.3))
    return inside


def _shard(random: Random, x: Array, y: Array, z: Array) -> Array:
    return _broken(random, 10, x, y, z)


def _flake(random: Random, x: Array, y: Array, z: Array) -> Array:
    return np.asarray(_broken(random, 6, x, y) & (abs(z - _ripple(random, 0.8, x, y)) < 0.5))


def _bone(random: Random, x: Array, y: Array, z: Array) -> Array:
    """A bent splinter, which thins out towards one end."""
    bend, tip = random.uniform(0, 1) * (1 - 8 * x**2), random.uniform(0.25, 0.8)
    radius = 0.5 * (1 - (1 - tip) * (x + 0.5)) * np.sqrt(np.maximum(1 - (2 * x) ** 8, 0))
    return np.asarray((y - bend) ** 2 + (z * random.uniform(1, 1.4)) ** 2 < radius**2)


def _pore(random: Random, x: Array, y: Array, z: Array) -> Array:
    return np.asarray(np.sqrt(x**2 + y**2 + z**2) < 0.42 + 0.08 * _ripple(random, 2.5, x, y, z))


def _crack(random: Random, x: Array, y: Array, z: Array) -> Array:
    """A rough sheet, which closes towards its ragged front."""
    front = 0.42 + 0.08 * _ripple(random, 3, x, y)
    opening = np.sqrt(np.maximum(1 - (x**2 + y**2) / front**2, 0))
    sheet = 1.4 * _ripple(random, 1.2, x, y) + 0.6 * _ripple(random, 4, x, y)
    return np.asarray(abs(z - sheet) < opening / 2)


FORMS = {
    "sphere": Form(_ball, 1, (1, 1), (0, 0), (6, 6, 6)),
    "wire": Form(_rod, 1, (5, 20), (1, 1), (16, 1, 1)),
    "shard": Form(_shard, 24, (1.5, 4), (0.2, 0.8), (5, 4, 3)),
    "flake": Form(_flake, 16, (6, 15), (0, 0.25), (7, 7, 2), (1, 1, 3)),
    "bone": Form(_bone, 16, (4, 10), (0.8, 1), (12, 4, 2), (1, 3, 1)),
    "pore": Form(_pore, 16, (1, 2), (0, 1), (5, 5, 5)),
    "crack": Form(_crack, 16, (20, 50), (0.05, 0.3), (7, 7, 3), (1, 1, 5)),
}


def form_mask(name: str, variant: int) -> tuple[Array, Array]:
    """A (z, y, x) mask, and its voxel's sides along x, y and z."""
    form = FORMS[name]
    steps = (np.arange(_VOXELS) + 0.5) / _VOXELS - 0.5
    z, y, x = np.ix_(*(steps * side for side in form.box[::-1]))
    inside = form.inside(Random(variant), x, y, z)
    mask = np.broadcast_to(inside, (_VOXELS,) * 3)
    mask = mask[bounding_box(mask)]
    # Whatever was cut off, it is still as long, wide and thick as was asked for.
    box = np.array(form.box)
    return mask, np.where(box > 1, box / _VOXELS, 1 / np.array(mask.shape[::-1]))
