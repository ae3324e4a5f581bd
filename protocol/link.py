"""A client's conversation with one worker. Each has a thread, to copy frames in parallel."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

import zmq

from xrayfeed.protocol import codec
from xrayfeed.protocol.board import Board, Piece
from xrayfeed.protocol.errors import InputError, WireError
from xrayfeed.protocol.job import Job
from xrayfeed.protocol.layout import tuple_bytes

# With two requests out, a worker makes one while the other travels.
IN_FLIGHT = 2
# Requests are sized by a worker's pace: worth their overhead on a GPU, and soon over on a CPU.
_REQUEST_S = 0.25
_REQUEST_BYTES = 2**25
_POLL_S = 0.05


class _LostError(Exception):
    """The connection broke, or the client is closing."""


class Link:
    def __init__(
        self,
        context: zmq.Context[Any],
        address: str,
        job: Job,
        seed: int,
        board: Board,
        on_welcome: Callable[[str, codec.Welcome], None],
        on_tuples: Callable[[codec.Welcome, int], None],
    ) -> None:
        self._context, self._address, self._job, self._seed = context, address, job, seed
        self._board, self._on_welcome, self._on_tuples = board, on_welcome, on_tuples
        self._asked: deque[tuple[Piece, float]] = deque()

    def run(self) -> None:
        """Work for the board until it closes. What a lost worker owed goes back to the others."""
        while not self._board.closed.is_set():
            try:
                with (
                    self._context.socket(zmq.DEALER) as self._socket,
                    self._socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as self._monitor,
                ):
                    try:
                        self._converse()
                    finally:
                        self._socket.disable_monitor()
            except _LostError:
                while self._asked:
                    self._board.give_back(self._asked.pop()[0])
                self._board.closed.wait(_POLL_S)
            except Exception as error:
                self._board.fail(error)
                return

    def _converse(self) -> None:
        self._socket.linger = 0
        self._socket.ipv6 = "[" in self._address
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)
        self._socket.connect(self._address)
        self._socket.send(codec.encode(codec.Hello()))
        welcome, _ = self._receive()
        if not isinstance(welcome, codec.Welcome):
            raise WireError(f"{self._address} answered hello with {welcome.type}")
        self._on_welcome(self._address, welcome)
        # One request at first, so that the models travel only once.
        in_flight, most = 1, 1
        ceiling = _REQUEST_BYTES // tuple_bytes(self._job.recipe)
        replied_s = 0.0
        while not self._board.closed.is_set():
            while len(self._asked) < in_flight and (
                piece := self._board.claim(most, 0 if self._asked else _POLL_S)
            ):
                self._ask(piece)
            if self._asked:
                piece, asked_s = self._asked[0]
                in_flight = IN_FLIGHT if self._take_reply(welcome) else 1
                began_s, replied_s = max(asked_s, replied_s), time.perf_counter()
                in_time = int(piece.count * _REQUEST_S / (replied_s - began_s))
                most = max(1, min(in_time, 4 * most, ceiling))

    def _ask(self, piece: Piece, *model_files: bytes) -> None:
        self._asked.append((piece, time.perf_counter()))
        request = codec.Make(
            recipe=self._job.recipe_json, seed=self._seed, start=piece.start, count=piece.count
        )
        self._socket.send_multipart([codec.encode(request), *model_files], copy=False)

    def _take_reply(self, welcome: codec.Welcome) -> bool:
        reply, frames = self._receive()
        piece, _ = self._asked.popleft()
        if isinstance(reply, codec.NeedModels):
            self._ask(piece, *self._job.model_files.values())
            return False
        if not isinstance(reply, codec.Tuples):
            raise WireError(f"{self._address} answered make with {reply.type}")
        codec.decode_tuples(reply, frames, piece.start, piece.arrays())
        self._on_tuples(welcome, piece.count)
        self._board.complete(piece)
        return True

    def _receive(self) -> tuple[codec.Message, list[memoryview]]:
        while self._socket not in (ready := dict(self._poller.poll(int(1000 * _POLL_S)))):
            if ready or self._board.closed.is_set():
                raise _LostError
        header, *frames = self._socket.recv_multipart(copy=False)
        message = codec.decode(header.bytes)
        if isinstance(message, codec.Failure):
            if message.cause == "input":
                raise InputError(message.message)
            raise WireError(f"the generator at {self._address} failed: {message.message}")
        return message, [frame.buffer for frame in frames]
