"""Streams, buffers and launches on CUDA. No other module imports it from Numba."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numba import cuda

from xrayfeed.generator.jit import kernel_cache
from xrayfeed.protocol.layout import Array, Batch, all_fields, layout
from xrayfeed.protocol.recipe import Recipe

__all__ = ["DeviceArray", "GpuRenderer", "cuda", "gpu_name", "kernel", "launch", "used_bytes"]

DeviceArray = Any


def kernel(function: Callable[..., None]) -> Any:
    with kernel_cache():
        return cuda.jit(fastmath=True, cache=True)(function)


def launch(
    compiled: Any, grid: Any, block: Any, stream: Any, *arguments: Any, shared_bytes: int = 0
) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Grid size")
        compiled[grid, block, stream, shared_bytes](*arguments)


def gpu_name(index: int) -> str:
    with cuda.gpus[index]:
        return str(cuda.get_current_device().name)


def used_bytes(index: int) -> int:
    with cuda.gpus[index]:
        free, total = cuda.current_context().get_memory_info()
    return int(total - free)


class GpuRenderer(ABC):
    """Its buffers are made once and reused, since allocating on a GPU waits for all of its work."""

    def __init__(self, recipe: Recipe, index: int, *constants: Array) -> None:
        self._layout = layout(recipe)
        self._gpu = cuda.gpus[index]
        self._buffers: dict[str, DeviceArray] = {}
        self._pinned: Batch = {}
        with self._gpu:
            self._stream = self._own_stream = cuda.stream()
            self._constants = [cuda.to_device(array) for array in constants]
            self._unwanted = {
                name: cuda.device_array((0, *field.shape), field.dtype)
                for name, field in all_fields(recipe).items()
            }
            # A copy from ordinary memory may still be under way when its call returns.
            cuda.default_stream().synchronize()

    @abstractmethod
    def _queue(self, drawn: Any, outputs: dict[str, DeviceArray]) -> None:
        """Queue the kernels that turn what a sampler drew into the outputs."""

    def render(self, drawn: Sequence[Array]) -> Batch:
        """Render into new arrays on the host."""
        count, outputs = len(drawn[0]), self.render_on_device(drawn)
        with self._gpu:
            for name, array in outputs.items():
                if name not in self._pinned or len(self._pinned[name]) < count:
                    self._pinned[name] = cuda.pinned_array(array.shape, array.dtype)
                array.copy_to_host(self._pinned[name][:count], stream=self._stream)
        self.wait()
        return {name: np.array(self._pinned[name][:count]) for name in outputs}

    def render_on_device(self, drawn: Sequence[Array]) -> dict[str, DeviceArray]:
        """Queue the work, into buffers that the next call overwrites."""
        with self._gpu:
            self._use(self._own_stream)
            outputs = {
                name: self._buffer(name, (len(drawn[0]), *field.shape), field.dtype)
                for name, field in self._layout.items()
            }
            self._queue(drawn, self._unwanted | outputs)
        return outputs

    def wait(self) -> None:
        with self._gpu:
            self._stream.synchronize()

    def render_into(
        self, drawn: Sequence[Array], outputs: Mapping[str, object], stream_handle: int
    ) -> None:
        """Queue the work on the caller's CUDA stream, into its device arrays, and do not wait."""
        with self._gpu:
            self._use(cuda.external_stream(stream_handle))
            arrays = {name: cuda.as_cuda_array(each, sync=False) for name, each in outputs.items()}
            self._queue(drawn, self._unwanted | arrays)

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
