"""The steps from drawn phantoms to tomograms, in order. A device supplies only the loops."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from xrayfeed.generator.compute import interruption
from xrayfeed.generator.compute.rendering import Renderer
from xrayfeed.generator.physics.photons import noiseless
from xrayfeed.generator.tomograms import filters, steps
from xrayfeed.generator.tomograms.backprojection import LANES, PAIR, TURNS, group_count
from xrayfeed.generator.tomograms.records import Crossed, Drawn, Outlines, Outputs, Seen
from xrayfeed.protocol.layout import Array, Batch
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe

# The ramp filter's box reaches this far.
_BOX_COLUMNS = 15


class Inputs(NamedTuple):
    """All that the steps need from the host, with a row for each tuple."""

    tallies: Array
    ramps: Array
    gaussians: Array
    slices: Array
    beams: Array
    # With no columns, unless `clean` is wanted.
    noiseless_beams: Array
    ends: Array
    jumps: Array
    # Last, since its size varies the most, and would move all arrays behind it on a GPU.
    vertices_mm: Array


def view_directions(views: int) -> tuple[Array, Array]:
    """Of each view, and of each group of views."""
    groups = group_count(views)
    return (
        filters.directions(np.arange(views) * math.tau / views),
        filters.directions(np.arange(groups) * math.tau / TURNS / groups),
    )


class Pipeline(Renderer):
    """Each step takes a few tuples, none of which is wider than `columns`."""

    _recipe: TomogramRecipe
    # On the device: the attenuation by node and material, and then `view_directions`.
    _constants: tuple[Any, ...]
    fft: Any
    lanes_last: bool

    def inputs(self, drawn: Drawn, columns: int) -> Inputs:
        """On the host."""
        slices, scanner = drawn.slices, self._recipe.scanner
        ramp_length, blur_length = self._lengths(columns)
        # Half of the angle between views, since a full turn sees every line twice.
        gain = math.pi / scanner.views / slices["column_mm"]
        ramps = filters.ramp_responses(ramp_length, gain, slices["smoothing_columns"])
        gaussians = ramps[:, :0]
        if scanner.scatter_fraction[1]:
            gaussians = filters.gaussian_responses(blur_length, slices["scatter_columns"])
        tallies = np.zeros((len(slices), 2), np.int64)
        edges = drawn.ends, drawn.jumps, drawn.vertices_mm
        quiet = noiseless(drawn.beams) if "clean" in self._recipe.labels else drawn.beams[:, :0]
        return Inputs(tallies, ramps, gaussians, slices, drawn.beams, quiet, *edges)

    def render_some(self, given: Inputs, outputs: Batch, columns: int) -> None:
        wanted = Outputs(*(outputs[name] for name in Outputs._fields))
        # First, since it leaves the tallies at 0 and its labels are written over.
        if len(outputs["clean"]):
            clean = wanted._replace(image=outputs["clean"], fractions=wanted.fractions[:0])
            self._reconstruct(given._replace(beams=given.noiseless_beams), clean, columns)
        self._reconstruct(given, wanted, columns)

    def _reconstruct(self, given: Inputs, outputs: Outputs, columns: int) -> None:
        recipe, views = self._recipe, self._recipe.scanner.views
        filtered = self._filtered(self.sinograms(given, columns), given.ramps)
        pairs = len(given.slices), -(-recipe.channels // PAIR)
        group = (columns, LANES) if self.lanes_last else (LANES, columns)
        # The signals have been read, so their memory is free.
        packed = self._scratch("signals", (*pairs, group_count(views), *group))
        self._pack(filtered, packed)
        sums = self._scratch("sums", (*pairs, *recipe.image_size, LANES))
        self._gather(given.slices, packed, self._constants[2], sums)
        drawn = Outlines(given.slices, given.vertices_mm, given.ends, given.jumps)
        self._finish(drawn, sums, given.tallies, outputs, views)

    def sinograms(self, given: Inputs, columns: int) -> Array:
        """Cosine-weighted and padded (item, channel, view, column)."""
        slices, views = given.slices, self._recipe.scanner.views
        shape = len(slices), self._recipe.channels, views
        items, scans, vertices, _ = given.vertices_mm.shape
        seen = Seen(
            *(self._scratch(name, (items, scans, views, vertices)) for name in Seen._fields)
        )
        projected = slices, given.vertices_mm, self._constants[1], *seen
        self._each(steps.project_vertices, (items, scans, views), projected)
        signals = self._scratch("signals", (2, *shape, columns))
        self._transmit(Crossed(slices, given.beams, given.ends, given.jumps), seen, signals)
        ramp_length, blur_length = self._lengths(columns)
        if self._recipe.scanner.scatter_fraction[1]:
            shadows = self._rows((*shape, blur_length))
            self._each(steps.take_shadow, shape, (slices, signals, shadows))
            shadows = self._filtered(shadows, given.gaussians)
            self._each(steps.add_scatter, shape, (slices, signals, shadows))
        rows = self._rows((*shape, ramp_length))
        self._read(slices, given.beams, signals, rows, given.tallies)
        return rows

    def _filtered(self, rows: Array, responses: Array) -> Array:
        interruption.check()
        spectra, length = self.fft.rfft(rows), rows.shape[-1]
        # Frees their memory for the result.
        del rows
        self._each(steps.apply_response, spectra.shape[:3], (spectra.view(np.float32), responses))
        filtered: Array = self.fft.irfft(spectra, length, norm="forward", overwrite_x=True)
        return filtered

    def _lengths(self, columns: int) -> tuple[int, int]:
        """Of the rows that are given the ramp filter, and scatter's Gaussian."""
        scanner = self._recipe.scanner
        widest_columns = scanner.scatter_width_mm[1] / scanner.pixel_mm
        return (
            self._padded_length(columns, columns + _BOX_COLUMNS),
            self._padded_length(columns, filters.GAUSSIAN_REACH * widest_columns),
        )

    def _padded_length(self, columns: int, reach_columns: float) -> int:
        return filters.padded_length(columns, reach_columns)

    @abstractmethod
    def _scratch(self, name: str, shape: tuple[int, ...]) -> Array:
        """Float32, with any content. An earlier one of that name is no longer needed."""

    @abstractmethod
    def _rows(self, shape: tuple[int, ...]) -> Array:
        """Float32, with any content, as an array that `fft` takes."""

    @abstractmethod
    def _each(self, step: steps.Step, grid: tuple[int, ...], given: tuple[Array, ...]) -> None: ...

    @abstractmethod
    def _transmit(self, drawn: Crossed, seen: Seen, signals: Array) -> None: ...

    @abstractmethod
    def _read(
        self, slices: Array, beams: Array, signals: Array, rows: Array, tallies: Array
    ) -> None: ...

    @abstractmethod
    def _pack(self, filtered: Array, packed: Array) -> None: ...

    @abstractmethod
    def _gather(self, slices: Array, packed: Array, directions: Array, sums: Array) -> None:
        """Fill the sums (item, pair, row, column, lane) that `unfold_row` turns into images."""

    @abstractmethod
    def _finish(
        self, drawn: Outlines, sums: Array, tallies: Array, outputs: Outputs, views: int
    ) -> None: ...
