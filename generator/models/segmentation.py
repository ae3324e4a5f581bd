"""From grey values to labels: median filter, multi-Otsu, holders and enclosed air."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from xrayfeed.generator.models.holders import drop_holder, enclosed, within_hull
from xrayfeed.generator.models.measuring import VOID, Labelled
from xrayfeed.generator.models.model import bounding_box
from xrayfeed.generator.models.thresholds import (
    MAX_CLASSES,
    Histogram,
    dense_threshold,
    otsu,
    without_rims,
)
from xrayfeed.generator.threads import for_each
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

_SLAB = 16
_SPECK_VOXELS = 64


def segment(
    grey: Array,
    names: Sequence[str] = (),
    is_fruit: bool = False,
    median: int = 3,
    has_air: bool = True,
    keep_holder: bool = False,
    thresholds: Sequence[float] = (),
) -> Labelled:
    """`names` are the materials from least to most dense; without them, their number is estimated.

    `has_air` says whether the darkest class is air. `thresholds` are where each other class begins.
    """
    if len(names) >= MAX_CLASSES or VOID in (name.lower() for name in names):
        raise InputError(f"name at most {MAX_CLASSES - 1} materials; {VOID} is found by itself")
    smooth, scanned = _median(grey, median), field_of_view(grey)
    if not thresholds:
        thresholds, scanned = _thresholds(smooth, scanned, len(names), has_air)
    elif names and len(names) + has_air != len(thresholds) + 1:
        raise InputError(
            f"--materials {','.join(names)} needs {len(names) + has_air - 1} --thresholds"
        )
    labels = np.full(smooth.shape, not has_air, np.uint8)
    for threshold in thresholds:
        labels += smooth >= threshold
    labels *= scanned
    if not labels.any():
        raise InputError(
            f"nothing is above the thresholds; the greatest grey is {smooth.max():.4g}"
        )
    _drop_specks(labels)
    names = list(names) or default_names(int(labels.max()))
    is_cut_out = _is_cut_out(labels)
    dropped = 0 if keep_holder or is_cut_out else drop_holder(labels, scanned, is_fruit)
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
    return Labelled(labels, names, scanned, dropped)


def default_names(count: int) -> list[str]:
    return ["body"] if count == 1 else [f"material{number + 1}" for number in range(count)]


def _median(grey: Array, size: int) -> Array:
    smooth, halo = np.empty_like(grey), size // 2

    def filter_slab(number: int) -> None:
        first = number * _SLAB
        low = max(first - halo, 0)
        slab = ndimage.median_filter(grey[low : first + _SLAB + halo], size)
        smooth[first : first + _SLAB] = slab[first - low :][:_SLAB]

    for_each(filter_slab, -(-len(grey) // _SLAB), "Median filter")
    return smooth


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


def _drop_specks(labels: Array) -> None:
    """Noise leaves specks in the air, which would stretch the model's box over the whole volume."""
    numbered, count = ndimage.label(labels, np.ones((3, 3, 3)))
    sizes = np.zeros(count + 1, np.int64)
    for plane in numbered:
        sizes += np.bincount(plane.ravel(), minlength=count + 1)
    is_speck = sizes < min(_SPECK_VOXELS, sizes[1:].max() / 100)
    for plane, numbers in zip(labels, numbered, strict=True):
        plane[is_speck[numbers]] = 0


def _is_cut_out(labels: Array) -> bool:
    """Whether the volume lies inside the object, so that pores at its faces are pores too."""
    faces = (labels.take(end, axis) for axis in range(3) for end in (0, -1))
    return all(np.count_nonzero(face) > face.size / 2 for face in faces)
