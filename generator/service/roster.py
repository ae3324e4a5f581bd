"""A pool's own address. It lists the workers and their status, even while none of them runs."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from xrayfeed.generator.service.listening import Listener, Router
from xrayfeed.protocol.errors import InputError, WireError
from xrayfeed.protocol.wire import codec
from xrayfeed.protocol.wire.connection import POLL_S
from xrayfeed.protocol.wire.endpoints import resolve, socket_path
from xrayfeed.protocol.wire.messages import Failure, Hello, Roster


def refuse_open_access(address: str, is_cluster: bool = False) -> None:
    """For a pool with no key, on a network that nobody has called trusted."""
    hosts = [urlsplit(each).hostname for each in resolve(address) if not socket_path(each)]
    is_local = socket_path(address) or (
        hosts and all(ip_address(str(h)).is_loopback for h in hosts)
    )
    if is_cluster or not is_local:
        raise InputError(
            f"whoever can reach {'the cluster' if is_cluster else address} could use this pool, "
            "and read the models sent to it; make keys with `xrayfeed keys` and pass `key`, or "
            "pass `trusted_network=True` if that is fine"
        )


def serve_roster(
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
