"""One connection to one address, which says when and why it broke."""

import math
import threading
import time
from collections.abc import Sequence
from typing import Any, Self

import zmq
from zmq.utils.monitor import recv_monitor_message

from xrayfeed.protocol.errors import InputError, WireError
from xrayfeed.protocol.wire import codec
from xrayfeed.protocol.wire.keys import Key
from xrayfeed.protocol.wire.messages import Cause, Failure, Hello, Message, Roster, Welcome

POLL_S = 0.05
# Encryption makes a frame a few bytes longer.
MAX_FRAME_BYTES = codec.FRAME_BYTES + 1024
# ZeroMQ's own threads answer pings, so a busy peer does, and a frozen or cut-off one does not.
SILENCE_S = 10.0
_CONNECT_S = 3.0
_ENDINGS = (
    zmq.EVENT_CONNECT_RETRIED
    | zmq.EVENT_DISCONNECTED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


class LostError(WireError):
    """The connection broke or was never made, which may pass."""


class PeerError(WireError):
    """The peer answered with an error."""

    def __init__(self, message: str, cause: Cause = "worker") -> None:
        super().__init__(message)
        self.cause = cause


class Connection:
    def __init__(
        self, context: zmq.Context[Any], address: str, key: Key | None, closed: threading.Event
    ) -> None:
        self._key, self._closed = key, closed
        self._socket = socket = context.socket(zmq.DEALER)
        socket.linger, socket.ipv6, socket.maxmsgsize = 0, "[" in address, MAX_FRAME_BYTES
        socket.connect_timeout = int(1000 * _CONNECT_S)
        socket.heartbeat_ivl = int(100 * SILENCE_S)
        socket.heartbeat_timeout = socket.handshake_ivl = int(1000 * SILENCE_S)
        if key:
            socket.curve_secretkey, socket.curve_publickey = (
                key.secret.encode(),
                key.public.encode(),
            )
            socket.curve_serverkey = key.pool.encode()
        self._monitor = socket.get_monitor_socket(_ENDINGS)
        self._poller = zmq.Poller()
        self._poller.register(socket, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)
        self._address = address

    def __enter__(self) -> Self:
        self._socket.connect(self._address)
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.disable_monitor()
        self._monitor.close(0)
        self._socket.close()

    def greet(self, timeout_s: float = math.inf) -> Welcome | Roster:
        self.send([codec.encode(Hello())])
        reply, _ = self.receive(timeout_s)
        if not isinstance(reply, Welcome | Roster):
            raise WireError(f"it answered hello with {reply.type}")
        return reply

    def send(self, frames: Sequence[Any]) -> None:
        try:
            self._socket.send_multipart(frames, zmq.DONTWAIT, copy=False)
        except zmq.Again:
            raise self._ending() from None

    def receive(self, timeout_s: float = math.inf) -> tuple[Message, list[memoryview]]:
        end_s = time.monotonic() + timeout_s
        while self._socket not in (ready := dict(self._poller.poll(int(1000 * POLL_S)))):
            if ready or self._closed.is_set():
                raise self._ending()
            if time.monotonic() > end_s:
                raise LostError(f"no answer in {timeout_s:g} s")
        header, *frames = self._socket.recv_multipart(copy=False)
        message = codec.decode(header.bytes)
        if isinstance(message, Failure):
            if message.cause == "input":
                raise InputError(message.message)
            raise PeerError(message.message, message.cause)
        return message, [frame.buffer for frame in frames]

    def check(self) -> None:
        """Raise if the connection broke while nothing was asked."""
        if self._closed.is_set() or self._monitor.poll(0):
            raise self._ending()

    def _ending(self) -> WireError:
        event = self._monitor.poll(0) and recv_monitor_message(self._monitor)["event"]
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return WireError(
                "it does not know this key; check that its pool.key is whole and lists it"
            )
        if event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL and self._key:
            return WireError("it uses no keys; leave out `key` and XRAYFEED_KEY, or give it one")
        if event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL:
            return WireError("it needs a key; name your key file with `key` or XRAYFEED_KEY")
        if event == zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL:
            # A pool that cannot read the greeting hangs up just as a tunnel with no pool does.
            doubt = "the key is for another pool" if self._key else "it needs a key"
            return LostError(f"no handshake, so it is not running, or {doubt}")
        if event == zmq.EVENT_CONNECT_RETRIED:
            return LostError("nothing listens there")
        return LostError("the connection broke")


def ask_roster(address: str, key: Key | None, timeout_s: float) -> Roster:
    with zmq.Context() as context, Connection(context, address, key, threading.Event()) as pool:
        reply = pool.greet(timeout_s)
    if not isinstance(reply, Roster):
        raise WireError("that is one worker; give its pool's port")
    return reply
