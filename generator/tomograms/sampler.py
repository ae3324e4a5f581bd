"""Draws the phantom, the geometry and the beams of a range of indices."""

import math

import numpy as np

from xrayfeed.generator.compute.random_numbers import GEOMETRY_KEY, random_table, spread
from xrayfeed.generator.physics.beams import Spectral
from xrayfeed.generator.physics.materials import resolve
from xrayfeed.generator.tomograms.phantoms import PhantomSampler
from xrayfeed.generator.tomograms.polygons import EDGES, VERTICES
from xrayfeed.generator.tomograms.records import SLICE, Drawn
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.tomograms import SPARE_COLUMNS, TomogramRecipe

_DRAWS = 16


class SliceSampler:
    def __init__(self, recipe: TomogramRecipe) -> None:
        self._recipe = recipe
        self._phantoms = PhantomSampler(recipe.phantom)
        materials = [resolve(substance) for substance in recipe.phantom.materials]
        self._beams = Spectral(recipe, materials, math.sqrt(2) * recipe.phantom.size_mm[1])
        self.mu_per_mm = self._beams.mu_per_mm

    def sample(self, seed: int, start: int, count: int) -> Drawn:
        recipe, scanner, grid = self._recipe, self._recipe.scanner, self._recipe.reconstruction
        bits = iter(random_table(seed, GEOMETRY_KEY, start, count, _DRAWS).T)

        def draw(span: tuple[float, float]) -> Array:
            return spread(next(bits), span)

        size_mm = draw(recipe.phantom.size_mm)
        phantoms = self._phantoms.sample(next(bits), size_mm)
        field_mm = draw(grid.field_mm) if grid.field_mm else size_mm * draw(grid.field_scale)
        pixel_mm, detector_mm = field_mm / grid.pixels, draw(scanner.source_detector_mm)

        # The highest magnification keeps the phantom, wherever it is shifted, within the fan.
        radius_mm = phantoms.radii * size_mm + scanner.shift_pixels[1] * pixel_mm
        fitting = detector_mm * scanner.fan_sine(scanner.columns, detector_mm) / radius_mm
        least, most = scanner.magnification
        magnification = least + (fitting.clip(least, most) - least) * draw((0, 1))
        source_mm = detector_mm / magnification

        corner_sine = np.minimum(field_mm / math.sqrt(2) / source_mm, 0.999)
        shadow_columns = detector_mm * np.tan(np.arcsin(corner_sine)) / scanner.pixel_mm
        reach_columns = shadow_columns + scanner.shift_pixels[1] * shadow_columns * 2 / grid.pixels
        first = np.maximum(scanner.columns / 2 - reach_columns - SPARE_COLUMNS, 0).astype(int)

        slices = np.zeros(count, SLICE)
        slices["vertices"], slices["edges"] = phantoms.counts.T[[VERTICES, EDGES]]
        slices["source_object_mm"], slices["source_detector_mm"] = source_mm, detector_mm
        slices["first_column"], slices["width"] = first, scanner.columns - 2 * first
        slices["pixel_mm"], slices["column_mm"] = pixel_mm, scanner.pixel_mm / magnification
        # A column more on each side than the phantom needs, for the pixels at its rim.
        slices["seen_mm"] = source_mm * scanner.fan_sine(slices["width"] + 2, detector_mm)
        slices["smoothing_columns"] = draw(grid.smoothing_pixels) * pixel_mm / slices["column_mm"]
        slices["scatter_fraction"] = draw(scanner.scatter_fraction)
        slices["scatter_columns"] = draw(scanner.scatter_width_mm) / scanner.pixel_mm

        placed_mm = [phantoms.vertices * size_mm[:, None, None]]
        for _ in recipe.spectra[1:] if scanner.shift_pixels[1] else ():
            shift_mm = draw(scanner.shift_pixels) * pixel_mm * np.exp(1j * draw((0, math.tau)))
            placed_mm.append(placed_mm[0] + shift_mm.view(float).reshape(count, 1, 2))
        vertices_mm = np.stack(placed_mm, axis=1, dtype=np.float32)
        beams = self._beams.sample(seed, start, count)
        pose = size_mm, magnification, beams["kvp"][:, :: recipe.detector.channels]
        slices["pose"][:, : 2 + len(recipe.spectra)] = np.column_stack(pose)
        return Drawn(slices, beams, vertices_mm, phantoms.ends, phantoms.jumps)
