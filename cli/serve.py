"""The command that runs a pool as a service."""

import ipaddress
import signal
import socket
import time
from contextlib import suppress
from typing import Annotated

from typer import Option

from xrayfeed.cli import options


def serve(
    workers: Annotated[int, Option(min=1, help="Processes per GPU, or in all on a CPU.")] = 2,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, Option(min=0, max=65000, help="The first of one port per worker; 0 takes free ones.")
    ] = 5555,
    trusted_network: Annotated[
        bool, Option("--trusted-network", help="Allow a host that other machines can reach.")
    ] = False,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Run a pool of generators until it is stopped. Trainers bring their own recipes."""
    from xrayfeed.generator.devices import choose_devices
    from xrayfeed.generator.pool import Pool
    from xrayfeed.protocol.errors import InputError, WireError

    try:
        address = host if ":" in host else socket.gethostbyname(host)
        loopback = ipaddress.ip_address(address).is_loopback
    except (OSError, ValueError):
        raise InputError(
            f"--host takes an address of this machine, with no port; got {host}"
        ) from None
    if not loopback and not trusted_network:
        raise InputError(
            f"whoever can reach {host} could use this pool, and read the models sent to it; "
            "pass --trusted-network if that is fine"
        )
    devices = choose_devices(device)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        Pool(workers * len(devices), devices, (address, port)) as pool,
    ):
        lines = [
            *options.table(zip(pool.endpoints, pool.devices, strict=True)),
            f"Serving. Trainers need only {pool.endpoints[0]}. Ctrl-C stops the pool.",
        ]
        options.report({"endpoints": pool.endpoints, "devices": pool.devices}, lines, as_json)
        while not (codes := pool.exit_codes()):
            time.sleep(0.2)
        raise WireError(f"a worker ended with exit code {codes[0]}; start the pool again")
