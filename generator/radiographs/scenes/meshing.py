"""The triangles of a recipe's bodies and foreign objects, as fine as its images need them."""

import math
from typing import NamedTuple, Self

import numpy as np

from xrayfeed.generator.radiographs.kernels.records import MESH, NO_LABEL
from xrayfeed.generator.surfaces.of_labels import surface_of
from xrayfeed.generator.surfaces.surface import Surface, subdivided
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe

# How far a straight edge may stray from its warped course, in voxels or half pixels, at the worst.
_BEND_TOLERANCE = 0.25
# One thread of a GPU draws a whole triangle.
_LONGEST_PIXELS = 24
# Cutting edges for the warp, and for a GPU, makes at most about this many triangles.
_MOST_BENT, _MOST_SHARED = 2**19, 2**15
_PIXELS_PER_TRIANGLE, _FEWEST_TRIANGLES, _OBJECT_TRIANGLES = 8, 33_000, 1_500


class Detail(NamedTuple):
    """What a recipe's images can show of a model."""

    pixel_mm: float
    # Of the lines that an edge should follow, at the most.
    curvature_per_mm: float
    triangles: int
    # Details are smoothed to the distance between this many rays along a pixel's side.
    rays: int

    @classmethod
    def of(cls, recipe: RadiographRecipe) -> Self:
        scanner, deformation = recipe.scanner, recipe.deformation
        scale = max(high for _, high in deformation.scale.values())
        pixel_mm = scanner.pixel_mm * scanner.source_object_mm[0] / scanner.source_detector_mm[1]
        pixel_mm = min(pixel_mm, recipe.belt.line_mm[0]) if recipe.belt else pixel_mm
        curvature = (
            deformation.elastic_mm[1] * (math.tau / deformation.elastic_wavelength_mm[0]) ** 2
        )
        # A fan over a belt does not keep edges straight.
        curvature += 8 / scanner.source_object_mm[0] if recipe.belt else 0
        triangles = max(math.prod(recipe.image_size) // _PIXELS_PER_TRIANGLE, _FEWEST_TRIANGLES)
        return cls(pixel_mm / scale, curvature, triangles, max(scanner.rays_per_side or 0, 2))

    def of_objects(self, scale: float) -> Self:
        return self._replace(
            pixel_mm=self.pixel_mm / scale,
            curvature_per_mm=self.curvature_per_mm * scale,
            triangles=_OBJECT_TRIANGLES,
        )

    def longest_mm(self, voxel_mm: Array, area_mm2: float) -> float:
        stray_mm = _BEND_TOLERANCE * max(voxel_mm.min(), self.pixel_mm / self.rays)
        bent_mm = math.sqrt(8 * stray_mm / (self.curvature_per_mm or 1e-30))
        bent_mm = max(bent_mm, 2 * math.sqrt(area_mm2 / _MOST_BENT))
        shared_mm = max(_LONGEST_PIXELS * self.pixel_mm, 2 * math.sqrt(area_mm2 / _MOST_SHARED))
        return _in_steps(min(bent_mm, shared_mm))

    def surface(self, labels: Array, faces: int, voxel_mm: Array, is_slice: bool) -> Surface:
        longest = self.longest_mm(voxel_mm, faces * voxel_mm.min() ** 2) / voxel_mm.max()
        coarseness = _in_steps(max(self.pixel_mm / self.rays / voxel_mm.max(), 1))
        enough = max(int(self.triangles / coarseness**2), _OBJECT_TRIANGLES)
        return surface_of(labels, faces, is_slice, enough, float(longest), coarseness)


def _in_steps(value: float) -> float:
    """So that recipes that differ a little share their cached surfaces."""
    mantissa, exponent = math.frexp(value)
    return math.ldexp(math.floor(mantissa * 4) / 4, exponent)


class Meshes:
    def __init__(self) -> None:
        self._vertices, self._triangles = [np.empty((0, 3))], [np.empty((0, 4), np.int32)]

    def add(
        self,
        surface: Surface,
        detail: Detail,
        voxel_mm: Array,
        defect_label: int = NO_LABEL,
        shown: Array | None = None,
    ) -> Array:
        """Return the MESH. `shown` has the label that each is drawn as, beside the defect."""
        longest_mm = detail.longest_mm(voxel_mm, surface.area_mm2(voxel_mm))
        vertices, triangles = subdivided(surface, voxel_mm, longest_mm)
        corners, sides = triangles[:, :3], triangles[:, 3:]
        drawn_as = 0 * sides if shown is None else shown[sides]
        both = [_oriented(corners, each) for each in (drawn_as, sides == defect_label)]
        first = sum(map(len, self._triangles))
        mesh = np.zeros((), MESH)
        mesh["first_vertex"], mesh["vertices"] = sum(map(len, self._vertices)), len(vertices)
        mesh["first_triangles"], mesh["triangles"] = (
            (first, first + len(both[0])),
            [*map(len, both)],
        )
        # A volume of the atlas has a layer of empty voxels around it.
        self._vertices.append(vertices + 1)
        self._triangles += both
        return mesh

    def arrays(self) -> tuple[Array, Array]:
        """(axis, vertex); and a row for each triangle: its vertices, and inside * 256 + outside."""
        vertices = np.ascontiguousarray(np.concatenate(self._vertices).T, np.float32)
        return vertices, np.concatenate(self._triangles)


def _oriented(corners: Array, sides: Array) -> Array:
    """Those between two labels, with the higher one inside."""
    inside, outside = sides.T.astype(np.int32)
    corners = np.where((inside < outside)[:, None], corners[:, ::-1], corners)
    both = 256 * np.maximum(inside, outside) + np.minimum(inside, outside)
    return np.asarray(np.column_stack([corners, both])[inside != outside])
