"""Runs the radiograph kernels on CPU threads. A thread takes a few tuples through all steps."""

import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from xrayfeed.generator.compute import interruption
from xrayfeed.generator.compute.jit import entry, i32, packed_entry, u32, with_step
from xrayfeed.generator.compute.rendering import Wait, nothing_to_wait_for
from xrayfeed.generator.compute.threads import share_out
from xrayfeed.generator.radiographs.kernels.arguments import Constants, Scenes
from xrayfeed.generator.radiographs.kernels.pipeline import SINGLE_STEPS, STEPS, Pipeline, Step
from xrayfeed.generator.radiographs.kernels.raster import draw_triangles
from xrayfeed.generator.radiographs.kernels.records import TALLIES, TALLY_LANES, Drawn
from xrayfeed.generator.radiographs.kernels.tiles import Tile
from xrayfeed.protocol.layout import Array, Batch, all_fields, rows_of
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe

_TILE_COLUMNS = 64
# The work can be interrupted after this many places of a grid.
_MOST_PLACES = 2**18
# Each copy of the loop has its own.
step: Step


def _tiles(
    given: Any, grid: tuple[int, ...], work: Array, whole: Array, width: int, first: int, end: int
) -> None:
    for task in range(first, end):
        item, row = divmod(task, grid[1])
        for left in range(0, grid[2], width):
            count = i32(min(width, grid[2] - left))
            step(given, Tile(u32(item), u32(row), i32(left), count, work, whole, _TILE_COLUMNS))  # noqa: F821


_LOOPS = {
    each: (packed_entry if each is draw_triangles else entry)(with_step(_tiles, each))
    for each in STEPS
}


class _Held(threading.local):
    buffers: dict[str, Array]


class CpuRadiographs(Pipeline):
    lanes, most_values = 1, 2**15

    def __init__(self, recipe: RadiographRecipe, constants: Constants, threads: int) -> None:
        super().__init__(recipe, constants)
        self._constants, self._threads = constants, threads
        self._unwanted = {
            name: np.empty((0, *field.shape), field.dtype)
            for name, field in all_fields(recipe).items()
        }
        # Buffers are reused, since new memory takes longer to map than to fill.
        self._spare: list[dict[str, Array]] = []
        self._held = _Held()

    def begin(self, drawn: Sequence[Array], batch: Batch) -> Wait:
        host, outputs = Drawn(*drawn), self._unwanted | batch
        tallied, chunks = (len(host.scenes), TALLIES, TALLY_LANES), self.chunks(host)
        passes = [
            Scenes(each, each._replace(inserts=each.inserts.copy()), np.zeros(tallied, np.int64))
            for each in self.passes(host)
        ]
        if len(chunks) < min(self._threads, len(host.scenes)):
            size = -(-len(host.scenes) // self._threads)
            chunks = [slice(first, first + size) for first in range(0, len(host.scenes), size)]
        # With the longest first, the threads end together.
        chunks.sort(
            key=lambda rows: -int((host.scenes["samples"][rows] + host.scenes["cells"][rows]).sum())
        )
        self._spare += [{} for _ in range(len(self._spare), self._threads)]

        def run(number: int) -> None:
            self._held.buffers, rows = self._spare.pop(), chunks[number]
            try:
                self.render_some([each.some(rows) for each in passes], rows_of(outputs, rows))
            finally:
                self._spare.append(vars(self._held).pop("buffers"))

        # Threads of our own, for one batch: Numba's pool would not survive a DataLoader's fork.
        with ThreadPoolExecutor(self._threads) as pool:
            share_out(run, range(len(chunks)), pool, self._threads)
        return nothing_to_wait_for

    def release(self) -> None:
        self._spare.clear()

    def _scratch(self, name: str, shape: tuple[int, ...], dtype: type = np.float32) -> Array:
        buffers, size = self._held.buffers, math.prod(shape)
        if name not in buffers or len(buffers[name]) < size:
            buffers[name] = np.empty(size, dtype)
        return buffers[name][:size].reshape(shape)

    def _each(self, step: Step, grid: tuple[int, ...], given: tuple[Any, ...]) -> None:
        work = self._scratch("work", (self._lines * _TILE_COLUMNS,))
        own = work, work.view(np.int32), 1 if step in SINGLE_STEPS else _TILE_COLUMNS
        tasks, size = grid[0] * grid[1], max(_MOST_PLACES // grid[2], 1)
        for first in range(0, tasks, size):
            self._pause()
            _LOOPS[step](given, grid, *own, first, min(first + size, tasks))

    def _pause(self) -> None:
        interruption.check()
