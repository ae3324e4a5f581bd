"""Synthetic objects: stand-ins for the paper's scans, on its grid, and two from a factory.

Shapes are functions of position in mm, so every binning of a variant is the same object. They are
computed in float64 from RandomState, whose stream NumPy never changes: all machines must agree.
"""

from collections.abc import Callable, Iterator

import numpy as np

from xrayfeed.generator.models.model import Material, ObjectModel
from xrayfeed.protocol.layout import Array

_GRID = (380, 478, 478)
_AIR_FRACTION = 0.03

Slicer = Callable[[Array, Array, Array], Iterator[Array]]


def builtin_model(name: str, variant: int = 0, binning: int = 1) -> ObjectModel:
    make = {"avocado": _avocado, "clay": _clay, "fillet": _fillet, "casting": _casting}[name]
    return make(np.random.RandomState(variant), binning)


class _Bumps:
    """A smooth random field of about unit spread, whose features are `spacing_mm` apart."""

    def __init__(self, random: np.random.RandomState, spacing_mm: float) -> None:
        self._spacing_mm = spacing_mm
        self._knots_mm = np.arange(-42, 42 + spacing_mm, spacing_mm)
        self._weights = random.standard_normal((len(self._knots_mm),) * 3)

    def planes(self, z_mm: Array, y_mm: Array, x_mm: Array) -> Iterator[Array]:
        z, y, x = (
            np.exp(
                -1.5 * np.minimum(((axis[:, None] - self._knots_mm) / self._spacing_mm) ** 2, 40)
            )
            for axis in (z_mm, y_mm, x_mm)
        )
        for layer in np.tensordot(z, self._weights, 1):
            yield y @ layer @ x.T


