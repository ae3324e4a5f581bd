"""Running a pool as a service, and asking one how it does."""

import ipaddress
import socket
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from xrayfeed.protocol.errors import InputError, WireError, check_within
from xrayfeed.protocol.wire.connection import ask_roster
from xrayfeed.protocol.wire.endpoints import check_endpoint, ipc_address, resolve, tcp_address
from xrayfeed.protocol.wire.keys import KeyPath, find_key, key_path
from xrayfeed.protocol.wire.messages import WorkerStatus
from xrayfeed.workflows.arguments import PathLike

if TYPE_CHECKING:
    from xrayfeed.generator.service.cluster import ClusterPool
    from xrayfeed.generator.service.pool import Pool

_LOOPBACK = "127.0.0.1"
_ANSWER_S = 4.0


@dataclass(frozen=True)
class Service:
    """A running pool. Use it in a `with` block, or call `close`.

    Attributes:
        endpoint: what trainers name among their `endpoints`.
        devices: of each worker.
    """

    endpoint: str
    devices: list[str]
    metrics_url: str | None
    _open: ExitStack = field(repr=False)

    def close(self) -> None:
        """Stop the workers."""
        self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class PoolStatus:
    """How running pools do.

    Attributes:
        workers: each has its `device`, `state`, `tuples_per_s`, `errors` and more.
        idle: the endpoints at which no worker serves.
        problems: why an address gave no answer.
    """

    workers: list[WorkerStatus]
    tuples_per_s: float
    idle: list[str]
    problems: list[str]

    def prometheus(self) -> str:
        """The metrics, in Prometheus's text format."""
        from prometheus_client import generate_latest

        from xrayfeed.generator.service.metrics import registry_of

        return generate_latest(registry_of(lambda: self.workers)).decode()


def serve(
    workers: int = 2,
    *,
    device: str = "auto",
    host: str = "127.0.0.1",
    port: int = 5555,
    socket_file: PathLike | None = None,
    key: KeyPath | None = None,
    trusted_network: bool = False,
    metrics_port: int | None = None,
    ray: str | None = None,
) -> Service:
    """Start a pool of generators, and return while it runs. Trainers bring their own recipes.

    Args:
        workers: processes for each GPU, or for the machine on a CPU.
        port: workers take the ports after it; 0 takes free ones.
        socket_file: listen on this file, for this user alone.
        trusted_network: let other machines in without a key.
        metrics_port: serve Prometheus metrics here.
        ray: the address of a Ray cluster to run the workers on.
    """
    check_within("workers", workers, 1, 256)
    check_within("port", port, 0, 65000)
    try:
        ip = ipaddress.ip_address(host if ":" in host else socket.gethostbyname(host))
    except (OSError, ValueError):
        raise InputError(
            f"`host` takes an address of this machine, with no port; got {host}"
        ) from None
    if socket_file and (ray or host != _LOOPBACK):
        raise InputError("`socket_file` is for this machine alone; leave out `host` and `ray`")
    address = ipc_address(Path(socket_file)) if socket_file else tcp_address(str(ip), port)
    with ExitStack() as stack:
        pool = _open_pool(workers, device, address, key_path(key), trusted_network, ray)
        stack.enter_context(closing(pool))
        # HTTP has no keys to check.
        metrics_host = str(ip) if trusted_network else _LOOPBACK
        url = _serve_metrics(stack, pool, metrics_host, metrics_port) if metrics_port else None
        devices = [worker.device for worker in pool.roster().workers]
        return Service(pool.endpoint, devices, url, stack.pop_all())


def status(endpoints: Sequence[str] | None = None, *, key: KeyPath | None = None) -> PoolStatus:
    """Ask running pools for their workers; by default, the pool on this machine."""
    own_key, idle, problems = find_key(key), [], []
    workers: dict[str, WorkerStatus] = {}
    named = [endpoints] if isinstance(endpoints, str) else endpoints or [_LOOPBACK]
    for endpoint in map(check_endpoint, named):
        found: list[WorkerStatus] = []
        if not (addresses := resolve(endpoint)):
            problems.append(f"{endpoint}: no such host")
        for address in addresses:
            try:
                found += ask_roster(address, own_key, _ANSWER_S).workers
            except WireError as error:
                problems.append(f"{address}: {error}")
        if not any(worker.state == "serving" for worker in found):
            idle.append(endpoint)
        workers |= {worker.worker: worker for worker in found}
    rate = sum(worker.tuples_per_s for worker in workers.values())
    return PoolStatus(list(workers.values()), rate, idle, problems)


def _open_pool(
    workers: int, device: str, address: str, key_file: Path | None, trusted: bool, ray: str | None
) -> "Pool | ClusterPool":
    # These take a second to import, which `status` can do without.
    from xrayfeed.generator.compute.devices import choose_devices, requested_device
    from xrayfeed.generator.service.pool import Pool

    if not ray:
        devices = choose_devices(device)
        return Pool(workers * len(devices), devices, address, key_file, trusted)
    if (device := requested_device(device)) not in ("auto", "cpu", "cuda"):
        raise InputError("Ray deals out the GPUs; with `ray`, `device` is auto, cpu or cuda")
    from xrayfeed.generator.service.cluster import ClusterPool

    return ClusterPool(ray, workers, device, address, key_file, trusted)


def _serve_metrics(stack: ExitStack, pool: "Pool | ClusterPool", host: str, port: int) -> str:
    from prometheus_client import start_http_server

    from xrayfeed.generator.service.metrics import registry_of

    url = f"{tcp_address(host, port).replace('tcp', 'http', 1)}/metrics"
    try:
        server, _ = start_http_server(port, host, registry_of(lambda: pool.roster().workers))
    except OSError as error:
        raise WireError(f"cannot serve {url}: {error.strerror}; choose another port") from None
    stack.callback(server.server_close)
    stack.callback(server.shutdown)
    return url
