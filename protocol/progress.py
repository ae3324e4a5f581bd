"""Progress and remarks. They go to standard error, which leaves standard output for results."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")

# No markup: names and paths that users gave must be shown as they are.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def tracked(items: Iterable[Item], total: int, doing: str) -> Iterable[Item]:
    """The items, with a progress bar on a terminal and one line in a log."""
    if not console.is_terminal:
        console.print(f"{doing}...")
        return items
    return track(items, doing, total=total, console=console, transient=True)
