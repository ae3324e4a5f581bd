"""Work that releases the GIL, on all cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from xrayfeed.generator.compute import interruption
from xrayfeed.generator.compute.jit import core_count
from xrayfeed.protocol.support.progress import tracked


def for_each(work: Callable[[int], None], count: int, doing: str, quiet_up_to: int = 0) -> None:
    """An error or Ctrl-C drops what has not begun."""
    pool = ThreadPoolExecutor(core_count())
    try:
        done = pool.map(work, range(count))
        list(tracked(done, count, doing) if count > quiet_up_to else done)
    finally:
        pool.shutdown(cancel_futures=True)


def share_out(
    work: Callable[[int], None], tasks: Sequence[int], pool: ThreadPoolExecutor, threads: int
) -> None:
    """This thread takes part. An error or Ctrl-C here interrupts the others."""
    waiting, has_failed = iter(tasks), False

    def take_tasks() -> None:
        for task in waiting:
            interruption.check()
            work(task)

    with interruption.only_while(lambda: not has_failed):
        helpers = [
            pool.submit(copy_context().run, take_tasks) for _ in range(min(threads, len(tasks)) - 1)
        ]
        try:
            take_tasks()
            for helper in helpers:
                helper.result()
        except BaseException:
            has_failed = True
            raise
