"""The steps from drawn scenes to radiographs, in order. A device supplies only the loops."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from xrayfeed.generator.compute.rendering import Renderer
from xrayfeed.generator.radiographs.kernels import labels, optics
from xrayfeed.generator.radiographs.kernels.records import BLUR, NOISE_BLUR, SCATTER, Drawn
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
        self._is_noisy = recipe.detector.noise if recipe.spectra else bool(recipe.noise)

    def render_all(
        self, host: Drawn, there: Drawn, tallies: Any, constants: Sequence[Any], outputs: Any
    ) -> None:
        """`there` is the device's copy of `host`, to whose inserts the kernels write.

        `tallies` has zeros for each tuple, in the device's own form. `outputs` holds every field,
        with a length of 0 for those that are not wanted.
        """
        count, cells = len(host.scenes), int(host.scenes["cells"].max())
        values = max(math.prod(outputs["image"].shape[1:]), cells * self._patch_planes // 4)
        size = max(self.most_values // values, 1)
        if size >= count:
            return self._render_some(host, there, tallies, constants, outputs)
        for first in range(0, count, size):
            some = slice(first, first + size)
            here, drawn = (Drawn(*(array[some] for array in each)) for each in (host, there))
            self._render_some(here, drawn, tallies[some], constants, rows_of(outputs, some))

    def _render_some(
        self, host: Drawn, drawn: Drawn, tallies: Array, constants: Sequence[Any], outputs: Batch
    ) -> None:
        recipe, image = self._recipe, outputs["image"]
        scenes, inserts = drawn.scenes, drawn.inserts
        (count, _, rows, columns), slots = image.shape, inserts.shape[1]
        # Rounded up, so that a GPU's launches seldom have new arguments.
        cells = 1 << int(host.scenes["cells"].max()).bit_length()
        patches = self._scratch("patches", (count, self._patch_planes, cells))
        if recipe.additions:
            given = constants[0], scenes, inserts, patches, self.lanes
            self._each(cast_shadow, (count, slots, self.lanes), given)

        def plane(name: str, is_used: object) -> Array:
            return self._scratch(name, image.shape) if is_used else self._nothing(4)

        per_counts, ratios = plane("per_counts", True), plane("ratios", recipe.realism)
        traced = *constants, *drawn[:5], patches, image, per_counts, ratios
        self._trace(traced, tallies, int(host.scenes["rays_per_side"][0]) ** 2)
        across, haze = plane("across", recipe.realism), self._scatter(host, drawn, ratios)
        if recipe.realism:
            self._spread(drawn, BLUR, ratios, across)
        planes = scenes, drawn.beams, drawn.taps, image, per_counts, across, haze
        surveys = self._nothing(4)
        if self._measures or len(outputs["boxes"]):
            surveys = self._scratch("surveys", (count, slots, rows, labels.SURVEYED))
            self._each(labels.survey_row, surveys.shape[:3], (planes, inserts, patches, surveys))
        if self._is_noisy or recipe.realism:
            ratios = plane("ratios", recipe.blur_pixels)
            self._expose((planes, ratios), tallies)
        if recipe.blur_pixels:
            across = plane("across", True)
            self._spread(drawn, NOISE_BLUR, ratios, across)
            self._spread(drawn, NOISE_BLUR + 1, across, image)

        maps, lists, scalars = (
            tuple(outputs[name] for name in names)
            for names in (labels.MAPS, labels.LISTS, labels.SCALARS)
        )
        totals, readings = self._totals(tallies), math.prod(image.shape[1:])
        finished = scenes, inserts, totals, surveys, lists, scalars, readings
        self._each(labels.finish_tuple, (1, 1, count), finished)
        if any(map(len, maps)):
            self._each(
                labels.paint_pixel, (count, rows, columns), (scenes, inserts, patches, *maps)
            )

    def _scatter(self, host: Drawn, drawn: Drawn, transmissions: Array) -> Array:
        """The transmission under scatter's Gaussian, on its bins."""
        realism = self._recipe.realism
        if not (realism and realism.scatter_fraction[1]):
            return transmissions
        across, down = host.scenes["scatter_bin"].min(axis=0).tolist()
        count, channels, rows, columns = transmissions.shape
        shape = count, channels, -(-rows // down), -(-columns // across)
        haze, between = self._scratch("haze", shape), self._scratch("half_haze", shape)
        self._each(optics.gather_bin, (count, *shape[2:]), (drawn.scenes, transmissions, haze))
        self._spread(drawn, SCATTER, haze, between)
        self._spread(drawn, SCATTER + 1, between, haze)
        return haze

    def _spread(self, drawn: Drawn, which: int, source: Array, target: Array) -> None:
        given = drawn.scenes, drawn.taps, source, target, which, *self._recipe.image_size
        self._each(optics.spread, (len(source), *source.shape[2:]), given)

    def _nothing(self, axes: int) -> Array:
        return self._scratch("nothing", (0,) * axes)

    @abstractmethod
    def _scratch(self, name: str, shape: tuple[int, ...]) -> Array:
        """Float32, with any content. An earlier one of that name is no longer needed."""

    @abstractmethod
    def _each(self, step: Step, grid: tuple[int, ...], given: Any) -> None: ...

    @abstractmethod
    def _trace(self, given: Any, tallies: Array, rays_per_pixel: int) -> None:
        """Run `trace_pixel` everywhere, in steps between which the work can be interrupted."""

    @abstractmethod
    def _expose(self, given: Any, tallies: Array) -> None: ...

    def _totals(self, tallies: Array) -> Array:
        """Int64 (tuple, TALLIES)."""
        return tallies
