"""The steps from drawn scenes to radiographs, in order. A device supplies only the loops."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xrayfeed.generator.compute.rendering import Renderer
from xrayfeed.generator.physics.photons import noiseless
from xrayfeed.generator.radiographs.kernels import (
    cells,
    exposure,
    fields,
    labels,
    optics,
    vertices,
)
from xrayfeed.generator.radiographs.kernels.arguments import (
    Arriving,
    Binning,
    Constants,
    Cutting,
    Drawing,
    Exposing,
    Finishing,
    Lists,
    Painting,
    Planes,
    Projecting,
    Sampling,
    Scalars,
    Scenes,
    Shading,
    Shadowing,
    Spreading,
    Surveying,
)
from xrayfeed.generator.radiographs.kernels.raster import draw_triangles
from xrayfeed.generator.radiographs.kernels.records import BLUR, NOISE_BLUR, PACKAGE, SCATTER, Drawn
from xrayfeed.generator.radiographs.kernels.shading import shade_pixels, work_lines
from xrayfeed.generator.radiographs.kernels.shadows import cast_shadow
from xrayfeed.generator.radiographs.kernels.tiles import LANES, Tile
from xrayfeed.generator.radiographs.kernels.windows import POINTS
from xrayfeed.protocol.layout import Array, Batch
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe

Step = Callable[[Any, Tile], None]
"""Takes its own arguments, and one tile of a grid of (item, row, column)."""

# The tiles of these are single columns on every device.
SINGLE_STEPS: tuple[Step, ...] = (
    cast_shadow,
    optics.gather_bin,
    labels.survey_row,
    labels.finish_tuple,
)
STEPS: tuple[Step, ...] = (
    *SINGLE_STEPS,
    vertices.project_vertices,
    cells.cut_cells,
    draw_triangles,
    fields.sample_fields,
    shade_pixels,
    optics.spread,
    optics.arrive,
    exposure.expose,
    labels.paint_pixels,
)
# All steps but shading need no more lines of `work`.
FEW_LINES = max(each.WORK_LINES for each in (vertices, cells, fields, optics, exposure))


def _rounded_up(values: Array) -> int:
    """So that a GPU's launches seldom have new arguments."""
    most = int(values.max())
    step = max(1 << most.bit_length() >> 3, 8)
    return most // step * step + step


def without_defects(drawn: Drawn) -> Drawn:
    """And without noise. What has an empty window is not drawn."""
    scenes, products, parts, inserts = (
        each.copy() for each in (drawn.scenes, drawn.products, drawn.parts, drawn.inserts)
    )
    scenes["measures_visibility"] = products["kept_cells"] = 0
    parts["rows"][parts["is_whole"] != 0] = inserts["rows"][inserts["role"] != PACKAGE] = 0
    return Drawn(scenes, products, parts, inserts, noiseless(drawn.beams), drawn.taps, drawn.pose)


