"""Launches the tomogram kernels on CUDA, with CuPy for the transforms between them."""

from collections.abc import Iterator, Sequence
from typing import Any

import cupy
import cupyx.scipy.fft
import numpy as np

from xrayfeed.generator.ct.backprojection import (
    add_group,
    load_lanes,
    locate,
    pack_group,
    point_of,
    store_lanes,
)
from xrayfeed.generator.ct.filters import Arrays
from xrayfeed.generator.ct.labels import finish_row
from xrayfeed.generator.ct.pipeline import Pipeline
from xrayfeed.generator.ct.projection import read_row, transmit_tile
from xrayfeed.generator.ct.records import Drawn
from xrayfeed.generator.jit import u32, u64
from xrayfeed.generator.kernels.cuda import DeviceArray, GpuRenderer, cuda, kernel, launch
from xrayfeed.generator.kernels.team import Team
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.schema.tomograms import MAX_PHANTOM_MATERIALS, TomogramRecipe

_TEAM = 128
# Four columns a thread share the cost of finding the edges that cross them.
_TILE = 4 * _TEAM
_WORK_SHAPE = MAX_PHANTOM_MATERIALS + 2, _TILE
# A warp covers 8 x 4 pixels, whose columns in any view lie close together.
_BLOCK_COLUMNS, _BLOCK_ROWS = 8, 16
# Tuples are made a few at a time, within about this much memory.
_WORKING_BYTES = 2**31
_BYTES_PER_READING, _BYTES_PER_SEEN_VERTEX, _BYTES_PER_PIXEL = 56, 24, 32


@kernel
def transmit_kernel(
    mu_per_mm: Array, drawn: Any, seen: Any, counted: tuple[int, ...], signals: Array
) -> None:
    work = cuda.shared.array(_WORK_SHAPE, np.float32)
    team = Team(cuda.threadIdx.x, _TEAM)
    place = cuda.blockIdx.z, cuda.blockIdx.y, cuda.blockIdx.x * _TILE
    transmit_tile(team, mu_per_mm, drawn, seen, len(counted), work, signals, place)


@kernel
def read_kernel(slices: Array, beams: Array, signals: Array, rows: Array, tallies: Array) -> None:
    place = cuda.blockIdx.z, cuda.blockIdx.y, cuda.blockIdx.x
    counts = read_row(Team(cuda.threadIdx.x, _TEAM), slices, beams, signals, rows, place)
    for slot in range(2):
        if counts[slot]:
            cuda.atomic.add(tallies, (cuda.blockIdx.z, slot), np.int64(counts[slot]))


@kernel
def pack_kernel(filtered: Array, packed: Array) -> None:
    place = cuda.blockIdx.z, cuda.blockIdx.y, cuda.blockIdx.x
    pack_group(Team(cuda.threadIdx.x, _TEAM), filtered, packed, place, False)


@kernel
def gather_kernel(slices: Array, packed: Array, directions: Array, sums: Array) -> None:
    column = u32(cuda.blockIdx.x * _BLOCK_COLUMNS + cuda.threadIdx.x)
    row = u32(cuda.blockIdx.y * _BLOCK_ROWS + cuda.threadIdx.y)
    item, pair = cuda.blockIdx.z // packed.shape[1], cuda.blockIdx.z % packed.shape[1]
    point = point_of(slices[item], sums.shape[2], row, column)
    if max(row, column) < sums.shape[2] and point.seen:
        groups, total = packed[item, pair], load_lanes(sums[item, pair, row, column])
        for group in range(len(groups)):
            total = add_group(total, groups[u64(group)], locate(point, directions, group), False)
        store_lanes(sums[item, pair, row, column], total)


@kernel
def finish_kernel(drawn: Any, sums: Array, tallies: Array, outputs: Any, views: int) -> None:
    team = Team(cuda.threadIdx.x, _TEAM)
    finish_row(team, drawn, sums, tallies, outputs, views, cuda.blockIdx.y, cuda.blockIdx.x)


