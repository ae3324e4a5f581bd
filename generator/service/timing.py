"""How many tuples a second come out, by the wall clock and with scene sampling included."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from functools import partial
from typing import Any

from xrayfeed.generator.service.pool import Pool
from xrayfeed.generator.service.replies import ReplyMemory
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.buffers import batch_allocator
from xrayfeed.protocol.layout import check_range, layout
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.wire.client import Client, devices_of
from xrayfeed.protocol.wire.keys import Key

# Rates that differ by less than this share are taken as the same.
ALIKE = 0.05
_WORKERS_PER_DEVICE = (0, 1, 2, 3, 4, 6, 8, 12, 16)
_MOST_LOADING_S = 60
_SAMPLE, _RENDER, _RENDER_AND_COPY = "sample scenes", "render", "render and copy to the host"
# All of a worker's time that is not its own work: sending, receiving, and other trainers.
_WIRE = "wire"


def calls_per_s(
    call: Callable[[], object], seconds: float, finish: Callable[[], object] = lambda: None
) -> float:
    """`finish` waits for work that calls have only queued."""
    finish()
    began_s, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - began_s < seconds:
        call()
        calls += 1
    finish()
    return calls / (time.perf_counter() - began_s)


def time_in_process(job: Job, device: str, batch_size: int, seconds: float) -> dict[str, Any]:
    """The rate with batches left on the device, and each stage's time when run alone."""
    check_range(job.recipe, 0, 0, batch_size)
    source = TupleSource(job, device)
    starts = itertools.count(0, batch_size)
    on_device: Callable[..., object]
    if source.device == "cpu":
        on_device, finish = source.renderer.render, lambda: None
    else:
        on_device = partial(source.gpu_renderer.render_on_device, names=list(layout(job.recipe)))
        finish = source.gpu_renderer.wait

    def sample() -> Sequence[Any]:
        return source.sampler.sample(0, next(starts), batch_size)

    drawn = sample()
    source.renderer.render(drawn)
    stages: dict[str, Callable[[], object]] = {
        _SAMPLE: sample,
        _RENDER: partial(on_device, drawn),
    }
    if source.device != "cpu":
        memory, _ = ReplyMemory(source.device).batch(layout(job.recipe), batch_size, None)
        stages[_RENDER_AND_COPY] = lambda: source.renderer.begin(drawn, memory)()
    alone_us = {
        name: 1e6 / batch_size / calls_per_s(stage, seconds / 5, finish)
        for name, stage in stages.items()
    }
    return {
        "workers": 0,
        "device": source.description,
        "tuples_per_s": batch_size * calls_per_s(lambda: on_device(sample()), seconds, finish),
        "stage_us_per_tuple": alone_us,
        "limited_by": max((_SAMPLE, _RENDER), key=alone_us.__getitem__),
    }


def time_service(
    job: Job, endpoints: Sequence[str], batch_size: int, seconds: float, key: Key | None = None
) -> dict[str, Any]:
    """The rate through ZeroMQ into host memory, and where the workers' time went."""
    client = Client(job, 0, endpoints, key=key)
    ranges = ((start, batch_size) for start in itertools.count(0, batch_size))
    with closing(client.fetch(ranges, batch_allocator(job.recipe))) as batches:
        next(batches)
        end_s = time.monotonic() + _MOST_LOADING_S
        while len(client.tally.tuples_by_worker) < client.tally.listed and time.monotonic() < end_s:
            next(batches)
        calls_per_s(partial(next, batches), seconds / 3)
        # Counted as they arrive: whole batches would hide work that was done ahead.
        began_s, before, tally = time.perf_counter(), deepcopy(client.tally), client.tally
        while not (arrived := tally.tuples_by_worker.total() - before.tuples_by_worker.total()):
            calls_per_s(partial(next, batches), seconds)
        wall_s, workers = time.perf_counter() - began_s, len(tally.tuples_by_worker)
        stage_s = {_SAMPLE: tally.sample_s - before.sample_s}
        stage_s[_RENDER] = tally.render_s - before.render_s
    stage_s[_WIRE] = max(workers * wall_s - sum(stage_s.values()), 0)
    return {
        "workers": workers,
        "device": devices_of(tally.tuples_by_worker),
        "tuples_per_s": arrived / wall_s,
        "stage_us_per_tuple": {name: 1e6 * each / arrived for name, each in stage_s.items()},
        "limited_by": max(stage_s, key=stage_s.__getitem__),
    }


def sweep(
    job: Job, devices: Sequence[str], sizes: Sequence[int], batch_size: int, seconds: float
) -> Iterator[dict[str, Any]]:
    """Time each size of pool. Given none, add workers until they no longer help."""
    fastest, copying_limits = 0.0, False
    for size in sizes or [each * len(devices) for each in _WORKERS_PER_DEVICE]:
        if not size:
            run = time_in_process(job, devices[0], batch_size, seconds)
            stage_us = run["stage_us_per_tuple"]
            copying_limits = stage_us.get(_RENDER_AND_COPY, 0) > 2 * stage_us[_RENDER]
            yield run
            continue
        with Pool(size, devices) as pool:
            run = time_service(job, [pool.endpoint], batch_size, seconds)
        if copying_limits and run["limited_by"] == _RENDER:
            run["limited_by"] = "copy to the host"
        yield run
        if not sizes and run["tuples_per_s"] < fastest * (1 + ALIKE):
            return
        fastest = run["tuples_per_s"]


def enough(runs: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """The smallest pool that is about as fast as any."""
    pools = sorted((run for run in runs if run["workers"]), key=lambda run: run["workers"])
    fastest = max((run["tuples_per_s"] for run in pools), default=0)
    return next((run for run in pools if run["tuples_per_s"] >= fastest * (1 - ALIKE)), None)
