"""Work that releases the GIL, on all cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from xrayfeed.generator.jit import core_count
from xrayfeed.protocol.progress import tracked


def for_each(work: Callable[[int], None], count: int, doing: str, quiet_up_to: int = 0) -> None:
    """An error or Ctrl-C drops what has not begun."""
    pool = ThreadPoolExecutor(core_count())
    try:
        done = pool.map(work, range(count))
        list(tracked(done, count, doing) if count > quiet_up_to else done)
    finally:
        pool.shutdown(cancel_futures=True)
