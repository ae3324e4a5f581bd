"""Answers requests, with one device."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from xrayfeed.generator.compute.devices import describe, gpu_used_bytes
from xrayfeed.generator.service.activity import Activity
from xrayfeed.generator.service.recipe_cache import RecipeCache
from xrayfeed.generator.service.reports import Report
from xrayfeed.generator.service.runner import Services
from xrayfeed.generator.service.scheduler import Scheduler, Task
from xrayfeed.generator.service.sessions import Frames, Session
from xrayfeed.generator.source import is_out_of_memory
from xrayfeed.generator.versions import code_digest
from xrayfeed.protocol.errors import InputError, WireError, XrayfeedError
from xrayfeed.protocol.layout import check_range
from xrayfeed.protocol.wire import codec, shared_memory
from xrayfeed.protocol.wire.messages import Cause, Failure, Hello, Load, Make, Readiness, Welcome

_log = logging.getLogger("xrayfeed.worker")


class Worker:
    def __init__(self, name: str, device: str, threads: int, report: Report) -> None:
        self._probe = shared_memory.SharedBlock(1) if shared_memory.is_enabled() else None
        self._welcome = Welcome(
            worker=name,
            device=describe(device, threads),
            code=code_digest(),
            block=self._probe.address if self._probe else None,
        )
        self._services = Services(device, threads, Scheduler(), Activity(), self._reply)
        self._recipes = RecipeCache(self._services)
        self._report, self._report_lock = report, threading.RLock()
        report.device = self._welcome.device

    def update_report(self) -> None:
        report = self._report
        report.busy_s, report.task_s = self._services.activity.times_s()
        report.recipes = len(self._recipes)
        report.gpu_used_bytes = gpu_used_bytes(self._services.device)

    def is_ending(self) -> bool:
        """If so, the reply that says why is ready."""
        with self._report_lock:
            return self._report.ending

    def answer(self, session: Session, header: bytes, frames: Sequence[Any]) -> Future[Frames]:
        """Returns at once. A bad request changes nothing but a count."""
        reply: Future[Frames] = Future()
        try:
            if immediate := self._answer(session, header, frames, reply):
                reply.set_result([codec.encode(immediate)])
        except Exception as error:
            self._fail(reply, error)
        return reply

    def _answer(
        self, session: Session, header: bytes, frames: Sequence[Any], reply: Future[Frames]
    ) -> Welcome | Readiness | None:
        request = codec.decode(header)
        if isinstance(request, Hello):
            return self._welcome
        if not isinstance(request, Load | Make):
            raise WireError(f"{request.type} is not a request")
        models = codec.decode_models(request, frames) if isinstance(request, Load) else []
        found = self._recipes.get(request.recipe, models, session)
        if isinstance(found, Readiness):
            return found
        if isinstance(request, Load):
            return Readiness(type="ready")
        check_range(found.loaded.result().recipe, request.seed, request.start, request.count)
        if request.slot is not None and not self._probe:
            raise WireError("this worker shares no memory; ask without a slot")
        self._services.scheduler.submit(Task(session, found, request, reply))
        return None

    def _reply(self, task: Task, error: Exception | None) -> None:
        if error:
            return self._fail(task.reply, error)
        with self._report_lock:
            self._report.tuples += task.request.count
        stage_s = {"sample_s": task.sample_s, "render_s": max(task.total_s - task.sample_s, 0)}
        frames = codec.encode_tuples(task.request.start, task.batch, task.block, **stage_s)
        task.batch = {}
        task.reply.set_result(frames)

    def _fail(self, reply: Future[Frames], error: Exception) -> None:
        report, text = self._report, str(error)
        cause: Cause
        with self._report_lock:
            if isinstance(error, InputError | WireError):
                # Not kept: the text quotes one trainer's recipe, and all can read the status.
                report.refusals += 1
                cause = "input" if isinstance(error, InputError) else "wire"
            else:
                if not isinstance(error, XrayfeedError):
                    _log.error("a request failed", exc_info=error)
                cause = "memory" if is_out_of_memory(error) else "worker"
                text = f"{type(error).__name__}: {error}"
                # The requests that fail behind a fatal error are the same fault.
                if not report.ending:
                    report.errors, report.last_error = report.errors + 1, text
                # Only a new process frees all memory, and a CUDA context stays broken.
                report.ending |= cause == "memory" or self._services.device != "cpu"
            reply.set_result([codec.encode(Failure(cause=cause, message=text))])
