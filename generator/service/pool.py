"""A pool on one machine."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Self

from xrayfeed.generator.compute.devices import choose_devices
from xrayfeed.generator.service.listening import Listener
from xrayfeed.generator.service.reports import Assignment
from xrayfeed.generator.service.roster import refuse_open_access, serve_roster
from xrayfeed.generator.service.supervisor import Supervisor
from xrayfeed.protocol.errors import InputError, WireError
from xrayfeed.protocol.wire.endpoints import ipc_address, socket_path, worker_address
from xrayfeed.protocol.wire.keys import read_pool_key
from xrayfeed.protocol.wire.messages import Roster

DEFAULT_WORKERS = 2
MAX_WORKERS = 256


class Pool:
    """Workers, dealt out over the devices in turn. They end when this process does.

    They take the ports after that of `address`, or socket files beside it. With no address, the
    pool is in a folder that only this user can enter. One that other machines can reach needs a
    `key_file`, or a `trusted_network`.
    """

    def __init__(
        self,
        workers: int,
        devices: Sequence[str] = (),
        address: str | None = None,
        key_file: Path | None = None,
        trusted_network: bool = False,
    ) -> None:
        if not 1 <= workers <= MAX_WORKERS:
            raise InputError(f"a pool has 1 to {MAX_WORKERS} workers, got {workers}")
        if key_file:
            read_pool_key(key_file)
        elif address and not trusted_network:
            refuse_open_access(address)
        devices = devices or choose_devices()
        supervisors: list[Supervisor] = []
        self.roster = partial(_roster, supervisors)
        with ExitStack() as stack:
            folders = [] if address else [Path(tempfile.mkdtemp(prefix="xrayfeed-"))]
            for folder in folders:
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
            address = address or ipc_address(folders[0] / "pool")
            listener = stack.enter_context(closing(Listener(address)))
            self.endpoint = listener.address
            addresses = _after(address, workers)
            files = [path for each in (address, *addresses) if (path := socket_path(each))]
            for number, each in enumerate(addresses):
                assignment = Assignment(
                    device=devices[number % len(devices)],
                    siblings=workers,
                    key_file=key_file,
                    leftovers=files + folders,
                )
                supervisors.append(stack.enter_context(closing(Supervisor(each, assignment))))
            serve_roster(stack, listener, key_file, self.roster)
            for supervisor in supervisors:
                supervisor.started.wait()
                if (status := supervisor.status()).restarts:
                    raise WireError(f"a worker could not start: {status.last_error}")
            self.close = weakref.finalize(self, _close, stack.pop_all(), os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _after(address: str, workers: int) -> list[str]:
    numbers = range(1, workers + 1)
    if socket_path(address):
        return [worker_address(address, number) for number in numbers]
    port = int(address.rpartition(":")[2])
    return [worker_address(address, port and port + number) for number in numbers]


def _roster(supervisors: list[Supervisor]) -> Roster:
    return Roster(workers=[supervisor.status() for supervisor in supervisors])


_inherited: list[ExitStack] = []


def _close(stack: ExitStack, owner: int) -> None:
    if os.getpid() == owner:
        stack.close()
    else:
        # A fork, such as a DataLoader's worker, must not even let Python collect the sockets.
        _inherited.append(stack)
