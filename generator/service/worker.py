"""Answers requests, with one device."""

import logging
import time
from collections.abc import Sequence
from typing import Any

from xrayfeed.generator.devices import describe
from xrayfeed.generator.service.reports import Report
from xrayfeed.generator.service.shelf import Shelf
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.errors import InputError, WireError
from xrayfeed.protocol.layout import check_range
from xrayfeed.protocol.wire import codec
from xrayfeed.protocol.wire.messages import Cause, Failure, Hello, Load, Make, Readiness, Welcome

_log = logging.getLogger("xrayfeed.worker")


class Worker:
    def __init__(self, name: str, device: str, threads: int, report: Report) -> None:
        self._welcome = Welcome(worker=name, device=describe(device, threads))
        self._device, self._report = device, report
        self._shelf = Shelf(device, threads)
        self._making_since_s: float | None = None
        report.device = self._welcome.device

    def task_s(self) -> float:
        """For how long it has been on one request or one load."""
        now_s = time.monotonic()
        return now_s - min(self._making_since_s or now_s, self._shelf.loading_since_s or now_s)

    def answer(self, header: bytes, frames: Sequence[Any]) -> list[Any]:
        """The frames of the reply. A bad request changes nothing but a count."""
        report = self._report
        cause: Cause
        try:
            return self._answer(header, frames)
        except (InputError, WireError) as error:
            # Not kept: the text quotes one trainer's recipe, and all can read the status.
            report.refusals += 1
            cause, text = "input" if isinstance(error, InputError) else "wire", str(error)
        except Exception as error:
            _log.exception("a request failed")
            cause, text = _cause(error), f"{type(error).__name__}: {error}"
            report.errors, report.last_error = report.errors + 1, text
            # Only a new process frees all memory, and a CUDA context stays broken after an error.
            report.ending = cause == "memory" or self._device != "cpu"
        finally:
            report.recipes, self._making_since_s = len(self._shelf), None
        return [codec.encode(Failure(cause=cause, message=text))]

    def _answer(self, header: bytes, frames: Sequence[Any]) -> list[Any]:
        request = codec.decode(header)
        if isinstance(request, Hello):
            return [codec.encode(self._welcome)]
        if not isinstance(request, Load | Make):
            raise WireError(f"{request.type} is not a request")
        models = codec.decode_models(request, frames) if isinstance(request, Load) else []
        found = self._shelf.get(request.recipe, models)
        if isinstance(found, Readiness):
            return [codec.encode(found)]
        if isinstance(request, Load):
            return [codec.encode(Readiness(type="ready"))]
        return self._make(found, request)

    def _make(self, source: TupleSource, request: Make) -> list[Any]:
        check_range(source.recipe, request.seed, request.start, request.count)
        self._making_since_s = began_s = time.monotonic()
        drawn = source.sampler.sample(request.seed, request.start, request.count)
        sample_s = time.monotonic() - began_s
        batch = source.renderer.render(drawn)
        render_s = time.monotonic() - began_s - sample_s
        self._report.tuples += request.count
        self._report.busy_s += sample_s + render_s
        return codec.encode_tuples(request.start, batch, sample_s=sample_s, render_s=render_s)


def _cause(error: Exception) -> Cause:
    # CuPy raises a MemoryError. The CUDA driver and cuFFT say it only in their codes' names.
    names = ("OUT_OF_MEMORY", "ALLOC_FAILED", "cudaErrorMemoryAllocation")
    said = any(name in str(error) for name in names)
    return "memory" if said or isinstance(error, MemoryError) else "worker"
