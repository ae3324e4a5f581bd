"""A pool's own address. It lists the workers and their status, even while none of them runs."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from xrayfeed.generator.service.listening import Listener, Router
from xrayfeed.protocol.errors import WireError
from xrayfeed.protocol.wire import codec
from xrayfeed.protocol.wire.connection import POLL_S
from xrayfeed.protocol.wire.messages import Failure, Hello, Roster


def open_door(
    stack: ExitStack, listener: Listener, key_file: Path | None, roster: Callable[[], Roster]
) -> None:
    """Answer in a thread, until the stack closes."""
    router = Router(listener.socket.fileno(), listener.address, key_file)
    stack.callback(router.close)
    closed = threading.Event()
    thread = threading.Thread(target=_answer, args=(router, roster, closed), daemon=True)
    thread.start()
    stack.callback(thread.join)
    stack.callback(closed.set)


def _answer(router: Router, roster: Callable[[], Roster], closed: threading.Event) -> None:
    while not closed.is_set():
        router.drop_removed_keys()
        if (socket := router.socket).poll(int(1000 * POLL_S)):
            peer, header, *_ = socket.recv_multipart()
            try:
                if not isinstance(codec.decode(header), Hello):
                    raise WireError("this is a pool; say hello, and ask the workers that it lists")
                reply = codec.encode(roster())
            except WireError as error:
                reply = codec.encode(Failure(cause="wire", message=str(error)))
            socket.send_multipart([peer, reply])
