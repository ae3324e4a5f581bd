"""How functions are compiled, and where the compiled code is kept."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.core.compiler_lock import global_compiler_lock

Function = TypeVar("Function", bound=Callable[..., Any])

Record = Any
"""One element of a structured array. Compiled code reads and writes its fields by name."""

# Numba widens every bare literal and every integer result to 64 bits, which a GPU pays for.
f32: Callable[[Any], float] = cast(Any, np.float32)
i32: Callable[[Any], int] = cast(Any, np.int32)
u32: Callable[[Any], int] = cast(Any, np.uint32)
u64: Callable[[Any], int] = cast(Any, np.uint64)

# No reassociation: the marcher's rounding margins rely on the order of its sums.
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
    with kernel_cache():
        return cast(Function, numba.njit(function, cache=True, nogil=True, **_OPTIONS))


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


def cache_folder() -> Path:
    return Path(os.environ.get("XRAYFEED_CACHE") or platformdirs.user_cache_path("xrayfeed"))


@contextmanager
def kernel_cache() -> Iterator[None]:
    """Send what is decorated inside this block to our cache, leaving the user's own Numba alone.

    Numba misses a change to a function in another file, so the folder is named after all of them.
    """
    theirs = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(cache_folder() / f"kernels-{_source_digest()}")
    try:
        yield
    finally:
        numba.config.CACHE_DIR = theirs


@cache
def _source_digest() -> str:
    package = Path(__file__).parent
    compiled = (package.glob(f"{folder}/*.py") for folder in ("ct", "fdk", "kernels", "scenes"))
    paths = [Path(__file__), *chain(*compiled)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:16]
