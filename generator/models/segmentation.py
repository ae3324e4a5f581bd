"""From grey values to an object model: median filter, multi-Otsu, and enclosed voids."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import ndimage, signal
from skimage.filters import threshold_multiotsu

from xrayfeed.generator.kernels.cpu import core_count
from xrayfeed.generator.models.model import Material, ObjectModel, bounding_box
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.progress import tracked

VOID = "void"
# Multi-Otsu tries every set of thresholds, so each further one takes sixty times as long.
MAX_FOUND_MATERIALS = 4
_BINS = 256
_RAREST_PEAK = 1e-6
_SLAB = 16
_SPECK_VOXELS = 64
# A radiograph of an object whose optical depth is outside this range shows nothing.
_PLAUSIBLE_DEPTH = (0.01, 30)


def segment(
    grey: Array,
    voxel_mm: tuple[float, float, float],
    names: Sequence[str] = (),
    main_mu_per_mm: float | None = None,
    median: int = 3,
) -> ObjectModel:
    """Label a volume, and crop it to the object.

    `names` are the materials from least to most dense; without them, their number is estimated.
    Grey values are taken to be in 1/mm, unless `main_mu_per_mm` gives the attenuation of the
    material with the largest volume; the background is then 0.
    """
    if len(names) > MAX_FOUND_MATERIALS or VOID in (name.lower() for name in names):
        raise InputError(f"name at most {MAX_FOUND_MATERIALS} materials; {VOID} is found by itself")
    labels = _threshold(_median(grey, median), len(names))
    _drop_specks(labels)
    names = list(names) or default_names(int(labels.max()))
    count = len(names)
    box = bounding_box(labels)
    voids = labels[box] == 0 if _is_cut_out(labels) else _enclosed(labels[box] == 0)
    if voids.any():
        labels[box][voids] = count + 1
        names.append(VOID)

    voxels, sums = np.zeros((2, len(names) + 1))
    for plane, values in zip(labels, grey, strict=True):
        voxels += np.bincount(plane.ravel(), minlength=len(voxels))
        sums += np.bincount(plane.ravel(), values.ravel(), minlength=len(voxels))
    means = sums / np.maximum(voxels, 1)
    main = 1 + int(voxels[1 : count + 1].argmax())
    if main_mu_per_mm is None:
        width_mm = float(max(np.multiply(labels[box].shape, voxel_mm)))
        if not _PLAUSIBLE_DEPTH[0] < means[main] * width_mm < _PLAUSIBLE_DEPTH[1]:
            raise InputError(
                f"a grey value of {means[main]:.4g} cannot be an attenuation in 1/mm for an object "
                f"of {width_mm:.4g} mm; give the main material's attenuation with --mu-per-mm"
            )
    else:
        # Where the object fills the volume, only its voids show what empty looks like.
        empty = means[0] if voxels[0] else means[-1]
        means = (means - empty) * main_mu_per_mm / (means[main] - empty)
    materials = (Material(n, max(float(mu), 0)) for n, mu in zip(names, means[1:], strict=True))
    return ObjectModel(labels[box], voxel_mm, tuple(materials))


def default_names(count: int) -> list[str]:
    return ["body"] if count == 1 else [f"material{number + 1}" for number in range(count)]


def _median(grey: Array, size: int) -> Array:
    smooth, halo = np.empty_like(grey), size // 2

    def filter_slab(first: int) -> None:
        low = max(first - halo, 0)
        slab = ndimage.median_filter(grey[low : first + _SLAB + halo], size)
        smooth[first : first + _SLAB] = slab[first - low :][:_SLAB]

    starts = range(0, len(grey), _SLAB)
    with ThreadPoolExecutor(core_count()) as pool:
        list(tracked(pool.map(filter_slab, starts), len(starts), "Median filter"))
    return smooth


def _threshold(smooth: Array, materials: int) -> Array:
    low, high = float(smooth.min()), float(smooth.max())
    counts, edges = np.histogram(smooth, _BINS, (low, high))
    levels = int(np.count_nonzero(counts))
    if levels <= max(materials, 1):
        raise InputError(
            f"after the median filter the volume has {levels} grey levels, too few for "
            f"{max(materials, 1)} materials and a background; name fewer, or pass --median 1"
        )
    cuts = _cuts_between_peaks(counts, min(levels - 1, 3))[: materials or None]
    if len(cuts) < max(materials, 1):
        cuts = _otsu_cuts(counts, max(materials, 1))
    labels = np.zeros(smooth.shape, np.uint8)
    for cut in cuts:
        labels += smooth >= edges[cut]
    return labels


def _otsu_cuts(counts: Array, materials: int) -> list[int]:
    """The first bin of each material."""
    filled = np.flatnonzero(counts)
    lasts = threshold_multiotsu(classes=materials + 1, hist=(counts, np.arange(_BINS)))
    # Otsu cannot tell the bins of an empty stretch apart; its middle is the safest.
    return [int(last + 1 + filled[filled > last][0]) // 2 for last in lasts]


def _cuts_between_peaks(counts: Array, most: int) -> list[int]:
    """Those of Otsu's cuts that part two peaks of the histogram, the clearest first.

    Otsu splits noise or blurred edges as readily as materials, and may find a rare material only
    when it is given classes to spare.
    """
    density = ndimage.gaussian_filter1d(counts / counts.sum(), 3) + _RAREST_PEAK
    padded = np.log2(np.pad(density, 1, constant_values=_RAREST_PEAK))
    peaks = signal.find_peaks(padded, prominence=1)[0] - 1
    by_gap: dict[int, int] = {}
    for materials in range(1, most + 1):
        for cut in _otsu_cuts(counts, materials):
            gap = int(np.searchsorted(peaks, cut))
            if 0 < gap < len(peaks) and 2 * density[cut] < density[peaks[gap - 1 : gap + 1]].min():
                by_gap.setdefault(gap, cut)
    return list(by_gap.values())[:MAX_FOUND_MATERIALS]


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


def _enclosed(empty: Array) -> Array:
    """What is empty and has no path to a face of the volume."""
    numbered, _ = ndimage.label(np.pad(empty, 1, constant_values=True))
    return np.asarray((numbered != numbered[0, 0, 0])[1:-1, 1:-1, 1:-1] & empty)
