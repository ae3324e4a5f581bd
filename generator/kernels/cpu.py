"""Runs the radiograph kernels on CPU threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from xrayfeed.generator.jit import entry, u32, with_step
from xrayfeed.generator.kernels.exposure import expose_row
from xrayfeed.generator.kernels.pipeline import STEPS, Pipeline, Step
from xrayfeed.generator.kernels.pixel import trace_pixel, work_length
from xrayfeed.generator.kernels.records import CLIPPED, STARVED, TALLIES, TRACED_TALLIES, Drawn
from xrayfeed.generator.kernels.team import Team
from xrayfeed.protocol.layout import Array, Batch, all_fields, empty_batch
from xrayfeed.protocol.schema.radiographs import RadiographRecipe

# A band of rows is walked column by column, so that neighbouring rays find their voxels cached.
_BAND_ROWS = 4
_TASKS_PER_THREAD = 8
# With fewer, handing the work over takes longer than doing it.
_LEAST_RAYS_PER_THREAD = 2**13
# Each copy of the loop has its own.
step: Step


@entry
def _trace_bands(given: Any, tallies: Array, work: Array, first: int, end: int) -> None:
    rows, columns = given[8].shape[2:]
    for task in range(first, end):
        item, band = divmod(task, tallies.shape[1])
        tally = tallies[item, band]
        for column in range(columns):
            for row in range(band * _BAND_ROWS, min((band + 1) * _BAND_ROWS, rows)):
                sums = trace_pixel(given, work, u32(item), u32(row), u32(column))
                for slot in range(TRACED_TALLIES):
                    tally[slot] += sums[slot]


@entry
def _expose_bands(given: Any, tallies: Array, first: int, end: int) -> None:
    channels, rows = given[0][3].shape[1:3]
    for task in range(first, end):
        item, band = divmod(task, tallies.shape[1])
        for channel in range(channels):
            for row in range(band * _BAND_ROWS, min((band + 1) * _BAND_ROWS, rows)):
                starved, clipped = expose_row(Team(0, 1), given, u32(item), u32(channel), u32(row))
                tallies[item, band, STARVED] += starved
                tallies[item, band, CLIPPED] += clipped


def _lines(given: Any, grid: tuple[int, ...], first: int, end: int) -> None:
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
        self._constants, self._most_threads = (voxels, mu_per_mm), threads
        self._work_length = work_length(recipe.channels, mu_per_mm.shape[-1])
        self._bands = -(-recipe.scanner.rows // _BAND_ROWS)
        self._unwanted = {
            name: np.empty((0, *field.shape), field.dtype)
            for name, field in all_fields(recipe).items()
        }

    def render(self, drawn: Sequence[Array]) -> Batch:
        batch = empty_batch(self._recipe, len(drawn[0]))
        rays = batch["image"].size * int(drawn[0]["rays_per_side"][0]) ** 2
        self._threads = min(self._most_threads, max(rays // _LEAST_RAYS_PER_THREAD, 1))
        # Threads of our own, for one batch: Numba's pool would not survive a DataLoader's fork.
        with ThreadPoolExecutor(self._threads) as self._pool:
            self.render_all(Drawn(*drawn), self._constants, self._unwanted | batch)
        return batch

    def _share_out(self, tasks: int, run: Callable[[int, int], None], per_thread: int = 2) -> None:
        if self._threads == 1 or tasks == 1:
            return run(0, tasks)
        size = -(-tasks // (self._threads * per_thread))
        starts = iter(range(0, tasks, size))

        def take_turns() -> None:
            for first in starts:
                run(first, min(first + size, tasks))

        helpers = [self._pool.submit(take_turns) for _ in range(self._threads - 1)]
        take_turns()
        for helper in helpers:
            helper.result()

    def _bring(self, host: Drawn) -> Drawn:
        return host._replace(inserts=host.inserts.copy())

    def _scratch(self, name: str, shape: tuple[int, ...]) -> Array:
        return np.empty(shape, np.float32)

    def _each(self, step: Step, grid: tuple[int, ...], given: Any) -> None:
        self._share_out(grid[0] * grid[1], lambda *tasks: _LOOPS[step](given, grid, *tasks))

    def _trace(self, given: Any, count: int) -> Array:
        tallies = np.zeros((count, self._bands, TALLIES), np.int64)

        def run(first: int, end: int) -> None:
            _trace_bands(given, tallies, np.empty(self._work_length, np.float32), first, end)

        self._share_out(count * self._bands, run, _TASKS_PER_THREAD)
        return tallies

    def _expose(self, given: Any, tallies: Array) -> None:
        self._share_out(len(tallies) * self._bands, lambda *at: _expose_bands(given, tallies, *at))

    def _totals(self, tallies: Array) -> Array:
        return np.asarray(tallies.sum(axis=1))
