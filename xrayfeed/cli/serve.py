"""The commands that run a pool as a service, and make its keys."""

import ipaddress
import signal
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from xrayfeed.cli import options

if TYPE_CHECKING:
    from xrayfeed.generator.service.cluster import ClusterPool
    from xrayfeed.generator.service.pool import Pool

_LOOPBACK = "127.0.0.1"


def serve(
    workers: Annotated[
        int, Option(min=1, max=256, help="Processes per GPU, or per machine on a CPU.")
    ] = 2,
    device: options.Devices = "auto",
    host: Annotated[str, Option(help="The address to listen on.")] = _LOOPBACK,
    port: Annotated[
        int, Option(min=0, max=65000, help="Workers take the ports after it; 0 takes free ones.")
    ] = 5555,
    socket_file: Annotated[
        Path | None, Option("--socket", help="Listen on this file, for this user alone.")
    ] = None,
    key: options.KeyFile = None,
    trusted_network: Annotated[
        bool, Option("--trusted-network", help="Let other machines in without a key.")
    ] = False,
    metrics_port: Annotated[
        int | None, Option(min=1, max=65535, help="Serve Prometheus metrics here.")
    ] = None,
    ray: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Run the workers on this Ray cluster, such as auto."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Run a pool of generators until it is stopped. Trainers bring their own recipes."""
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.wire.endpoints import ipc_address, tcp_address
    from xrayfeed.protocol.wire.keys import key_path

    try:
        ip = ipaddress.ip_address(host if ":" in host else socket.gethostbyname(host))
    except (OSError, ValueError):
        raise InputError(
            f"--host takes an address of this machine, with no port; got {host}"
        ) from None
    if socket_file and (ray or host != _LOOPBACK):
        raise InputError("--socket is for this machine alone; leave out --host and --ray")
    address = ipc_address(socket_file) if socket_file else tcp_address(str(ip), port)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        pool = _open_pool(workers, device, address, key_path(key), trusted_network, ray)
        stack.callback(pool.close)
        # Ray sets a handler of its own.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        devices = [worker.device for worker in pool.roster().workers]
        lines = [f"Workers on {each}: {devices.count(each)}" for each in dict.fromkeys(devices)]
        if metrics_port:
            # HTTP has no keys to check.
            metrics_host = str(ip) if trusted_network else _LOOPBACK
            lines.append(f"Metrics are at {_serve_metrics(pool, metrics_host, metrics_port)}.")
        lines.append(f"Serving at {pool.endpoint}. Ctrl-C stops the pool.")
        options.report({"endpoints": [pool.endpoint], "devices": devices}, lines, as_json)
        while True:
            time.sleep(0.2)


def keys(
    folder: Annotated[Path, Argument(help="Where the keys go.")] = Path("keys"),
    trainers: Annotated[
        list[str] | None,
        Option("--trainer", metavar="NAME", help="Make a key of this name. May be repeated."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Make keys for a pool and its trainers, or add trainers to those in the folder."""
    from xrayfeed.protocol.wire.keys import POOL_FILE, make_keys

    added = (folder / POOL_FILE).exists()
    pool, made = make_keys(folder, trainers or ["trainer"])
    lines = [
        f"Added to {pool}." if added else f"Made {pool}, for a new pool.",
        "Keep these files secret, and copy each only to where it is used.",
        f"  xrayfeed serve --host 0.0.0.0 --key {pool}",
        *(f"  xrayfeed train RECIPE --endpoint HOST --key {path}" for path in made),
    ]
    options.report({"pool": str(pool), "trainers": list(map(str, made))}, lines, as_json)


def _open_pool(
    workers: int, device: str, address: str, key_file: Path | None, trusted: bool, ray: str | None
) -> "Pool | ClusterPool":
    from xrayfeed.generator.compute.devices import choose_devices, requested_device
    from xrayfeed.generator.service.pool import Pool
    from xrayfeed.protocol.errors import InputError

    if not ray:
        devices = choose_devices(device)
        return Pool(workers * len(devices), devices, address, key_file, trusted)
    if (device := requested_device(device)) not in ("auto", "cpu", "cuda"):
        raise InputError("Ray deals out the GPUs; with --ray, --device is auto, cpu or cuda")
    from xrayfeed.generator.service.cluster import ClusterPool

    return ClusterPool(ray, workers, device, address, key_file, trusted)


def _serve_metrics(pool: "Pool | ClusterPool", host: str, port: int) -> str:
    from prometheus_client import start_http_server

    from xrayfeed.generator.service.metrics import registry_of
    from xrayfeed.protocol.errors import WireError
    from xrayfeed.protocol.wire.endpoints import tcp_address

    url = f"{tcp_address(host, port).replace('tcp', 'http', 1)}/metrics"
    try:
        start_http_server(port, host, registry_of(lambda: pool.roster().workers))
    except OSError as error:
        raise WireError(f"cannot serve {url}: {error.strerror}; choose another port") from None
    return url
