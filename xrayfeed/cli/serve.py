"""The commands that run a pool as a service, and make its keys."""

import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import xrayfeed
from xrayfeed.cli import options


def serve(
    workers: Annotated[
        int, Option(min=1, max=256, help="Processes per GPU, or per machine on a CPU.")
    ] = 2,
    device: options.Devices = "auto",
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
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
    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with xrayfeed.serve(
            workers,
            device=device,
            host=host,
            port=port,
            socket_file=socket_file,
            key=key,
            trusted_network=trusted_network,
            metrics_port=metrics_port,
            ray=ray,
        ) as service:
            # Ray sets a handler of its own.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            lines = [
                f"Workers on {each}: {count}" for each, count in Counter(service.devices).items()
            ]
            if service.metrics_url:
                lines.append(f"Metrics are at {service.metrics_url}.")
            lines.append(f"Serving at {service.endpoint}. Ctrl-C stops the pool.")
            options.report(
                {"endpoints": [service.endpoint], "devices": service.devices}, lines, as_json
            )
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
