"""The detector's noise, in the paper's terms: a reading I has the variance I / lambda + sigma^2."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize

from xrayfeed.generator.io.frames import Frames
from xrayfeed.generator.physics.blur import blur_weights
from xrayfeed.generator.scans.corrections.depths import read_depths
from xrayfeed.generator.scans.scan import Scan
from xrayfeed.generator.scans.statistics import clipped_variance, noise_of, robust_spread
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.radiographs import MAX_BLUR_PIXELS

# So many neighbouring views tell noise from the object's motion.
NEIGHBOURS = 5
_MOST_READINGS = 2**21
_LEVELS, _LEAST_READINGS = 10, 200
_AIR = 0.9
# Flats whose noise is further than this from the projections' are averages, or of another dose.
_TOLERATED_RATIO = 1.3
# Correlation that reaches this far is flicker or read-out, and not blur.
_FAR_PIXELS = 12
_LEAST_CORRELATION = 0.02
# A pixel shows motion if it varies this many times as much as noise makes it.
_MOVING, _LEAST_MOVING_SHARE = 3, 0.02
# Neighbours that differ by this share of the motion are none; and how many such groups do harm.
_UNLIKE_NEIGHBOURS, _MOST_UNLIKE_SHARE = 0.25, 0.3
_PROJECTIONS = "the projections"


class Calibration(NamedTuple):
    """The first four are keys of a recipe's `[noise]`."""

    open_beam_count: float
    photons_per_count: float
    sigma_count: float
    blur_pixels: float
    source: str

    @property
    def open_beam_variance(self) -> float:
        return self.open_beam_count / self.photons_per_count + self.sigma_count**2

    def noise_section(self) -> dict[str, float | bool]:
        # Readings that are shares of the open beam would be past a recipe's limits.
        unit = 1 if 1e-3 < self.photons_per_count < 1e3 else self.photons_per_count
        values = np.multiply(self[:4], (unit, 1 / unit, unit, 1))
        keys = dict(zip(self._fields[:4], values, strict=True))
        # A real flat field's noise stands still, and is no part of what was measured.
        return {key: float(f"{value:.4g}") for key, value in keys.items()} | {"noisy_flat": False}


def calibrate(scan: Scan, images: Array, open_beam_count: float | None) -> Calibration | None:
    """From the flats and darks if there are several, and otherwise from the corrected `images`."""
    seen = from_projections(images, open_beam_count)
    flats = _from_flats(scan, scan.flats) if scan.flats and len(scan.flats) > 1 else None
    if flats and seen:
        ratio = (seen.open_beam_variance / seen.open_beam_count**2) / (
            flats.open_beam_variance / flats.open_beam_count**2
        )
        if not 1 / _TOLERATED_RATIO < ratio < _TOLERATED_RATIO:
            scan.remark(
                f"The projections' open beam has {ratio:.2g} times the variance of the flats, "
                "which may be averages; the noise is taken from the projections."
            )
            return seen
    if seen and open_beam_count is None:
        scan.remark("The files hold logarithms, so a count is taken to be one photon.")
    return flats or seen


def calibrate_sample(scan: Scan) -> Calibration:
    """The same, reading only the views that it needs."""
    if len(scan.views) >= 2 * NEIGHBOURS:
        groups = neighbour_groups(len(scan.views), math.prod(scan.upright_shape))
        scan = replace(scan, views=scan.views.some(groups.T.ravel().tolist()))
    images, open_beam_count = read_depths(scan)
    found = calibrate(scan, images, open_beam_count)
    if found and found.source == _PROJECTIONS and not _follow_each_other(images):
        raise InputError(
            f"{scan.path}: the views do not follow each other smoothly, so motion would count as "
            "noise; give the views in their order, or several `flats`"
        )
    if not found:
        raise InputError(
            f"{scan.path}: noise is measured on two or more flats, or on the open beam in "
            f"{NEIGHBOURS} or more views, and these hold none that varies; give `flats`"
        )
    return found


def _follow_each_other(images: Array) -> bool:
    """Whether the views of each group differ by much less than they do from other groups."""
    groups = neighbour_groups(len(images), images[0].size)
    small = np.exp(-ndimage.uniform_filter(images[groups], (1, 1, 3, 3)))
    near = np.square(noise_of(small))
    views = small.reshape(-1, *small.shape[2:])
    far = np.square(views - views.mean(axis=0)).mean(axis=0)
    # Where nothing moves, both are the noise.
    noise = np.quantile(far, 0.2)
    moves = far > _MOVING * max(noise, np.quantile(far, 0.95) / 100)
    if moves.mean() < _LEAST_MOVING_SHARE:
        return True
    shares = (near[:, moves].mean(axis=1) - noise) / (far[moves].mean() - noise)
    return bool(np.mean(shares > _UNLIKE_NEIGHBOURS) < _MOST_UNLIKE_SHARE)


