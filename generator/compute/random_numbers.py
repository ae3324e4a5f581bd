"""Counter-based random numbers: the n-th value of a key needs none of the values before it."""

import numpy as np

from xrayfeed.generator.compute.jit import entry, shared, u64
from xrayfeed.protocol.layout import Array

# What a seed's keys are for. Each spectrum has its own, from BEAM_KEY on.
SCENE_KEY, CLASS_KEY, GEOMETRY_KEY, BEAM_KEY = range(4)
CONTAMINANT_KEY, REALISM_KEY, DRIFT_KEY, ANGLE_KEY = range(16, 20)

# The constants of SplitMix64 (Steele, Lea and Flood, 2014).
_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


@shared
def random_bits(key: int, counter: int) -> int:
    """64 random bits. For one key, no two counters give the same."""
    bits = u64(key) + (u64(counter) + u64(1)) * _GAMMA
    bits = (bits ^ (bits >> u64(30))) * _FIRST
    bits = (bits ^ (bits >> u64(27))) * _SECOND
    return u64(bits ^ (bits >> u64(31)))


def random_table(seed: int, purpose: int, start: int, count: int, draws: int) -> Array:
    """(count, draws) times 64 bits. A row depends only on the seed, the purpose and its index."""
    table = np.empty((count, draws), np.uint64)
    _fill_table(u64(seed), u64(purpose), start, table)
    return table


def spread(bits: Array, span: tuple[float, float]) -> Array:
    """Random bits as numbers spread evenly over a span."""
    if span[0] == span[1]:
        return np.full(bits.shape, span[0], float)
    return np.asarray(span[0] + (span[1] - span[0]) * 2.0**-53 * (bits >> np.uint64(11)))


@entry
def _fill_table(seed: int, purpose: int, start: int, table: Array) -> None:
    for item in range(len(table)):
        key = random_bits(random_bits(seed, purpose), u64(start + item))
        for draw in range(table.shape[1]):
            table[item, draw] = random_bits(key, u64(draw))
