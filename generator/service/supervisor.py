"""Keeps one worker process running."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections import deque
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import psutil

from xrayfeed.generator.service.listening import Listener
from xrayfeed.generator.service.reports import REPORT_EVERY_S, Assignment, Report, Start
from xrayfeed.protocol.wire.messages import WorkerStatus

PROGRAM = "xrayfeed.generator.service.process"
FROZEN_S = 10.0
# Workers that start together wait their turn at the GPU's driver.
_STARTING_S = 60.0
STUCK_S = 900.0
FIRST_PAUSE_S, MOST_PAUSE_S = 0.25, 30.0
_SILENT_S = 3.0
_RATE_OVER_S = 5.0
_COUNTS = ("tuples", "refusals", "errors")

_log = logging.getLogger("xrayfeed")


class Supervisor:
    """Restarts the worker when it ends, freezes or is stuck. The address stays the same."""

    def __init__(self, address: str, assignment: Assignment) -> None:
        self._listener, self._assignment = Listener(address), assignment
        self._status = WorkerStatus(
            worker=f"{socket.gethostname()}/{uuid.uuid4().hex[:8]}",
            port=self._listener.port,
            device=assignment.device,
        )
        # Set once the first process serves, or has failed.
        self.started = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._closed, self._lock = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._keep, name="xrayfeed-supervisor", daemon=True)
        self._thread.start()

    def status(self) -> WorkerStatus:
        return self._status

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            if self._process:
                self._process.kill()
        self._thread.join()
        self._listener.close()

    def _keep(self) -> None:
        pause_s = FIRST_PAUSE_S
        while not self._closed.is_set():
            began_s, tuples = time.monotonic(), self._status.tuples
            try:
                cause = self._run_once()
            except OSError as error:
                cause = f"no process could be started: {error}"
            if self._closed.is_set():
                break
            if self._status.tuples > tuples or time.monotonic() - began_s > MOST_PAUSE_S:
                pause_s = FIRST_PAUSE_S
            if cause:
                self._update(errors=self._status.errors + 1, last_error=cause)
            idle = {
                "pid": None,
                "tuples_per_s": 0,
                "busy_share": 0,
                "memory_bytes": 0,
                "recipes": 0,
            }
            self._update(state="restarting", restarts=self._status.restarts + 1, **idle)
            if self.started.is_set():
                name, cause = self._status.worker, self._status.last_error
                _log.warning("worker %s: %s; restarting it in %g s", name, cause, pause_s)
            self.started.set()
            self._closed.wait(pause_s)
            pause_s = min(2 * pause_s, MOST_PAUSE_S)

    def _run_once(self) -> str:
        """Why the process ended, unless it has said so itself."""
        ours, theirs = Pipe()
        with ours:
            with theirs, self._lock:
                if self._closed.is_set():
                    return ""
                self._process = process = self._spawn(theirs.fileno())
            try:
                self._update(state="starting", pid=process.pid)
                cause = self._watch(ours, process)
            finally:
                process.kill()
                code = process.wait()
        if cause is not None:
            return cause
        if code == -signal.SIGKILL:
            return "it was killed, by a user or because the machine ran out of memory"
        return f"it ended with {signal.strsignal(-code) if code < 0 else f'exit code {code}'}"

    def _spawn(self, pipe: int) -> subprocess.Popen[bytes]:
        start = Start(
            assignment=self._assignment,
            name=self._status.worker,
            address=self._listener.address,
            listener=self._listener.socket.fileno(),
            pipe=pipe,
            parent=os.getpid(),
        )
        # A new interpreter: CUDA and ZeroMQ do not survive a fork, and multiprocessing's spawn
        # would run the user's script again. In a group of its own, Ctrl-C reaches only the parent.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", PROGRAM, start.model_dump_json()],
            stdin=subprocess.DEVNULL,
            stdout=2,
            pass_fds=(start.listener, start.pipe),
            process_group=0,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        )

    def _watch(
        self, pipe: "Connection[bytes, bytes]", process: subprocess.Popen[bytes]
    ) -> str | None:
        before, report = self._status, Report()
        history: deque[tuple[float, Report]] = deque(maxlen=int(_RATE_OVER_S / REPORT_EVERY_S) + 1)
        # Summed from polls, since the clock also runs while the whole machine is suspended.
        silent_s, cpu_s = 0.0, 0.0
        with suppress(EOFError, ConnectionError, psutil.NoSuchProcess):
            system = psutil.Process(process.pid)
            while process.poll() is None or pipe.poll():
                if pipe.poll(REPORT_EVERY_S):
                    report, silent_s = Report.model_validate_json(pipe.recv_bytes()), 0
                    history.append((time.monotonic(), report))
                    self._take(before, history)
                    if report.task_s > STUCK_S:
                        return f"it spent over {STUCK_S:g} s on one request"
                    if not report.ending:
                        self._update(state="serving", memory_bytes=system.memory_info().rss)
                        self.started.set()
                    continue
                # One that uses the CPU is not frozen: a library may keep its reporter waiting.
                last_s, cpu_s = cpu_s, sum(system.cpu_times()[:2])
                silent_s = silent_s + REPORT_EVERY_S if cpu_s == last_s else 0
                if silent_s > (limit_s := FROZEN_S if history else _STARTING_S):
                    return f"it was frozen for {limit_s:g} s"
                if silent_s > _SILENT_S and history:
                    self._update(state="silent", tuples_per_s=0, busy_share=0)
        if report.ending:
            return ""
        # The pipe closes just before the process ends, and its exit code is worth the wait.
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
        return None

    def _take(self, before: WorkerStatus, history: deque[tuple[float, Report]]) -> None:
        (first_s, first), (last_s, last) = history[0], history[-1]
        span_s = max(last_s - first_s, REPORT_EVERY_S)
        self._update(
            **{name: getattr(before, name) + getattr(last, name) for name in _COUNTS},
            device=last.device or before.device,
            tuples_per_s=max(last.tuples - first.tuples, 0) / span_s,
            busy_share=min(max(last.busy_s - first.busy_s, 0) / span_s, 1),
            gpu_used_bytes=last.gpu_used_bytes,
            recipes=last.recipes,
            last_error=last.last_error or before.last_error,
        )

    def _update(self, **changes: object) -> None:
        self._status = WorkerStatus.model_validate(dict(self._status) | changes)
