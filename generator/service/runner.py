"""The two threads of one recipe in a worker.

The first loads the recipe, and then draws scenes and starts their rendering. The second waits for
each part and replies. On a GPU, drawing, rendering, copying and sending therefore overlap.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import NamedTuple

from xrayfeed.generator.compute import interruption
from xrayfeed.generator.compute.rendering import Wait, nothing_to_wait_for
from xrayfeed.generator.service.activity import Activity
from xrayfeed.generator.service.scheduler import Part, Scheduler, Task
from xrayfeed.generator.service.sessions import Session
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Batch, layout, rows_of
from xrayfeed.protocol.recipes.job import Job

# A client may ask about a load on a new connection each time.
_ASKED_LATELY_S = 1.0


class Services(NamedTuple):
    """What the runners of one worker share. `reply` ends a task, with an error or its tuples."""

    device: str
    threads: int
    scheduler: Scheduler
    activity: Activity
    reply: Callable[[Task, Exception | None], None]


class _Begun(NamedTuple):
    part: Part
    wait: Wait
    # Kept, since a GPU may write to it until `wait` returns.
    batch: Batch
    error: Exception | None = None


class Runner:
    def __init__(self, job: Job, services: Services, session: Session) -> None:
        # Done once its kernels are compiled, or cancelled if all who asked for it have left.
        self.loaded: Future[TupleSource] = Future()
        self.is_preparing = True
        self._services, self._fields = services, layout(job.recipe)
        self._tuples_per_s = 0.0
        self._begun: SimpleQueue[_Begun | None] = SimpleQueue()
        self._waiting: list[Session] = []
        self.note_waiting(session)
        threading.Thread(target=self._run, args=([job],), daemon=True).start()

    def note_waiting(self, session: Session) -> None:
        self._waiting = [each for each in {*self._waiting, session} if each.is_open]
        self._asked_s = time.monotonic()

    def _is_awaited(self) -> bool:
        lately = time.monotonic() < self._asked_s + _ASKED_LATELY_S
        return lately or any(each.is_open for each in self._waiting)

    def _run(self, jobs: list[Job]) -> None:
        """The job is taken out of its list, so that its model files are freed after the load."""
        try:
            with self._services.activity.busy(), interruption.only_while(self._is_awaited):
                source = self._load(jobs.pop())
        except interruption.Abandoned:
            self.loaded.cancel()
        except Exception as error:
            self.loaded.set_exception(error)
        else:
            self.loaded.set_result(source)
            self._waiting = []
            threading.Thread(target=self._keep_finishing, daemon=True).start()
            while self._begin_next(source):
                pass
            self._begun.put(None)
            source.renderer.release()

    def _load(self, job: Job) -> TupleSource:
        try:
            source = TupleSource(job, self._services.device, self._services.threads)
        finally:
            self.is_preparing = False
        # Compiles the kernels. Whether this one tuple can be drawn is no client's concern.
        with suppress(InputError):
            source.generate(0, 0, 1)
        return source

    def _begin_next(self, source: TupleSource) -> bool:
        # Each thread of a CPU takes whole tomograms.
        least = self._services.threads if source.device == "cpu" else 1
        if not (part := self._services.scheduler.begin(self, self._tuples_per_s, least)):
            return False
        task, request, sampled_s = part.task, part.task.request, source.sample_s
        try:
            with self._services.activity.busy(), interruption.only_while(task.is_wanted):
                if not task.batch:
                    memory = task.session.memory
                    task.batch, task.block = memory.batch(self._fields, request.count, request.slot)
                batch = rows_of(task.batch, part.rows)
                wait = source.begin(request.seed, request.start + part.rows.start, batch)
            task.sample_s += source.sample_s - sampled_s
            self._begun.put(_Begun(part, wait, batch))
        except interruption.Abandoned:
            self._begun.put(_Begun(part, nothing_to_wait_for, {}))
        except Exception as error:
            self._begun.put(_Begun(part, nothing_to_wait_for, {}, error))
        return True

    def _keep_finishing(self) -> None:
        while self._finish(self._begun.get()):
            pass

    def _finish(self, begun: _Begun | None) -> bool:
        if begun is None:
            return False
        part, error = begun.part, begun.error
        try:
            with self._services.activity.busy():
                begun.wait()
        except Exception as late_error:
            error = late_error
        task, took_s = part.task, self._services.scheduler.finish(part)
        task.total_s += took_s
        if task.is_wanted() and not error:
            # One slow part, as after a pause of the process, does not make the next ones tiny.
            tuples_per_s = (part.rows.stop - part.rows.start) / max(took_s, 1e-6)
            self._tuples_per_s = max(tuples_per_s, self._tuples_per_s / 2)
        if task.is_wanted() and (error or part.rows.stop == task.request.count):
            self._services.reply(task, error)
        return True
