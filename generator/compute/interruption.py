"""Ends long work that nobody waits for any more. Such work calls `check` between its steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_wanted: ContextVar[Callable[[], bool]] = ContextVar("is_wanted", default=lambda: True)


class Abandoned(BaseException):
    """Not an `Exception`, so that no handler of errors takes it for one."""


def check() -> None:
    if not _is_wanted.get()():
        raise Abandoned


@contextmanager
def only_while(is_wanted: Callable[[], bool]) -> Iterator[None]:
    outer = _is_wanted.get()
    token = _is_wanted.set(lambda: is_wanted() and outer())
    try:
        yield
    finally:
        _is_wanted.reset(token)
