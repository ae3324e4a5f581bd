"""Runs the kernels on CUDA. No other module imports it."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba import cuda

from xrayfeed.generator.jit import kernel_cache, u32
from xrayfeed.generator.kernels.pixel import PLANES, SCALARS, finish_tuple, render_pixel
from xrayfeed.generator.kernels.records import SUMS, TALLIES
from xrayfeed.protocol.layout import Array, Batch, all_fields, layout
from xrayfeed.protocol.recipe import Recipe

# A warp covers 8 x 4 pixels: the closer its rays, the more alike their steps and their voxels.
_BLOCK_COLUMNS, _BLOCK_ROWS = 8, 8
_FINISH_BLOCK = 32

DeviceArray = Any


def render_kernel(
    voxels: Array,
    scenes: Array,
    parts: Array,
    tallies: Array,
    image: Array,
    mask: Array,
    thickness_mm: Array,
) -> None:
    # Unsigned, so that indexing need not allow for negative values.
    column = u32(cuda.blockIdx.x * _BLOCK_COLUMNS + cuda.threadIdx.x)
    row, item = u32(cuda.blockIdx.y * _BLOCK_ROWS + cuda.threadIdx.y), u32(cuda.blockIdx.z)
    thread = cuda.threadIdx.y * _BLOCK_COLUMNS + cuda.threadIdx.x
    block_sums = cuda.shared.array(SUMS, np.int32)
    if thread < SUMS:
        block_sums[thread] = 0
    cuda.syncthreads()
    if row < image.shape[2] and column < image.shape[3]:
        planes = image, mask, thickness_mm
        sums = render_pixel(voxels, scenes, parts, tallies[item], planes, item, row, column)
        for slot in range(SUMS):
            if sums[slot]:
                cuda.atomic.add(block_sums, slot, sums[slot])
    cuda.syncthreads()
    if thread < SUMS and block_sums[thread]:
        cuda.atomic.add(tallies, (item, thread), np.int64(block_sums[thread]))


def finish_kernel(
    scenes: Array,
    tallies: Array,
    pixels: int,
    label: Array,
    defect_fraction: Array,
    cut_off: Array,
    starved_fraction: Array,
    clipped_fraction: Array,
) -> None:
    item = cuda.grid(1)
    if item < len(scenes):
        scalars = label, defect_fraction, cut_off, starved_fraction, clipped_fraction
        finish_tuple(scenes, tallies, scalars, pixels, item)


with kernel_cache():
    _render = cuda.jit(fastmath=True, cache=True)(render_kernel)
    _finish = cuda.jit(fastmath=True, cache=True)(finish_kernel)


def gpu_name(index: int) -> str:
    with cuda.gpus[index]:
        return str(cuda.get_current_device().name)


class GpuRenderer:
    """Its buffers are made once and reused, since allocating on a GPU waits for all of its work."""

    def __init__(self, recipe: Recipe, voxels: Array, index: int) -> None:
        self._recipe = recipe
        self._gpu = cuda.gpus[index]
        self._buffers: dict[str, DeviceArray] = {}
        self._pinned: Batch = {}
        with self._gpu:
            self._stream = self._own_stream = cuda.stream()
            self._voxels = cuda.to_device(voxels)
            self._unwanted = {
                name: cuda.device_array((0, *field.shape), field.dtype)
                for name, field in all_fields(recipe).items()
            }
            # A copy from ordinary memory may still be under way when its call returns.
            cuda.default_stream().synchronize()

    def render(self, scenes: Array, parts: Array) -> Batch:
        """Render into new arrays on the host."""
        count, outputs = len(scenes), self.render_on_device(scenes, parts)
        with self._gpu:
            for name, array in outputs.items():
                if name not in self._pinned or len(self._pinned[name]) < count:
                    self._pinned[name] = cuda.pinned_array(array.shape, array.dtype)
                array.copy_to_host(self._pinned[name][:count], stream=self._stream)
        self.wait()
        return {name: np.array(self._pinned[name][:count]) for name in outputs}

    def render_on_device(self, scenes: Array, parts: Array) -> dict[str, DeviceArray]:
        """Queue the work, into buffers that the next call overwrites."""
        with self._gpu:
            self._use(self._own_stream)
            outputs = {
                name: self._buffer(name, (len(scenes), *field.shape), field.dtype)
                for name, field in layout(self._recipe).items()
            }
            self._launch(scenes, parts, outputs)
        return outputs

    def wait(self) -> None:
        with self._gpu:
            self._stream.synchronize()

    def render_into(
        self, scenes: Array, parts: Array, outputs: Mapping[str, object], stream_handle: int
    ) -> None:
        """Queue the work on the caller's CUDA stream, into its device arrays, and do not wait."""
        with self._gpu:
            self._use(cuda.external_stream(stream_handle))
            arrays = {name: cuda.as_cuda_array(each, sync=False) for name, each in outputs.items()}
            self._launch(scenes, parts, arrays)

    def _use(self, stream: Any) -> None:
        # Only the order of one stream keeps a batch from overwriting the buffers of the one before.
        if stream is not self._stream and int(stream.handle) != int(self._stream.handle):
            self._stream.synchronize()
        self._stream = stream

    def _buffer(self, name: str, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
        if name not in self._buffers or len(self._buffers[name]) < shape[0]:
            self._stream.synchronize()
            self._buffers[name] = cuda.device_array(shape, dtype)
        buffer = self._buffers[name]
        return buffer if len(buffer) == shape[0] else buffer[: shape[0]]

    def _upload(self, name: str, array: Array) -> DeviceArray:
        buffer = self._buffer(name, array.shape, array.dtype)
        buffer.copy_to_device(array, stream=self._stream)
        return buffer

    def _launch(self, scenes: Array, parts: Array, outputs: dict[str, DeviceArray]) -> None:
        count, rows, columns = len(scenes), self._recipe.scanner.rows, self._recipe.scanner.columns
        arrays = self._unwanted | outputs
        scenes, parts = self._upload("scenes", scenes), self._upload("parts", parts)
        tallies = self._upload("tallies", np.zeros((count, TALLIES), np.int64))
        grid = -(-columns // _BLOCK_COLUMNS), -(-rows // _BLOCK_ROWS), count
        with _small_grids_allowed():
            _render[grid, (_BLOCK_COLUMNS, _BLOCK_ROWS), self._stream](
                self._voxels, scenes, parts, tallies, *(arrays[name] for name in PLANES)
            )
            _finish[-(-count // _FINISH_BLOCK), _FINISH_BLOCK, self._stream](
                scenes, tallies, rows * columns, *(arrays[name] for name in SCALARS)
            )


@contextmanager
def _small_grids_allowed() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Grid size")
        yield
