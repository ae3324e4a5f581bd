"""Times whole batches on a GPU with other block sizes and register caps for the largest kernels.

Each setting must still make the same tuples. Caps are compiled side by side, and timed in turn.
"""

import argparse
import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

from xrayfeed.generator.service.timing import calls_per_s
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.comparison import difference


class Sweep(NamedTuple):
    recipe: str
    module: str
    # A name in the module, or that of a step in its KERNELS.
    kernel: str
    block_name: str
    blocks: list[tuple[int, int]]
    # None is the kernel as it is.
    caps: list[int | None]


def timed_row(sweep: Sweep, cap: int | None, batch_size: int, seconds: float, ready, turn) -> str:
    try:
        from numba import cuda

        module, source = importlib.import_module(sweep.module), TupleSource(sweep.recipe, "cuda")
        renderer, drawn = source.gpu_renderer, source.sampler.sample(0, 0, batch_size)
        few = [array[:2] for array in drawn]
        steps = {step.__name__: step for step in module.KERNELS}
        table, key = (
            (module.KERNELS, steps[sweep.kernel])
            if sweep.kernel in steps
            else (vars(module), sweep.kernel)
        )
        expected, kernel = renderer.render(few), table[key]
        if cap:
            kernel = table[key] = cuda.jit(fastmath=True, max_registers=cap)(kernel.py_func)
            renderer.render(few)
    finally:
        ready.wait()
    cells = [cap or "as built", max(kernel.get_regs_per_thread().values())]
    with turn:
        for block in sweep.blocks:
            with patch.object(module, sweep.block_name, block):
                if found := difference(renderer.render(few), expected):
                    raise ArithmeticError(f"with blocks of {block} and a cap of {cap}, {found}")
                render = partial(renderer.render_on_device, drawn, list(expected))
                # Each of the renderer's sets of buffers is made before the clock starts.
                for _ in range(3):
                    render()
                cells.append(
                    f"{1e6 / batch_size / calls_per_s(render, seconds, renderer.wait):.1f}"
                )
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--radiographs", default="avocado", metavar="RECIPE")
    parser.add_argument("--tomograms", default="mg-al", metavar="RECIPE")
    parser.add_argument("--small", action="store_true", help="few settings, for an emulated GPU")
    given = parser.parse_args()
    sweeps = [
        Sweep(
            given.radiographs,
            "xrayfeed.generator.radiographs.kernels.gpu",
            "draw_triangles",
            "_LINE_BLOCK",
            [(32, 1), (64, 1), (128, 1), (256, 1)],
            [None, 128, 64],
        ),
        Sweep(
            given.tomograms,
            "xrayfeed.generator.tomograms.gpu",
            "gather_kernel",
            "_GATHER_BLOCK",
            [(8, 8), (8, 16), (16, 8), (16, 16)],
            [None, 32],
        ),
    ]
    timing = (2, 0.01) if given.small else (32, 0.1)
    if given.small:
        sweeps = [each._replace(blocks=each.blocks[:2], caps=[None, 64]) for each in sweeps]
    context, count = multiprocessing.get_context("spawn"), sum(len(each.caps) for each in sweeps)
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        shared = manager.Barrier(count), manager.Lock()
        tables = [
            [pool.submit(timed_row, sweep, cap, *timing, *shared) for cap in sweep.caps]
            for sweep in sweeps
        ]
        print(f"Microseconds a tuple for all kernels, in batches of {timing[0]}.")
        for sweep, rows in zip(sweeps, tables, strict=True):
            blocks = " | ".join(f"{x} x {y}" for x, y in sweep.blocks)
            print(f"\n| `{sweep.recipe}`, `{sweep.kernel}`: cap | registers | {blocks} |")
            print("|---" * (2 + len(sweep.blocks)) + "|")
            for row in rows:
                print(row.result(), flush=True)


if __name__ == "__main__":
    main()
