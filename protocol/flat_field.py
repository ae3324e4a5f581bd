"""From a detector's counts to transmissions. `xp` is NumPy, or PyTorch for an ONNX file."""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np

# A pixel is dead if its gain is this far from that of most of the 5 x 5 around it,
_LEAST_GAIN, _MOST_GAIN, _REACH = 0.5, 1.5, 2
# or has under this share of the mean gain, as behind a collimator.
_LEAST_LIT = 0.1
# A dead pixel looks for a good one over these steps, one after the other.
_FILL_STEPS = (1, 1, 2, 4, 8)
# The logarithm needs a floor. For counts, it is that of generated images.
_LEAST_COUNT, _LEAST_TRANSMISSION = 0.5, 1e-5
# An open beam that reads less than this is a share, and no count.
MOST_SHARE = 30


def _shifted(planes: Any, down: int, across: int, xp: Any) -> Any:
    rows, columns = (
        xp.asarray(np.clip(np.arange(side) + step, 0, side - 1))
        for side, step in zip(planes.shape[-2:], (down, across), strict=True)
    )
    planes = planes[..., rows, :] if down else planes
    return planes[..., columns] if across else planes


def dead_pixels(gain: Any, xp: Any = np) -> Any:
    """`gain` is the flat less the dark, as (..., row, column)."""
    lower = higher = xp.zeros_like(gain)
    steps = range(-_REACH, _REACH + 1)
    for down, across in product(steps, steps):
        other = _shifted(gain, down, across, xp)
        lower, higher = lower + (gain < _LEAST_GAIN * other), higher + (gain > _MOST_GAIN * other)
    is_lit = gain > _LEAST_LIT * gain.mean((-2, -1))[..., None, None]
    return ~is_lit | (xp.maximum(lower, higher) > len(steps) ** 2 / 2)


def floored(signal: Any, gain: Any, xp: Any = np) -> Any:
    """The transmission, kept above 0."""
    least = xp.where(gain > MOST_SHARE, _LEAST_COUNT, _LEAST_TRANSMISSION * gain)
    return xp.maximum(signal, least) / gain


class FlatField(NamedTuple):
    dark: Any
    gain: Any
    dead: Any
    # For each pixel, the flat index of the one that stands in for it; -1 if none is near.
    sources: Any

    @classmethod
    def of(cls, flat: Any, dark: Any, xp: Any = np) -> "FlatField":
        gain = flat - dark
        dead = dead_pixels(gain, xp)
        sources = xp.where(dead, -1, xp.arange(math.prod(gain.shape)).reshape(gain.shape))
        for step, (down, across) in product(_FILL_STEPS, ((0, -1), (0, 1), (-1, 0), (1, 0))):
            nearby = _shifted(sources, step * down, step * across, xp)
            sources = xp.where(sources < 0, nearby, sources)
        return cls(dark, xp.where(dead, 1, gain), dead, sources)

    def transmissions(self, counts: Any, xp: Any = np) -> Any:
        """Of a batch of images. What no good pixel is near reads as air."""
        own = floored(counts - self.dark, self.gain, xp)
        mended = own.reshape(-1, math.prod(self.gain.shape))[:, self.sources]
        return xp.where(self.sources < 0, 1, mended)
