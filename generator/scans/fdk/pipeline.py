"""The steps of FDK, a few views at a time. A device supplies only the back-projection's loops."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xrayfeed.generator.scans.fdk import weights
from xrayfeed.generator.scans.fdk.voxels import GRID
from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.generator.tomograms import filters
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.support.progress import tracked

Linearise = Callable[[Any], Any]

# What leaves the field of view is taken to fade out over this share of the detector's width.
_FADE_SHARE = 1 / 8
_EDGE_COLUMNS = 4


class Arrays(NamedTuple):
    """A device's counterparts of `numpy` and `scipy.fft`."""

    xp: Any
    fft: Any


class Fdk(ABC):
    on: Arrays
    views_at_once: int

    def __init__(self, geometry: Geometry) -> None:
        self._missing, xp = geometry.missing_columns, self.on.xp
        self._weights = xp.asarray(
            np.pad(weights.ray_weights_rad(geometry), [(0, 0), self._missing])
        )
        self.geometry = geometry = geometry.as_full_fan()
        self._cosines = xp.asarray(weights.cosines(geometry))
        fade = np.cos(np.linspace(0, math.pi / 2, round(_FADE_SHARE * geometry.columns) + 2)[1:-1])
        self._fade = xp.asarray((fade**2).astype(np.float32))
        self.length = filters.padded_length(geometry.columns, geometry.columns + len(fade))
        # Shearing each row sideways puts a leaning axis upright, with no interpolation.
        heights = np.arange(geometry.rows) - (geometry.rows - 1) / 2 - geometry.beam_row_pixels
        shifts = np.append(heights, heights[-1]) * math.tan(math.radians(geometry.axis_tilt_deg))
        one = np.ones(len(shifts))
        responses = filters.ramp_responses(self.length, one / geometry.voxel_mm, one)
        if shifts.any():
            turns = shifts[:, None] * np.fft.rfftfreq(self.length)
            responses = responses * np.exp(2j * np.pi * turns).astype(np.complex64)
        self._responses = xp.asarray(responses[:, None])

    def reconstruct(self, images: Array, linearise: Linearise | None = None) -> Array:
        """Upright views of -ln(I/I0) give (z, y, x) in 1/mm."""
        volume = np.zeros(self.geometry.volume_shape, np.float32)
        angles_rad = np.radians(self.geometry.angles_deg)
        slab = self._slab_slices(volume)
        starts = range(0, len(images), self.views_at_once)
        for top in range(0, len(volume), slab):
            target, grids = self._open(volume[top : top + slab]), self._grids(top)
            is_long = len(images) * volume.size > 2**29
            for first in tracked(starts, len(starts), "Reconstructing") if is_long else starts:
                some = slice(first, first + self.views_at_once)
                views = self.on.xp.asarray(images[some])
                if any(self._missing):
                    views = self.on.xp.pad(views, [(0, 0), (0, 0), self._missing])
                filtered = self._filtered(linearise(views) if linearise else views, some)
                self._add(grids, filtered, filters.directions(angles_rad[some]), target)
            self._close(target, volume[top : top + slab])
        return volume

    def _filtered(self, views: Array, some: slice) -> Array:
        """(row, view, column), with the last row twice, so that every row has a next one."""
        xp, (count, rows, columns) = self.on.xp, views.shape
        padded = xp.zeros((rows + 1, count, self.length), np.float32)
        lines, fade = padded[:rows], len(self._fade)
        xp.multiply(views.swapaxes(0, 1), self._cosines[:, None], out=lines[..., :columns])
        lines[..., :columns] *= self._weights[some]
        right = lines[..., columns - _EDGE_COLUMNS : columns].mean(axis=-1, keepdims=True)
        lines[..., columns : columns + fade] = right * self._fade
        left = lines[..., :_EDGE_COLUMNS].mean(axis=-1, keepdims=True)
        lines[..., -fade:] = left * self._fade[::-1]
        padded[rows] = padded[rows - 1]
        spectrum = self.on.fft.rfft(padded)
        spectrum *= self._responses
        filtered: Array = self.on.fft.irfft(spectrum, self.length, norm="forward", overwrite_x=True)
        return filtered[..., :columns]

    def _grids(self, top: int) -> Array:
        geometry, grids = self.geometry, np.zeros(1, GRID)
        tilt, (column, row) = math.radians(geometry.axis_tilt_deg), geometry.foot_pixels
        grids["side"], grids["columns"] = geometry.volume_shape[1], geometry.columns
        grids["seen_voxels"] = geometry.seen_voxels * math.cos(tilt)
        grids["per_source"] = geometry.slope_per_pixel
        grids["columns_per_voxel"] = 1 / math.cos(tilt)
        grids["axis_slope"] = geometry.axis_slope
        grids["foot_column"] = (geometry.columns - 1) / 2 + column
        grids["foot_row"] = (geometry.rows - 1) / 2 + row
        grids["last_row"] = geometry.rows - 1
        grids["rows_per_column"] = -math.sin(tilt) * math.cos(tilt)
        grids["rows_per_slice"] = math.cos(tilt)
        grids["first_height"] = top - (geometry.rows - 1) / 2 - row
        return grids

    def _slab_slices(self, volume: Array) -> int:
        return len(volume)

    def _open(self, slab: Array) -> Any:
        """Where the device sums up these slices."""
        return slab

    @abstractmethod
    def _add(self, grids: Array, filtered: Array, directions: Array, target: Any) -> None: ...

    @abstractmethod
    def _close(self, target: Any, slab: Array) -> None: ...
