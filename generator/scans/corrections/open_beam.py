"""What the air reads in one radiograph, from its rim. Nothing here assumes a second image."""

import numpy as np

from xrayfeed.generator.scans.corrections.borders import lit_box
from xrayfeed.generator.scans.reading.values import coarse
from xrayfeed.generator.scans.statistics import robust_spread
from xrayfeed.protocol.layout import Array

_RIM_SHARE = 0.02
_FIRST_AIR_SHARE, _LEAST_AIR_SHARE = 0.3, 0.2
_LEAST_BAND, _FITS = 0.01, 5
# It keeps the plane level along an axis on which the air lies to one side only.
_STIFFNESS = 0.01
# What the rim's slope would add on the way to the middle; and more than noise makes.
STEEPEST_AIR, LEAST_RISE = 0.2, 0.005
# No region is this much brighter than air.
BRIGHTER_THAN_AIR = 0.1


def air_plane(depths: Array) -> Array | None:
    """The plane through the lowest of the rim, for an image of -ln(reading).

    None if the rim shows no air. A plane cannot take anything local out of the image.
    """
    small = coarse(depths)
    lit = lit_box(np.exp(small.min() - small))
    # From -1 to 1 over the image.
    y, x = np.meshgrid(*((2 * np.arange(n) + 1) / n - 1 for n in small.shape), indexing="ij")
    stack = np.stack([small, np.ones_like(y), y, x], axis=-1)[lit]
    width = max(round(_RIM_SHARE * max(small.shape)), 1)
    outer, inner = _rim(stack, 0, width), _rim(stack, width, width)
    values, terms = outer[:, 0], outer[:, 1:]
    is_air = values <= np.quantile(values, _FIRST_AIR_SHARE)
    for _ in range(_FITS):
        stiffness = np.diag([0, 1, 1]) * _STIFFNESS * is_air.sum()
        own = terms[is_air]
        plane = np.linalg.solve(own.T @ own + stiffness, own.T @ values[is_air])
        apart = values - terms @ plane
        is_air = apart < max(3 * robust_spread(apart[is_air]), _LEAST_BAND)
    rises = (inner[:, 0] - inner[:, 1:] @ plane - apart)[is_air]
    # Less three standard errors of a median, or noise alone would refuse some of many images.
    rise = np.median(rises) - 3 * 1.25 * robust_spread(rises) / len(rises) ** 0.5
    is_sloping = rise > LEAST_RISE and rise * max(small.shape) / 2 / width > STEEPEST_AIR
    if is_sloping or is_air.mean() < _LEAST_AIR_SHARE:
        return None
    down, across = ((2 * np.arange(n, dtype=np.float32) + 1) / n - 1 for n in depths.shape)
    level, per_row, per_column = plane.astype(np.float32)
    return np.asarray(level + per_row * down[:, None] + per_column * across)


def brightest_excess(depths: Array, has_pattern: bool) -> float:
    """By how much the brightest region lies below 0, beyond the noise.

    A detector's own pattern, which only flats take out, is faint against a product.
    """
    small = coarse(depths)
    least, most = np.quantile(small, [0.01, 0.99])
    return float(-least - 3 * robust_spread(np.diff(small)) - has_pattern * max(most, 0) / 2)


def _rim(stack: Array, inset: int, width: int) -> Array:
    sides = [stack.swapaxes(0, 1), *[stack] * (len(stack) > 8 * width)]
    ends = (side[::way] for side in sides for way in (1, -1))
    lines = np.arange(inset, inset + width)
    return np.concatenate([end[lines.clip(0, len(end) // 2)].mean(axis=0) for end in ends])
