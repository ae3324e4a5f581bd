"""A worker's process: it serves one socket, reports to its supervisor, and ends with it."""

import os
import resource
import signal
import sys
import threading
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from xrayfeed.generator.compute.jit import core_count
from xrayfeed.generator.service.listening import Router
from xrayfeed.generator.service.reports import REPORT_EVERY_S, Report, Start
from xrayfeed.generator.service.sessions import serve_clients
from xrayfeed.generator.service.worker import Worker
from xrayfeed.protocol.errors import XrayfeedError


class _Process:
    def __init__(self, start: Start) -> None:
        self._start, self._job = start, start.assignment
        self._pipe, self._lock = Connection(start.pipe), threading.Lock()
        self._report = Report()

    def serve(self) -> NoReturn:
        start, job = self._start, self._job
        try:
            worker = Worker(start.name, job.device, -(-core_count() // job.siblings), self._report)
            with closing(Router(start.listener, start.address, job.key_file)) as router:
                threading.Thread(target=self._keep_reporting, args=(worker,), daemon=True).start()
                serve_clients(router, job.device, worker.answer, worker.is_ending)
        except XrayfeedError as error:
            self._report = Report(errors=1, last_error=str(error), ending=True)
        self._send()
        # A load that is under way would keep a normal exit waiting.
        os._exit(1)

    def _keep_reporting(self, worker: Worker) -> NoReturn:
        # A fork of the parent, such as a DataLoader's worker, may hold the pipe open after it.
        while os.getppid() == self._start.parent:
            worker.update_report()
            self._send()
            if self._pipe.poll(REPORT_EVERY_S):
                break
        for path in self._job.leftovers:
            with suppress(OSError):
                path.unlink() if path.is_socket() else path.rmdir()
        os._exit(0)

    def _send(self) -> None:
        with self._lock, suppress(ConnectionError):
            self._pipe.send_bytes(self._report.model_dump_json().encode())


def _end_with_the_thread(failure: threading.ExceptHookArgs) -> NoReturn:
    """Its clients would otherwise wait for ever."""
    threading.__excepthook__(failure)
    os._exit(1)


def main() -> None:
    threading.excepthook = _end_with_the_thread
    # A stopped process gets SIGHUP and SIGCONT when its parent dies, and can then tidy up.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # It is not in the terminal's foreground, and must not be stopped for writing there.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    # Each client's shared memory takes several descriptors.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    _Process(Start.model_validate_json(sys.argv[1])).serve()


if __name__ == "__main__":
    main()
