"""Tuples as a pure function of recipe, seed and index: a sampler draws, and a renderer renders."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from xrayfeed.generator.compute.devices import choose_devices, describe, gpu_index
from xrayfeed.generator.compute.jit import core_count
from xrayfeed.generator.compute.rendering import Wait, nothing_to_wait_for
from xrayfeed.generator.preparation import prepare
from xrayfeed.protocol.errors import DeviceError, InputError, OutOfMemoryError
from xrayfeed.protocol.layout import (
    MAX_BATCH_TUPLES,
    Array,
    Batch,
    check_range,
    empty_batch,
    layout,
    rows_of,
)
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.loading import RecipeLike

if TYPE_CHECKING:
    from xrayfeed.generator.compute.gpu_renderer import GpuRenderer

# Another program may have freed its memory by then.
_TRY_MORE_AFTER_S = 600.0

_log = logging.getLogger("xrayfeed")


class TupleSource:
    """Makes tuples in this process, on one device. Use it from one thread at a time.

    `job` may be any recipe. A GPU is first compared with the CPU.
    What does not fit in memory is made in parts.
    """

    def __init__(self, job: Job | RecipeLike, device: str = "auto", threads: int = 0) -> None:
        job = job if isinstance(job, Job) else Job.load(job)
        threads = threads or core_count()
        self.recipe = job.recipe
        self.device = choose_devices(device, for_this_process=True)[0]
        self.description = describe(self.device, threads)
        gpu = None if self.device == "cpu" else gpu_index(self.device)
        self.sampler, self.renderer, self.model_bytes = prepare(job, gpu, threads)
        # All the time that has gone into drawing scenes.
        self.sample_s = 0.0
        self._fitting_tuples, self._fitted_s = MAX_BATCH_TUPLES, 0.0
        if gpu is not None:
            from xrayfeed.generator import self_test

            self_test.require(self.recipe, gpu)

    @property
    def gpu_renderer(self) -> "GpuRenderer":
        if self.device == "cpu":
            raise DeviceError("generate_into needs a GPU; on the CPU, call generate")
        return self.renderer  # type: ignore[return-value]

    def generate(self, seed: int, start: int, count: int) -> Batch:
        """The tuples of `count` indices from `start`, as new NumPy arrays."""
        check_range(self.recipe, seed, start, count)
        batch = empty_batch(self.recipe, count)
        self.begin(int(seed), int(start), batch)()
        return batch

    def begin(self, seed: int, start: int, batch: Batch) -> Wait:
        """Start to fill arrays like `empty_batch`'s, for indices that have passed `check_range`."""
        wait = nothing_to_wait_for

        def render(drawn: Sequence[Array], rows: slice) -> None:
            nonlocal wait
            wait = self.renderer.begin(drawn, rows_of(batch, rows))

        try:
            self._in_parts(seed, start, len(batch["image"]), render)
        except BaseException:
            # The caller frees the batch next, and a GPU may still be writing to it.
            wait()
            raise
        return wait

    def generate_into(
        self, seed: int, start: int, count: int, outputs: Mapping[str, object], stream_handle: int
    ) -> None:
        """Queue the same on a CUDA stream, into GPU arrays shaped as the recipe's `layout` says."""
        check_range(self.recipe, seed, start, count)
        renderer = self.gpu_renderer
        from xrayfeed.generator.compute.cuda import DeviceArray

        arrays = {name: DeviceArray.of(each) for name, each in outputs.items()}
        fields = layout(self.recipe).items()
        expected = {name: ((count, *each.shape), np.dtype(each.dtype)) for name, each in fields}
        if {name: (each.shape, each.dtype) for name, each in arrays.items()} != expected:
            raise InputError(f"the outputs must have these shapes and types: {expected}")

        def render(drawn: Sequence[Array], rows: slice) -> None:
            renderer.render_into(drawn, {n: a[rows] for n, a in arrays.items()}, stream_handle)

        self._in_parts(seed, start, count, render)

    def _in_parts(
        self, seed: int, start: int, count: int, render: Callable[[Sequence[Array], slice], None]
    ) -> None:
        if self._fitting_tuples < count and time.monotonic() > self._fitted_s + _TRY_MORE_AFTER_S:
            self._fitting_tuples, self._fitted_s = 2 * self._fitting_tuples, time.monotonic()
        first, has_freed_all = 0, False
        while size := min(self._fitting_tuples, count - first):
            try:
                began_s = time.monotonic()
                drawn = self.sampler.sample(seed, start + first, size)
                self.sample_s += time.monotonic() - began_s
                render(drawn, slice(first, first + size))
                first, has_freed_all = first + size, False
                continue
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if size == 1 and has_freed_all:
                    raise OutOfMemoryError(
                        f"not even one tuple fits in the memory of {self.description} ({error}); "
                        "stop other programs there, use fewer workers, or make the images smaller"
                    ) from None
            # Outside the handler, whose traceback holds the arrays of the failed attempt.
            self.renderer.release()
            self._fitting_tuples, self._fitted_s = max(size // 2, 1), time.monotonic()
            has_freed_all = True
            _log.info("out of memory; making %d tuples at a time", self._fitting_tuples)


def is_out_of_memory(error: BaseException) -> bool:
    # CuPy raises a MemoryError. The CUDA driver and cuFFT say it only in their codes' names.
    names = ("OUT_OF_MEMORY", "ALLOC_FAILED", "cudaErrorMemoryAllocation")
    return isinstance(error, MemoryError) or any(name in str(error) for name in names)
