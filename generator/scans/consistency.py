"""Whether one object explains all of a scan's views: its reconstruction is projected again.

What is compared is the edges that move from view to view. The rest would agree in any order.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from xrayfeed.generator.scans.fdk.cpu import CpuFdk
from xrayfeed.generator.scans.fdk.reprojection import reproject
from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.generator.scans.reading.values import binned
from xrayfeed.protocol.layout import Array

# The views are binned until projecting takes no more steps than this, and has no more columns.
_MOST_STEPS, _MOST_COLUMNS = 2**26, 200
_VIEWS_PER_COLUMN = 2
_REFINEMENTS = 2
# In pixels. Finer detail is not sampled finely enough to agree.
_LEAST_SIGMA = 2
_BANDS, _BAND_ROWS = 6, 3
# An object that leaves the images' sides gets this share of their width as room on each.
_ROOM_SHARE, _DEEPEST_AIR = 0.25, 0.05
# Edges that stand still count as moving by this share, since their reconstruction is not exact.
_STILL_SHARE = 0.02
_LEAST_SIGNAL = 1.5
_MEDIAN_OF_SQUARES = 0.455


class Misfit(NamedTuple):
    """What the reconstruction does not explain, beyond the noise, as a share of what moves."""

    share: float
    # The same for each view alone.
    by_view: Array
    # Whether the views show nothing but noise, which fits any geometry.
    is_blank: bool


class SmallScan:
    """A binned copy of a scan, and bands of rows in which it is compared."""

    def __init__(self, images: Array, geometry: Geometry) -> None:
        views, rows, columns = images.shape
        factor = math.ceil(columns / _MOST_COLUMNS)
        while (side := columns // factor) ** 2 * max(rows // factor, 1) * min(
            views, _VIEWS_PER_COLUMN * side
        ) > _MOST_STEPS:
            factor += 1
        self.images = np.array([binned(image, min(factor, rows), factor) for image in images])
        self.geometry = geometry.binned(factor, *self.images.shape[1:])
        order, along_deg, _ = geometry.arc()
        count = min(views, _VIEWS_PER_COLUMN * side)
        # The others are only compared.
        used = np.linspace(0, views - 1, count).round().astype(int)
        self._used = order[used]
        # Views this far apart show no finer detail.
        self._sigma = 0.15 * side * np.radians(np.median(np.diff(np.unique(along_deg[used]))))
        self._rows = self._telling_rows()
        self.measured = self._bands(self.images[:, self._rows])

    def _explained(self) -> Array:
        """(view, band, column): projections of the object that fits the views best.

        It is FDK, corrected by what it misses, which takes out the method's own errors.
        """
        images = self.images[self._used]
        left, right = (round(_ROOM_SHARE * images.shape[2]) * cut for cut in self._cut_sides())
        wide, seen = self.geometry.padded(left, right), slice(left, left + images.shape[2])
        used = replace(wide, angles_deg=wide.angles_deg[self._used])
        fdk, all_rows = CpuFdk(used), np.arange(wide.rows)

        def correction(missed: Array) -> Array:
            missed = np.pad(missed, [(0, 0), (0, 0), (left, right)], mode="linear_ramp")
            return fdk.reconstruct(ndimage.gaussian_filter1d(missed, self._sigma, mode="nearest"))

        volume = correction(images)
        for _ in range(_REFINEMENTS):
            volume += correction(images - reproject(volume, used, all_rows)[..., seen])
        return self._bands(reproject(volume, wide, self._rows)[..., seen])

    def misfit(self) -> Misfit:
        again, sigma = self._explained(), max(1.5 * self._sigma, _LEAST_SIGMA)
        # Rays that few photons pass are noisy, and count less.
        depths = ndimage.maximum_filter1d(np.minimum(self.measured, again), 5)
        edge = min(math.ceil(2 * sigma), depths.shape[2] // 4)
        weights = np.exp(-depths.clip(0, None))[..., edge:-edge]
        shown, left = (
            ndimage.gaussian_filter1d(each, sigma, order=1, mode="nearest")[..., edge:-edge]
            for each in (self.measured, self.measured - again)
        )
        still = np.square(shown * weights).mean()
        shown, left = (
            np.square((each - np.median(each, axis=0)) * weights) for each in (shown, left)
        )
        is_blank = still < _LEAST_SIGNAL * _noise(shown, weights)
        noise = min(_noise(each, weights) for each in (shown, left))
        moving = np.median(shown.mean(axis=(1, 2))) + _STILL_SHARE * still + noise
        by_view = (left.mean(axis=(1, 2)) - noise) / (moving or 1)
        return Misfit(float(np.median(by_view)), by_view, bool(is_blank))

    def _cut_sides(self) -> list[bool]:
        depths = np.quantile(self.measured[..., [0, -1]], 0.9, axis=0).max(axis=0)
        short = self.geometry.missing_columns
        return [bool(d > _DEEPEST_AIR and not n) for d, n in zip(depths, short, strict=True)]

    def _telling_rows(self) -> Array:
        """In each part of the image, clear of its ends, the band in which most moves."""
        rows = self.images.shape[1]
        if rows < 4 * _BAND_ROWS:
            return np.arange(rows)
        smooth = ndimage.uniform_filter(self.images[self._used], (1, _BAND_ROWS, 3))
        slopes = np.diff(smooth)
        moved = (slopes - np.median(slopes, axis=0)) * np.exp(-smooth[..., 1:].clip(0, None))
        motion, margin = np.square(moved).sum(axis=(0, 2)), max(rows // 10, _BAND_ROWS // 2)
        parts = np.array_split(np.arange(margin, rows - margin), min(_BANDS, rows // 4))
        middles = np.array([part[motion[part].argmax()] for part in parts])
        return np.ravel(middles[:, None] + np.arange(_BAND_ROWS) - _BAND_ROWS // 2)

    def _bands(self, rows: Array) -> Array:
        size = _BAND_ROWS if self.images.shape[1] >= 4 * _BAND_ROWS else rows.shape[1]
        return np.asarray(rows.reshape(len(rows), -1, size, rows.shape[2]).mean(axis=2))


def _noise(squares: Array, weights: Array) -> float:
    """The variance of the brightest pixels, which have the most noise after weighting."""
    light = weights.mean(axis=0)
    variances = np.median(squares, axis=0)[light >= np.quantile(light, 0.7)] / _MEDIAN_OF_SQUARES
    # The object passes through some of them.
    return float(min(np.median(variances), 2 * np.quantile(variances, 0.15)))
