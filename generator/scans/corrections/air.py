"""Makes air read 0, from the strips at the two sides of each view."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from xrayfeed.generator.scans.corrections.open_beam import (
    BRIGHTER_THAN_AIR,
    LEAST_RISE,
    STEEPEST_AIR,
)
from xrayfeed.generator.scans.reading.values import coarse
from xrayfeed.generator.scans.statistics import robust_spread
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

_STRIP_SHARE = 0.04
# A strip that is deeper than this is not air: against a flat field, and against the brightest.
_KNOWN_AIR, _GUESSED_AIR = 0.1, 0.3
_MOST_DRIFT = 0.15
_NO_AIR = (
    "there are no flats, and the object fills the images up to their sides, so nothing shows the "
    "open beam; give `flats` or `open_beam_count`"
)


def refuse_negative(views: Array, where: object) -> None:
    """An object is deeper than the images' sides, and a negative of it is shallower."""
    small = np.array([coarse(view) for view in views[:: -(-len(views) // 8)]])
    side = np.median(small[..., [0, -1]], axis=(0, 1)).min()
    below, above = np.abs(np.quantile(small, [0.01, 0.99]) - side)
    if np.quantile(small, 0.01) < side and below > max(BRIGHTER_THAN_AIR / 2, 2 * above):
        raise InputError(
            f"{where}: the images are darker at their sides than within, so they seem inverted, or "
            "slices. Give counts or -ln(I/I0); if they are right, pass `values='counts'` or "
            "`values='log'`"
        )


def level_air(images: Array, flat_is_known: bool, remark: Callable[[str], None]) -> float:
    """Take out each view's drift, and the air's own depth, which is returned.

    Without a known flat field, that depth is found for each row and side, and joined by a line.
    """
    views, _, columns = images.shape
    width = max(round(_STRIP_SHARE * columns), 1)
    strips = np.stack([images[..., :width].mean(-1), images[..., -width:].mean(-1)], -1)
    # A holder may cross a strip in most views, so the air is the lowest cluster of its values.
    band = 0.005 + 3 * robust_spread(np.diff(strips, axis=0 if views > 7 else 1))
    drift = np.quantile(strips, 0.1, axis=(1, 2), keepdims=True)
    drift -= np.median(drift)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for _ in range(2):
            drift[~(np.abs(drift) < _MOST_DRIFT)] = 0
            steady = strips - drift
            near = np.abs(steady - np.quantile(steady, 0.2, axis=0, method="lower")) < band
            level = steady.mean(axis=0, where=near)
            if views < 8:
                level = ndimage.median_filter(level, (15, 1), mode="nearest")
            is_air = level < (_KNOWN_AIR if flat_is_known else _GUESSED_AIR)
            if not (is_air.any() or flat_is_known):
                raise InputError(_NO_AIR)
            if not is_air.any():
                remark("No air is seen at the images' sides, so drift is not corrected.")
                return 0
            rest = np.where(is_air & (np.abs(steady - level) < 2 * band), strips - level, np.nan)
            drift = np.nanmedian(rest, axis=(1, 2), keepdims=True)
    drift[~(np.abs(drift) < _MOST_DRIFT)] = 0
    air = float(np.median(level[is_air]))
    if flat_is_known:
        if air < -_KNOWN_AIR:
            remark(f"The air is {np.expm1(-air):.0%} brighter than the flat field; it is set to 0.")
        images -= drift + air
        return air
    _refuse_sloping(images, max(width, 2), is_air)
    left, right = _filled(level, is_air, air)
    across = (np.arange(columns) - (width - 1) / 2) / max(columns - width, 1)
    images -= drift
    images -= (left + (right - left) * across).astype(np.float32)
    return air


def _refuse_sloping(images: Array, width: int, is_air: Array) -> None:
    """Air is level. An object that is wider than the detector gets thicker inwards."""
    half, rises = width // 2, []
    for side, seen in zip((images, images[..., ::-1]), is_air.T, strict=True):
        if seen.any():
            mean = side[..., : 2 * half].mean(axis=0)[seen]
            rises.append(np.median(mean[:, half:].mean(axis=1) - mean[:, :half].mean(axis=1)))
    if min(rises) / half * images.shape[2] / 2 > STEEPEST_AIR and min(rises) > LEAST_RISE:
        raise InputError(_NO_AIR)


def _filled(level: Array, is_air: Array, air: float) -> Array:
    """(side, row, 1). Where a side sees no air, its nearest rows that do stand in, or `air`."""
    rows = np.arange(len(level))
    sides = [
        np.interp(rows, rows[seen], side[seen]) if seen.any() else np.full(len(rows), air)
        for side, seen in zip(level.T, is_air.T, strict=True)
    ]
    return np.array(sides)[..., None]
