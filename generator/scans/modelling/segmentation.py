"""From grey values to labels: median filter, multi-Otsu, holders and enclosed air."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from xrayfeed.generator.compute.threads import for_each
from xrayfeed.generator.models.model import bounding_box
from xrayfeed.generator.scans.modelling.holders import enclosed, find_holder, within_hull
from xrayfeed.generator.scans.modelling.measuring import VOID, Labelled
from xrayfeed.generator.scans.modelling.thresholds import (
    MAX_CLASSES,
    Histogram,
    dense_threshold,
    otsu,
    without_rims,
)
from xrayfeed.generator.scans.statistics import robust_spread
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

_SLAB = 16
_SPECK_VOXELS = 64
# No noise lies this many standard deviations from its surroundings.
_BEYOND_NOISE = 7
# Under this share of dark voxels in the rim, against the whole, the rim is no cut through pores.
_CLEAN_RIM, _LEAST_DARK_SHARE = 0.1, 0.005


def segment(
    grey: Array,
    names: Sequence[str] = (),
    is_fruit: bool = False,
    median: int = 3,
    air: bool | None = None,
    keep_holder: bool = True,
    thresholds: Sequence[float] = (),
) -> Labelled:
    """`names` are the materials from least to most dense; without them, their number is estimated.

    `air` says whether the darkest class is air; if it is None, that is assumed unless the volume
    looks like a negative. `thresholds` are where each other class begins.
    """
    if len(names) >= MAX_CLASSES or VOID in (name.lower() for name in names):
        raise InputError(f"name at most {MAX_CLASSES - 1} materials; {VOID} is found by itself")
    has_air, scanned = air is not False, field_of_view(grey)
    smooth, margin = _without_noise(grey, median)
    if not thresholds:
        thresholds, scanned = _thresholds(smooth, scanned, len(names), has_air)
    elif names and len(names) + has_air != len(thresholds) + 1:
        raise InputError(
            f"`materials` {','.join(names)} needs {len(names) + has_air - 1} `thresholds`"
        )
    labels = np.full(smooth.shape, not has_air, np.uint8)
    for threshold in thresholds:
        labels += smooth >= threshold
    labels *= scanned
    if not labels.any():
        raise InputError(
            f"nothing is above the thresholds; the greatest grey is {smooth.max():.4g}"
        )
    if air is None:
        _refuse_negative(labels, scanned)
    _drop_specks(labels, smooth, thresholds[0] + margin if has_air else -np.inf)
    is_cut_out = _is_cut_out(labels)
    holder = None if is_cut_out else find_holder(labels, scanned, is_fruit)
    # A holder that is kept is still no part of the hull in which voids are looked for.
    held = None if holder is None else labels * holder
    if held is not None:
        labels -= held
    # The densest class may have been the holder's.
    names = list(names) or default_names(
        int(labels.max() if held is None or not keep_holder else max(labels.max(), held.max()))
    )
    box = bounding_box(labels)
    voids, cut_at = labels[box] == 0, (box[0].start == 0, box[0].stop == len(labels))
    if not is_cut_out:
        voids = enclosed(voids, cut_at)
    if is_fruit:
        # Blurred air pockets are as grey as peel, so their place tells them apart.
        dense = (smooth[box] >= otsu(smooth[box])) & (labels[box] > 0)
        voids |= within_hull(dense, cut_at) & ~dense
    if (voids := voids & scanned[box[1:]]).any():
        labels[box][voids] = len(names) + 1
        names.append(VOID)
    if held is not None and keep_holder:
        np.copyto(labels, held, where=held > 0)
    return Labelled(
        labels, names, scanned, holder if held is not None and held.any() else None, not keep_holder
    )


def default_names(count: int) -> list[str]:
    return ["body"] if count == 1 else [f"material{number + 1}" for number in range(count)]


def _without_noise(grey: Array, size: int) -> tuple[Array, float]:
    """A median filter that keeps what stands out from the noise; and by how much that is."""
    smooth, halo = np.empty_like(grey), size // 2

    def filter_slab(number: int) -> None:
        first = number * _SLAB
        low = max(first - halo, 0)
        slab = ndimage.median_filter(grey[low : first + _SLAB + halo], size)
        smooth[first : first + _SLAB] = slab[first - low :][:_SLAB]

    for_each(filter_slab, -(-len(grey) // _SLAB), "Median filter")
    some = slice(None, None, -(-len(grey) // _SLAB))
    apart, is_bright = (
        grey[some].astype(np.float32) - smooth[some],
        smooth[some] > otsu(smooth[some]),
    )
    # Air may be clipped to one value, and whole numbers are never surer than half a step.
    noise = max(
        *(robust_spread(apart[part]) for part in (is_bright, ~is_bright)),
        (grey.dtype.kind != "f") / 2,
    )
    margin = _BEYOND_NOISE * noise
    for raw, filtered in zip(grey, smooth, strict=True):
        np.copyto(filtered, raw, where=np.abs(raw.astype(np.float32) - filtered) > margin)
    return smooth, margin


def _refuse_negative(labels: Array, scanned: Array) -> None:
    """Pores cross the sides of a cut-out as they do its inside. A negative's sides are clean."""
    rim = scanned & ~ndimage.binary_erosion(scanned)
    counts = np.bincount(labels[:, rim].ravel())
    around = int(counts.argmax())
    darker = sum(np.count_nonzero(plane[scanned] < around) for plane in labels)
    share = darker / np.count_nonzero(scanned) / len(labels)
    if share > _LEAST_DARK_SHARE and counts[:around].sum() / counts.sum() < _CLEAN_RIM * share:
        raise InputError(
            "the volume is bright all around and darker within, like a negative. Invert it, so "
            "that denser is brighter; or pass `air=True` if the dark parts are pores, or "
            "`air=False` if they are a lighter material"
        )


