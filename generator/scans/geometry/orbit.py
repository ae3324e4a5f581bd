"""A circular scan's geometry, and ASTRA's view vectors. docs/scans.md defines the terms.

Everything here is *upright*: the axis runs along the columns, towards higher rows. Images with a
horizontal axis are given a quarter turn when they are read. Offsets are in pixels from the middle.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

# A gap of more than this many steps makes a scan a short one.
_WIDEST_GAP_STEPS = 4
_WIDEST_GAP_DEG = 10
# A source this many detector widths away stands in for a parallel beam.
_FAR_WIDTHS = 5000


class Arc(NamedTuple):
    """The views in order of angle, from the first after the widest gap."""

    order: Array
    along_deg: Array
    is_full: bool


@dataclass(frozen=True, eq=False)
class Geometry:
    """A parallel beam has no distances."""

    source_object_mm: float | None
    source_detector_mm: float | None
    pixel_mm: float
    rows: int
    columns: int
    angles_deg: Array
    axis_offset_pixels: float = 0
    axis_tilt_deg: float = 0
    # Where the beam meets the detector at a right angle; by default, on the axis.
    beam_row_pixels: float = 0
    beam_column_pixels: float | None = None
    # Over a full turn, the detector's long side also sees what lies beyond its short one.
    is_half_fan: bool = False

    @property
    def voxel_mm(self) -> float:
        """A pixel's width at the axis."""
        return self.pixel_mm * (self.source_object_mm or 1) / (self.source_detector_mm or 1)

    @property
    def slope_per_pixel(self) -> float:
        return self.pixel_mm / (self.source_detector_mm or math.inf)

    @property
    def foot_pixels(self) -> tuple[float, float]:
        """The column and row at which the axis passes through the plane of the source."""
        leaning = self.beam_row_pixels * math.tan(math.radians(self.axis_tilt_deg))
        return self.axis_offset_pixels + leaning, self.beam_row_pixels

    @property
    def axis_slope(self) -> float:
        """Of the ray through the axis, against the detector's normal."""
        if self.beam_column_pixels is None:
            return 0
        return (self.foot_pixels[0] - self.beam_column_pixels) * self.slope_per_pixel

    def fan_rad(self, across_pixels: Array) -> Array:
        """The angle between the ray through the axis and one this far beside it."""
        slopes = self.axis_slope + across_pixels * self.slope_per_pixel
        return np.asarray(np.arctan(slopes) - math.atan(self.axis_slope))

    @property
    def seen_pixels(self) -> float:
        """From the axis to the side of the detector that limits the field of view."""
        return (self.columns - 1) / 2 + abs(self.foot_pixels[0]) * (1 if self.is_half_fan else -1)

    @property
    def seen_voxels(self) -> float:
        """The radius of the circle that can be reconstructed."""
        if self.is_half_fan:
            return self.as_full_fan().seen_voxels
        reach = self.seen_pixels - 0.01
        slope = abs(self.axis_slope) + reach * self.slope_per_pixel
        return reach / math.hypot(1, slope) / (1 + abs(self.axis_slope) * slope)

    @property
    def volume_shape(self) -> tuple[int, int, int]:
        if self.is_half_fan:
            return self.as_full_fan().volume_shape
        # An axis far from the middle leaves a small circle.
        side = self.columns if 2.2 * self.seen_voxels > self.columns else 2 * self.seen_voxels
        return self.rows, math.ceil(side), math.ceil(side)

    @property
    def origin_mm(self) -> tuple[float, float, float]:
        """The first voxel's centre as (z, y, x), from where the axis meets the source's plane."""
        z, y, x = (-(side - 1) / 2 * self.voxel_mm for side in self.volume_shape)
        return z - self.beam_row_pixels * self.voxel_mm, y, x

    @property
    def missing_columns(self) -> tuple[int, int]:
        """Those that a half fan lacks, to the left and right."""
        missing = round(2 * self.foot_pixels[0]) * self.is_half_fan
        return max(-missing, 0), max(missing, 0)

    def as_full_fan(self) -> Self:
        return replace(self.padded(*self.missing_columns), is_half_fan=False)

    def stretched(self, factor: float) -> Self:
        first_deg = self.angles_deg[0]
        return replace(self, angles_deg=first_deg + factor * (self.angles_deg - first_deg))

    def padded(self, left: int, right: int) -> Self:
        beam, shift = self.beam_column_pixels, (left - right) / 2
        return replace(
            self,
            columns=self.columns + left + right,
            axis_offset_pixels=self.axis_offset_pixels + shift,
            beam_column_pixels=None if beam is None else beam + shift,
        )

    def binned(self, factor: int, rows: int, columns: int, keeps_last_rows: bool = False) -> Self:
        """Binning to this size drops the last rows and columns, which moves the middle."""
        lost_rows = max(self.rows - rows * factor, 0) * (-1 if keeps_last_rows else 1)
        cut = self.padded(0, columns * factor - self.columns)
        return replace(
            self,
            pixel_mm=self.pixel_mm * factor,
            rows=rows,
            columns=columns,
            axis_offset_pixels=cut.axis_offset_pixels / factor,
            beam_row_pixels=(self.beam_row_pixels + lost_rows / 2) / factor,
            beam_column_pixels=cut.beam_column_pixels and cut.beam_column_pixels / factor,
        )

    def arc(self) -> Arc:
        turned = self.angles_deg % 360
        ordered = np.sort(turned)
        gaps = np.diff(ordered, prepend=ordered[-1] - 360)
        along = (turned - ordered[gaps.argmax()]) % 360
        order = np.argsort(along, kind="stable")
        widest_deg = max(_WIDEST_GAP_STEPS * np.median(gaps[gaps > 1e-6]), _WIDEST_GAP_DEG)
        return Arc(order, along[order], bool(gaps.max() <= widest_deg))

    def as_cone(self) -> Self:
        """The same rays, from a source that is very far away if the beam is parallel."""
        if self.source_object_mm:
            return self
        far_mm = _FAR_WIDTHS * self.columns * self.pixel_mm
        return replace(
            self, source_object_mm=far_mm, source_detector_mm=2 * far_mm, pixel_mm=2 * self.pixel_mm
        )

    def vectors(self) -> Array:
        """ASTRA's `cone_vec` or `parallel3d_vec`, in mm from the centre of the volume."""
        angles, tilt = np.radians(self.angles_deg), math.radians(self.axis_tilt_deg)
        zero, up = np.zeros_like(angles), np.array([0.0, 0.0, 1.0])
        across = np.column_stack([np.cos(angles), np.sin(angles), zero])
        ahead = np.column_stack([-np.sin(angles), np.cos(angles), zero])
        u = self.pixel_mm * (math.cos(tilt) * across + math.sin(tilt) * up)
        v = self.pixel_mm * (math.cos(tilt) * up - math.sin(tilt) * across)
        column, row = self.foot_pixels
        level, ray = row * self.voxel_mm * up, ahead + self.axis_slope * across
        centre = level - column * u - row * v
        if not (self.source_object_mm and self.source_detector_mm):
            return np.hstack([ahead, centre, u, v])
        beyond_mm = self.source_detector_mm - self.source_object_mm
        return np.hstack([level - self.source_object_mm * ray, centre + beyond_mm * ray, u, v])

    @classmethod
    def from_vectors(cls, vectors: Array, rows: int, columns: int) -> Self:
        """The volume's slices then follow the detector's rows, whichever way z points."""
        views = vectors.reshape(-1, 4, 3).astype(float)
        views[..., 2] *= np.sign(views[0, 3, 2])
        is_parallel = np.allclose(np.linalg.norm(views[:, 0], axis=1), 1)
        start, centre, u, v = views[0]
        if np.cross(u, start if is_parallel else -start)[2] < 0:
            views[..., 1] *= -1
        pixel_mm = float(np.linalg.norm(u))
        across, ahead = np.array([[u[0], u[1], 0], [-u[1], u[0], 0]]) / math.hypot(u[0], u[1])
        near_mm = None if is_parallel else float(-start @ ahead)
        far_mm = None if is_parallel else float((centre - start) @ ahead)
        square = start + (far_mm or 0) * ahead
        foot = start * [1 - far_mm / near_mm, 1 - far_mm / near_mm, 1] if near_mm and far_mm else 0
        column, row = np.array([u, v]) @ (foot - centre) / pixel_mm**2
        tilt = math.asin(u[2] / pixel_mm)
        beside = float((foot - square) @ across) / pixel_mm
        made = cls(
            near_mm,
            far_mm,
            pixel_mm,
            rows,
            columns,
            np.degrees(np.unwrap(np.arctan2(views[:, 2, 1], views[:, 2, 0]))),
            float(column - row * math.tan(tilt)),
            math.degrees(tilt),
            float(row),
            None if is_parallel else float(column - beside),
        )
        made._check_against(views)
        return made

    def _check_against(self, views: Array) -> None:
        apart = self.vectors().reshape(views.shape) - views
        if self.source_object_mm:
            apart[:, :2, 2] -= apart[0, 0, 2]
        else:
            apart[:, 1, 2] -= apart[0, 1, 2]
            apart[:, 1] = np.cross(apart[:, 1], views[:, 0])
            apart[:, 0] *= self.columns * self.pixel_mm
        apart[:, 2:] *= np.array([self.columns, self.rows])[:, None] / 2
        if not (worst := np.linalg.norm(apart, axis=-1).max() / self.pixel_mm) < 1:
            raise InputError(
                f"the vectors stray {worst:.3g} pixels from a circular orbit about z with an "
                "upright detector of square pixels, which is what FDK needs"
            )
