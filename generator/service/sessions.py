"""A worker's clients: their requests in order, their memory, and whether they are still there."""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import zmq

from xrayfeed.generator.service.listening import Router
from xrayfeed.generator.service.replies import ReplyMemory
from xrayfeed.protocol.wire.connection import POLL_S
from xrayfeed.protocol.wire.messages import SLOTS

Frames = list[Any]
Answer = Callable[["Session", bytes, Sequence[Any]], Future[Frames]]

# Requests beyond these are dropped. A client that follows the wire's rules sends far fewer.
_MOST_WAITING = 64


@dataclass(eq=False)
class Session:
    """One connection."""

    # ZeroMQ does not say when a client leaves, but it closes that client's socket.
    descriptor: int
    inode: int | None
    memory: ReplyMemory
    is_open: bool = True
    # Of the device's time, as the scheduler counts it.
    used_s: float = 0
    waiting: deque[list[zmq.Frame]] = field(default_factory=deque)
    replies: deque[Future[Frames]] = field(default_factory=deque)

    def has_left(self) -> bool:
        return self.inode is None or _inode(self.descriptor) != self.inode


def serve_clients(
    router: Router, device: str, answer: Answer, is_ending: Callable[[], bool]
) -> None:
    """Receive and send in this thread, which does no long work itself."""
    sessions: dict[bytes, Session] = {}
    wake = os.eventfd(0, os.EFD_NONBLOCK)
    checked_s = 0.0
    while not is_ending():
        zmq.zmq_poll([(router.socket, zmq.POLLIN), (wake, zmq.POLLIN)], int(1000 * POLL_S))
        with suppress(BlockingIOError):
            os.eventfd_read(wake)
        _receive(router.socket, sessions, device)
        if (now_s := time.monotonic()) > checked_s + POLL_S:
            checked_s, all_left = now_s, router.drop_removed_keys()
            for peer in [peer for peer, each in sessions.items() if all_left or each.has_left()]:
                _end(sessions.pop(peer))
        for peer in sessions:
            _advance(
                router.socket, peer, sessions[peer], answer, lambda _: os.eventfd_write(wake, 1)
            )
    # The error that ends a worker may have come since the last pass.
    for peer, session in sessions.items():
        _send_ready(router.socket, peer, session)


def _receive(socket: zmq.Socket[Any], sessions: dict[bytes, Session], device: str) -> None:
    with suppress(zmq.Again):
        for _ in range(_MOST_WAITING):
            sender, *frames = socket.recv_multipart(zmq.DONTWAIT, copy=False)
            session = sessions.get(sender.bytes)
            # A client may choose its own name, and use it again on a new connection.
            if session is None or session.has_left():
                if session:
                    _end(session)
                descriptor = int(frames[0].get(zmq.SRCFD))
                session = Session(descriptor, _inode(descriptor), ReplyMemory(device))
                sessions[sender.bytes] = session
            if len(session.waiting) < _MOST_WAITING:
                session.waiting.append(frames)


def _advance(
    socket: zmq.Socket[Any],
    peer: bytes,
    session: Session,
    answer: Answer,
    wake: Callable[[object], None],
) -> None:
    _send_ready(socket, peer, session)
    while session.waiting and len(session.replies) < SLOTS:
        header, *frames = session.waiting.popleft()
        session.replies.append(reply := answer(session, header.bytes, [f.buffer for f in frames]))
        reply.add_done_callback(wake)


def _send_ready(socket: zmq.Socket[Any], peer: bytes, session: Session) -> None:
    while session.replies and session.replies[0].done():
        socket.send_multipart([peer, *session.replies.popleft().result()], copy=False)


def _end(session: Session) -> None:
    session.is_open = False
    session.waiting.clear()
    session.replies.clear()


def _inode(descriptor: int) -> int | None:
    try:
        return os.fstat(descriptor).st_ino
    except OSError:
        return None