class GpuTomograms(GpuRenderer, Pipeline):
    on, lanes_last = Arrays(cupy, cupyx.scipy.fft), False

    def __init__(self, recipe: TomogramRecipe, index: int, mu_per_mm: Array) -> None:
        GpuRenderer.__init__(self, recipe, index, mu_per_mm)
        Pipeline.__init__(self, recipe)
        self._index = index

    def _queue(self, drawn: Sequence[Array], outputs: dict[str, DeviceArray]) -> None:
        with cupy.cuda.Device(self._index), cupy.cuda.Stream.from_external(self._stream):
            for some in self._chunks(Drawn(*drawn)):
                host = Drawn(*(array[some] for array in drawn))
                records = self._upload("slices", host.slices), self._upload("beams", host.beams)
                # These change shape from batch to batch, which CuPy's pool takes without waiting.
                there = Drawn(*records, *(cupy.asarray(array) for array in host[2:]))
                wanted = {name: each[some] if len(each) else each for name, each in outputs.items()}
                # The full width for all, so that cuFFT needs few plans.
                self.render_some(host, there, wanted, self._recipe.scanner.columns)

    def _chunks(self, drawn: Drawn) -> Iterator[slice]:
        """Of sizes that are powers of two, again so that cuFFT needs few plans."""
        recipe, scanner = self._recipe, self._recipe.scanner
        per_reading = _BYTES_PER_READING * (2 if scanner.scatter_fraction[1] else 1)
        per_view = per_reading * recipe.channels * scanner.columns
        per_view += _BYTES_PER_SEEN_VERTEX * drawn.vertices_mm[0, ..., 0].size
        per_tuple = per_view * scanner.views
        per_tuple += _BYTES_PER_PIXEL * recipe.channels * recipe.reconstruction.pixels**2
        first, most = 0, min(max(_WORKING_BYTES // per_tuple, 1), 64)
        while left := len(drawn.slices) - first:
            size = 2 ** (min(left, most).bit_length() - 1)
            yield slice(first, first + size)
            first += size

    def _run(self, compiled: Any, grid: Any, block: Any, *arguments: Any) -> None:
        launch(compiled, grid, block, self._stream, *map(_for_numba, arguments))

    def _transmit(self, drawn: Any, seen: tuple[Array, Array], signals: Array) -> None:
        [mu_per_mm], (_, items, _, views, columns) = self._constants, signals.shape
        grid, counted = (-(-columns // _TILE), views, items), (0,) * mu_per_mm.shape[1]
        self._run(transmit_kernel, grid, _TEAM, mu_per_mm, drawn, seen, counted, signals)

    def _read(
        self, slices: Array, beams: Array, signals: Array, rows: Array, tallies: Array
    ) -> None:
        self._run(read_kernel, rows.shape[2::-1], _TEAM, slices, beams, signals, rows, tallies)

    def _pack(self, filtered: Array, packed: Array) -> None:
        self._run(pack_kernel, packed.shape[2::-1], _TEAM, filtered, packed)

    def _gather(self, slices: Array, packed: Array, directions: Array, sums: Array) -> None:
        items, pairs, pixels = sums.shape[:3]
        grid = -(-pixels // _BLOCK_COLUMNS), -(-pixels // _BLOCK_ROWS), items * pairs
        block = _BLOCK_COLUMNS, _BLOCK_ROWS
        self._run(gather_kernel, grid, block, slices, packed, directions, sums)

    def _finish(self, drawn: Any, sums: Array, tallies: Array, outputs: Any, views: int) -> None:
        grid = sums.shape[2], len(sums)
        self._run(finish_kernel, grid, _TEAM, drawn, sums, tallies, outputs, views)


def _for_numba(argument: Any) -> Any:
    """Left to itself, Numba would wait for CuPy's stream, which is its own."""
    if isinstance(argument, tuple):
        return tuple(map(_for_numba, argument))
    if isinstance(argument, cupy.ndarray):
        return cuda.as_cuda_array(argument, sync=False)
    return argument
