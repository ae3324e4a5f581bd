"""How a row's columns are shared out.

On a GPU, the threads of a block take every n-th column. On a CPU the team is one, and the compiler
vectorises the same loop. A column always has the same owner, so nobody waits for anybody.
"""

from typing import NamedTuple

from xrayfeed.generator.compute.jit import shared


class Team(NamedTuple):
    """`size` is a power of two."""

    member: int
    size: int


@shared
def own(team: Team, first: int, end: int) -> range:
    return range(first + ((team.member - first) & (team.size - 1)), end, team.size)
