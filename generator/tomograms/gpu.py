"""Launches the tomogram kernels on CUDA, with CuPy for the transforms between them."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import cupy
import cupyx.scipy.fft
import numpy as np
import scipy.fft

from xrayfeed.generator.compute.column_shares import ColumnShare
from xrayfeed.generator.compute.cuda import DeviceArray, cuda, kernel, memory_bytes, stream_of
from xrayfeed.generator.compute.gpu_renderer import GpuRenderer, Outputs
from xrayfeed.generator.compute.jit import f32, u32, u64, with_step
from xrayfeed.generator.tomograms import records
from xrayfeed.generator.tomograms.backprojection import (
    add_group,
    locate,
    pack_group,
    point_of,
    store_lanes,
)
from xrayfeed.generator.tomograms.labels import finish_row
from xrayfeed.generator.tomograms.pipeline import Inputs, Pipeline, view_directions
from xrayfeed.generator.tomograms.projection import read_row, transmit_tile
from xrayfeed.generator.tomograms.records import Crossed, Drawn, Outlines, Seen
from xrayfeed.generator.tomograms.steps import STEPS, Step
from xrayfeed.protocol.layout import Array, rows_of
from xrayfeed.protocol.recipes.schema.tomograms import MAX_PHANTOM_MATERIALS, TomogramRecipe

_ROW_THREADS = 128
# Four columns a thread share the cost of finding the edges that cross them.
_TILE = 4 * _ROW_THREADS
_WORK_SHAPE = MAX_PHANTOM_MATERIALS + 2, _TILE
# A warp covers 8 x 4 pixels, whose columns in any view lie close together.
_GATHER_BLOCK = 8, 16
# In the small steps, a warp takes a row.
_WARP, _ROWS_PER_BLOCK = 32, 4
# Tuples are made a few at a time, within about this much memory and this share of the GPU's.
_WORKING_BYTES, _WORKING_SHARE, _MOST_IN_A_CHUNK = 3 * 2**30, 1 / 16, 256
_BYTES_PER_READING, _BYTES_PER_SEEN_VERTEX, _BYTES_PER_PIXEL = 40, 8, 16
# Each copy of the kernel has its own.
step: Step


@kernel
def transmit_kernel(
    mu_per_mm: Array, drawn: Crossed, seen: Seen, counted: tuple[int, ...], signals: Array
) -> None:
    work = cuda.shared.array(_WORK_SHAPE, np.float32)
    column_share = ColumnShare(cuda.threadIdx.x, _ROW_THREADS)
    place = cuda.blockIdx.z, cuda.blockIdx.y, cuda.blockIdx.x * _TILE
    transmit_tile(column_share, mu_per_mm, drawn, seen, len(counted), work, signals, place)


@kernel
def read_kernel(slices: Array, beams: Array, signals: Array, rows: Array, tallies: Array) -> None:
    place = cuda.blockIdx.z, cuda.blockIdx.y, cuda.blockIdx.x
    counts = read_row(
        ColumnShare(cuda.threadIdx.x, _ROW_THREADS), slices, beams, signals, rows, place
    )
    for slot in range(2):
        if counts[slot]:
            cuda.atomic.add(tallies, (cuda.blockIdx.z, slot), np.int64(counts[slot]))


@kernel
def pack_kernel(filtered: Array, packed: Array) -> None:
    place = cuda.blockIdx.z, cuda.blockIdx.y, cuda.blockIdx.x
    pack_group(ColumnShare(cuda.threadIdx.x, _ROW_THREADS), filtered, packed, place, False)


@kernel
def gather_kernel(slices: Array, packed: Array, directions: Array, sums: Array) -> None:
    x, y = cuda.grid(2)
    column, row = u32(x), u32(y)
    item, pair = cuda.blockIdx.z // packed.shape[1], cuda.blockIdx.z % packed.shape[1]
    point = point_of(slices[item], sums.shape[2], row, column)
    if max(row, column) < sums.shape[2]:
        groups, zero = packed[item, pair], f32(0)
        total = zero, zero, zero, zero, zero, zero, zero, zero
        for group in range(len(groups) if point.seen else 0):
            total = add_group(total, groups[u64(group)], locate(point, directions, group), False)
        store_lanes(sums[item, pair, row, column], total)


@kernel
def finish_kernel(
    drawn: Outlines, sums: Array, tallies: Array, outputs: records.Outputs, views: int
) -> None:
    column_share = ColumnShare(cuda.threadIdx.x, _ROW_THREADS)
    finish_row(column_share, drawn, sums, tallies, outputs, views, cuda.blockIdx.y, cuda.blockIdx.x)


def _rows(given: tuple[Array, ...], views: int) -> None:
    view = cuda.blockIdx.x * _ROWS_PER_BLOCK + cuda.threadIdx.y
    if view < views:
        column_share = ColumnShare(cuda.threadIdx.x, _WARP)
        step(column_share, given, cuda.blockIdx.z, cuda.blockIdx.y, view)  # noqa: F821


KERNELS = {each: kernel(with_step(_rows, each)) for each in STEPS}


class GpuTomograms(GpuRenderer, Pipeline):
    fft, lanes_last = cupyx.scipy.fft, False

    def __init__(self, recipe: TomogramRecipe, gpu: int, mu_per_mm: Array) -> None:
        super().__init__(recipe, gpu, mu_per_mm, *view_directions(recipe.scanner.views))
        self._working_bytes = min(_WORKING_BYTES, int(_WORKING_SHARE * memory_bytes(gpu)[1]))

    def _queue(self, drawn: Sequence[Array], outputs: Outputs) -> None:
        # The full width for all, so that cuFFT needs few plans.
        host, columns = Drawn(*drawn), self._recipe.scanner.columns
        there: Any = self._upload(self.inputs(host, columns))
        wanted: Any = outputs
        with cupy.cuda.Device(self._gpu), _cupy_stream(self._gpu, self._stream):
            for some in self._chunks(host):
                given = Inputs(*(array[some] for array in there))
                self.render_some(given, rows_of(wanted, some), columns)

    def _chunks(self, drawn: Drawn) -> Iterator[slice]:
        """Of sizes that are powers of two, again so that cuFFT needs few plans."""
        recipe, scanner = self._recipe, self._recipe.scanner
        per_reading = _BYTES_PER_READING * (2 if scanner.scatter_fraction[1] else 1)
        per_view = per_reading * recipe.channels * scanner.columns
        per_view += _BYTES_PER_SEEN_VERTEX * drawn.vertices_mm[0, ..., 0].size
        per_tuple = per_view * scanner.views
        per_tuple += _BYTES_PER_PIXEL * recipe.channels * recipe.reconstruction.pixels**2
        first, most = 0, min(max(self._working_bytes // per_tuple, 1), _MOST_IN_A_CHUNK)
        while left := len(drawn.slices) - first:
            size = 2 ** (min(left, most).bit_length() - 1)
            yield slice(first, first + size)
            first += size

    def _padded_length(self, columns: int, reach_columns: float) -> int:
        """Even, which is faster for real rows, and never a power of two.

        Those are faster still, but there cuFFT's rounding depends on how many rows it is given.
        """
        length = 2 * int(scipy.fft.next_fast_len((columns + int(reach_columns)) // 2 + 1, True))
        return length if length.bit_count() > 1 else 9 * max(length // 8, 2)

    def _rows(self, shape: tuple[int, ...]) -> Array:
        rows: Array = cupy.empty(shape, np.float32)
        return rows

    def _each(self, step: Step, grid: tuple[int, ...], given: tuple[Array, ...]) -> None:
        arrays = tuple(map(_device_array, given))
        blocks = -(-grid[2] // _ROWS_PER_BLOCK), grid[1], grid[0]
        self._launch(KERNELS[step], blocks, (_WARP, _ROWS_PER_BLOCK), arrays, grid[2])

    def _transmit(self, drawn: Crossed, seen: Seen, signals: Array) -> None:
        mu_per_mm, (_, items, _, views, columns) = self._constants[0], signals.shape
        blocks, counted = (-(-columns // _TILE), views, items), (0,) * mu_per_mm.shape[1]
        self._launch(
            transmit_kernel, blocks, [_ROW_THREADS], mu_per_mm, drawn, seen, counted, signals
        )

    def _read(
        self, slices: Array, beams: Array, signals: Array, rows: Array, tallies: Array
    ) -> None:
        arguments = slices, beams, signals, DeviceArray.of(rows), tallies
        self._launch(read_kernel, rows.shape[2::-1], [_ROW_THREADS], *arguments)

    def _pack(self, filtered: Array, packed: Array) -> None:
        self._launch(
            pack_kernel, packed.shape[2::-1], [_ROW_THREADS], DeviceArray.of(filtered), packed
        )

    def _gather(self, slices: Array, packed: Array, directions: Array, sums: Array) -> None:
        items, pairs, pixels = sums.shape[:3]
        blocks = -(-pixels // _GATHER_BLOCK[0]), -(-pixels // _GATHER_BLOCK[1]), items * pairs
        self._launch(gather_kernel, blocks, _GATHER_BLOCK, slices, packed, directions, sums)

    def _finish(
        self, drawn: Outlines, sums: Array, tallies: Array, outputs: records.Outputs, views: int
    ) -> None:
        blocks = sums.shape[2], len(sums)
        self._launch(finish_kernel, blocks, [_ROW_THREADS], drawn, sums, tallies, outputs, views)


def _device_array(array: Any) -> DeviceArray:
    return array if isinstance(array, DeviceArray) else DeviceArray.of(array)


@lru_cache(maxsize=64)
def _cupy_stream(gpu: int, handle: int) -> Any:
    """One object for each stream, since CuPy keeps its FFT plans by that object."""
    return cupy.cuda.Stream.from_external(stream_of(gpu, handle))
