"""Launches the radiograph kernels on CUDA."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from xrayfeed.generator.compute import interruption
from xrayfeed.generator.compute.column_shares import ColumnShare
from xrayfeed.generator.compute.cuda import Event, cuda, kernel
from xrayfeed.generator.compute.gpu_renderer import GpuRenderer, Outputs
from xrayfeed.generator.compute.jit import u32, with_step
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
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe

# A warp traces 8 x 4 pixels: the closer its rays, the more alike their steps and their voxels.
_TRACING_BLOCK = 8, 8
# The other steps only read and write planes, along their rows.
_BLOCK = 32, 4
# No row is longer, so each thread has one pixel.
_ROW_THREADS = 2**13
# A launch cannot be interrupted, and other work on the GPU waits for it.
_MOST_RAYS = 2**27
_FLOAT = np.dtype("f4")
# Each copy of the kernel has its own.
step: Step


@kernel
def trace_kernel(given: Tracing, tallies: Array, work_floats: int, top: int) -> None:
    x, y, z = cuda.grid(3)
    y += top
    thread = cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x
    block_sums = cuda.shared.array(TRACED_TALLIES, np.int32)
    work = cuda.shared.array(0, _FLOAT)[u32(thread * work_floats) :]
    if thread < TRACED_TALLIES:
        block_sums[thread] = 0
    cuda.syncthreads()
    if y < given.depths.shape[2] and x < given.depths.shape[3]:
        # Unsigned, so that indexing need not allow for negative values.
        sums = trace_pixel(given, work, u32(z), u32(y), u32(x))
        for slot in range(TRACED_TALLIES):
            if sums[slot]:
                cuda.atomic.add(block_sums, slot, sums[slot])
    cuda.syncthreads()
    if thread < TRACED_TALLIES and block_sums[thread]:
        cuda.atomic.add(tallies, (z, thread), np.int64(block_sums[thread]))


@kernel
def expose_kernel(given: Exposing, tallies: Array) -> None:
    x, y, z = cuda.grid(3)
    channels, rows, columns = given.planes.depths.shape[1:]
    for channel in range(channels if y < rows and x < columns else 0):
        starved, clipped = expose_row(
            ColumnShare(x, _ROW_THREADS), given, u32(z), u32(channel), u32(y)
        )
        if starved:
            cuda.atomic.add(tallies, (z, STARVED), np.int64(starved))
        if clipped:
            cuda.atomic.add(tallies, (z, CLIPPED), np.int64(clipped))


def _places(given: Arguments, grid: tuple[int, int, int]) -> None:
    x, y, z = cuda.grid(3)
    if y < grid[1] and x < grid[2]:
        step(given, u32(z), u32(y), u32(x))  # noqa: F821


KERNELS = {each: kernel(with_step(_places, each)) for each in STEPS}


class GpuRadiographs(GpuRenderer, Pipeline):
    lanes, most_values = 256, 2**26

    def __init__(self, recipe: RadiographRecipe, gpu: int, voxels: Array, mu_per_mm: Array) -> None:
        GpuRenderer.__init__(self, recipe, gpu, voxels, mu_per_mm)
        Pipeline.__init__(self, recipe)
        self._work_length = work_length(recipe.channels, mu_per_mm.shape[-1])

    def _queue(self, drawn: Sequence[Array], outputs: Outputs) -> None:
        hosts, tallies = self.passes(Drawn(*drawn)), np.zeros((len(drawn[0]), TALLIES), np.int64)
        there: Any = iter(self._upload([array for host in hosts for array in (*host, tallies)]))
        passes = [Scenes(host, Drawn(*islice(there, len(host))), next(there)) for host in hosts]
        constants: Any = self._constants
        self.render_all(passes, Constants(*constants), outputs)

    def _each(self, step: Step, grid: tuple[int, ...], given: Arguments) -> None:
        self._launch(KERNELS[step], _blocks(grid, _BLOCK), _BLOCK, given, grid)

    def _trace(self, given: Tracing, tallies: Array, rays_per_pixel: int) -> None:
        (rows, columns), floats = self._recipe.image_size, self._work_length
        size, height = 4 * floats * math.prod(_TRACING_BLOCK), _TRACING_BLOCK[1]
        slab = height * max(_MOST_RAYS // (len(tallies) * height * columns * rays_per_pixel), 1)
        for top in range(0, rows, slab):
            if top:
                Event(self._stream).wait()
                interruption.check()
            blocks = _blocks((len(tallies), min(slab, rows - top), columns), _TRACING_BLOCK)
            arguments = given, tallies, floats, top
            self._launch(trace_kernel, blocks, _TRACING_BLOCK, *arguments, shared_bytes=size)

    def _expose(self, given: Exposing, tallies: Array) -> None:
        blocks = _blocks((len(tallies), *self._recipe.image_size), _BLOCK)
        self._launch(expose_kernel, blocks, _BLOCK, given, tallies)


def _blocks(grid: Sequence[int], block: tuple[int, int]) -> tuple[int, int, int]:
    return -(-grid[2] // block[0]), -(-grid[1] // block[1]), grid[0]
