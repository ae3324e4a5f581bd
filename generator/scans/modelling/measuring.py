"""A labelled volume's attenuations and texture, from its grey values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xrayfeed.generator.models.model import Material, ObjectModel, bounding_box
from xrayfeed.generator.scans.modelling.texture import matter, texture_of
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

VOID = "void"
# A radiograph of an object whose optical depth is outside this range shows nothing.
_PLAUSIBLE_DEPTH = (0.01, 30)
# Under 1 % of a beam passes this, so the unit is in question.
_OPAQUE_DEPTH = 4.6
UNITS_PER_MM = {"1/mm": 1, "1/cm": 0.1, "1/m": 1e-3, "1/um": 1e3}
# A darkest class further from 0 than this share of the main material, or of this optical depth,
# may not be air.
_AIR_LIKE, _DEEPEST_AIR = 0.25, 0.3
# A bright part with less of the volume than this may be an inclusion, and not the object.
_SMALL_SHARE = 0.02


class Labelled(NamedTuple):
    """Label n is `names[n - 1]`. `scanned` is the (y, x) places that were reconstructed."""

    labels: Array
    names: Sequence[str]
    scanned: Array
    # Where a holder was found, and whether its labels were cleared.
    holder: Array | None = None
    has_dropped_holder: bool = False


class Measured(NamedTuple):
    model: ObjectModel
    # The volume's own attenuation, summed over y and over x.
    sums: tuple[Array, Array]


class _Greys(NamedTuple):
    """Mean grey values: of each material, of the one with the largest volume, and of air."""

    materials: Array
    main: float
    air: float
    outside_share: float

    @property
    def air_is_offset(self) -> bool:
        return self.outside_share > 0 and abs(self.air) > _AIR_LIKE * self.main


def measure(
    grey: Array,
    labelled: Labelled,
    voxel_mm: tuple[float, float, float],
    main_mu_per_mm: float | None = None,
    air: bool | None = None,
    texture: bool = True,
    unit: str | None = None,
) -> Measured:
    """The model, cropped to what the volume shows.

    Grey values are attenuations in `unit`, unless `main_mu_per_mm` gives that of the material with
    the largest volume. With neither, they must be plausible in 1/mm. `air` says whether label 0 is
    air; if it is None, that is assumed unless the volume speaks against it.
    """
    if main_mu_per_mm is not None and not 0 < main_mu_per_mm <= 1000:
        raise InputError(f"`mu_per_mm` must be above 0 and at most 1000, got {main_mu_per_mm}")
    units = UNITS_PER_MM | {"1/voxel": 1 / voxel_mm[2]}
    if unit and (main_mu_per_mm or unit not in units):
        raise InputError(f"`unit` is one of {', '.join(units)}, and does not go with `mu_per_mm`")
    per_grey = units[unit or "1/mm"]
    greys, box = _mean_greys(grey, labelled, air is not False), bounding_box(labelled.labels)
    if air is None:
        _refuse_doubtful_air(greys, 0 if main_mu_per_mm else per_grey * grey.shape[2] * voxel_mm[2])
    labels = labelled.labels[box]
    if main_mu_per_mm is None:
        _refuse_other_units(greys, per_grey * float(max(np.multiply(labels.shape, voxel_mm))), unit)
        if not unit:
            _refuse_opaque(labels, greys.materials, voxel_mm)
        zero = 0.0
    else:
        zero, per_grey = greys.air, main_mu_per_mm / (greys.main - greys.air)
    mu_per_mm = ((greys.materials - zero) * per_grey).clip(0, None).tolist()
    labels, kept = labelled.labels, None
    if texture:
        counted = np.broadcast_to(labelled.scanned, grey.shape)
        if labelled.has_dropped_holder and labelled.holder is not None:
            counted = counted & ~labelled.holder
        holds = matter(grey, labels, counted, greys.air, greys.main)
        box, means = bounding_box(holds), np.append(greys.air, np.maximum(greys.materials, zero))
        kept = texture_of(grey[box], labels[box], holds[box], means, per_grey)
    z, y, x = (
        (cut.start + cut.stop - side) / 2 * mm
        for cut, side, mm in zip(box, grey.shape, voxel_mm, strict=True)
    )
    materials = tuple(map(Material, labelled.names, mu_per_mm))
    over_y, over_x = [], []
    for values, plane in zip(grey, labels, strict=True):
        own = (values - np.where(plane, zero, greys.air)) * labelled.scanned * per_grey
        over_y.append(own.sum(axis=0))
        over_x.append(own.sum(axis=1))
    model = ObjectModel(labels[box], voxel_mm, materials, (z, y, x), kept)
    return Measured(model, (np.array(over_y), np.array(over_x)))


def _mean_greys(grey: Array, labelled: Labelled, has_air: bool) -> _Greys:
    labels, names, scanned, *_ = labelled
    voxels, sums = np.zeros((2, len(names) + 1))
    for plane, values in zip(labels, grey, strict=True):
        voxels += np.bincount(plane[scanned], minlength=len(voxels))
        sums += np.bincount(plane[scanned], values[scanned], minlength=len(voxels))
    means = sums / np.maximum(voxels, 1)
    if voxels[0]:
        # Blurred edges and faint matter would raise its mean.
        some = slice(None, None, -(-len(grey) // 32))
        empty = grey[some][(labels[some] == 0) & scanned]
        means[0] = _middle(empty) if len(empty) else means[0]
    # Where the object fills the volume, only its voids show what air looks like.
    air = (means[0] if voxels[0] else means[1:].min() * (VOID in names)) if has_air else 0
    main = means[1 + (voxels[1:] * [name != VOID for name in names]).argmax()]
    if not main > air:
        raise InputError(
            f"the main material's grey value, {main:.4g}, is not above the air's, {air:.4g}; "
            "denser must be brighter, and label 0 must be the background"
        )
    return _Greys(means[1:], main, air, voxels[0] / voxels.sum())


def _middle(values: Array) -> float:
    """The mean of those that lie near their median."""
    apart = np.abs(values - np.median(values))
    return float(values[apart <= 5 * np.median(apart)].mean(dtype=float))


def _refuse_doubtful_air(greys: _Greys, width_mm: float) -> None:
    """`width_mm` is the volume's, or 0 if its grey values are not in 1/mm."""
    absorbs = greys.air_is_offset or greys.air * width_mm > _DEEPEST_AIR
    if absorbs and greys.air > 0 and greys.outside_share > 1 - _SMALL_SHARE:
        raise InputError(
            f"nearly all of the volume has the grey value {greys.air:.4g}; pass `air=True` if that "
            "is air, or `air=False` if it is the object's own material"
        )


def _refuse_other_units(greys: _Greys, depth_per_grey: float, unit: str | None) -> None:
    least, most = _PLAUSIBLE_DEPTH
    if greys.air_is_offset or not least < greys.main * depth_per_grey < most:
        raise InputError(
            f"grey values of {greys.air:.4g} for air and {greys.main:.4g} for an object of this "
            f"size cannot be an attenuation in {unit or '1/mm'}; give their `unit`, or the main "
            "material's attenuation with `mu_per_mm`"
        )


def _refuse_opaque(labels: Array, means: Array, voxel_mm: Sequence[float]) -> None:
    """The scan's own rays must have passed, and those ran within the slices."""
    mu_per_mm = np.append(0, means)[labels[:: -(-len(labels) // 32)]]
    paths = [mu_per_mm.sum(axis) * voxel_mm[axis] for axis in (1, 2)]
    depth = max((np.quantile(p[p > 0], 0.9) for p in paths if p.max() > 0), default=0)
    if depth > _OPAQUE_DEPTH:
        raise InputError(
            f"if the grey values are in 1/mm, only {np.exp(-depth):.1g} of a beam passes the "
            "object; give their unit, as in `unit='1/cm'` or `unit='1/mm'`, or give `mu_per_mm`"
        )
