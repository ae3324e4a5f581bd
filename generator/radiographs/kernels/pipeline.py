"""The steps from drawn scenes to radiographs, in order. A device supplies only the loops."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from xrayfeed.generator.compute.rendering import Renderer
from xrayfeed.generator.physics.photons import noiseless
from xrayfeed.generator.radiographs.kernels import labels, optics
from xrayfeed.generator.radiographs.kernels.arguments import (
    Arguments,
    Binning,
    Constants,
    Exposing,
    Finishing,
    Lists,
    Painting,
    Planes,
    Scalars,
    Scenes,
    Shadowing,
    Spreading,
    Surveying,
    Tracing,
)
from xrayfeed.generator.radiographs.kernels.records import BLUR, NOISE_BLUR, PACKAGE, SCATTER, Drawn
from xrayfeed.generator.radiographs.kernels.shadows import cast_shadow
from xrayfeed.generator.radiographs.kernels.windows import POINTS
from xrayfeed.protocol.layout import Array, Batch, rows_of
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe

Step = Callable[[Any, int, int, int], None]
"""Takes what it is given, and one place of a grid with three axes."""

STEPS: tuple[Step, ...] = (
    cast_shadow,
    optics.gather_bin,
    optics.spread,
    labels.survey_row,
    labels.finish_tuple,
    labels.paint_pixel,
)


def without_defects(drawn: Drawn) -> Drawn:
    """And without noise. What has an empty window is not traced."""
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

    def __init__(self, recipe: RadiographRecipe) -> None:
        self._recipe, self._measures = recipe, recipe.measures_visibility
        self._patch_planes = 1 + 2 * POINTS * bool(recipe.additions)
        self._patch_planes += recipe.channels * self._measures

    def passes(self, drawn: Drawn) -> list[Drawn]:
        """The scenes of `image`, and of `clean` if that is wanted."""
        return [drawn, without_defects(drawn)] if "clean" in self._recipe.labels else [drawn]

    def render_all(self, passes: Sequence[Scenes], constants: Constants, outputs: Any) -> None:
        """`outputs` holds every field, with a length of 0 for those that are not wanted."""
        scenes = passes[0].host.scenes
        count, cells = len(scenes), int(scenes["cells"].max())
        values = max(math.prod(outputs["image"].shape[1:]), cells * self._patch_planes // 4)
        size = max(self.most_values // values, 1)
        if size >= count:
            return self._render_some(passes, constants, outputs)
        for first in range(0, count, size):
            rows = slice(first, first + size)
            some = [each.some(rows) for each in passes]
            self._render_some(some, constants, rows_of(outputs, rows))

    def _render_some(self, passes: Sequence[Scenes], constants: Constants, outputs: Batch) -> None:
        labelled, *others = passes
        for clean in others:
            self._read(clean, self._shade(clean, constants, outputs["clean"])[0], False)
        (scenes, _, _, inserts, *_, pose), image = labelled.there, outputs["image"]
        (count, _, rows, columns), slots = image.shape, inserts.shape[1]
        planes, patches = self._shade(labelled, constants, image)
        surveys = self._nothing(4)
        if self._measures or len(outputs["boxes"]):
            surveys = self._scratch("surveys", (count, slots, rows, labels.SURVEYED))
            surveying = Surveying(planes, inserts, patches, surveys)
            self._each(labels.survey_row, surveys.shape[:3], surveying)
        self._read(labelled, planes, self._recipe.has_noise)

        lists = Lists(*(outputs[name] for name in Lists._fields))
        scalars = Scalars(*(outputs[name] for name in Scalars._fields))
        totals, readings = self._totals(labelled.tallies), math.prod(image.shape[1:])
        finishing = Finishing(scenes, inserts, pose, totals, surveys, lists, scalars, readings)
        self._each(labels.finish_tuple, (1, 1, count), finishing)
        maps = [outputs[name] for name in ("mask", "thickness_mm", "instances")]
        if any(map(len, maps)):
            painting = Painting(scenes, inserts, patches, *maps)
            self._each(labels.paint_pixel, (count, rows, columns), painting)

    def _shade(self, scenes: Scenes, constants: Constants, image: Array) -> tuple[Planes, Array]:
        """Trace the rays into `image`. Return what reaches the detector, and the patches."""
        recipe, (host, drawn, tallies) = self._recipe, scenes
        # Rounded up, so that a GPU's launches seldom have new arguments.
        cells = 1 << int(host.scenes["cells"].max()).bit_length()
        patches = self._scratch("patches", (len(image), self._patch_planes, cells))
        if recipe.additions:
            shadowing = Shadowing(
                constants.voxels, drawn.scenes, drawn.inserts, patches, self.lanes
            )
            self._each(cast_shadow, (*drawn.inserts.shape, self.lanes), shadowing)
        per_counts = self._plane("per_counts", image, True)
        ratios, across = (self._plane(name, image, recipe.realism) for name in ("ratios", "across"))
        records = drawn.scenes, drawn.products, drawn.parts, drawn.inserts, drawn.beams
        tracing = Tracing(*constants, *records, patches, image, per_counts, ratios)
        self._trace(tracing, tallies, int(host.scenes["rays_per_side"][0]) ** 2)
        haze = self._scatter(host, drawn, ratios)
        if recipe.realism:
            self._spread(drawn, BLUR, ratios, across)
        return Planes(
            drawn.scenes, drawn.beams, drawn.taps, image, per_counts, across, haze
        ), patches

    def _read(self, scenes: Scenes, planes: Planes, has_noise: bool) -> None:
        """Turn the depths into the detector's readings."""
        recipe, image = self._recipe, planes.depths
        ratios = self._plane("ratios", image, recipe.blur_pixels)
        if has_noise or recipe.realism or recipe.blur_pixels:
            self._expose(Exposing(planes, ratios), scenes.tallies)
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
        given = Spreading(drawn.scenes, drawn.taps, source, target, which, *self._recipe.image_size)
        self._each(optics.spread, (len(source), *source.shape[2:]), given)

    def _nothing(self, axes: int) -> Array:
        return self._scratch("nothing", (0,) * axes)

    @abstractmethod
    def _scratch(self, name: str, shape: tuple[int, ...]) -> Array:
        """Float32, with any content. An earlier one of that name is no longer needed."""

    @abstractmethod
    def _each(self, step: Step, grid: tuple[int, ...], given: Arguments) -> None: ...

    @abstractmethod
    def _trace(self, given: Tracing, tallies: Array, rays_per_pixel: int) -> None:
        """Run `trace_pixel` everywhere, in steps between which the work can be interrupted."""

    @abstractmethod
    def _expose(self, given: Exposing, tallies: Array) -> None: ...

    def _totals(self, tallies: Array) -> Array:
        """Int64 (tuple, TALLIES)."""
        return tallies
