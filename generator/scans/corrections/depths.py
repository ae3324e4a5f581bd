"""From a scan's readings to -ln(I/I0): darks, flats, dead pixels, drift and rings.

These corrections rest on the object turning. `inspection.py` has those for single radiographs.
"""

import math
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from xrayfeed.generator.compute.threads import for_each
from xrayfeed.generator.io.frames import Frames
from xrayfeed.generator.scans.corrections.air import level_air, refuse_negative
from xrayfeed.generator.scans.corrections.borders import lit_box
from xrayfeed.generator.scans.scan import Scan
from xrayfeed.generator.scans.statistics import noise_of, robust_spread
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.flat_field import dead_pixels, floored
from xrayfeed.protocol.layout import Array

_SAMPLED_VIEWS = 32
_SATURATED_SHARE = 0.05
_RING_COLUMNS = 9
# A pixel that reads under this share of its neighbours in the mean has no response.
_LEAST_RESPONSE = 0.2
# The share of the columns, about the middle, in which the axis mostly lies.
_AXIS_REACH = 0.1
# Noise does not take this share of the readings that far below 0, as a share of the open beam.
_NEGATIVE_SHARE, _NEGATIVE_LEVEL = 0.005, 0.05


class Depths(NamedTuple):
    """Upright (view, row, column) images of -ln(I/I0). Logarithmic files have no counts."""

    images: Array
    open_beam_count: float | None


