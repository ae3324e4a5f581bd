"""How the benchmarks take time and memory, on the GPU if there is one."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import psutil
import torch

from xrayfeed.generator.compute.jit import core_count
from xrayfeed.generator.service.timing import calls_per_s
from xrayfeed.trainer.data.sources import training_device

DEVICE = training_device("auto")
ON_GPU = DEVICE.type == "cuda"
XRAYFEED = shutil.which("xrayfeed", path=Path(sys.executable).parent) or "xrayfeed"

Row = dict[str, Any]

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["torch"])


def machine() -> str:
    return torch.cuda.get_device_name() if ON_GPU else f"{core_count()} CPU cores"


def finish() -> None:
    if ON_GPU:
        torch.cuda.synchronize()


def rate(call: Callable[[], object], per_call: float, seconds: float) -> float:
    call()
    return per_call * calls_per_s(call, seconds, finish)


def used_gpu_gb() -> float:
    free, total = torch.cuda.mem_get_info()
    return (total - free) / 1e9


def _peak_gb(pid: int, is_done: Callable[[], bool]) -> Row:
    """Resident memory of a process and all below it; and how far the GPU's rose."""
    root, peaks, before_gb = psutil.Process(pid), {"GB": 0.0}, ON_GPU and used_gpu_gb()
    while not is_done():
        with suppress(psutil.Error):
            resident = sum(each.memory_info().rss for each in (root, *root.children(True)))
            peaks["GB"] = max(peaks["GB"], resident / 1e9)
        if ON_GPU:
            peaks["GPU, GB"] = max(peaks.get("GPU, GB", 0), used_gpu_gb() - before_gb)
        time.sleep(0.1)
    return peaks


def apart(work: Callable[..., Row], *arguments: object) -> Row:
    """In a new process, so that no row has another's memory or loaded kernels."""
    with ProcessPoolExecutor(1, _PROCESSES) as pool:
        pid = pool.submit(os.getpid).result()
        result = pool.submit(work, *arguments)
        return _peak_gb(pid, result.done) | result.result()


def command(*arguments: object) -> tuple[Row, Any]:
    """Its time from a new process and its memory, and what it printed."""
    with TemporaryFile() as output, TemporaryFile("w+") as errors:
        began_s, words = time.perf_counter(), [XRAYFEED, *map(str, arguments), "--json"]
        process = subprocess.Popen(words, stdout=output, stderr=errors)
        row = _peak_gb(process.pid, lambda: process.poll() is not None)
        output.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(errors.read())
        return row | {"seconds": time.perf_counter() - began_s}, json.load(output)
