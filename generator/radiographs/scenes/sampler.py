"""Draws the scenes of a range of indices. It runs on the CPU, so every device gets the same."""

from collections.abc import Iterable

import numpy as np

from xrayfeed.generator.compute.jit import u64
from xrayfeed.generator.models.model import ObjectModel
from xrayfeed.generator.physics.beams import SingleEnergy, Spectral
from xrayfeed.generator.physics.blur import blur_weights
from xrayfeed.generator.physics.materials import resolve
from xrayfeed.generator.radiographs.kernels import records
from xrayfeed.generator.radiographs.kernels.arguments import Constants
from xrayfeed.generator.radiographs.kernels.records import MAX_REACH, NOISE_BLUR, Drawn
from xrayfeed.generator.radiographs.scenes.composition import VIEW, Scratch, draw_scenes
from xrayfeed.generator.radiographs.scenes.contamination import Work, contaminate
from xrayfeed.generator.radiographs.scenes.library import build_library
from xrayfeed.generator.radiographs.scenes.plan import blank_scene, make_plans
from xrayfeed.generator.radiographs.scenes.pose import LAYOUT
from xrayfeed.generator.radiographs.scenes.realism import add_flaws
from xrayfeed.generator.radiographs.scenes.trial import TRIAL_SCENES, check_trial
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe

# Cells are counted in 32 bits.
_MAX_CELLS = 2**28
_AS_DRAWN = np.empty(0, VIEW)


class Sampler:
    def __init__(self, recipe: RadiographRecipe, models: Iterable[ObjectModel]) -> None:
        self.library = build_library(recipe, models)
        self._recipe = recipe
        self._plans = make_plans(recipe)
        self._blank = blank_scene(recipe, self._plans[0], self.library)
        weights = blur_weights(recipe.blur_pixels)
        reach = MAX_REACH if recipe.realism else len(weights) // 2
        self._taps = np.zeros((1, records.FILTERS, 2 * reach + 1), np.float32)
        self._taps[0, :NOISE_BLUR, 0], self._taps[0, NOISE_BLUR:, : len(weights)] = 1, weights
        self._blank["reach"][0, NOISE_BLUR:] = len(weights) // 2
        tried, count = self._plans.copy(), len(self.library.bodies)
        tried["model_counts"], tried["models"][..., :count] = count, range(count)
        drawn, layouts = self._draw(tried, 0, 0, TRIAL_SCENES * count)
        check_trial(recipe, self.library.bodies, drawn, layouts)
        self._beams, substances = self._make_beams()
        made, tables = self.library, self._beams.tables(substances)
        self.constants = Constants(made.voxels, tables, made.vertices, made.triangles, made.fields)

    def sample(self, seed: int, start: int, count: int, views: Array = _AS_DRAWN) -> Drawn:
        """`views` has a VIEW for each tuple, if they are not to be drawn."""
        drawn, layouts = self._draw(self._plans, seed, start, count, views)
        if isinstance(self._beams, SingleEnergy):
            drawn = drawn._replace(beams=self._beams.sample(seed, start, drawn.scenes["model"]))
        else:
            drawn = drawn._replace(beams=self._beams.sample(seed, start, count))
        return (
            drawn._replace(pose=self._pose(drawn, layouts))
            if "pose" in self._recipe.labels
            else drawn
        )

    def _pose(self, drawn: Drawn, layouts: Array) -> Array:
        """As the recipe's `pose_names` say, up to the defects."""
        recipe, scenes = self._recipe, drawn.scenes
        poses = layouts["poses"][:, : recipe.most_products]
        products = np.concatenate(
            [poses[key] for key in ("angles_deg", "affine", "translation_mm")], 2
        )
        products[np.arange(recipe.most_products) >= scenes["product_count"][:, None]] = 0
        kvp = drawn.beams["kvp"][:, :: recipe.detector.channels][:, : len(recipe.spectra)]
        columns = scenes["model"], kvp, scenes["product_count"], products.reshape(len(scenes), -1)
        return np.column_stack(columns).astype(np.float32)

    def _make_beams(self) -> tuple[SingleEnergy | Spectral, Array]:
        """And for each model's labels and then the additions, which of the beams' materials."""
        recipe, bodies = self._recipe, self.library.bodies
        labels = np.zeros((len(bodies), bodies["materials"].max() + len(recipe.additions)), int)
        if not recipe.spectra:
            return SingleEnergy(recipe, bodies["hardening"]), labels
        substances = list(recipe.object.materials.values())
        # A void's attenuation is scaled to 0, so any material will do for it.
        added = [each.substance or substances[0] for each in recipe.additions.values()]
        for each in added:
            substances += [each] * (each not in substances)
        for row, body in zip(labels, bodies, strict=True):
            own = [*body["substances"][: body["materials"]], *map(substances.index, added)]
            row[: len(own)] = own
        deformation = recipe.deformation
        diagonal_mm = np.linalg.norm(np.ptp(bodies["box_mm"], axis=1), axis=1).max()
        stretch = np.max(list(deformation.scale.values())) * recipe.object.mu_scale[1]
        stretch *= 1 + np.abs(list(deformation.shear.values())).max()
        longest_mm = stretch * (diagonal_mm + 2 * deformation.elastic_mm[1])
        drift = recipe.realism.voltage_drift if recipe.realism else (0, 0)
        return Spectral(recipe, [resolve(each) for each in substances], longest_mm, drift), labels

    def _draw(
        self, plans: Array, seed: int, start: int, count: int, views: Array = _AS_DRAWN
    ) -> tuple[Drawn, Array]:
        recipe, products = self._recipe, self._recipe.most_products
        packages = products * bool(recipe.belt and recipe.belt.packaging)
        drawn = Drawn(
            np.repeat(self._blank, count),
            np.zeros((count, products), records.PRODUCT),
            np.zeros((count, products + self._plans["counts"].max()), records.PART),
            np.zeros((count, max(recipe.most_defects + packages, 1)), records.INSERT),
            np.empty(0),
            np.repeat(self._taps, count, axis=0),
            np.empty((count, 0), np.float32),
        )
        layouts, scratch, plan = np.zeros(count, LAYOUT), Scratch.new(), self._plans[0]
        which = u64(seed), start, drawn, layouts
        draw_scenes(plans, self.library, *which, scratch, views, True if recipe.belt else None)
        if recipe.contaminants:
            contaminate(plan, self.library, *which, Work.new())
        if recipe.realism:
            add_flaws(plan, *which, scratch.stream)
        if drawn.scenes["cells"].max() >= _MAX_CELLS:
            raise InputError(
                f"the defects and packages of one tuple cover over {_MAX_CELLS:,} pixels in all; "
                "use fewer or smaller ones, or a smaller image"
            )
        return drawn, layouts
