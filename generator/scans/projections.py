"""A scan made ready to reconstruct: corrected images, and a geometry under which they agree."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from xrayfeed.generator.scans.consistency import Misfit, SmallScan
from xrayfeed.generator.scans.corrections.depths import read_depths
from xrayfeed.generator.scans.geometry.axis import estimate_axis, estimate_span
from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.generator.scans.geometry.resolving import stated_geometry
from xrayfeed.generator.scans.scan import Scan
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

# Stated and estimated axes that are further apart than this contradict each other.
_TOLERATED_PIXELS = 1
# Of what moves: how much may be unexplained in most views, and in any one.
_MOST_MISFIT, _MOST_VIEW_MISFIT = 0.06, 0.35
# Where all views are a little off, the worst is off by this many times as much.
_WORST_TO_USUAL = 20
# Another geometry must lower the misfit by this much, and by this share.
_LEAST_GAIN, _TELLING_SHARE = 0.003, 0.2
_LEAST_SPAN_DEG = 170
_DEEPEST_AIR = 0.05
# An axis nearer to the middle than this share of the width makes no half fan.
_LEAST_HALF_FAN_OFFSET = 0.05


class Projections(NamedTuple):
    scan: Scan
    images: Array
    open_beam_count: float | None
    geometry: Geometry

    def axis_in_files(self) -> dict[str, float]:
        """In the files' own pixels, as `axis_offset_pixels` and `axis_tilt_deg` take it."""
        scan, geometry = self.scan, self.geometry
        columns, factor = scan.views.shape[scan.axis == "vertical"], max(scan.binning)
        offset = geometry.axis_offset_pixels * factor - (columns - geometry.columns * factor) / 2
        return {"axis_offset_pixels": offset, "axis_tilt_deg": geometry.axis_tilt_deg}


def load_projections(scan: Scan) -> Projections:
    """Views that no single object explains are refused, unless the scan's `check` is false."""
    geometry, has_axis = stated_geometry(scan)
    span_deg = geometry.arc().along_deg[-1] * (1 + 1 / len(scan.views))
    if scan.is_checked and span_deg < _LEAST_SPAN_DEG:
        raise InputError(
            f"{scan.path}: the views span {span_deg:.0f} degrees, and under half a turn would "
            "smear the object; check `span_deg`, or pass `check=False`"
        )
    stated = Projections(scan, *read_depths(scan), geometry)
    images = stated.images
    if seen := estimate_axis(images, geometry):
        geometry = _chosen_axis(stated, seen, has_axis)
    else:
        where = "as stated" if has_axis else "in the middle"
        scan.remark(f"The views cannot show where the axis is, so it is taken to be {where}.")
    fit = _with_beam_row(scan, _Fit(images, _with_fan(images, geometry)))
    if scan.is_checked:
        # Views that are far from agreeing would fit some other span by chance.
        fit = _with_span(scan, fit) if fit.misfit.share < 2 * _MOST_MISFIT else fit
        _refuse_misfit(scan, fit.misfit, bool(seen))
    return stated._replace(geometry=fit.geometry)


@dataclass
class _Fit:
    images: Array
    geometry: Geometry

    @cached_property
    def misfit(self) -> Misfit:
        return SmallScan(self.images, self.geometry).misfit()

    def or_better(self, geometry: Geometry) -> "_Fit":
        other = _Fit(self.images, geometry)
        own, theirs = (each.misfit.by_view.mean() for each in (self, other))
        return other if own - theirs > max(_LEAST_GAIN, _TELLING_SHARE * own) else self


def _with_beam_row(scan: Scan, fit: _Fit) -> _Fit:
    row, is_unsigned = (
        fit.geometry.beam_row_pixels,
        scan.stated and scan.stated.beam_row_has_no_sign,
    )
    if is_unsigned and scan.given.beam_row_pixels is None and abs(row) > 1:
        return fit.or_better(replace(fit.geometry, beam_row_pixels=-row))
    return fit


