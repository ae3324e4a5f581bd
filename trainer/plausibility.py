"""Refuses slices that a network would answer for wrongly, and says which test they failed."""

import math
from itertools import combinations
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.trainer.networks.decomposition import Decomposer

# How far input may lie outside of what training saw, as a factor.
_LEVEL_SLACK, _RATIO_SLACK = 1.3, 1.05
# A real detector's bins overlap, so a few among many may be this far from training's.
_BIN_SLACK = 1.6
# As a share of the object's value. For Mg against Al, this much moves a fraction by 0.01.
_AIR_SLACK = 0.005
# In the network's pixels, beyond the shifts that it was trained with.
_SHIFT_SLACK_PIXELS = 0.5
# Another way of laying two channels over each other must lower their difference to this share.
_TELLING = 0.4
_INNER_RADIUS, _LEAST_SIDE = 0.95, 16
_MOST_LAG_SLICES = 16


def _radii(side: int) -> Array:
    along = np.linspace(-1, 1, side, dtype=np.float32)
    return np.asarray(np.hypot(along[:, None], along))


def _with_air(planes: Array) -> tuple[Array, Array]:
    """The planes, with 0 outside the scanned circle if that is no air; and pixels that show air."""
    rows, columns = planes.shape[1:]
    rim = np.ones((rows, columns), bool)
    rim[1:-1, 1:-1] = False
    if rows != columns or rows < _LEAST_SIDE:
        return planes, rim
    radii = _radii(rows)
    ring = (radii <= 1) & (radii > min(_INNER_RADIUS, 1 - 2 / rows))
    inside, outside = (np.abs(np.median(planes[:, where], axis=1)) for where in (ring, radii > 1))
    if outside.sum() > 2 * inside.sum() + _AIR_SLACK * np.quantile(planes, 0.99, axis=(1, 2)).sum():
        return planes * (radii <= 1), ring
    return planes, rim


def without_corners(planes: Array) -> Array:
    """A reconstruction holds nothing true outside the circle that was scanned."""
    return _with_air(planes)[0]


def check_plausible(network: Decomposer, planes: Array, pixel_mm: float | None = None) -> None:
    """Refuse a slice with another offset, unit, order of channels, alignment or size."""
    planes, is_air = _with_air(planes)
    if not (peak := planes[-1].max()) > 0:
        raise InputError("the slices are empty; give reconstructions in 1/mm")
    # Found without a threshold in 1/mm, since the unit is in question.
    bright = np.quantile(planes[-1][planes[-1] >= peak / 8], 0.9)
    levels = np.median(planes[:, planes[-1] >= bright / 2], axis=1)
    _check_order(network, levels)
    box = network.object_box(torch.from_numpy(planes).to(network.mean.device))
    extent = max((end - first for first, end in box), default=max(planes.shape[1:]))
    _check_alignment(network, planes, max(extent / float(network.extents.mean()), 1))
    _check_air(network, planes, is_air, levels)
    _check_levels(network, levels)
    least_mm, most_mm = network.recipe.phantom.size_mm
    if pixel_mm and not _within(size_mm := pixel_mm * extent, least_mm, most_mm, _LEVEL_SLACK):
        raise InputError(
            f"the object is {size_mm:.3g} mm across, and training saw {least_mm:g} to "
            f"{most_mm:g} mm; train with a phantom.size_mm that covers it"
        )