class Pipeline(Renderer):
    _recipe: RadiographRecipe
    # How many threads share one shadow.
    lanes: int
    # Tuples are rendered a few at a time, with about this many values in each kind of scratch.
    most_values: int

    # On the device.
    _constants: Any

    def __init__(self, recipe: RadiographRecipe, constants: Constants) -> None:
        self._lines = max(work_lines(recipe.channels, constants.mu_per_mm.shape[2]), FEW_LINES)
        self._recipe, self._measures = recipe, recipe.measures_visibility
        self._patch_planes = 1 + 2 * POINTS * bool(recipe.additions)
        self._patch_planes += recipe.channels * self._measures

    def passes(self, drawn: Drawn) -> list[Drawn]:
        """The scenes of `image`, and of `clean` if that is wanted."""
        return [drawn, without_defects(drawn)] if "clean" in self._recipe.labels else [drawn]

    def chunks(self, drawn: Drawn) -> list[slice]:
        scenes, pixels = drawn.scenes, self._recipe.channels * math.prod(self._recipe.image_size)
        patches = int(scenes["cells"].max()) * self._patch_planes
        drawing = max(int(scenes["samples"].max()), 3 * int(scenes["vertices"].max()))
        values = max(pixels, max(patches, drawing) // 4)
        size = max(self.most_values // values, 1)
        return [slice(first, first + size) for first in range(0, len(scenes), size)]

    def render_some(self, passes: Sequence[Scenes], outputs: Batch) -> None:
        """`outputs` holds every field, with a length of 0 for those that are not wanted."""
        labelled, *others = passes
        for clean in others:
            self._read(clean, self._shade(clean, outputs["clean"])[0], False)
        (scenes, _, _, inserts, *_, pose), image = labelled.there, outputs["image"]
        (count, _, rows, columns), slots = image.shape, inserts.shape[1]
        planes, patches = self._shade(labelled, image)
        surveys = self._nothing(4)
        if self._measures or len(outputs["boxes"]):
            surveys = self._scratch("surveys", (count, slots, rows, labels.SURVEYED))
            surveying = Surveying(planes, inserts, patches, surveys)
            self._each(labels.survey_row, surveys.shape[:3], surveying)
        self._read(labelled, planes, self._recipe.has_noise)

        lists = Lists(*(outputs[name] for name in Lists._fields))
        scalars = Scalars(*(outputs[name] for name in Scalars._fields))
        totals, readings = labelled.tallies, math.prod(image.shape[1:])
        finishing = Finishing(scenes, inserts, pose, totals, surveys, lists, scalars, readings)
        self._each(labels.finish_tuple, (1, 1, count), finishing)
        maps = [outputs[name] for name in ("mask", "thickness_mm", "instances")]
        if any(map(len, maps)):
            painting = Painting(scenes, inserts, patches, *maps)
            self._each(labels.paint_pixels, (count, rows, columns), painting)

    def _shade(self, scenes: Scenes, image: Array) -> tuple[Planes, Array]:
        """Put the depths into `image`. Return what reaches the detector, and the patches."""
        recipe, constants, (host, drawn, tallies) = self._recipe, self._constants, scenes
        count, (rows, columns) = len(image), recipe.image_size
        shape = count, self._patch_planes, _rounded_up(host.scenes["cells"])
        patches = self._scratch("patches", shape)
        if recipe.additions:
            given = Shadowing(
                constants.voxels, drawn.scenes, drawn.inserts, patches, tallies, self.lanes
            )
            self._each(cast_shadow, (*drawn.inserts.shape, self.lanes), given)
        sums = self._scratch("fields", (count, constants.fields.shape[1], rows, columns))
        if sums.shape[1]:
            sampling = Sampling(constants.voxels, constants.fields, *drawn[:3], sums, tallies)
            self._each(fields.sample_fields, (count, rows, columns), sampling)
        per_counts = self._plane("per_counts", image, True)
        ratios = self._plane("ratios", image, recipe.realism)
        band_rows = int(host.scenes["band_rows"][0])
        for top in range(0, rows, band_rows):
            height = min(band_rows, rows - top)
            samples = self._draw(scenes, top, height)
            tables = constants.mu_per_mm, constants.fields, drawn.scenes, drawn.inserts, drawn.beams
            shading = Shading(*tables, samples, sums, patches, image, per_counts, ratios, top)
            self._each(shade_pixels, (count, height, columns), shading)
        if recipe.realism:
            haze, across = self._scatter(host, drawn, ratios), self._plane("across", image, True)
            self._spread(drawn, BLUR, ratios, across)
            arriving = Arriving(drawn.scenes, drawn.beams, drawn.taps, across, haze, ratios)
            self._each(optics.arrive, (count, rows, columns), arriving)
        return Planes(drawn.scenes, drawn.beams, drawn.taps, image, per_counts, ratios), patches

    def _draw(self, scenes: Scenes, top: int, height: int) -> Array:
        """Return the sheets of one band of rows."""
        constants, (_, drawn, tallies), sizes = self._constants, scenes, scenes.host.scenes
        count, side = len(sizes), int(sizes["rays_per_side"][0])
        if top:
            self._pause()
        samples = self._scratch("samples", (count, _rounded_up(sizes["samples"]) + LANES), np.int32)
        placed = self._scratch("placed", (count, 3, _rounded_up(sizes["vertices"])))
        cleared = -(-_rounded_up(sizes["summed_samples"]) // vertices.CLEARED)
        projecting = Projecting(constants.vertices, *drawn[:3], placed, samples)
        self._each(vertices.project_vertices, (count, 1, max(cleared, placed.shape[2])), projecting)
        if self._recipe.region_removal:
            grid = count, height * side, self._recipe.scanner.columns * side
            self._each(cells.cut_cells, grid, Cutting(*drawn[:4], samples, top))
        drawing = Drawing(constants.triangles, *drawn[:4], placed, samples, tallies, top)
        self._each(draw_triangles, (count, 1, _rounded_up(sizes["triangles"])), drawing)
        return samples

    def _read(self, scenes: Scenes, planes: Planes, has_noise: bool) -> None:
        """Turn the depths into the detector's readings."""
        recipe, image = self._recipe, planes.depths
        ratios = self._plane("read", image, recipe.blur_pixels)
        if has_noise or recipe.realism or recipe.blur_pixels:
            self._each(
                exposure.expose,
                (len(image), *recipe.image_size),
                Exposing(planes, ratios, scenes.tallies),
            )
        if recipe.blur_pixels:
            across = self._plane("across", image, True)
            self._spread(scenes.there, NOISE_BLUR, ratios, across)
            self._spread(scenes.there, NOISE_BLUR + 1, across, image)

    def _plane(self, name: str, like: Array, is_used: object) -> Array:
        return self._scratch(name, like.shape) if is_used else self._nothing(4)

    def _scatter(self, host: Drawn, drawn: Drawn, transmissions: Array) -> Array:
        """The transmission under scatter's Gaussian, on its bins."""
        realism = self._recipe.realism
        if not (realism and realism.scatter_fraction[1]):
            return transmissions
        across, down = host.scenes["scatter_bin"].min(axis=0).tolist()
        count, channels, rows, columns = transmissions.shape
        shape = count, channels, -(-rows // down), -(-columns // across)
        haze, between = self._scratch("haze", shape), self._scratch("half_haze", shape)
        self._each(
            optics.gather_bin, (count, *shape[2:]), Binning(drawn.scenes, transmissions, haze)
        )
        self._spread(drawn, SCATTER, haze, between)
        self._spread(drawn, SCATTER + 1, between, haze)
        return haze

    def _spread(self, drawn: Drawn, which: int, source: Array, target: Array) -> None:
        given = Spreading(drawn.scenes, drawn.taps, source, target, which)
        self._each(optics.spread, (len(source), *source.shape[2:]), given)

    def _nothing(self, axes: int) -> Array:
        return self._scratch("nothing", (0,) * axes)

    @abstractmethod
    def _scratch(self, name: str, shape: tuple[int, ...], dtype: type = np.float32) -> Array:
        """With any content. An earlier one of that name is no longer needed."""

    @abstractmethod
    def _each(self, step: Step, grid: tuple[int, ...], given: tuple[Any, ...]) -> None: ...

    @abstractmethod
    def _pause(self) -> None:
        """Between bands, a long tuple can be interrupted."""