def _with_span(scan: Scan, fit: _Fit) -> _Fit:
    """Stretched angles are nearly those of a bent object, so they need a rival to show up."""
    if not (seen := estimate_span(fit.images, fit.geometry)):
        return fit
    (stated_deg, seen_deg), views = (
        (np.ptp(g.angles_deg) for g in (fit.geometry, seen)),
        len(fit.images),
    )
    steps = round((seen_deg / stated_deg - 1) * (views - 1))
    if abs(steps) == 1 and scan.vectors is None:
        # One step more or less is only whether the last view repeats the first.
        better = fit.or_better(fit.geometry.stretched((views / (views - 1)) ** steps))
        if better is not fit:
            scan.remark(
                f"By the images, the views span one step {'more' if steps > 0 else 'less'}."
            )
        return better
    if steps and fit.or_better(seen) is not fit:
        raise InputError(
            f"{scan.path}: by the images, the last view lies {seen_deg:.0f} degrees from the "
            f"first, and not {stated_deg:.0f}; check `span_deg`, or pass `check=False`"
        )
    return fit


def _refuse_misfit(scan: Scan, misfit: Misfit, shows_axis: bool) -> None:
    if misfit.is_blank and not shows_axis:
        raise InputError(
            f"{scan.path}: opposite views do not mirror each other, and no object stands out "
            "from the noise; check that these are a scan's projections"
        )
    if misfit.share > _MOST_MISFIT:
        other = "horizontal" if scan.axis == "vertical" else "vertical"
        raise InputError(
            f"{scan.path}: the views do not agree; their reconstruction leaves "
            f"{min(misfit.share, 1):.0%} of their motion unexplained. Check the files' order, the "
            f"angles, the distances, the axis's offset and whether it is `axis='{other}'`. If the "
            "object moved, scan again, or pass `check=False`"
        )
    is_odd = misfit.by_view > _MOST_VIEW_MISFIT + _WORST_TO_USUAL * max(misfit.share, 0)
    if is_odd.any():
        worst = scan.views.names[int(misfit.by_view.argmax())]
        raise InputError(
            f"{scan.path}: {worst} does not agree with the other views ({is_odd.sum()} in all). It "
            "is out of order, a dark, a flat or a lost frame; take it out, or pass `check=False`"
        )


def _with_fan(images: Array, geometry: Geometry) -> Geometry:
    offset = geometry.foot_pixels[0]
    short_side = images[..., 0 if offset < 0 else -1]
    is_cut = np.quantile(ndimage.uniform_filter(short_side, 3), 0.99) > _DEEPEST_AIR
    is_aside = abs(offset) > _LEAST_HALF_FAN_OFFSET * geometry.columns
    return replace(geometry, is_half_fan=bool(is_aside and is_cut and geometry.arc().is_full))


def _chosen_axis(stated: Projections, seen: Geometry, has_axis: bool) -> Geometry:
    """The user's own axis is kept, and a scanner's gives way to the one that the images show."""
    scan, geometry = stated.scan, stated.geometry
    found, given = stated._replace(geometry=seen), scan.given
    apart = abs(seen.axis_offset_pixels - geometry.axis_offset_pixels)
    if given.axis_tilt_deg is not None or scan.vectors is not None:
        apart += abs(math.radians(seen.axis_tilt_deg - geometry.axis_tilt_deg)) * geometry.rows / 2
    is_users = given.axis_offset_pixels is not None or scan.vectors is not None
    if has_axis and apart > _TOLERATED_PIXELS:
        said, shown = (
            "{axis_offset_pixels:.2f} pixels and {axis_tilt_deg:.2f} degrees".format(
                **each.axis_in_files()
            )
            for each in (stated, found)
        )
        scan.remark(
            f"The axis is stated to be off by {said}, but the images show {shown}; "
            f"the {'first' if is_users else 'second'} values are used."
        )
    if seen.angles_deg is not geometry.angles_deg:
        used = "the vectors are used" if scan.vectors is not None else "the angles are negated"
        scan.remark(f"The images show that the scan turns the other way; {used}.")
    if scan.vectors is not None:
        return geometry
    kept = [
        key for key in ("axis_offset_pixels", "axis_tilt_deg") if getattr(given, key) is not None
    ]
    return replace(seen, **{key: getattr(geometry, key) for key in kept})
