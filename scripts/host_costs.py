"""The CPU time that a tuple costs around the GPU's kernels: in Python, and on its way to a trainer.

The first table needs a CUDA driver, which may be an emulated one. The second needs none.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import psutil

from xrayfeed.generator import self_test
from xrayfeed.generator.compute.devices import gpu_count
from xrayfeed.generator.radiographs.scenes import sampler
from xrayfeed.generator.service import supervisor
from xrayfeed.generator.service.pool import Pool
from xrayfeed.generator.service.replies import ReplyMemory
from xrayfeed.generator.source import TupleSource
from xrayfeed.generator.tomograms import phantoms
from xrayfeed.protocol.layout import layout
from xrayfeed.protocol.wire.keys import make_keys

BATCH_SIZE = 32
ROUNDS = 5
PYTHON_TARGETS_US = {"avocado": 25, "mg-al": 40}
WIRE_TARGET_US = 200


def cpu_us(step: Callable[[], object], clocks: Callable[[], list[float]], seconds: float) -> list:
    """For each clock, the median of a few rounds, in microseconds a tuple."""
    rounds = []
    for _ in range(1 + ROUNDS):
        before, end_s, steps = clocks(), time.monotonic() + seconds / ROUNDS, 0
        while not steps or time.monotonic() < end_s:
            step()
            steps += 1
        rounds.append(1e6 * np.subtract(clocks(), before) / steps / BATCH_SIZE)
    return [median(each) for each in zip(*rounds[1:], strict=True)]


class CompiledDrawing:
    """Times the samplers' compiled loops. What it costs to call them stays with Python."""

    def __init__(self, stack: ExitStack) -> None:
        self.loops_s = self.extra_s = 0.0
        # With the place of the argument that has a row for each tuple.
        for module, name, rows in ((sampler, "draw_scenes", 5), (phantoms, "_draw_all", 3)):
            stack.enter_context(
                patch.object(module, name, self._timed(getattr(module, name), rows))
            )

    def _timed(self, draw: Callable, rows: int) -> Callable:
        def timed(*given: object) -> None:
            began_s = time.thread_time()
            draw(*given)
            drawn_s = time.thread_time()
            draw(*given[:rows], given[rows][:0], *given[rows + 1 :])
            call_s = time.thread_time() - drawn_s
            self.loops_s += drawn_s - began_s - call_s
            self.extra_s += call_s

        return timed


def make_the_gpu_free(stack: ExitStack) -> None:
    """Launches, copies to the host and transforms do nothing."""
    import cupy
    from numba.cuda import dispatcher

    from xrayfeed.generator.compute import gpu_renderer
    from xrayfeed.generator.tomograms.gpu import GpuTomograms

    empty = cache(cupy.empty)
    fft = SimpleNamespace(
        rfft=lambda rows: empty((*rows.shape[:-1], rows.shape[-1] // 2 + 1), np.complex64),
        irfft=lambda spectra, length, **_: empty((*spectra.shape[:-1], length), np.float32),
    )
    for owner, name, free in (
        (dispatcher, "launch", lambda *_: None),
        (gpu_renderer, "download", lambda *_: None),
        (self_test, "require", lambda *_: None),
        (GpuTomograms, "fft", fft),
        (cupy, "empty", empty),
    ):
        stack.enter_context(patch.object(owner, name, free))


def python_us(recipe: str, is_free: bool, seconds: float) -> list[float]:
    """All but the compiled drawing of scenes, and that."""
    with ExitStack() as stack:
        if is_free:
            make_the_gpu_free(stack)
        source, drawing = TupleSource(recipe, "cuda"), CompiledDrawing(stack)
        batch, _ = ReplyMemory(source.device).batch(layout(source.recipe), BATCH_SIZE, None)
        starts = count(0, BATCH_SIZE)
        return cpu_us(
            lambda: source.begin(0, next(starts), batch)(),
            lambda: [time.thread_time() - drawing.loops_s - drawing.extra_s, drawing.loops_s],
            seconds,
        )


def wire_rows(seconds: float) -> Iterator[tuple[str, list[float]]]:
    """The worker's and the trainer's time, for `avocado`."""
    from xrayfeed.trainer import TupleStream

    supervisor.PROGRAM, tcp = "bench.idle_worker", "tcp://127.0.0.1:0"
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    with TemporaryDirectory() as folder:
        pool_key, [key] = make_keys(Path(folder), ["trainer"])
        ways = {
            "a stream's own pool": (None, "1", None, None),
            "`serve` on the same machine": (tcp, "1", None, None),
            "frames over TCP, as between machines or containers": (tcp, "0", None, None),
            "the same with a key": (tcp, "0", pool_key, key),
        }
        for way, (address, shared, pool_key, key) in ways.items():
            os.environ["XRAYFEED_SHARED_MEMORY"] = shared
            with (
                Pool(1, ["cpu"], address, pool_key) as pool,
                TupleStream("avocado", BATCH_SIZE, endpoints=[pool.endpoint], key=key) as stream,
            ):
                batches, worker = iter(stream), psutil.Process(pool.roster().workers[0].pid)
                next(batches)

                def clocks(worker: psutil.Process = worker) -> list[float]:
                    return [sum(worker.cpu_times()[:2]), time.process_time()]

                yield way, cpu_us(batches.__next__, clocks, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for each figure")
    parser.add_argument(
        "--real-calls", action="store_true", help="also with real launches, copies and transforms"
    )
    given = parser.parse_args()
    # An emulator wraps Numba's launches from a site hook, and its time is not ours.
    sys.meta_path[:] = [each for each in sys.meta_path if each.__module__ != "sitecustomize"]
    print(f"Microseconds of CPU time a tuple, in batches of {BATCH_SIZE}.\n")
    if gpu_count():
        print("| recipe | the GPU's calls | Python | target | compiled drawing of scenes |")
        print("|---|---|---|---|---|")
        for is_free in [True, False][: 1 + given.real_calls]:
            for recipe, target in PYTHON_TARGETS_US.items():
                python, drawing = python_us(recipe, is_free, given.seconds)
                cells = (
                    recipe,
                    "free" if is_free else "real",
                    f"{python:.1f}",
                    target * is_free or "",
                )
                print("|", " | ".join(map(str, cells)), f"| {drawing:.1f} |", flush=True)
    else:
        print("Python's share is skipped, since there is no CUDA driver.")
    print(f"\n| `avocado` to a trainer | worker | trainer | both; target {WIRE_TARGET_US} |")
    print("|---|---|---|---|")
    for way, (worker, trainer) in wire_rows(given.seconds):
        print(f"| {way} | {worker:.0f} | {trainer:.0f} | {worker + trainer:.0f} |", flush=True)


if __name__ == "__main__":
    main()
