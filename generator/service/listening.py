"""Listening sockets.

The pool opens them all and lends them to ZeroMQ. So a worker's address outlives its restarts, a
socket file is private before it listens, and nobody's file is replaced, as ZeroMQ's bind would do.
"""

import errno
import logging
import os
import socket
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import zmq
from zmq.auth.thread import ThreadAuthenticator

from xrayfeed.protocol.errors import InputError, WireError
from xrayfeed.protocol.wire.connection import MAX_FRAME_BYTES
from xrayfeed.protocol.wire.endpoints import socket_path, tcp_address
from xrayfeed.protocol.wire.keys import Key, read_pool_key

# A client asks for a few at a time. One that asks for more and reads nothing loses the rest.
_QUEUED_MESSAGES = 8
_KEEPALIVE_S = 20
_UNACKNOWLEDGED_S = 120
_CHECK_KEYS_EVERY_S = 1.0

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


class Router:
    """A ROUTER on a copy of a listener's descriptor. With a key, it lets in only listed ones."""

    def __init__(self, descriptor: int, address: str, key_file: Path | None) -> None:
        self._descriptor, self._address = descriptor, address
        self._keys = _ListedKeys(key_file) if key_file else None
        self._checked_s = time.monotonic()
        self._open()

    def close(self) -> None:
        self._stack.close()

    def drop_removed_keys(self) -> bool:
        """If a key that was let in has been removed, replace `socket`, and say so.

        ZeroMQ cannot close one connection. The other clients connect anew, and lose nothing.
        """
        if not self._keys or time.monotonic() < self._checked_s + _CHECK_KEYS_EVERY_S:
            return False
        self._checked_s = time.monotonic()
        if not self._keys.reload():
            return False
        self.close()
        self._open()
        return True

    def _open(self) -> None:
        with ExitStack() as stack:
            context = stack.enter_context(zmq.Context())
            if self._keys:
                # With no authenticator running, CURVE accepts any client.
                authenticator = ThreadAuthenticator(context)
                authenticator.configure_curve_callback(credentials_provider=self._keys)
                authenticator.start()
                stack.callback(authenticator.stop)
            server: zmq.Socket[Any] = stack.enter_context(context.socket(zmq.ROUTER))
            if self._keys:
                self._keys.admitted.clear()
                server.curve_secretkey, server.curve_server = self._keys.secret.encode(), True
            server.linger, server.maxmsgsize = 200, MAX_FRAME_BYTES
            server.ipv6 = "[" in self._address
            server.sndhwm = server.rcvhwm = _QUEUED_MESSAGES
            # What was queued for a client that vanished is freed.
            server.tcp_keepalive, server.tcp_maxrt = 1, 1000 * _UNACKNOWLEDGED_S
            server.tcp_keepalive_idle = server.tcp_keepalive_intvl = _KEEPALIVE_S
            server.use_fd = os.dup(self._descriptor)
            server.bind(self._address)
            self.socket, self._stack = server, stack.pop_all()


class _ListedKeys:
    """Reads the file for each connection, so that adding or removing a trainer needs no restart."""

    def __init__(self, key_file: Path) -> None:
        self._key_file, self._complaint = key_file, ""
        self.secret = read_pool_key(key_file).secret
        self.admitted: set[str] = set()

    def callback(self, domain: str, public: bytes) -> bool:
        key = self._read()
        if is_listed := key is not None and public.decode() in _publics(key):
            self.admitted.add(public.decode())
        return is_listed

    def reload(self) -> bool:
        """Whether connections must end. A file that an editor has half written ends none."""
        if not (key := self._read()):
            return False
        secret, self.secret = self.secret, key.secret
        return secret != key.secret or not self.admitted <= _publics(key)

    def _read(self) -> Key | None:
        try:
            key = read_pool_key(self._key_file)
        except (InputError, OSError) as error:
            if str(error) != self._complaint:
                _log.warning("nobody is let in until the key file is mended: %s", error)
            self._complaint = str(error)
            return None
        self._complaint = ""
        return key


def _publics(key: Key) -> set[str]:
    return {key.pool, *key.trainers.values()}