def _thresholds(
    smooth: Array, scanned: Array, materials: int, has_air: bool
) -> tuple[list[float], Array]:
    """And the (y, x) places that were reconstructed at all, on second thoughts."""
    values = smooth if scanned.all() else smooth[:, scanned]
    dense = dense_threshold(values) if has_air and materials != 1 else None
    histogram = Histogram(values, dense)
    if has_air and histogram.peaks == 1 and not scanned.all() and _fills(smooth, scanned):
        # The circle is the object's own outline.
        histogram, scanned = Histogram(smooth, dense), np.ones_like(scanned)
    rare = [] if dense is None else [dense]
    classes = materials + has_air - len(rare) if materials else max(histogram.peaks, 1 + has_air)
    thresholds = histogram.thresholds(classes) + rare
    return thresholds if materials else without_rims(smooth, thresholds), scanned


def _fills(smooth: Array, scanned: Array) -> bool:
    """Whether what is inside the circle stands out from what is around it."""
    inside = smooth[len(smooth) // 2, scanned]
    return bool(np.median(inside) - smooth[0, 0, 0] > 3 * inside.std())


def field_of_view(grey: Array) -> Array:
    """Many reconstructions fill the corners, outside the scanned circle, with one value."""
    y, x = (np.linspace(-1, 1, side) for side in grey.shape[1:])
    radius = np.hypot(y[:, None], x)
    filled = (grey.min(axis=0) == grey[0, 0, 0]) & (grey.max(axis=0) == grey[0, 0, 0])
    if min(filled.shape) > 16 and filled[radius > 1.1].all() and not filled[radius < 0.85].any():
        # The median filter mixes the fill into the circle's rim.
        return np.asarray(~ndimage.binary_dilation(filled, iterations=2))
    return np.ones(filled.shape, bool)


def _drop_specks(labels: Array, smooth: Array, sure_grey: float) -> None:
    """Noise leaves specks in the air, which would stretch the model's box over the whole volume.

    One that lies within the rest's box and reaches `sure_grey` is a loose grain.
    """
    numbered, count = ndimage.label(labels, np.ones((3, 3, 3)))
    sizes = np.zeros(count + 1, np.int64)
    for plane in numbered:
        sizes += np.bincount(plane.ravel(), minlength=count + 1)
    is_speck = sizes < min(_SPECK_VOXELS, sizes[1:].max() / 100)
    if not is_speck[1:].any():
        return
    is_large = ~is_speck & (np.arange(count + 1) > 0)
    box = bounding_box(np.array([is_large[plane] for plane in numbered]))
    for numbers, greys in zip(numbered[box], smooth[box], strict=True):
        is_speck[numbers[greys >= sure_grey]] = False
    for plane, numbers in zip(labels, numbered, strict=True):
        plane[is_speck[numbers]] = 0


def _is_cut_out(labels: Array) -> bool:
    """Whether the volume lies inside the object, so that pores at its faces are pores too."""
    faces = (labels.take(end, axis) for axis in range(3) for end in (0, -1))
    return all(np.count_nonzero(face) > face.size / 2 for face in faces)
