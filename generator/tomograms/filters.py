"""The frequency responses of filters along the rows of a sinogram."""

from functools import lru_cache

import numpy as np
import scipy.fft

from xrayfeed.generator.physics.blur import blur_weights
from xrayfeed.protocol.layout import Array

# A Gaussian is taken to end this many standard deviations out.
GAUSSIAN_REACH = 4.5
_NEARLY_ZERO = np.float32(1e-10)


def padded_length(columns: int, reach_columns: float) -> int:
    """A fast length at which a filter of that reach does not wrap around."""
    return int(scipy.fft.next_fast_len(columns + int(reach_columns) + 1, real=True))


def directions(angles_rad: Array) -> Array:
    return np.stack([np.cos(angles_rad), np.sin(angles_rad)], dtype=np.float32)


def ramp_responses(length: int, gain: Array, box_columns: Array) -> Array:
    """(item, frequency): Ram-Lak's filter, times a gain and averaged over a box.

    Like the Gaussian's, they include the 1 / length of the inverse transform.
    """
    ramp, frequencies = _ramp(length)
    # The box is sin(x) / x, in few passes over the table. Neither factor of x may be 0.
    frequencies = np.maximum(frequencies, _NEARLY_ZERO)
    boxes = np.maximum(np.pi * box_columns, _NEARLY_ZERO).astype(np.float32)[:, None]
    responses: Array = np.sin(boxes * frequencies)
    responses *= ramp / frequencies
    responses *= (gain[:, None] / length / boxes).astype(np.float32)
    return responses


def gaussian_responses(length: int, sigma_columns: Array) -> Array:
    return np.array([_gaussian_response(length, sigma) for sigma in sigma_columns.tolist()])


@lru_cache(maxsize=16)
def _gaussian_response(length: int, sigma_columns: float) -> Array:
    # One as wide as the transform is flat already.
    taps = blur_weights(min(sigma_columns, length))
    wrapped = np.bincount((np.arange(len(taps)) - len(taps) // 2) % length, taps, length)
    return np.asarray(scipy.fft.rfft(wrapped).real / length, np.float32)


@lru_cache(maxsize=256)
def _ramp(length: int) -> Array:
    """The response, and its frequencies. Sampling |f| itself would lose the mean, and cup discs."""
    offsets = np.minimum(np.arange(length), length - np.arange(length))
    taps = np.where(offsets % 2, -1 / (np.pi * np.maximum(offsets, 1)) ** 2, 0.25 * (offsets == 0))
    return np.array([scipy.fft.rfft(taps).real, scipy.fft.rfftfreq(length)], np.float32)
