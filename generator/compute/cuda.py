"""Arrays, copies, events and launches on CUDA. No other module imports it from Numba.

Numba's own slices, copies and launches each cost tens of microseconds in Python, which is more
than a GPU needs for a tuple. So arrays are plain addresses here, and copies go to the driver.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from cuda.bindings import driver
from cuda.core import Stream
from numba import cuda
from numba.cuda.args import ArgHint, In
from numba.cuda.dispatcher import CUDACache

from xrayfeed.generator.compute.kernel_cache import keep_on_disk
from xrayfeed.protocol.errors import DeviceError, InputError
from xrayfeed.protocol.layout import Array

__all__ = ["cuda"]

# A thread that waits for such an event sleeps. By default it would keep a core busy.
_SLEEPING = driver.CUevent_flags.CU_EVENT_BLOCKING_SYNC
_UNTIMED = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING


@dataclass(frozen=True, slots=True)
class DeviceArray:
    """GPU memory in C order. It does not keep that memory alive."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, array: Any) -> Self:
        """The memory of a Numba, CuPy or PyTorch array."""
        described = array.__cuda_array_interface__
        if described.get("strides"):
            raise InputError("a GPU array must be contiguous, in C order")
        return cls(described["data"][0], tuple(described["shape"]), np.dtype(described["typestr"]))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "DeviceArray":
        first, end, _ = rows.indices(len(self))
        address = self.address + first * math.prod(self.shape[1:]) * self.dtype.itemsize
        return DeviceArray(address, (end - first, *self.shape[1:]), self.dtype)


class Event:
    """The end of the work that is on a stream now. Any thread may wait for it."""

    def __init__(self, stream: int) -> None:
        [self._context] = _checked(driver.cuCtxGetCurrent())
        [self._handle] = _checked(driver.cuEventCreate(_SLEEPING | _UNTIMED))
        _when_freed(self, self._context, driver.cuEventDestroy, self._handle)
        _checked(driver.cuEventRecord(self._handle, stream))

    def wait(self) -> None:
        _checked(_call_in(self._context, driver.cuEventSynchronize, self._handle))

    def precede(self, stream: int) -> None:
        """Make what is queued on that stream from now on wait for this event."""
        _checked(driver.cuStreamWaitEvent(stream, self._handle, 0))


def kernel(function: Callable[..., None], most_registers: int | None = None) -> Any:
    return keep_on_disk(cuda.jit(fastmath=True, max_registers=most_registers)(function), CUDACache)


def launch(
    dispatcher: Any,
    blocks: Sequence[int],
    block: Sequence[int],
    stream: Stream,
    *arguments: Any,
    shared_bytes: int = 0,
) -> None:
    """The arguments are numbers, `DeviceArray`s and tuples of these."""
    compiled, converted = _bound(dispatcher, arguments)
    compiled.launch(converted, (*blocks, 1, 1)[:3], (*block, 1, 1)[:3], stream, shared_bytes)


@lru_cache(maxsize=64)
def stream_of(gpu: int, handle: int) -> Stream:
    """The GPU is part of the key, since the default stream has the same handle on each."""
    return Stream.from_handle(handle)


def upload(source: Array, address: int, stream: int) -> None:
    _checked(driver.cuMemcpyHtoDAsync(address, source.ctypes.data, source.nbytes, stream))


def download(source: DeviceArray, target: Array, stream: int) -> None:
    """Returns at once if the target is pinned, and otherwise when it is filled."""
    _checked(driver.cuMemcpyDtoHAsync(target.ctypes.data, source.address, target.nbytes, stream))


def pin(gpu: int, memory: Array) -> None:
    """Let a GPU write straight into this memory, for as long as the array lives."""
    with cuda.gpus[gpu]:
        [context] = _checked(driver.cuCtxGetCurrent())
        [refusal] = driver.cuMemHostRegister(memory.ctypes.data, memory.nbytes, 0)
    # Where the system pins no more, the driver copies through its own buffer.
    if not refusal:
        _when_freed(memory, context, driver.cuMemHostUnregister, memory.ctypes.data)


def free_unused() -> None:
    """Numba puts off freeing the memory of its arrays, and CuPy cannot make it do so."""
    cuda.current_context().memory_manager.deallocations.clear()


def gpu_name(gpu: int) -> str:
    with cuda.gpus[gpu]:
        return str(cuda.get_current_device().name)


def memory_bytes(gpu: int) -> tuple[int, int]:
    """What all programs use, and what there is."""
    with cuda.gpus[gpu]:
        free, total = cuda.current_context().get_memory_info()
    return int(total - free), int(total)


def _call_in(context: Any, function: Callable[[Any], Any], argument: Any) -> Any:
    """Each thread has its own current context, and most have none."""
    if (pushed := driver.cuCtxPushCurrent(context))[0]:
        return pushed
    try:
        return function(argument)
    finally:
        driver.cuCtxPopCurrent()


def _when_freed(owner: object, context: Any, function: Callable[[Any], Any], argument: Any) -> None:
    weakref.finalize(owner, _call_in, context, function, argument).atexit = False


def _checked(answer: tuple[Any, ...]) -> tuple[Any, ...]:
    if answer[0]:
        raise DeviceError(f"the NVIDIA driver reports {answer[0].name}")
    return answer[1:]


@lru_cache(maxsize=1024)
def _bound(dispatcher: Any, arguments: tuple[Any, ...]) -> tuple[Any, Any]:
    """Buffers are reused, so most launches repeat an earlier one and need no typing."""
    converted = _for_numba(arguments)
    types = tuple(map(dispatcher.typeof_pyval, converted))
    # `compile` would wait for any other thread that is compiling.
    return dispatcher.overloads.get(types) or dispatcher.compile(types), converted


def _for_numba(argument: Any) -> Any:
    if isinstance(argument, tuple):
        # A named tuple stays one.
        return getattr(argument, "_make", tuple)(map(_for_numba, argument))
    return _Argument(argument) if isinstance(argument, DeviceArray) else argument


@lru_cache(maxsize=4096)
class _Argument(ArgHint):  # type: ignore[misc]
    """An array in the form that Numba launches with, worked out once and not for each launch."""

    def __init__(self, array: DeviceArray) -> None:
        described = {"shape": array.shape, "typestr": array.dtype, "data": (array.address, False)}
        super().__init__(cuda.from_cuda_array_interface(described | {"version": 2}))
        self._view = In(self.value).to_device([])

    def to_device(self, *_: object) -> Any:
        return self._view
