"""Whether images hold counts or logarithms, where neither the user nor the file says."""

import numpy as np
from scipy import ndimage

from xrayfeed.generator.io.frames import Frames
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.flat_field import MOST_SHARE
from xrayfeed.protocol.layout import Array

_COARSE_SIDE = 96
# Air reads 0 or 1 within this.
_NEAR_AIR = 0.25


def binned(image: Array, down: int, across: int) -> Array:
    """Means of whole blocks, along the last two axes, as float32."""
    image = image.astype(np.float32)
    if (down, across) == (1, 1):
        return image
    *stack, rows, columns = np.floor_divide(image.shape, (*[1] * (image.ndim - 2), down, across))
    # Two sums are several times faster than one over both axes.
    image = image[..., : rows * down, : columns * across].reshape(*stack, rows, down, -1).sum(-2)
    weights = np.full(across, 1 / down / across, np.float32)
    return np.asarray(image.reshape(*stack, rows, columns, across) @ weights)


def coarse(image: Array) -> Array:
    """A small copy, without single pixels that are far off."""
    factors = (-(-side // _COARSE_SIDE) for side in image.shape)
    small = np.nan_to_num(binned(image, *factors), posinf=0, neginf=0)
    return np.asarray(ndimage.median_filter(small, (1, 3)))


def rim(image: Array) -> Array:
    """The outermost pixels. Of a few rows, only their ends."""
    ends = [image[:, 0], image[:, -1]]
    return np.concatenate([*ends, image[0], image[-1]] if len(image) > 8 else ends)


def seems_log(image: Array) -> bool | None:
    """None if it could be either. Air, at the rim, is the least logarithm and the most counts."""
    if image.dtype.kind != "f":
        return False
    low, high = np.quantile(small := coarse(image), [0.01, 0.99])
    if high > MOST_SHARE:
        return False
    # A quarter of the rim may show a holder, and the sides of a sinogram are half of it.
    darker, middle, brighter = np.quantile(rim(small), [0.25, 0.5, 0.75])
    sides = np.median(small[:, [0, -1]])
    if min(darker, sides) < _NEAR_AIR and low > -_NEAR_AIR - high:
        # A transmission has such a rim behind a collimator, and its air at 1.
        is_at_one = np.mean(np.abs(small - 1) < 0.05) > 0.25 and abs(high - 1) < 0.1
        return None if is_at_one else True
    if max(middle, sides) > max(2 * _NEAR_AIR, (1 - _NEAR_AIR) * high) and low < 1 + _NEAR_AIR:
        return False if abs(max(brighter, sides) - 1) < _NEAR_AIR or sides > small.mean() else None
    return True if high > 1 + 2 * _NEAR_AIR and sides < small.mean() else None


def holds_logs(frames: Frames, given: str | None, has_flats: bool, where: object) -> bool:
    """`given` is the user's word for it."""
    if given:
        return given == "log"
    if frames.values == "scaled log":
        raise InputError(
            f"{where} says that it holds logarithms, of no known scale; export the linear "
            "readings, or pass `values='log'` if they are -ln(I/I0)"
        )
    if frames.values or has_flats:
        return frames.values == "log"
    numbers = np.unique(np.linspace(0, len(frames) - 1, 5).astype(int))
    votes = [seems_log(frames.read(number)) for number in numbers]
    if votes.count(True) == votes.count(False):
        raise InputError(
            f"{where} could hold transmissions or -ln(I/I0); pass `values='counts'` or "
            "`values='log'`"
        )
    return votes.count(True) > votes.count(False)
