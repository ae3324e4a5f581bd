"""The blur that a scintillator gives signal and noise alike."""

import math

import numpy as np

from xrayfeed.protocol.layout import Array


def blur_weights(sigma_pixels: float) -> Array:
    """A Gaussian, sampled at the pixels."""
    reach = math.ceil(3 * sigma_pixels)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / (sigma_pixels or 1)) ** 2)
    return np.asarray(weights / weights.sum(), np.float32)


def kept_variance(sigma_pixels: float, size: tuple[int, int]) -> float:
    """The share of a pixel's noise variance that is left after the blur."""
    return float(np.square(blur_weights(sigma_pixels)).sum()) ** sum(side > 1 for side in size)
