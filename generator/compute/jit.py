"""How functions are compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

from xrayfeed.generator.compute.kernel_cache import keep_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])

Record = Any
"""One element of a structured array. Compiled code reads and writes its fields by name."""

# Numba widens every bare literal and every integer result to 64 bits, which a GPU pays for.
f32: Callable[[Any], float] = cast(Any, np.float32)
i32: Callable[[Any], int] = cast(Any, np.int32)
i64: Callable[[Any], int] = cast(Any, np.int64)
u32: Callable[[Any], int] = cast(Any, np.uint32)
u64: Callable[[Any], int] = cast(Any, np.uint64)

# No reassociation: a result must not depend on how a loop is vectorised.
_FAST_MATH = {"contract", "arcp", "nsz", "afn", "nnan", "ninf"}
# Compiled code allocates nothing, and counting references to arrays that threads share is slow.
_OPTIONS = {"error_model": "numpy", "fastmath": _FAST_MATH, "_nrt": False}
_INNER = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def shared(function: Function) -> Function:
    """Compile a function into each of its callers, whether they run on the CPU or on CUDA."""
    return cast(Function, numba.njit(function, forceinline=True, **_INNER))


def host(function: Function) -> Function:
    """Compile a function that compiled CPU code calls."""
    return cast(Function, numba.njit(function, **_INNER))


def entry(function: Function) -> Function:
    """Compile a function that Python calls, from any thread, and keep it on disk."""
    return cast(Function, keep_on_disk(numba.njit(function, nogil=True, **_OPTIONS), FunctionCache))


def exact(function: Function) -> Function:
    """Like `host`, in arithmetic that gives the same bits on every machine."""
    return cast(Function, numba.njit(function, **_INNER | {"fastmath": False}))


def exact_entry(function: Function) -> Function:
    compiled = numba.njit(function, nogil=True, **_OPTIONS | {"fastmath": False})
    return cast(Function, keep_on_disk(compiled, FunctionCache))


def with_step(loop: Function, step: Callable[..., Any]) -> Function:
    """A copy of a loop, in which the global `step` is that one.

    A closure would be plainer, but Numba could not find its compiled code again in a new process.
    """
    copy = FunctionType(loop.__code__, loop.__globals__ | {"step": step})
    copy.__qualname__ = f"{loop.__name__}_{step.__name__}"
    return cast(Function, copy)


def packed_entry(function: Function) -> Function:
    """An entry in which neighbouring scalar operations are packed into vector ones."""
    dispatcher: Any = entry(function)
    dispatcher.compile = _packing()(dispatcher.compile)
    return cast(Function, dispatcher)


@contextmanager
def _packing() -> Iterator[None]:
    # Numba has only a global switch for LLVM's SLP vectoriser.
    with global_compiler_lock:
        theirs, numba.config.SLP_VECTORIZE = numba.config.SLP_VECTORIZE, 1
        try:
            yield
        finally:
            numba.config.SLP_VECTORIZE = theirs


def core_count() -> int:
    return int(numba.config.NUMBA_NUM_THREADS)
