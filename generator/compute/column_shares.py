"""How a row's columns are shared out.

On a GPU, the threads of a block take every n-th column. On a CPU one thread has them all, and the
compiler vectorises the same loop. A column always has the same owner, so no thread has to wait.
"""

from typing import NamedTuple

from xrayfeed.generator.compute.jit import shared


class ColumnShare(NamedTuple):
    """`size` is a power of two."""

    member: int
    size: int


@shared
def own(column_share: ColumnShare, first: int, end: int) -> range:
    return range(
        first + ((column_share.member - first) & (column_share.size - 1)), end, column_share.size
    )
