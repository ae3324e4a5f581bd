"""Progress and remarks. They go to standard error, which leaves standard output for results."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from xrayfeed.protocol.errors import rewording

Item = TypeVar("Item")

_LOG_EVERY_S = 30

# No markup: names and paths that users gave must be shown as they are.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str) -> None:
    console.print(rewording.get()(text))


def tracked(items: Iterable[Item], total: int, doing: str) -> Iterable[Item]:
    """The items, with a progress bar on a terminal, and a line now and then in a log."""
    if not console.is_terminal:
        console.print(f"{doing}...")
        return _logged(items, total, doing)
    return track(items, doing, total=total, console=console, transient=True)


def _logged(items: Iterable[Item], total: int, doing: str) -> Iterator[Item]:
    began_s = said_s = time.monotonic()
    for done, item in enumerate(items):
        if done and (now_s := time.monotonic()) > said_s + _LOG_EVERY_S:
            left_s, said_s = (now_s - began_s) * (total - done) / done, now_s
            console.print(f"{doing}: {done / total:.0%}, about {left_s:,.0f} s left")
        yield item
