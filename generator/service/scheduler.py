"""Shares a worker's time equally among the clients that have requests waiting.

Requests are made in short parts, and the next part goes to the client that has had the least time.
"""

import math
import threading
import time
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from xrayfeed.generator.service.sessions import Frames, Session
from xrayfeed.protocol.layout import Batch
from xrayfeed.protocol.wire.messages import BlockAddress, Make

# How long a part should take, with one client and with several.
_ALONE_S, _SHARED_S = 0.15, 0.015
# One tuple can take minutes. After this long, other recipes are made beside it.
_OVERDUE_S = 0.25
# Time that a client has not used, or has used too much, counts up to this.
_MOST_CREDIT_S, _MOST_DEBT_S = 0.5, 1.0


@dataclass(eq=False)
class Task:
    """One request for tuples. Tasks of one `recipe` are made by one thread."""

    session: Session
    recipe: Hashable
    request: Make
    reply: Future[Frames]
    batch: Batch = field(default_factory=dict)
    block: BlockAddress | None = None
    # How many of its tuples are in parts that have begun.
    begun: int = 0
    sample_s: float = 0
    total_s: float = 0

    def is_wanted(self) -> bool:
        return self.session.is_open and not self.reply.done()


@dataclass(eq=False)
class Part:
    task: Task
    rows: slice
    began_s: float


class Scheduler:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Each recipe's thread waits for its own, so that idle ones are not woken.
        self._turns: WeakKeyDictionary[Any, threading.Condition] = WeakKeyDictionary()
        self._tasks: list[Task] = []
        self._parts: list[Part] = []
        # The time that the client who was served last had had before.
        self._level_s = 0.0
        self._last_session = 0
        self._switched_s = -math.inf
        self._stopped: WeakSet[Any] = WeakSet()

    def submit(self, task: Task) -> None:
        with self._lock:
            task.session.used_s = max(task.session.used_s, self._level_s - _MOST_CREDIT_S)
            self._tasks.append(task)
            self._turn(task.recipe).notify()

    def begin(self, recipe: Hashable, tuples_per_s: float, least_tuples: int) -> Part | None:
        """Wait until it is the turn of one of this recipe's tasks. None follows `stop`."""
        with self._lock:
            while not (task := self._next(recipe)):
                if recipe in self._stopped:
                    return None
                # Nobody announces that a part has become overdue.
                has_tasks = any(each.recipe is recipe for each in self._tasks)
                self._turn(recipe).wait(_OVERDUE_S / 4 if has_tasks else None)
            now_s = time.monotonic()
            if self._last_session not in (0, id(task.session)):
                self._switched_s = now_s
            self._last_session = id(task.session)
            self._level_s = max(self._level_s, task.session.used_s)
            part_s = _SHARED_S if now_s < self._switched_s + 1 else _ALONE_S
            first, left = task.begun, task.request.count - task.begun
            # What is left goes into parts of equal size.
            task.begun += math.ceil(
                left / math.ceil(left / max(part_s * tuples_per_s, least_tuples))
            )
            self._parts.append(part := Part(task, slice(first, task.begun), now_s))
            return part

    def finish(self, part: Part) -> float:
        """Return the time that it took, apart from waiting for the recipe's earlier parts."""
        with self._lock:
            now_s, session = time.monotonic(), part.task.session
            self._parts.remove(part)
            for later in self._parts:
                if later.task.recipe is part.task.recipe:
                    later.began_s = now_s
            took_s = now_s - part.began_s
            session.used_s = min(session.used_s + took_s, self._level_s + _MOST_DEBT_S)
            self._drop_needless()
            for task in self._tasks:
                self._turn(task.recipe).notify()
            return took_s

    def stop(self, recipe: Hashable) -> bool:
        """Unless it still has tasks."""
        with self._lock:
            tasks = [*self._tasks, *(part.task for part in self._parts)]
            if any(task.recipe is recipe and task.is_wanted() for task in tasks):
                return False
            self._stopped.add(recipe)
            self._turn(recipe).notify()
            return True

    def _turn(self, recipe: Hashable) -> threading.Condition:
        if recipe not in self._turns:
            self._turns[recipe] = threading.Condition(self._lock)
        return self._turns[recipe]

    def _drop_needless(self) -> None:
        self._tasks = [t for t in self._tasks if t.begun < t.request.count and t.is_wanted()]

    def _next(self, recipe: Hashable) -> Task | None:
        """Parts of one recipe may overlap, since a GPU queues them. Those of two may not."""
        self._drop_needless()
        since_s = time.monotonic() - _OVERDUE_S
        overdue = {part.task.recipe for part in self._parts if part.began_s < since_s}
        timely = {part.task.recipe for part in self._parts} - overdue
        ready = (task for task in self._tasks if task.recipe not in overdue)
        task = min(ready, key=lambda task: task.session.used_s, default=None)
        return task if task and task.recipe is recipe and timely <= {recipe} else None
