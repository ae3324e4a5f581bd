"""Starts and stops worker processes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from xrayfeed.generator.devices import choose_devices
from xrayfeed.protocol.endpoints import tcp_address
from xrayfeed.protocol.errors import InputError, WireError

DEFAULT_WORKERS = 2
MAX_WORKERS = 256


class Pool:
    """Workers, dealt out over the devices in turn. They end when this process does.

    Given `listen`, a host and a first port, they take one TCP port each. Otherwise they use socket
    files in a folder that only this user can enter.
    """

    def __init__(
        self, workers: int, devices: Sequence[str] = (), listen: tuple[str, int] | None = None
    ) -> None:
        if not 1 <= workers <= MAX_WORKERS:
            raise InputError(f"a pool has 1 to {MAX_WORKERS} workers, got {workers}")
        devices = devices or choose_devices()
        self.processes: list[subprocess.Popen[str]] = []
        self.endpoints: list[str] = []
        self.devices: list[str] = []
        self._owner = os.getpid()
        folder = None if listen else tempfile.mkdtemp(prefix="xrayfeed-")
        self._stop = weakref.finalize(self, _stop, self.processes, folder, self._owner)
        try:
            for number in range(workers):
                address = f"ipc://{folder}/{number}"
                if listen:
                    address = tcp_address(listen[0], listen[1] and listen[1] + number)
                device = devices[number % len(devices)]
                self.processes.append(_spawn())
                _tell(
                    self.processes[-1], {"address": address, "device": device, "workers": workers}
                )
            for process in self.processes:
                self._await(process)
            ports = [int(each.rpartition(":")[2]) for each in self.endpoints] if listen else []
            for process in self.processes:
                _tell(process, ports)
        except BaseException:
            self.close()
            raise

    def exit_codes(self) -> list[int]:
        """One for each worker that has ended."""
        if os.getpid() != self._owner:
            return []
        return [code for process in self.processes if (code := process.poll()) is not None]

    def check(self) -> None:
        """Raise if no worker is left."""
        if len(codes := self.exit_codes()) == len(self.processes):
            raise WireError(f"every generator has ended, with exit codes {codes}")

    def close(self) -> None:
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _await(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        with process.stdout:
            line = process.stdout.readline()
        if not line:
            raise WireError(f"a generator ended at its start, with exit code {process.wait()}")
        report = json.loads(line)
        if "error" in report:
            raise WireError(report["error"])
        self.endpoints.append(report["address"])
        self.devices.append(report["device"])


def _spawn() -> subprocess.Popen[str]:
    # A new interpreter: CUDA and ZeroMQ do not survive a fork, and multiprocessing's spawn would
    # run the user's script again. In a session of its own, Ctrl-C reaches only the parent.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "xrayfeed.generator.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )


def _tell(process: subprocess.Popen[str], value: object) -> None:
    print(json.dumps(value), file=process.stdin, flush=True)


def _stop(processes: list[subprocess.Popen[str]], folder: str | None, owner: int) -> None:
    # A forked copy, such as a DataLoader's worker, must leave the pool running.
    if os.getpid() != owner:
        return
    for process in processes:
        process.kill()
    for process in processes:
        process.wait()
        for pipe in filter(None, (process.stdin, process.stdout)):
            with suppress(BrokenPipeError):
                pipe.close()
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
