"""How much each ray counts, so that every line counts once."""

import math

import numpy as np

from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.protocol.layout import Array


def ray_weights_rad(geometry: Geometry) -> Array:
    """(view, column): the angle that a view stands for, times the ray's share of its line.

    Views that repeat, or that go on past a full turn, share their angle.
    """
    order, along_deg, is_full = geometry.arc()
    end_gap_deg = 360 - along_deg[-1] if is_full else along_deg[-1] / (len(order) - 1)
    gaps_rad = np.radians(
        np.diff(along_deg, prepend=-end_gap_deg, append=along_deg[-1] + end_gap_deg)
    )
    shares = np.full((1, geometry.columns), 0.5)
    across = np.arange(geometry.columns) - (geometry.columns - 1) / 2 - geometry.foot_pixels[0]
    if geometry.is_half_fan:
        # Rays fade out towards the short side, and their opposites take over.
        short = across[0] if geometry.foot_pixels[0] < 0 else across[-1]
        shares = shares - np.sin(math.pi / 2 * (across / short).clip(-1, 1)) / 2
    elif not is_full:
        at_rad, span_rad = (
            np.radians(along_deg + end_gap_deg / 2),
            math.radians(along_deg[-1] + end_gap_deg),
        )
        shares = _short_scan_shares(at_rad[:, None], span_rad, geometry.fan_rad(across))
    weights = np.empty((len(order), geometry.columns), np.float32)
    weights[order] = (gaps_rad[:-1, None] + gaps_rad[1:, None]) / 2 * shares
    return weights


def cosines(geometry: Geometry) -> Array:
    """(row, column): of each ray against the one that meets the axis in the plane of the source."""
    (column, row), per_pixel, slope = (
        geometry.foot_pixels,
        geometry.slope_per_pixel,
        geometry.axis_slope,
    )
    across = slope + (np.arange(geometry.columns) - (geometry.columns - 1) / 2 - column) * per_pixel
    up = (np.arange(geometry.rows)[:, None] - (geometry.rows - 1) / 2 - row) * per_pixel
    return np.asarray((1 + slope * across) / np.sqrt(1 + across**2 + up**2), np.float32)


def _short_scan_shares(at_rad: Array, span_rad: float, fan_rad: Array) -> Array:
    """A window that fades at both ends, over its sum on the line's two rays."""
    fade_rad = max((span_rad - math.pi) / 2, math.radians(2))

    def window(angle_rad: Array) -> Array:
        inside = np.minimum(angle_rad, span_rad - angle_rad) / fade_rad
        return np.asarray(np.sin(inside.clip(0, 1) * math.pi / 2) ** 2)

    own = window(at_rad)
    return np.asarray(own / (own + window((at_rad + math.pi - 2 * fan_rad) % math.tau)))
