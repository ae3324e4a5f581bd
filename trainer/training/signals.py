"""Holds Ctrl-C, SIGTERM and SIGHUP back until a step is whole."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self


class Stops:
    """The first signal acts only inside `heeded`, or when the block ends. A second acts at once."""

    def __init__(self) -> None:
        self._handlers: dict[int, Callable[[int, FrameType | None], Any]] = {}
        self._held: int | None = None
        self._at_once = False

    def __enter__(self) -> Self:
        # No other thread gets signals.
        is_main = threading.current_thread() is threading.main_thread()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ():
            if callable(handler := signal.getsignal(number)):
                self._handlers[number] = handler
                signal.signal(number, self._receive)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._held and not kind:
            self._handlers[self._held](self._held, None)

    @contextmanager
    def heeded(self) -> Iterator[None]:
        self._at_once = True
        try:
            if self._held:
                self._receive(self._held, None)
            yield
        finally:
            self._at_once = False

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._at_once or self._held:
            # The checkpoint that follows gets the same grace, since torchrun passes signals on.
            self._held = None
            self._handlers[number](number, frame)
        else:
            self._held = number
