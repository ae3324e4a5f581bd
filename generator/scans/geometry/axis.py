"""Where the rotation axis lies, which way it turns, and how far.

A scan measures lines twice, once from each end. The geometry is the one under which the two agree.
"""

import math
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import ndimage, optimize

from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.protocol.layout import Array

_RAYS, _COARSE_RAYS = 24_000, 2_000
# In shares of the detector's width.
_COARSE_STEP, _FARTHEST_OFFSET, _FARTHEST_SHORT_OFFSET = 0.00375, 0.45, 0.3
_FAINTEST = 1e-4
_ALL = slice(None)
_LEAST_TILTED_ROWS, _MOST_TILT_DEG = 16, 5
# Further from the plane of the source, opposite rays are not on one line.
_STEEPEST_SLOPE = 0.1
# The last view of half a turn is a step short of the first one's opposite.
_EXTRAPOLATED_STEPS = 0.7
# A change that lowers the mismatch by less is taken for chance.
_TELLING = 0.988
# Opposite rays that differ this much, against any two rays, have not been matched.
_UNMATCHED = 0.5
_HALF_STEP_PIXELS = 1.5
_TRIED_SPANS_DEG, _SPAN_OFFSET_SHARE, _CLEARLY_BETTER = range(204, 400, 12), 0.06, 0.9


class _Pairs:
    """Random rays whose opposites were measured too."""

    def __init__(
        self, images: Array, geometry: Geometry, offset: float = 0, rays: int = _RAYS
    ) -> None:
        """Both lie on the detector, if the axis is about `offset` from its middle."""
        self._images, self.geometry, self._arc = images, geometry, geometry.arc()
        along_deg, rng = self._arc.along_deg, np.random.default_rng(0)
        self._slack_deg = _EXTRAPOLATED_STEPS * along_deg[-1] / len(along_deg)
        low_deg, high_deg = -self._slack_deg, along_deg[-1] + self._slack_deg
        across = rng.uniform(-0.5, 0.5, 2 * rays) * (geometry.columns - 2 * abs(offset))
        room_deg = high_deg - low_deg - self._to_opposite_deg(across)
        across, room_deg = across[room_deg > 0][:rays], room_deg[room_deg > 0][:rays]
        reach = min((geometry.rows - 1) / 2, _STEEPEST_SLOPE / (geometry.slope_per_pixel or 1e-9))
        middle = np.clip(geometry.beam_row_pixels, *np.multiply([-1, 1], geometry.rows / 2 - reach))
        self._across, self._up = across, middle + rng.uniform(-reach, reach, len(across))
        self._at_deg = low_deg + rng.random(len(across)) * room_deg
        self.count = len(across)

    def values(
        self, offset: float, tilt_deg: float, aside: float = 0, some: Array | slice = _ALL
    ) -> Array:
        """(2, ray): each ray moved `aside`, and its opposite."""
        across, up, at_deg = self._across[some] + aside, self._up[some], self._at_deg[some]
        opposite_deg = at_deg + self._to_opposite_deg(across)
        across, tilt = np.array([across, -across]), math.radians(tilt_deg)
        column = offset + across * math.cos(tilt) + up * math.sin(tilt)
        row = up * math.cos(tilt) - across * math.sin(tilt)
        return self._read(np.array([at_deg, opposite_deg]), row, column)

    def rough_mismatch(self, offset: float) -> float:
        """Of some of the pairs that lie on the detector."""
        overlaps = np.abs(self._across) < self.geometry.columns / 2 - abs(offset)
        pairs = self.values(offset, 0, some=np.flatnonzero(overlaps)[:_COARSE_RAYS])
        # Air alone matches itself about any axis.
        return _relative_difference(pairs) if pairs.size and pairs.std() > _FAINTEST else 1

    def mismatch(self, offset: float, tilt_deg: float) -> float:
        """Of slopes, which a brightness that falls across the detector hardly changes."""
        ahead, behind = (self.values(offset, tilt_deg, s * _HALF_STEP_PIXELS) for s in (1, -1))
        return _relative_difference(ahead - behind)

    def _to_opposite_deg(self, across: Array) -> Array:
        return np.asarray(180 - 2 * np.degrees(self.geometry.fan_rad(across)))

    def _read(self, at_deg: Array, row: Array, column: Array) -> Array:
        order, along_deg, _ = self._arc
        within_deg = at_deg.clip(0, along_deg[-1])
        place = np.interp(within_deg, along_deg, np.arange(len(order)))
        before = np.minimum(place.astype(int), len(order) - 2)
        blend = place - before + (at_deg - within_deg) * _EXTRAPOLATED_STEPS / self._slack_deg
        pixel = row + (self.geometry.rows - 1) / 2, column + (self.geometry.columns - 1) / 2
        first, second = (
            ndimage.map_coordinates(self._images, (order[view], *pixel), order=1, mode="nearest")
            for view in (before, before + 1)
        )
        return np.asarray(first + (second - first) * blend)