def check_same_slices(totals: Array) -> None:
    """`totals` is (channel, slice): the sum of each slice, above its air."""
    first, count = totals[0] / (totals[0].max() or 1), totals.shape[1]
    most = min(count // 4, _MOST_LAG_SLICES)
    if not most or np.ptp(first) < 0.1:
        return
    for other in totals[1:] / totals[1:].max(axis=1, keepdims=True):
        ways = [(other, lag) for lag in range(-most, most + 1)] + [(other[::-1], 0)]
        apart = [_lagged_difference(first, *way) for way in ways]
        if min(apart) < _TELLING**2 * apart[most] - 1e-4:
            lag = ways[np.argmin(apart)][1]
            fault = f"are {abs(lag)} slices apart" if lag else "run in opposite directions"
            raise InputError(f"the channels' volumes {fault}; register them to each other")


def _lagged_difference(first: Array, second: Array, lag: int) -> float:
    return float(np.square(first - ndimage.shift(second, lag, order=0, mode="nearest")).mean())


def _within(values: Any, least: Any, most: Any, slack: float) -> Any:
    return (least / slack <= values) & (values <= most * slack)


def _in_ratio(network: Decomposer, levels: Array, slack: float = _RATIO_SLACK) -> Array:
    """For each channel but the last."""
    least, most = network.ratios.cpu().numpy()
    return np.asarray(_within(levels / levels[-1], least, most, slack)[:-1])


def _check_order(network: Decomposer, levels: Array) -> None:
    if _in_ratio(network, levels).all() or not (levels > 0).all():
        return
    if _in_ratio(network, levels[::-1]).all():
        raise InputError("the files seem to be in reverse; give the recipe's first spectrum first")
    names = network.recipe.channel_names
    for a, b in combinations(range(len(levels)), 2):
        swapped = levels.copy()
        swapped[[a, b]] = levels[[b, a]]
        if _in_ratio(network, swapped).all():
            raise InputError(
                f"{names[a]} and {names[b]} seem to be swapped; give them in that order"
            )


def _check_air(network: Decomposer, planes: Array, is_air: Array, levels: Array) -> None:
    # In shares of the object's value, so that a wrong unit is not taken for an offset.
    least, most = network.air_levels.cpu().numpy() / network.mean.cpu().numpy()
    # Inside the circle, the object's streaks make the air uneven, so most of it must miss 0.
    spread = 0 if is_air[0, 0] else 0.25
    low, air, high = np.quantile(planes[:, is_air], [0.5 - spread, 0.5, 0.5 + spread], axis=1)
    if ((low / abs(levels) > most + _AIR_SLACK) | (high / abs(levels) < least - _AIR_SLACK)).any():
        raise InputError(
            f"the air at the slice's edge reads {' and '.join(f'{each:.3g}' for each in air)}, and "
            "should read about 0. Give its value in the files as `offsets`, and keep the whole "
            "object in view"
        )


def _check_levels(network: Decomposer, levels: Array) -> None:
    names, (least, most) = network.recipe.channel_names, network.levels.cpu().numpy()
    way = "train with this scan's materials and spectra"
    is_usual = _within(levels, least, most, _LEVEL_SLACK)
    if is_usual.mean() <= 0.5 or not _within(levels, least, most, _LEVEL_SLACK * _BIN_SLACK).all():
        odd = is_usual.argmin()
        raise InputError(
            f"at {names[odd]} the object reads {levels[odd]:.3g} per mm, and training saw "
            f"{least[odd]:.3g} to {most[odd]:.3g}. If only the unit differs, give `scale` (0.1 for "
            f"1/cm); otherwise {way}"
        )
    is_usual, is_near = (_in_ratio(network, levels, each) for each in (_RATIO_SLACK, _BIN_SLACK))
    if len(is_usual) and (is_usual.mean() <= 0.5 or not is_near.all()):
        odd = (is_usual if is_near.all() else is_near).argmin()
        least, most = network.ratios.cpu().numpy()[:, odd]
        raise InputError(
            f"the ratio of {names[odd]} to {names[-1]} is {levels[odd] / levels[-1]:.3g} in the "
            f"object, and training saw {least:.3g} to {most:.3g}; {way}"
        )


def _check_alignment(network: Decomposer, planes: Array, step: float) -> None:
    """By their edges, which lie alike whatever the contrast. `step` is a pixel of the network."""
    every = max(int(step / 2), 1)
    small = ndimage.uniform_filter(planes, (1, every, every))[:, ::every, ::every]
    edges = np.array([ndimage.gaussian_gradient_magnitude(each, step / every) for each in small])
    edges /= np.linalg.norm(edges, axis=(1, 2), keepdims=True).clip(1e-30)
    names, trained = network.recipe.channel_names, network.recipe.scanner.shift_pixels[1]
    for name, other in zip(names[1:], edges[1:], strict=True):
        shift = phase_cross_correlation(edges[0], other, upsample_factor=10, normalization=None)[0]
        turned = [other[::-1], other[:, ::-1], other[::-1, ::-1]]
        turned += [each.T for each in (other, *turned)] if other.shape == other.T.shape else []
        moved = ndimage.shift(other, shift, order=1)
        own, *others = (np.square(each - edges[0]).sum() for each in (moved, *turned))
        if min(others) < _TELLING * own - 0.01:
            raise InputError(f"{name} is mirrored or turned against {names[0]}; save both alike")
        if (pixels := every * math.hypot(*shift)) > step * (trained + _SHIFT_SLACK_PIXELS):
            raise InputError(
                f"{name} lies {pixels:.1f} pixels beside {names[0]}; register them to each other, "
                "or train with a scanner.shift_pixels that covers it"
            )