def neighbour_groups(views: int, pixels: int) -> Array:
    """(neighbour, group): the views to measure noise on."""
    groups = min(max(_MOST_READINGS // pixels, 4), views // NEIGHBOURS, 200)
    firsts = np.linspace(0, views - NEIGHBOURS, groups).astype(int)
    return np.asarray(np.arange(NEIGHBOURS)[:, None] + firsts)


def from_projections(images: Array, open_beam_count: float | None) -> Calibration | None:
    """The open beam gives the noise, and the object's shadow which share of it is sigma's."""
    if len(images) < NEIGHBOURS:
        return None
    shares = np.exp(-images[neighbour_groups(len(images), images[0].size)])
    noise, level = noise_of(shares), shares.mean(axis=0)
    air = level > _AIR
    # An edge that moves through a pixel would count as noise, and as blur.
    air = ndimage.minimum_filter(air, (1, 1, 3)) & (
        level > 1 - max(3 * robust_spread(noise[air]), 0.01)
    )
    if (
        np.count_nonzero(air) < _LEAST_READINGS
        or (variance := clipped_variance(noise[air])) < 1e-12
    ):
        return None
    edges = np.unique(np.quantile(np.append(level[~air], 0), np.linspace(0, 1, _LEVELS + 1)))
    bands = [(level > low) & (level <= high) for low, high in pairwise(edges)]
    # Motion only adds variance, so the level that shows the least is nearest the truth.
    steady = min(
        (
            (clipped_variance(noise[band]) / variance - level[band].mean())
            / (1 - level[band].mean())
            for band in bands
            if np.count_nonzero(band) >= _LEAST_READINGS and level[band].mean() < 0.7
        ),
        default=0,
    )
    steady = float(np.clip(steady, 0, 0.95))
    photons = 1 / (variance * (1 - steady))
    count = open_beam_count or photons
    sigma_count = count * (steady * variance) ** 0.5
    return Calibration(count, photons / count, sigma_count, _blur(noise, air), _PROJECTIONS)


def _from_flats(scan: Scan, flats: Frames) -> Calibration | None:
    def stack(frames: Frames) -> Array:
        most = max(4 * _MOST_READINGS // math.prod(scan.upright_shape), 2)
        return np.array([scan.upright(frames, n) for n in range(min(len(frames), most))])

    darks = stack(scan.darks) if scan.darks else np.zeros((1, 1, 1))
    bright = stack(flats) - darks.mean(axis=0)
    level = np.nan_to_num(bright.mean(axis=0), posinf=0)
    count = float(np.median(level))
    good = np.abs(level - count) < count / 2
    # The tube's flicker is common to a frame, and no noise of a pixel.
    noise = bright - level * (bright[:, good].mean(axis=1) / level[good].mean())[:, None, None]
    variance = _unbiased_variance(noise[:, good])
    dark_variance = _unbiased_variance(darks - darks.mean(axis=0)) if len(darks) > 1 else 0
    if not variance > 1.05 * dark_variance + 1e-12 * count**2:
        return None
    if len(darks) < 2:
        scan.remark("There are not two darks, so all noise is taken to be the photons'.")
    per_count = float(level[good].mean()) / (variance - dark_variance)
    blur_pixels = _blur(noise, np.broadcast_to(good, noise.shape))
    source = "the flats and darks" if len(darks) > 1 else "the flats"
    return Calibration(count, per_count, dark_variance**0.5, blur_pixels, source)


def _unbiased_variance(about_mean: Array) -> float:
    finite = about_mean[np.isfinite(about_mean)]
    return clipped_variance(finite) * len(about_mean) / (len(about_mean) - 1)


def _blur(noise: Array, where: Array) -> float:
    """The Gaussian that makes neighbours' noise as alike as it is."""

    def apart(pixels: int) -> float:
        both = where[..., pixels:] & where[..., :-pixels]
        differences = (noise[..., pixels:] - noise[..., :-pixels])[both]
        return clipped_variance(differences) if both.any() else 0

    def correlation(sigma_pixels: float) -> float:
        weights = blur_weights(sigma_pixels)
        return float(weights[1:] @ weights[:-1] / (weights @ weights))

    measured = 1 - apart(1) / (apart(_FAR_PIXELS) or math.nan)
    if not measured > _LEAST_CORRELATION:
        return 0
    measured = min(measured, correlation(MAX_BLUR_PIXELS))
    return float(optimize.brentq(lambda sigma: correlation(sigma) - measured, 0.1, MAX_BLUR_PIXELS))