def _rasterise(
    slicer: Slicer, half_size_mm: tuple[float, float, float], voxel_mm: float, binning: int
) -> Array:
    shape = [-(-side // binning) for side in _GRID]
    axes_mm = [(np.arange(side) - (side - 1) / 2) * voxel_mm * binning for side in shape]
    z, y, x = (np.flatnonzero(abs(a) <= h) for a, h in zip(axes_mm, half_size_mm, strict=True))
    labels = np.zeros(shape, np.uint8)
    for k, plane in zip(z, slicer(axes_mm[0][z], axes_mm[1][y], axes_mm[2][x]), strict=True):
        labels[k, y[0] : y[-1] + 1, x[0] : x[-1] + 1] = plane
    return labels


def _clay(random: np.random.RandomState, binning: int) -> ObjectModel:
    clay, stone = 1, 2
    dents, facets = _Bumps(random, 13), _Bumps(random, 3.5)
    radii_mm = random.uniform(19, 24, 3)
    direction = random.standard_normal(3)
    offset_mm = 6 * direction / np.linalg.norm(direction)
    pebbles = [(side * offset_mm, random.uniform(2.4, 4.0, 3)) for side in (-1, 1)]

    def slicer(z_mm: Array, y_mm: Array, x_mm: Array) -> Iterator[Array]:
        def radius(z: float, centre_mm: Array, semi_axes_mm: Array) -> Array:
            dz, dy, dx = (
                ((axis - centre) / semi_axis) ** 2
                for axis, centre, semi_axis in zip(
                    (z, y_mm[:, None], x_mm), centre_mm, semi_axes_mm, strict=True
                )
            )
            return np.asarray(np.sqrt(dz + dy + dx))

        fields = dents.planes(z_mm, y_mm, x_mm), facets.planes(z_mm, y_mm, x_mm)
        for z, dent, facet in zip(z_mm, *fields, strict=True):
            surface = 1 + 0.16 * np.tanh(0.6 * dent) + 0.008 * facet
            plane = (radius(z, np.zeros(3), radii_mm) < surface) * np.uint8(clay)
            for centre_mm, semi_axes_mm in pebbles:
                if abs(z - centre_mm[0]) < 1.2 * semi_axes_mm[0]:
                    plane[radius(z, centre_mm, semi_axes_mm) < 1 + 0.2 * np.tanh(facet)] = stone
            yield plane

    voxel_mm = 0.189
    labels = _rasterise(slicer, (30, 30, 30), voxel_mm, binning)
    materials = Material("clay", 0.037), Material("stone", 0.073)
    return ObjectModel(labels, (voxel_mm * binning,) * 3, materials)


def _avocado(random: np.random.RandomState, binning: int) -> ObjectModel:
    peel, flesh, seed, air = 1, 2, 3, 4
    half_length_mm, radius_mm, peel_mm = 38.7, 30.5, 1.2
    taper = random.uniform(0.1, 0.22)
    seed_mm, seed_z_mm = random.uniform(13, 16), random.uniform(4, 8)
    octaves = [(_Bumps(random, mm), weight) for mm, weight in ((9, 1), (3.5, 0.6), (1.2, 0.3))]

    def anatomy(z_mm: Array, y_mm: Array, x_mm: Array) -> Iterator[tuple[Array, Array]]:
        """Planes of labels without air, and of how prone each voxel is to turn into air."""
        axial_mm2 = y_mm[:, None] ** 2 + x_mm**2
        fields = zip(*(bumps.planes(z_mm, y_mm, x_mm) for bumps, _ in octaves), strict=True)
        for z, planes in zip(z_mm, fields, strict=True):
            width = (1 + taper * z / half_length_mm) / np.sqrt(1 + taper**2)
            plane = np.zeros(axial_mm2.shape, np.uint8)
            for label, inset_mm in ((peel, 0), (flesh, peel_mm)):
                girth = 1 - (z / (half_length_mm - inset_mm)) ** 2
                plane[axial_mm2 < girth * (radius_mm * width - inset_mm) ** 2] = label
            from_seed_mm = np.sqrt(axial_mm2 + (0.87 * (z - seed_z_mm)) ** 2) - seed_mm
            plane[from_seed_mm < 0] = seed
            # Pockets open mostly around the seed.
            prone = sum(weight * p for p, (_, weight) in zip(planes, octaves, strict=True))
            yield plane, prone - 0.1 * from_seed_mm

    coarse_mm = np.arange(-40, 40, 0.8)
    tissue, prone = map(np.array, zip(*anatomy(coarse_mm, coarse_mm, coarse_mm), strict=True))
    share_of_flesh = _AIR_FRACTION * np.count_nonzero(tissue) / np.count_nonzero(tissue == flesh)
    threshold = np.quantile(prone[tissue == flesh], 1 - share_of_flesh)

    def slicer(z_mm: Array, y_mm: Array, x_mm: Array) -> Iterator[Array]:
        for plane, prone in anatomy(z_mm, y_mm, x_mm):
            plane[(prone > threshold) & (plane == flesh)] = air
            yield plane

    voxel_mm = 0.23
    labels = _rasterise(slicer, (half_length_mm, 31, 31), voxel_mm, binning)
    materials = (
        Material("peel", 0.008),
        Material("flesh", 0.024),
        Material("seed", 0.026),
        Material("air", 0.010),
    )
    return ObjectModel(labels, (voxel_mm * binning,) * 3, materials)


def _fillet(random: np.random.RandomState, binning: int) -> ObjectModel:
    """A piece of meat with streaks of fat, flat below and thinning towards one end."""
    meat, fat = 1, 2
    half_mm = np.array([58, 13, 31]) * random.uniform(0.92, 1, 3)
    lumps, grain, streaks = _Bumps(random, 14), _Bumps(random, 3), _Bumps(random, 4)

    def slicer(z_mm: Array, y_mm: Array, x_mm: Array) -> Iterator[Array]:
        # The fields are stretched along the fibres, and so also cover the whole length.
        fields = (each.planes(z_mm / 1.6, y_mm, x_mm) for each in (lumps, grain))
        for z, lump, fine, streak in zip(
            z_mm, *fields, streaks.planes(z_mm / 5, y_mm, x_mm), strict=True
        ):
            along = z / half_mm[0]
            across = x_mm / (half_mm[2] * (0.85 - 0.2 * along))
            dome = np.sqrt(np.maximum(1 + 0.1 * np.tanh(lump) - along**2 - across**2, 0))
            height_mm = 2 * half_mm[1] * dome * (0.75 - 0.2 * along) * (1 + 0.03 * fine)
            above_mm = half_mm[1] - y_mm[:, None]
            inside = (above_mm > 2.5 * (1 - dome) ** 3) & (above_mm < height_mm)
            yield inside * np.where(streak > 1.7, fat, meat)

    voxel_mm = 0.4
    labels = _rasterise(slicer, (62, 14, 34), voxel_mm, binning)
    materials = Material("meat", 0.0238), Material("fat", 0.0198)
    return ObjectModel(labels, (voxel_mm * binning,) * 3, materials)


def _casting(random: np.random.RandomState, binning: int) -> ObjectModel:
    """A flange with a bored hub, ribs and bolt holes, whose axis is y."""
    bolts = random.randint(4, 7)
    radius_mm, plate_mm, hub_mm = random.uniform((36, 7, 13), (40, 9, 16))

    def slicer(z_mm: Array, y_mm: Array, x_mm: Array) -> Iterator[Array]:
        height_mm = 13 - y_mm[:, None]
        for z in z_mm:
            out_mm, sector = np.hypot(z, x_mm), 2 * np.pi / bolts
            angle = abs((np.arctan2(z, x_mm) + sector / 2) % sector - sector / 2)
            from_bolt_mm = abs(out_mm * np.exp(1j * (sector / 2 - angle)) - 0.76 * radius_mm)
            # Walls have the draft that lets a casting leave its mould.
            draft_mm = 0.06 * height_mm
            plate = (out_mm < radius_mm - draft_mm) & (height_mm < plate_mm)
            hub = (out_mm < hub_mm - draft_mm) & (height_mm < 26)
            rib = out_mm * np.sin(angle) < 3.2 - draft_mm
            rib &= height_mm < plate_mm + 15 * (0.9 * radius_mm - out_mm) / (radius_mm - hub_mm)
            boss = (from_bolt_mm < 6.5 - draft_mm) & (height_mm < plate_mm + 3)
            solid = plate | hub | boss | (rib & (out_mm < 0.9 * radius_mm) & (height_mm < 24))
            yield solid & (height_mm > 0) & (out_mm > 6.5) & (from_bolt_mm > 3.2)

    voxel_mm = 0.2
    labels = _rasterise(slicer, (41, 13.2, 41), voxel_mm, binning)
    # Aluminium at 80 keV.
    return ObjectModel(labels, (voxel_mm * binning,) * 3, (Material("metal", 0.054),))
