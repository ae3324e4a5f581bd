"""Launches the radiograph kernels on CUDA."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from xrayfeed.generator.compute import interruption
from xrayfeed.generator.compute.cuda import Event, cuda, kernel
from xrayfeed.generator.compute.gpu_renderer import GpuRenderer, Outputs
from xrayfeed.generator.compute.jit import i32, u32, with_step
from xrayfeed.generator.radiographs.kernels.arguments import Constants, Scenes, Shading
from xrayfeed.generator.radiographs.kernels.pipeline import FEW_LINES, STEPS, Pipeline, Step
from xrayfeed.generator.radiographs.kernels.records import TALLIES, TALLY_LANES, Drawn
from xrayfeed.generator.radiographs.kernels.shading import shade_pixels
from xrayfeed.generator.radiographs.kernels.tiles import Tile
from xrayfeed.protocol.layout import Array, rows_of
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe

# For grids of rows, for grids of one row, and for shading, which takes shared memory.
_BLOCK, _LINE_BLOCK, _SHADING_BLOCK = (32, 4), (128, 1), (32, 2)
# With more, too few warps would run at once to hide the memory's delay.
_REGISTERS = 80
_FLOAT, _WHOLE = np.dtype("f4"), np.dtype("i4")
# Each copy of the kernel has its own.
step: Step


def _columns(given: Any, grid: tuple[int, int, int]) -> None:
    x, y, z = cuda.grid(3)
    # These steps index them by constants, so they become registers.
    work, whole = cuda.local.array(FEW_LINES, _FLOAT), cuda.local.array(FEW_LINES, _WHOLE)
    if y < grid[1] and x < grid[2]:
        step(given, Tile(u32(z), u32(y), i32(x), i32(1), work, whole, 1))  # noqa: F821


def _shading_columns(given: Shading, grid: tuple[int, int, int], lines: int) -> None:
    x, y, z = cuda.grid(3)
    thread = cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x
    work = cuda.shared.array(0, _FLOAT)[u32(thread * lines) :]
    if y < grid[1] and x < grid[2]:
        shade_pixels(given, Tile(u32(z), u32(y), i32(x), i32(1), work, work, 1))


KERNELS = {
    each: kernel(
        _shading_columns if each is shade_pixels else with_step(_columns, each), _REGISTERS
    )
    for each in STEPS
}


class GpuRadiographs(GpuRenderer, Pipeline):
    lanes, most_values = 256, 2**25

    def __init__(self, recipe: RadiographRecipe, constants: Constants, gpu: int) -> None:
        GpuRenderer.__init__(self, recipe, gpu, *constants)
        Pipeline.__init__(self, recipe, constants)
        self._constants: Any = Constants._make(self._constants)

    def _queue(self, drawn: Sequence[Array], outputs: Outputs) -> None:
        hosts, wanted = self.passes(Drawn(*drawn)), dict[str, Any](outputs)
        tallies = np.zeros((len(drawn[0]), TALLIES, TALLY_LANES), np.int64)
        there: Any = iter(self._upload([array for host in hosts for array in (*host, tallies)]))
        passes = [Scenes(host, Drawn(*islice(there, len(host))), next(there)) for host in hosts]
        if len(chunks := self.chunks(hosts[0])) == 1:
            return self.render_some(passes, wanted)
        for rows in chunks:
            self.render_some([each.some(rows) for each in passes], rows_of(wanted, rows))

    def _each(self, step: Step, grid: tuple[int, ...], given: tuple[Any, ...]) -> None:
        if step is shade_pixels:
            # Odd, so that neighbouring threads use different banks of the shared memory.
            block, lines = _SHADING_BLOCK, self._lines | 1
            size = 4 * lines * math.prod(block)
            self._launch(
                KERNELS[step], _blocks(grid, block), block, given, grid, lines, shared_bytes=size
            )
        else:
            block = _BLOCK if grid[1] > 1 else _LINE_BLOCK
            self._launch(KERNELS[step], _blocks(grid, block), block, given, grid)

    def _pause(self) -> None:
        Event(self._stream).wait()
        interruption.check()


def _blocks(grid: Sequence[int], block: tuple[int, int]) -> tuple[int, int, int]:
    return -(-grid[2] // block[0]), -(-grid[1] // block[1]), grid[0]
