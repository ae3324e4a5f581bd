"""Each kernel's time on one core or one GPU, against the least that its work allows.

A floor is its arithmetic at the rate of a float32 matrix product, or its bytes at the rate of a
copy, whichever takes longer. Operations are counted roughly, from the kernel's inner loop.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from unittest.mock import patch

import torch

from bench.meters import DEVICE, ON_GPU, Row, finish, rate
from xrayfeed.generator.source import TupleSource

_TUPLES = 256 if ON_GPU else 16
_PER_READING, _PER_EXPONENTIAL, _PER_TRIANGLE, _PER_CROSSING = 90, 13, 60, 10


def kernel_rows(seconds: float) -> Iterator[tuple[str, Row]]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    square, long = (
        torch.ones((8192 if ON_GPU else 1024,) * 2, device=DEVICE),
        torch.ones(2**27, device=DEVICE),
    )
    per_s = rate(lambda: square @ square, 2 * len(square) ** 3, seconds / 2)
    other = torch.empty_like(long)
    bytes_per_s = rate(lambda: other.copy_(long), 2 * long.nbytes, seconds / 2)
    torch.set_num_threads(threads)
    yield f"the machine: {per_s / 1e9:,.0f} GFLOP/s, {bytes_per_s / 1e9:,.0f} GB/s", {}
    for preset, work in (("avocado", _radiograph_work), ("mg-al", _tomogram_work)):
        source = TupleSource(preset, threads=1)
        steps = work(source)
        took_s = _timed(source, list(steps))
        for step, (operations, size) in steps.items():
            floor_s, name = max(operations / per_s, size / bytes_per_s), step.lstrip("_")
            bound = "arithmetic" if floor_s > size / bytes_per_s else "memory"
            row = {"ms": 1e3 * took_s[step], "floor, ms": 1e3 * floor_s, "by": bound}
            yield f"{preset}: {name}", row | {"times the floor": took_s[step] / floor_s}


def _timed(source: TupleSource, steps: list[str]) -> dict[str, float]:
    took_s: Counter = Counter()

    def metered(name: str, call):
        def run(*arguments):
            # All steps of a radiograph go through one method.
            step = arguments[0].__name__ if name == "_each" else name
            finish()
            began_s, result = time.perf_counter(), call(*arguments)
            finish()
            took_s[step] += (time.perf_counter() - began_s) / _TUPLES
            return result

        return run

    source.generate(0, 0, _TUPLES)
    with ExitStack() as stack:
        for step in ["_each"] if "expose" in steps else steps:
            call = metered(step, getattr(source.renderer, step))
            stack.enter_context(patch.object(source.renderer, step, call))
        source.generate(0, 0, _TUPLES)
    return took_s


def _radiograph_work(source: TupleSource) -> dict[str, tuple[float, float]]:
    """Operations and bytes for one tuple. A ray through the body crosses it at least twice."""
    pixels, batch = math.prod(source.recipe.image_size), source.generate(0, 0, _TUPLES)
    triangles = source.sampler.sample(0, 0, _TUPLES).scenes["triangles"].mean()
    crossings = 2 * (batch["image"] > 0.05).sum() / _TUPLES
    return {
        "draw_triangles": (
            _PER_TRIANGLE * triangles + _PER_CROSSING * crossings,
            52 * triangles + 8 * crossings,
        ),
        "expose": (2 * _PER_READING * pixels, 12 * pixels),
    }


def _tomogram_work(source: TupleSource) -> dict[str, tuple[float, float]]:
    recipe, drawn = source.recipe, source.sampler.sample(0, 0, _TUPLES)
    width, pixels = drawn.slices["width"].mean(), math.prod(recipe.image_size)
    lines, materials = recipe.channels * recipe.scanner.views, len(recipe.phantom.materials)
    readings, per_node = lines * width, 2 * materials + _PER_EXPONENTIAL + 4
    return {
        "_transmit": (readings * drawn.beams["nodes"].mean() * per_node, 8 * readings),
        "_read": (_PER_READING * readings, 16 * readings),
        # Two real transforms of twice the width.
        "_filtered": (10 * readings * math.log2(2 * width), 16 * readings),
        "_pack": (0, 8 * readings),
        "_gather": (4 * lines * pixels, 4 * readings),
        "_finish": (0, 4 * pixels * (5 * recipe.channels + materials)),
    }