def read_depths(scan: Scan) -> Depths:
    """Images as the generator makes them: flat-field corrected, with air at 0."""
    images = _allocated(len(scan.views), *scan.upright_shape)

    def read(number: int) -> None:
        images[number] = scan.upright(scan.views, number)

    for_each(read, len(images), "Reading projections", _SAMPLED_VIEWS)
    is_log, sample = scan.holds_logs(), images[:: -(-len(images) // _SAMPLED_VIEWS)]
    dark, flat = (np.zeros((), "f4"), np.ones((), "f4")) if is_log else _dark_and_flat(scan, sample)
    dead = _dead_pixels(sample, flat, is_log)
    if dead.any():
        scan.remark(f"Replaced {np.count_nonzero(dead)} dead pixels by their neighbours.")
    clipped_count = math.inf
    if not is_log:
        refuse_negative_counts((sample - dark)[:, ~dead], float(np.nanmedian(flat)), scan.path)
        dead |= _shaded(scan, flat if scan.flats else sample.max(axis=0) - dark)
        clipped_count = _clipped_count(scan, images, sample[:, ~dead])
    mend = filler(dead)
    flat = mend(flat) if np.ndim(flat) else flat

    def correct(number: int) -> None:
        image = images[number]
        is_clipped = image >= clipped_count
        image -= dark
        mend(image)
        if not is_log:
            np.negative(np.log(floored(image, flat)), out=image)
            image[is_clipped & ~dead] = 0
        if (lost := ~np.isfinite(image)).any():
            filler(lost)(image)

    for_each(correct, len(images), "Correcting", _SAMPLED_VIEWS)
    if not scan.given.values:
        refuse_negative(sample, scan.path)
    is_known = is_log or bool(scan.flats or scan.settings.open_beam_count)
    air = level_air(images, is_known, scan.remark)
    return Depths(images, None if is_log else float(np.median(flat)) * math.exp(-air))


def refuse_negative_counts(signal: Array, open_beam: float, where: object) -> None:
    if (share := np.mean(signal < -_NEGATIVE_LEVEL * open_beam)) > _NEGATIVE_SHARE:
        raise InputError(
            f"{where}: {share:.0%} of the readings are negative, or below the dark field. Give the "
            "detector's own counts, as unsigned numbers, and check `darks`"
        )


def remove_rings(images: Array) -> None:
    """Take out what each pixel reads more than its neighbours in every view."""
    mean = images.mean(axis=0, dtype=np.float32)
    stripes = mean - ndimage.median_filter(mean, (1, _RING_COLUMNS), mode="nearest")
    # More than this is the object: a tube's wall on the axis stands still as well.
    most = 4 * robust_spread(np.diff(mean, 2, axis=1)) / math.sqrt(6)
    images -= stripes.clip(-most, most)


def _allocated(*shape: int) -> Array:
    gib, memory_gib = 4 * math.prod(shape) / 2**30, _memory_bytes() / 2**30
    if gib > 0.6 * memory_gib:
        raise InputError(
            f"{shape[0]} views of {shape[1]} x {shape[2]} take {gib:.0f} GiB, too much of this "
            f"machine's {memory_gib:.0f}; pass a higher `binning`"
        )
    return np.empty(shape, np.float32)


def _memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _mean(scan: Scan, frames: Frames) -> Array:
    return np.asarray(sum(scan.upright(frames, n) for n in range(len(frames))) / len(frames))


def _dark_and_flat(scan: Scan, sample: Array) -> tuple[Array, Array]:
    """Images, or single numbers. The dark is already taken off the flat."""
    dark = _mean(scan, scan.darks) if scan.darks else np.zeros((), np.float32)
    if scan.flats:
        flat = _mean(scan, scan.flats)
        # Saturated flats tell nothing, and the user may know better.
        if scan.given.open_beam_count and np.mean(flat == np.nanmax(flat)) > 0.5:
            flat = np.array(scan.given.open_beam_count)
    elif scan.settings.open_beam_count:
        flat = np.array(scan.settings.open_beam_count)
    else:
        scan.remark("There are no flats, so the open beam is taken from the images' sides.")
        flat = np.array(np.nanquantile(sample[..., :: 1 + sample[0].size // 2**16], 0.98))
    if not np.nanmedian(flat - dark) > 0:
        raise InputError(
            f"{scan.path}: the open beam is no brighter than the dark field, or than 0; "
            "check `darks` and `flats`, or whether the tube was on"
        )
    return dark, np.asarray(flat - dark, np.float32)


def _dead_pixels(sample: Array, flat: Array, is_log: bool) -> Array:
    """Those with no gain, and those that never change."""
    dead = np.asarray(~np.isfinite(sample).any(axis=0))
    if np.ndim(flat):
        dead |= dead_pixels(np.nan_to_num(flat, posinf=0, neginf=0))
    if len(sample) < 8:
        return dead
    with np.errstate(invalid="ignore"):
        mean, spread = (np.nan_to_num(f(sample, axis=0), posinf=0) for f in (np.mean, np.ptp))
    dead |= (
        (spread == 0)
        & (ndimage.median_filter(spread, 5) > 0)
        & (mean != np.median(mean[:, [0, -1]]))
    )
    if len(mean) > 2 and not np.ndim(flat):
        # With no flats to tell: single ones that are far off. A grain on the axis stands still too,
        # but it only dims its pixel.
        others = ndimage.median_filter(mean, (1, 3)), ndimage.median_filter(mean, (3, 1))
        off = np.minimum(*(np.abs(mean - each) for each in others))
        is_off = off > max(0.2 * np.quantile(np.abs(mean), 0.9), 10 * robust_spread(np.diff(mean)))
        response = np.exp(others[0] - mean) if is_log else mean / np.maximum(others[0], 1e-9)
        is_central = np.abs(np.linspace(-1, 1, mean.shape[1])) < _AXIS_REACH
        dead |= is_off & ~(is_central & (response > _LEAST_RESPONSE) & (response < 1))
    return dead


def _shaded(scan: Scan, brightest: Array) -> Array:
    shaded = np.ones(brightest.shape, bool)
    shaded[lit_box(np.nan_to_num(brightest, posinf=0))] = False
    if shaded.any():
        scan.remark("Dark edges are taken for a collimator's, and replaced by their neighbours.")
    return shaded


def _clipped_count(scan: Scan, images: Array, sample: Array) -> float:
    """The reading at which the detector cut off all of the open beam; infinite if it did not."""
    most, first = np.nanmax(sample), images[:5]
    is_air = (first > 0.98 * most).all(axis=0)
    if np.mean(sample == most) < _SATURATED_SHARE or np.mean(first[:, is_air] < most) > 0.2:
        return math.inf
    # Images that were simulated without noise have as even an open beam.
    rough, smooth = (robust_spread(noise_of(first[:n])[~is_air]) for n in (5, 3))
    if len(first) < 5 or not rough > max(smooth / 2, most / 2**14, 1 if most > 254 else 0):
        return math.inf
    count = scan.settings.open_beam_count
    if not count:
        raise InputError(
            f"{scan.path}: the detector was saturated at {most:g}, so attenuation would come out "
            "too low; give what air would read as `open_beam_count`, or scan at a lower exposure"
        )
    scan.remark(f"The detector was saturated at {most:g}; such readings are taken for air.")
    return float(most)


def filler(lost: Array) -> Callable[[Array], Array]:
    """Gives each lost pixel its nearest neighbour's value, in place."""
    if lost.all():
        raise InputError("an image holds no usable pixel, only NaN or dead ones; remove it")
    if not lost.any():
        return lambda image: image
    nearest = ndimage.distance_transform_edt(lost, return_distances=False, return_indices=True)
    places, sources = np.nonzero(lost), tuple(nearest[:, lost])

    def fill(image: Array) -> Array:
        image[places] = image[sources]
        return image

    return fill
