"""From what users type to the addresses that a client connects to."""

import socket
from contextlib import suppress
from urllib.parse import urlsplit

from xrayfeed.protocol.errors import InputError

DEFAULT_PORT = 5555


def check_endpoint(endpoint: str) -> str:
    """The full form of `host`, `host:port`, `tcp://host:port` or `ipc://path`."""
    if endpoint.startswith("ipc://"):
        return endpoint
    with suppress(ValueError):
        parts = urlsplit(endpoint if "://" in endpoint else f"tcp://{endpoint}")
        if parts.scheme == "tcp" and parts.hostname and not parts.path.strip("/"):
            return tcp_address(parts.hostname, parts.port or DEFAULT_PORT)
    raise InputError(f"an endpoint looks like tcp://host:{DEFAULT_PORT}, got {endpoint}")


def tcp_address(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def with_port(address: str, port: int) -> str:
    return f"{address.rpartition(':')[0]}:{port}"


def resolve(endpoint: str) -> list[str]:
    """All addresses of the endpoint's name, if any: scaled containers share one name."""
    if endpoint.startswith("ipc://"):
        return [endpoint]
    parts = urlsplit(endpoint)
    try:
        found = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        return []
    return sorted({tcp_address(str(address[0]), int(address[1])) for *_, address in found})
