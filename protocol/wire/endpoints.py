"""From what users type to the addresses that a client connects to."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from xrayfeed.protocol.errors import InputError

DEFAULT_PORT = 5555
# The system's limit, less room for a worker's number.
_MAX_PATH_BYTES = 98


def check_endpoint(endpoint: str) -> str:
    """The full form of `host`, `host:port`, `tcp://host:port`, `ipc://path` or a path."""
    if endpoint.startswith(("ipc://", "/", "./", "../", "~")) or Path(endpoint).is_socket():
        return ipc_address(Path(endpoint.removeprefix("ipc://")))
    with suppress(ValueError):
        parts = urlsplit(endpoint if "://" in endpoint else f"tcp://{endpoint}")
        if parts.scheme == "tcp" and parts.hostname and not parts.path.strip("/"):
            return tcp_address(parts.hostname, parts.port or DEFAULT_PORT)
    raise InputError(
        f"an endpoint looks like tcp://host:{DEFAULT_PORT} or /path/of/a.sock, got {endpoint}"
    )


def tcp_address(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def ipc_address(path: Path) -> str:
    path = path.expanduser().absolute()
    if len(os.fsencode(path)) > _MAX_PATH_BYTES:
        raise InputError(
            f"a socket file's path may have {_MAX_PATH_BYTES} bytes, and {path} has more; "
            "choose a shorter one"
        )
    return f"ipc://{path}"


def socket_path(address: str) -> Path | None:
    return Path(address.removeprefix("ipc://")) if address.startswith("ipc://") else None


def worker_address(pool_address: str, port: int, host: object = None) -> str:
    """Where a pool's worker listens. Beside a socket file, the port is a suffix of its name."""
    if host:
        return tcp_address(str(host), port)
    if socket_path(pool_address):
        return f"{pool_address}.{port}"
    return f"{pool_address.rpartition(':')[0]}:{port}"


def resolve(endpoint: str) -> list[str]:
    """All addresses of the endpoint's name, if any: scaled containers share one name."""
    if socket_path(endpoint):
        return [endpoint]
    parts = urlsplit(endpoint)
    try:
        found = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        return []
    return sorted({tcp_address(str(address[0]), int(address[1])) for *_, address in found})
