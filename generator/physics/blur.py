"""The blur that a scintillator gives signal and noise alike."""

import math

import numpy as np

from xrayfeed.generator.compute.gaussian import REACH_SIGMAS, fill_gaussian
from xrayfeed.protocol.layout import Array


def blur_weights(sigma_pixels: float) -> Array:
    """A Gaussian's taps, about the middle one."""
    taps = np.empty(2 * math.ceil(REACH_SIGMAS * sigma_pixels) + 1, np.float32)
    return taps[: 2 * fill_gaussian(taps, float(sigma_pixels)) + 1]


def kept_variance(sigma_pixels: float, size: tuple[int, int]) -> float:
    """The share of a pixel's noise variance that is left after the blur."""
    return float(np.square(blur_weights(sigma_pixels)).sum()) ** sum(side > 1 for side in size)
