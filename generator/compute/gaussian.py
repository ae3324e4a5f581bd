"""The one Gaussian of all blurs, whose taps have the variance that was asked for."""

import math

from xrayfeed.generator.compute.jit import entry, host
from xrayfeed.protocol.layout import Array

REACH_SIGMAS = 3.5
# Below this, a sampled Gaussian is narrower than it should be, and three taps do better.
_LEAST_SAMPLED_SIGMA = 0.7


@host
def gaussian(taps: Array, sigma: float) -> int:
    """Write the taps from the first on, and return how far they reach to each side."""
    if sigma == 0:
        taps[0] = 1
        return 0
    if sigma < _LEAST_SAMPLED_SIGMA:
        taps[0], taps[1], taps[2] = sigma**2 / 2, 1 - sigma**2, sigma**2 / 2
        return 1
    reach, total = math.ceil(REACH_SIGMAS * sigma - 0.5), 0.0
    for tap in range(2 * reach + 1):
        taps[tap] = math.exp(-0.5 * ((tap - reach) / sigma) ** 2)
        total += taps[tap]
    for tap in range(2 * reach + 1):
        taps[tap] /= total
    return reach


@entry
def fill_gaussian(taps: Array, sigma: float) -> int:
    return gaussian(taps, sigma)