def _relative_difference(pairs: Array) -> float:
    return float(np.mean(np.square(pairs[0] - pairs[1])) / (2 * pairs.var() or 1))


def estimate_axis(images: Array, geometry: Geometry) -> Geometry | None:
    """The geometry with the offset, tilt and direction that fit; None if the views cannot tell."""
    ways = [geometry]
    if geometry.source_object_mm:
        ways.append(replace(geometry, angles_deg=-geometry.angles_deg))
    if (whole := _Pairs(images, geometry)).count < _COARSE_RAYS:
        return None
    # Only a full turn can make up for an axis near the detector's side.
    reach = _FARTHEST_OFFSET if geometry.arc().is_full else _FARTHEST_SHORT_OFFSET
    steps = round(reach / max(_COARSE_STEP, 1 / geometry.columns))
    offsets = np.linspace(-reach, reach, 1 + 2 * steps) * geometry.columns
    coarse = list(map(whole.rough_mismatch, offsets))
    if min(coarse) > _UNMATCHED or not np.ptp(coarse):
        return None
    offset, step = offsets[np.argmin(coarse)], max(offsets[1] - offsets[0], 1)
    pairs = [_Pairs(images, way, offset) for way in ways]
    if min(each.count for each in pairs) < _COARSE_RAYS:
        return None
    fits = [_best_offset(each, offset, 2 * step) for each in pairs]
    way = int(fits[-1][0] < _TELLING * fits[0][0])
    (least, offset), tilt_deg = fits[way], 0.0
    if geometry.rows >= _LEAST_TILTED_ROWS:
        # In these units, either moves the image's edge by a pixel.
        per_pixel_deg = math.degrees(2 / geometry.rows)
        most = _MOST_TILT_DEG / per_pixel_deg
        found = optimize.minimize(
            lambda x: pairs[way].mismatch(x[0], x[1] * per_pixel_deg),
            (offset, 0),
            method="COBYQA",
            bounds=[(offset - most, offset + most), (-most, most)],
            options={"initial_tr_radius": min(1, most / 2), "final_tr_radius": 0.03, "maxfev": 60},
        )
        if found.fun < _TELLING * least and abs(found.x[1]) < 0.98 * most:
            offset, tilt_deg = found.x[0], found.x[1] * per_pixel_deg
    return replace(ways[way], axis_offset_pixels=float(offset), axis_tilt_deg=float(tilt_deg))


def estimate_span(images: Array, geometry: Geometry) -> Geometry | None:
    """The geometry with its angles stretched, if opposite rays then agree clearly better.

    The axis moves with them, since a wrong offset partly makes up for wrong angles.
    """
    near, stated_deg = geometry.axis_offset_pixels, np.ptp(geometry.angles_deg)
    reach = _SPAN_OFFSET_SHARE * geometry.columns

    @cache
    def fit(span_deg: float) -> tuple[float, float]:
        pairs = _Pairs(images, geometry.stretched(span_deg / stated_deg), near, _COARSE_RAYS)
        if pairs.count < _COARSE_RAYS // 2:
            return 1, near
        found = optimize.minimize_scalar(
            lambda offset: _relative_difference(pairs.values(offset, geometry.axis_tilt_deg)),
            bounds=(near - reach, near + reach),
            options={"xatol": 0.1},
        )
        return found.fun, found.x

    rough_deg, step_deg = min(_TRIED_SPANS_DEG, key=fit), _TRIED_SPANS_DEG.step
    bounds = rough_deg - step_deg, rough_deg + step_deg
    span_deg = optimize.minimize_scalar(
        lambda deg: fit(deg)[0], bounds=bounds, options={"xatol": 0.2}
    ).x
    mismatch, offset = fit(span_deg)
    if mismatch > _CLEARLY_BETTER * min(fit(stated_deg)[0], _UNMATCHED):
        return None
    return replace(geometry.stretched(span_deg / stated_deg), axis_offset_pixels=float(offset))


def _best_offset(pairs: _Pairs, near: float, reach: float) -> tuple[float, float]:
    found = optimize.minimize_scalar(
        lambda offset: pairs.mismatch(offset, 0),
        bounds=(near - reach, near + reach),
        options={"xatol": 0.03},
    )
    return found.fun, found.x
