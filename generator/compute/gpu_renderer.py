"""The buffers and streams of a renderer on a GPU.

A batch takes one upload, the kernels, and on a second stream the copies to the host. None of them
makes the caller wait, so it can draw the next scenes meanwhile.
"""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xrayfeed.generator.compute.cuda import (
    DeviceArray,
    Event,
    cuda,
    download,
    free_unused,
    launch,
    stream_of,
    upload,
)
from xrayfeed.generator.compute.rendering import Renderer, Wait
from xrayfeed.protocol.layout import Array, Batch, all_fields, packed_offsets
from xrayfeed.protocol.recipes.recipe import Recipe

Outputs = Mapping[str, DeviceArray]

# One batch is being queued, one rendered and one copied.
_BATCHES_AT_ONCE = 3
# Smaller buffers get room to spare, since their sizes vary from batch to batch.
_ROUNDED_UP_BYTES = 2**26


@dataclass
class _Slot:
    """What one batch needs for itself until it is `done`."""

    number: int
    staging: Array = field(default_factory=lambda: np.empty(0, np.uint8))
    done: Event | None = None


class GpuRenderer(Renderer):
    """Its buffers are made once and reused, since allocating on a GPU waits for all of its work."""

    def __init__(self, recipe: Recipe, gpu: int, *constants: Array) -> None:
        self._recipe, self._gpu, self._context = recipe, gpu, cuda.gpus[gpu]
        self._fields = {
            name: (each.shape, np.dtype(each.dtype)) for name, each in all_fields(recipe).items()
        }
        self._unwanted = {
            name: DeviceArray(0, (0, *shape), dtype)
            for name, (shape, dtype) in self._fields.items()
        }
        self._buffers: dict[str, tuple[int, int, object]] = {}
        self._slots = deque(_Slot(number) for number in range(_BATCHES_AT_ONCE))
        with self._context:
            streams = cuda.stream(), cuda.stream()
            self._own_stream, self._copy_stream = (int(each.handle) for each in streams)
            arrays = [cuda.to_device(each) for each in constants]
            # A copy from ordinary memory may still be under way when its call returns.
            cuda.default_stream().synchronize()
            self._stream, self._rendered = self._own_stream, Event(self._own_stream)
        # The array interface has no words for a record's fields.
        self._constants = tuple(
            DeviceArray(DeviceArray.of(there).address, own.shape, own.dtype)
            for there, own in zip(arrays, constants, strict=True)
        )
        self._owners = streams, arrays

    @abstractmethod
    def _queue(self, drawn: Sequence[Array], outputs: Outputs) -> None:
        """Queue one `_upload` and the kernels. Outputs that are not wanted have a length of 0."""

    def begin(self, drawn: Sequence[Array], batch: Batch) -> Wait:
        with self._context:
            outputs = self._render(drawn, list(batch))
            self._rendered.precede(self._copy_stream)
            for name, array in batch.items():
                download(outputs[name], array, self._copy_stream)
            done = self._slots[0].done = Event(self._copy_stream)
        return done.wait

    def render_on_device(self, drawn: Sequence[Array], names: Sequence[str]) -> None:
        """Queue the kernels alone, to time them."""
        with self._context:
            self._render(drawn, names)

    def render_into(self, drawn: Sequence[Array], outputs: Outputs, stream: int) -> None:
        """Queue the work on the caller's CUDA stream, into its device arrays, and do not wait."""
        with self._context, self._next_slot(stream):
            self._queue_all(drawn, outputs)

    def wait(self) -> None:
        for slot in self._slots:
            if slot.done:
                slot.done.wait()

    def release(self) -> None:
        self.wait()
        self._buffers.clear()
        with self._context:
            free_unused()

    def _render(self, drawn: Sequence[Array], names: Sequence[str]) -> Outputs:
        with self._next_slot(self._own_stream) as slot:
            fields = [self._fields[name] for name in names]
            shapes = [((len(drawn[0]), *shape), dtype) for shape, dtype in fields]
            outputs = dict(zip(names, self._arrays(f"outputs {slot.number}", shapes), strict=True))
            self._queue_all(drawn, outputs)
        return outputs

    # With this, each launch need not ask the driver for the context.
    @cuda.require_context  # type: ignore[untyped-decorator]
    def _queue_all(self, drawn: Sequence[Array], outputs: Outputs) -> None:
        self._queue(drawn, {**self._unwanted, **outputs})

    @contextmanager
    def _next_slot(self, stream: int) -> Iterator[_Slot]:
        self._slots.rotate()
        if (slot := self._slots[0]).done:
            slot.done.wait()
        # All batches share the scratch buffers, so each must follow the one before.
        if stream != self._stream:
            self._rendered.precede(stream)
        self._stream = stream
        try:
            yield slot
        finally:
            self._rendered = slot.done = Event(stream)

    def _upload(self, arrays: Sequence[Array]) -> list[DeviceArray]:
        """All arrays in one copy."""
        there = self._arrays("drawn", [(each.shape, each.dtype) for each in arrays])
        slot, first = self._slots[0], there[0].address
        size = there[-1].address - first + arrays[-1].nbytes
        if len(slot.staging) < size:
            slot.staging = np.asarray(cuda.pinned_array(2 * size, np.uint8))
        for array, target in zip(arrays, there, strict=True):
            at = target.address - first
            # As bytes, since NumPy copies records one field at a time.
            slot.staging[at : at + array.nbytes] = array.ravel().view(np.uint8)
        upload(slot.staging[:size], first, self._stream)
        return there

    def _arrays(
        self, name: str, shapes: Sequence[tuple[tuple[int, ...], np.dtype[Any]]]
    ) -> list[DeviceArray]:
        """Arrays in the buffer of that name. What it held before is no longer needed."""
        *offsets, size = packed_offsets(math.prod(shape) * kind.itemsize for shape, kind in shapes)
        address = self._buffer(name, size)
        return [DeviceArray(address + at, *each) for at, each in zip(offsets, shapes, strict=True)]

    def _buffer(self, name: str, size: int) -> int:
        if size and size > self._buffers.get(name, (0, 0))[1]:
            if name in self._buffers:
                Event(self._stream).wait()
                del self._buffers[name]
                free_unused()
            size = 1 << (size - 1).bit_length() if size < _ROUNDED_UP_BYTES else size
            memory = cuda.device_array(size, np.uint8)
            self._buffers[name] = DeviceArray.of(memory).address, size, memory
        return self._buffers[name][0] if size else 0

    def _scratch(self, name: str, shape: tuple[int, ...], dtype: type = np.float32) -> Any:
        return DeviceArray(self._buffer(name, 4 * math.prod(shape)), shape, np.dtype(dtype))

    def _launch(
        self, kernel: Any, blocks: Sequence[int], block: Sequence[int], *given: Any, **more: int
    ) -> None:
        launch(kernel, blocks, block, stream_of(self._gpu, self._stream), *given, **more)
