"""Beam hardening: taken out for reconstruction, and measured so that it can be put back in."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, optimize
from skimage.filters import threshold_otsu

from xrayfeed.generator.models.model import Hardening
from xrayfeed.generator.scans.fdk.cpu import CpuFdk
from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.protocol.layout import Array

_MOST_COLUMNS, _MOST_VIEWS = 280, 400
_RIM_VOXELS, _LEAST_VOXELS = 2, 400
# A correction must lower the main material's unevenness to this share.
_TELLING = 0.85
# Of the differences between layers under the surface, a correction of hardening leaves no more.
_LAYERS, _LEFT_IN_ALL, _LEFT_IN_CORE = 12, 0.4, 0.55
_CURVE_POINTS = 48


@dataclass(frozen=True)
class Linearisation:
    """The factors on p, p^1.5 and p^2. It works on the arrays of either device."""

    linear: float
    gentle: float
    square: float

    def __call__(self, depths: Any) -> Any:
        positive = depths.clip(0, None)
        return depths * (self.linear + self.gentle * positive**0.5 + self.square * positive)


class Cupping(NamedTuple):
    correction: Linearisation
    # Otherwise, the object may truly be denser towards its surface.
    is_hardening: bool


def find_cupping(images: Array, geometry: Geometry) -> Cupping | None:
    """And what makes the main material of one slice most even.

    That material keeps its mean attenuation. None if there is no cupping to speak of.
    """
    sinogram, fan = _telling_slice(images, geometry)
    fdk = CpuFdk(fan)
    terms = [fdk.reconstruct(sinogram, Linearisation(*each))[0] for each in np.eye(3).tolist()]
    terms = [ndimage.gaussian_filter(term, 1) for term in terms]
    if not np.ptp(terms[0]):
        return None
    solid = terms[0] > threshold_otsu(terms[0].clip(0, np.quantile(terms[0], 0.99)))
    ratio = terms[0] / np.median(terms[0][solid])
    main = ndimage.binary_erosion(solid & (ratio < 1.5), iterations=_RIM_VOXELS)
    if np.count_nonzero(main) < _LEAST_VOXELS:
        return None
    values = np.array([term[main] for term in terms], float)
    uneven = values - values.mean(axis=1, keepdims=True)
    factors = np.append(1, optimize.nnls(uneven[1:].T, -uneven[0])[0])
    factors *= values[0].mean() / (factors @ values).mean()
    is_better = np.linalg.norm(factors @ uneven) < _TELLING * np.linalg.norm(uneven[0])
    if not is_better:
        return None
    inwards = ndimage.distance_transform_edt(ndimage.binary_fill_holes(solid))[main]
    return Cupping(
        Linearisation(*factors.tolist()), _is_hardening(inwards, uneven[0], factors @ uneven)
    )


def _is_hardening(inwards: Array, before: Array, after: Array) -> bool:
    """Hardening cups an object to its middle, along a curve that the correction follows.

    Under a rind the core is even, and the correction makes it less so.
    """
    layers = np.digitize(inwards, np.linspace(inwards.min(), inwards.max(), _LAYERS + 1)[1:-1])
    counts = np.bincount(layers, minlength=_LAYERS)
    profiles = np.array([np.bincount(layers, each, _LAYERS) for each in (before, after)])
    profiles = profiles / counts.clip(1)

    def share_left(first: int) -> float:
        weights = np.sqrt(counts[first:])
        apart = profiles[:, first:] - np.average(profiles[:, first:], 1, weights, keepdims=True)
        old, new = np.square(apart) @ weights
        return math.sqrt(new / old) if old else math.inf

    return share_left(0) < _LEFT_IN_ALL and share_left(_LAYERS // 3) < _LEFT_IN_CORE


def _telling_slice(images: Array, geometry: Geometry) -> tuple[Array, Geometry]:
    """The fullest of the middle rows, as a small fan-beam scan of its own."""
    views = slice(None, None, -(-len(images) // _MOST_VIEWS))
    rows, factor = geometry.rows, -(-geometry.columns // _MOST_COLUMNS)
    fullness = images[:: len(images) // 8, rows // 4 : rows - rows // 4].mean(axis=(0, 2))
    row, columns = rows // 4 + int(fullness.argmax()), geometry.columns // factor
    band = images[views, max(row - 1, 0) : row + 2, : columns * factor]
    sinogram = band.reshape(len(band), -1, columns, factor).mean(axis=(1, 3))[:, None]
    offset = geometry.axis_offset_pixels + (geometry.columns - columns * factor) / 2
    offset += (row - (rows - 1) / 2) * math.tan(math.radians(geometry.axis_tilt_deg))
    return sinogram, replace(
        geometry,
        pixel_mm=geometry.pixel_mm * factor,
        rows=1,
        columns=columns,
        angles_deg=geometry.angles_deg[views],
        axis_offset_pixels=offset / factor,
        axis_tilt_deg=0,
        beam_row_pixels=0,
        beam_column_pixels=None,
    )


class Curve(NamedTuple):
    hardening: Hardening
    misfit: float


def fit_hardening(linear: Array, measured: Array) -> Curve:
    """The beam of three energies under which a model's linear depths read as the measured ones."""
    inside = np.flatnonzero(linear > 0.02 * linear.max())
    ordered = inside[np.argsort(linear[inside])]
    # Medians, so that what the model lacks, such as a holder, hardly counts.
    parts = np.array_split(ordered, min(_CURVE_POINTS, len(ordered)))
    x, y = (np.array([np.median(each[part]) for part in parts]) for each in (linear, measured))

    def beam(free: Array) -> tuple[Array, Array]:
        shares = np.exp(np.append(free[:2], 0))
        return shares / shares.sum(), np.exp(free[2:])

    def curve(free: Array, depths: Array) -> Array:
        shares, factors = beam(free)
        return np.asarray(-np.logaddexp.reduce(np.log(shares) - np.outer(depths, factors), axis=1))

    def misfit(free: Array) -> Array:
        # A slight pull towards one energy settles what the data leave open.
        return np.append((curve(free, x) - y) / y.max(), 1e-3 * free)

    free = optimize.least_squares(misfit, [0, 0, -0.3, 0, 0.3], bounds=(-4, 4), max_nfev=100).x
    hardening = tuple(zip(*(each.tolist() for each in beam(free)), strict=True))
    return Curve(
        hardening, float(np.median(np.abs(curve(free, linear[inside]) - measured[inside])))
    )
