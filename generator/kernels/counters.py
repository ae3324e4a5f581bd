"""Counter-based random numbers: the n-th value of a key needs none of the values before it."""

import numpy as np

from xrayfeed.generator.jit import shared, u64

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
