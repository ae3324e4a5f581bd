"""A model's projections beside those of the volume that it was made from."""

import math
from typing import NamedTuple, Self

import numpy as np

from xrayfeed.generator.io.frames import Sides
from xrayfeed.generator.models.model import ObjectModel
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.layout import Array

_MOST_PIXELS = 384
# The model's line integrals are averaged over a pixel, as the volume's are, from finer pixels.
_FINER = 2
# So far away, against the volume's size, a source gives a parallel beam.
_FAR = 1e5


class VolumeViews(NamedTuple):
    """A volume's line integrals along y and along x, as (view, row, column) on square pixels."""

    depths: Array
    pixel_mm: float
    # From the centre that the model's `centre_mm` is measured from, as (z, y, x).
    centre_mm: Sides

    @classmethod
    def of(cls, sums: tuple[Array, Array], voxel_mm: Sides, centre_mm: Sides) -> Self:
        """`sums` are of the attenuation, over y and over x."""
        (nz, nx), ny = sums[0].shape, sums[1].shape[1]
        sides_mm = np.multiply((nz, ny, nx), voxel_mm)
        pixel_mm = float(max(min(voxel_mm), sides_mm.max() / _MOST_PIXELS))
        rows, columns = (math.ceil(mm / pixel_mm - 1e-6) for mm in (sides_mm[0], max(sides_mm[1:])))
        down = _overlaps(nz, voxel_mm[0], rows, pixel_mm) if nz > 1 else np.ones((1, 1))
        depths = [
            down @ each @ _overlaps(each.shape[1], across_mm, columns, pixel_mm).T * along_mm
            for each, (along_mm, across_mm) in zip(
                sums, (voxel_mm[1:], voxel_mm[:0:-1]), strict=True
            )
        ]
        return cls(np.array(depths, np.float32), pixel_mm, centre_mm)


class Likeness(NamedTuple):
    """`difference` is the relative L2 distance between the two."""

    volume: Array
    model: Array
    difference: float


def likeness(model: ObjectModel, views: VolumeViews, device: str) -> Likeness:
    """The model is projected by the kernels that make tuples, with no deformation or hardening."""
    rows, columns = views.depths.shape[1:]
    far_mm = _FAR * views.pixel_mm * max(rows, columns)
    place_mm = dict(zip("zyx", np.subtract(model.centre_mm, views.centre_mm), strict=True))
    scanner = {"source_object_mm": far_mm, "source_detector_mm": far_mm * (1 + 2 / _FAR)}
    down = _FINER if rows > 1 else 1
    scanner |= {"rows": rows * down, "columns": columns * _FINER, "rays_per_side": 1}
    scanner["pixel_mm"] = views.pixel_mm / _FINER
    recipe = {
        "labels": [],
        "object": {"models": [model], "hardening": False},
        "deformation": {"translation_mm": place_mm},
    }
    sources = (
        TupleSource(recipe | {"scanner": scanner | {"angle_deg": each}}, device) for each in (0, 90)
    )
    made = np.array([source.generate(0, 0, 1)["image"][0, 0] for source in sources])
    made = made.reshape(2, rows, down, columns, _FINER).mean(axis=(2, 4))
    difference = np.linalg.norm(made - views.depths) / np.linalg.norm(views.depths)
    return Likeness(views.depths, made, float(difference))


def _overlaps(voxels: int, voxel_mm: float, pixels: int, pixel_mm: float) -> Array:
    """(pixel, voxel): the share of a pixel that a voxel covers, with both grids centred."""
    edges = (np.arange(voxels + 1) - voxels / 2) * voxel_mm / pixel_mm
    return np.diff((edges - (np.arange(pixels)[:, None] - pixels / 2)).clip(0, 1), axis=1)
