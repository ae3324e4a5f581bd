"""Listening sockets.

The pool opens them all and lends them to ZeroMQ. So a worker's address outlives its restarts, a
socket file is private before it listens, and nobody's file is replaced, as ZeroMQ's bind would do.
"""

import errno
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import zmq
from zmq.auth.thread import ThreadAuthenticator

from xrayfeed.protocol.errors import InputError, WireError
from xrayfeed.protocol.wire.connection import MAX_FRAME_BYTES
from xrayfeed.protocol.wire.endpoints import socket_path, tcp_address
from xrayfeed.protocol.wire.keys import read_pool_key

# A client asks for two at a time. One that asks for more and reads nothing loses the rest.
_QUEUED_MESSAGES = 8
_KEEPALIVE_S = 20
_UNACKNOWLEDGED_S = 120

_log = logging.getLogger("xrayfeed")


class Listener:
    def __init__(self, address: str) -> None:
        """A TCP port of 0 takes a free one."""
        self._path = socket_path(address)
        try:
            if self._path:
                self.socket, self.address = _listen_at(self._path), address
            else:
                parts = urlsplit(address)
                family = socket.AF_INET6 if "[" in address else socket.AF_INET
                self.socket = socket.create_server((parts.hostname, parts.port), family=family)
                self.address = tcp_address(*self.socket.getsockname()[:2])
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            raise WireError(f"cannot listen on {address}: {reason}; choose another") from None
        self.socket.setblocking(False)

    @property
    def port(self) -> int:
        return int(self._path.suffix[1:] if self._path else self.socket.getsockname()[1])

    def close(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
        self.socket.close()


def _listen_at(path: Path) -> socket.socket:
    if path.exists() and not path.is_socket():
        raise FileExistsError(errno.EEXIST, "")
    with socket.socket(socket.AF_UNIX) as probe:
        # What a pool left when its machine went down.
        if path.is_socket() and probe.connect_ex(str(path)):
            path.unlink()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        path.chmod(0o600)
        listener.listen()
        return listener.dup()


@contextmanager
def router(descriptor: int, address: str, key_file: Path | None) -> Iterator[zmq.Socket[Any]]:
    """A ROUTER on a copy of a listener's descriptor. With a key, it lets in only listed ones."""
    with ExitStack() as stack:
        context = stack.enter_context(zmq.Context())
        if key_file:
            # With no authenticator running, CURVE accepts any client.
            authenticator = ThreadAuthenticator(context)
            authenticator.configure_curve_callback(credentials_provider=_Guests(key_file))
            authenticator.start()
            stack.callback(authenticator.stop)
        server = stack.enter_context(context.socket(zmq.ROUTER))
        if key_file:
            server.curve_secretkey = read_pool_key(key_file).secret.encode()
            server.curve_server = True
        server.linger, server.maxmsgsize, server.ipv6 = 200, MAX_FRAME_BYTES, "[" in address
        server.sndhwm = server.rcvhwm = _QUEUED_MESSAGES
        # What was queued for a client that vanished is freed.
        server.tcp_keepalive, server.tcp_maxrt = 1, 1000 * _UNACKNOWLEDGED_S
        server.tcp_keepalive_idle = server.tcp_keepalive_intvl = _KEEPALIVE_S
        server.use_fd = os.dup(descriptor)
        server.bind(address)
        yield server


class _Guests:
    """Reads the file for each connection, so that adding or removing a trainer needs no restart."""

    def __init__(self, key_file: Path) -> None:
        self._key_file, self._complaint = key_file, ""

    def callback(self, domain: str, public: bytes) -> bool:
        try:
            key = read_pool_key(self._key_file)
        except (InputError, OSError) as error:
            if str(error) != self._complaint:
                _log.warning("nobody is let in until the key file is mended: %s", error)
            self._complaint = str(error)
            return False
        self._complaint = ""
        return public.decode() in (key.pool, *key.trainers.values())
