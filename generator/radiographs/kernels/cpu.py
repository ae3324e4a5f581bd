"""Runs the radiograph kernels on CPU threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np

from xrayfeed.generator.compute import interruption
from xrayfeed.generator.compute.column_shares import ColumnShare
from xrayfeed.generator.compute.jit import entry, u32, with_step
from xrayfeed.generator.compute.rendering import Wait, nothing_to_wait_for
from xrayfeed.generator.compute.threads import share_out
from xrayfeed.generator.radiographs.kernels.arguments import (
    Arguments,
    Constants,
    Exposing,
    Scenes,
    Tracing,
)
from xrayfeed.generator.radiographs.kernels.exposure import expose_row
from xrayfeed.generator.radiographs.kernels.pipeline import STEPS, Pipeline, Step
from xrayfeed.generator.radiographs.kernels.pixel import trace_pixel, work_length
from xrayfeed.generator.radiographs.kernels.records import (
    CLIPPED,
    STARVED,
    TALLIES,
    TRACED_TALLIES,
    Drawn,
)
from xrayfeed.protocol.layout import Array, Batch, all_fields
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe

# A band of rows is walked column by column, so that neighbouring rays find their voxels cached.
_BAND_ROWS = 4
_TASKS_PER_THREAD = 8
# With fewer, handing the work over takes longer than doing it.
_LEAST_RAYS_PER_THREAD = 2**13
# The work can be interrupted after this many.
_MOST_RAYS = 2**17
# Each copy of the loop has its own.
step: Step


@entry
def _trace_bands(
    given: Tracing, tallies: Array, work: Array, first: int, end: int, left: int, right: int
) -> None:
    rows = given.depths.shape[2]
    for task in range(first, end):
        item, band = divmod(task, tallies.shape[1])
        tally = tallies[item, band]
        for column in range(left, right):
            for row in range(band * _BAND_ROWS, min((band + 1) * _BAND_ROWS, rows)):
                sums = trace_pixel(given, work, u32(item), u32(row), u32(column))
                for slot in range(TRACED_TALLIES):
                    tally[slot] += sums[slot]


@entry
def _expose_bands(given: Exposing, tallies: Array, first: int, end: int) -> None:
    channels, rows = given.planes.depths.shape[1:3]
    for task in range(first, end):
        item, band = divmod(task, tallies.shape[1])
        for channel in range(channels):
            for row in range(band * _BAND_ROWS, min((band + 1) * _BAND_ROWS, rows)):
                starved, clipped = expose_row(
                    ColumnShare(0, 1), given, u32(item), u32(channel), u32(row)
                )
                tallies[item, band, STARVED] += starved
                tallies[item, band, CLIPPED] += clipped


def _lines(given: Arguments, grid: tuple[int, ...], first: int, end: int) -> None:
    for task in range(first, end):
        item, line = divmod(task, grid[1])
        for place in range(grid[2]):
            step(given, u32(item), u32(line), u32(place))  # noqa: F821


_LOOPS = {each: entry(with_step(_lines, each)) for each in STEPS}


class CpuRadiographs(Pipeline):
    lanes, most_values = 1, 2**21

    def __init__(
        self, recipe: RadiographRecipe, voxels: Array, mu_per_mm: Array, threads: int
    ) -> None:
        super().__init__(recipe)
        self._constants, self._most_threads = Constants(voxels, mu_per_mm), threads
        self._work_length = work_length(recipe.channels, mu_per_mm.shape[-1])
        self._bands = -(-recipe.scanner.rows // _BAND_ROWS)
        self._unwanted = {
            name: np.empty((0, *field.shape), field.dtype)
            for name, field in all_fields(recipe).items()
        }

    def begin(self, drawn: Sequence[Array], batch: Batch) -> Wait:
        host = Drawn(*drawn)
        rays = batch["image"].size * int(host.scenes["rays_per_side"][0]) ** 2
        self._threads = min(self._most_threads, max(rays // _LEAST_RAYS_PER_THREAD, 1))
        tallied = len(host.scenes), self._bands, TALLIES
        passes = [
            Scenes(each, each._replace(inserts=each.inserts.copy()), np.zeros(tallied, np.int64))
            for each in self.passes(host)
        ]
        # Threads of our own, for one batch: Numba's pool would not survive a DataLoader's fork.
        with ThreadPoolExecutor(self._threads) as self._pool:
            self.render_all(passes, self._constants, self._unwanted | batch)
        return nothing_to_wait_for

    def _share_out(self, tasks: int, run: Callable[[int, int], None], per_thread: int = 2) -> None:
        size = tasks if self._threads == 1 else -(-tasks // (self._threads * per_thread))
        starts = range(0, tasks, size)
        share_out(lambda at: run(at, min(at + size, tasks)), starts, self._pool, self._threads)

    def _scratch(self, name: str, shape: tuple[int, ...]) -> Array:
        return np.empty(shape, np.float32)

    def _each(self, step: Step, grid: tuple[int, ...], given: Arguments) -> None:
        self._share_out(grid[0] * grid[1], lambda *tasks: _LOOPS[step](given, grid, *tasks))

    def _trace(self, given: Tracing, tallies: Array, rays_per_pixel: int) -> None:
        columns = self._recipe.scanner.columns
        width = max(_MOST_RAYS // (_BAND_ROWS * rays_per_pixel), 1)
        bands = max(width // columns, 1)

        def run(first: int, end: int) -> None:
            work = np.empty(self._work_length, np.float32)
            for band, left in product(range(first, end, bands), range(0, columns, width)):
                interruption.check()
                some = band, min(band + bands, end), left, min(left + width, columns)
                _trace_bands(given, tallies, work, *some)

        self._share_out(len(tallies) * self._bands, run, _TASKS_PER_THREAD)

    def _expose(self, given: Exposing, tallies: Array) -> None:
        self._share_out(len(tallies) * self._bands, lambda *at: _expose_bands(given, tallies, *at))

    def _totals(self, tallies: Array) -> Array:
        return np.asarray(tallies.sum(axis=1))
