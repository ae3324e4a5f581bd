"""A user's own label volume, laid over their reconstruction."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from xrayfeed.generator.io.frames import Placement
from xrayfeed.generator.io.placing import resampled
from xrayfeed.generator.io.volumes import Volume
from xrayfeed.generator.models.model import MAX_MATERIALS
from xrayfeed.generator.scans.modelling.measuring import Labelled
from xrayfeed.generator.scans.modelling.segmentation import default_names, field_of_view
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

_SAMPLED_SIDE = 64
# Labels that leave this much less of the grey values unexplained when flipped are misaligned.
_TELLING = 0.7


def own_labels(volume: Volume, given: Volume, names: Sequence[str]) -> Labelled:
    """0 is the background, and `names` are those of the other values, from the lowest."""
    values = np.unique(np.concatenate([np.unique(plane) for plane in given.grey]))
    values = values[values != 0]
    if not 1 <= len(values) <= MAX_MATERIALS or (values % 1).any() or values.min() < 0:
        raise InputError(
            f"`labels`: it should hold 0 for the background and 1 to {MAX_MATERIALS} positive "
            f"whole numbers, but has {len(values)} other values"
        )
    if names and len(names) != len(values):
        raise InputError(f"`materials` names {len(names)}, but `labels` holds {values.tolist()}")
    labels = np.empty(given.grey.shape, np.uint8)
    for plane, target in zip(given.grey, labels, strict=True):
        target[:] = np.searchsorted(values, plane, side="right")
    placement = given.placement
    if not placement and volume.stored and labels.shape == volume.stored[0]:
        placement = volume.stored[1]
    if volume.placement and placement:
        labels = _aligned(labels, placement, volume.placement, volume.grey.shape)
    elif labels.shape != volume.grey.shape:
        raise InputError(
            f"`labels` has the shape {labels.shape} and the volume {volume.grey.shape}, and not "
            "both have a header to align them by; save them on the same grid"
        )
    _refuse_flipped(volume.grey, labels)
    scanned = field_of_view(volume.grey) | labels.any(axis=0)
    return Labelled(labels, names or default_names(len(values)), scanned)


def _aligned(labels: Array, own: Placement, wanted: Placement, shape: tuple[int, ...]) -> Array:
    aligned = resampled(labels, own, wanted, shape)
    kept_mm3 = np.count_nonzero(aligned) * np.prod(wanted.spacing_mm)
    if (share := kept_mm3 / np.count_nonzero(labels) / np.prod(own.spacing_mm)) < 0.95:
        raise InputError(
            f"by the two headers, only {share:.0%} of `labels` lies within the volume; "
            "give the labels the volume's origin, spacing and direction"
        )
    return aligned


def _refuse_flipped(grey: Array, labels: Array) -> None:
    sample = tuple(slice(None, None, -(-side // _SAMPLED_SIDE)) for side in grey.shape)
    values = grey[sample].ravel().astype(float)

    def unexplained(turned: Array) -> float:
        classes = turned[sample].ravel()
        means = np.bincount(classes, values) / np.maximum(np.bincount(classes), 1)
        return float(np.square(values - means[classes]).sum())

    flips = [axes for count in (1, 2, 3) for axes in combinations(range(3), count)]
    ways = {
        "flipped along " + " and ".join("zyx"[a] for a in axes): np.flip(labels, axes)
        for axes in flips
    }
    for a, b in combinations(range(3), 2):
        if labels.shape[a] == labels.shape[b]:
            ways[f"transposed in {'zyx'[a]} and {'zyx'[b]}"] = labels.swapaxes(a, b)
    best = min(ways, key=lambda way: unexplained(ways[way]))
    if unexplained(ways[best]) < _TELLING * unexplained(labels):
        raise InputError(
            f"`labels` fits the volume much better when {best}; save both in one orientation"
        )
