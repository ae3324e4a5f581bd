"""What a volume shows beyond its labels: grey levels within them, and faint matter outside."""

import numpy as np
from scipy import ndimage

from xrayfeed.generator.models.model import Texture
from xrayfeed.generator.radiographs.scenes.grey import block_sums, grown
from xrayfeed.generator.scans.statistics import robust_spread
from xrayfeed.protocol.layout import Array

# Without it, the reconstruction's noise would be in every image, on top of the detector's.
_SMOOTHING_VOXELS = 0.7
_BLOCK = 2
# Matter lies this many standard deviations above the air's noise, and this share of the way from
# air to the main material.
_BEYOND_NOISE, _FAINTEST = 6, 0.01


def matter(grey: Array, labels: Array, counted: Array, air: float, main: float) -> Array:
    """Where the volume holds anything, with its blurred edge. `counted` says where it may."""
    sides = np.minimum(_BLOCK, grey.shape[::-1])
    known = block_sums(counted, sides, np.int8)
    sums = block_sums(np.where(counted, grey, 0), sides, np.float32) - known * np.float32(air)
    smooth = ndimage.gaussian_filter(sums / np.float32(sides.prod()), 1)
    solid = grown(block_sums(labels > 0, sides, bool), 1)
    empty = smooth[(known > 0) & ~grown(solid, 1)][::3]
    noise = robust_spread(empty) if len(empty) else 0
    found = solid | grown(smooth > max(_BEYOND_NOISE * noise, _FAINTEST * (main - air)), 1)
    for axis, side in enumerate(sides[::-1]):
        found = found.repeat(side, axis)
    return np.asarray(found[tuple(map(slice, grey.shape))] & counted | (labels > 0))


def texture_of(grey: Array, labels: Array, holds: Array, means: Array, per_grey: float) -> Texture:
    """`means` are the grey values that the labels stand for, from 0 on."""
    extra = np.asarray(grey - means.astype(np.float32)[labels], np.float32)
    extra *= holds
    # Where labels meet, it undoes their step, and must stay as sharp as that is.
    smooth = ndimage.gaussian_filter(extra, _SMOOTHING_VOXELS)
    np.copyto(extra, smooth, where=~grown(_borders(labels), 1))
    extra *= holds
    # What is under a thousandth of the materials' own is rounding.
    step = max(float(extra.max()), -float(extra.min()), 1e-3 * float(np.ptp(means))) / 127
    extra /= step
    return Texture(np.rint(extra, out=extra).astype(np.int8), step * per_grey)


def _borders(labels: Array) -> Array:
    """The voxels that have another label beside them."""
    found = np.zeros(labels.shape, bool)
    for axis in range(3):
        lines, marks = np.moveaxis(labels, axis, 0), np.moveaxis(found, axis, 0)
        differs = lines[1:] != lines[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
    return found
