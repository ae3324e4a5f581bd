"""Multi-Otsu thresholds, chosen so that they part materials and not noise."""

from itertools import pairwise

import numpy as np
from scipy import ndimage, signal
from skimage.filters import threshold_multiotsu, threshold_otsu

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.support.progress import console

_BINS = 256
_RAREST_PEAK = 1e-6
# Multi-Otsu tries every set of thresholds, so each further one takes sixty times as long.
_MOST_CUTS_TRIED = 3
MAX_CLASSES = 5
_SAMPLE = 2**21
_MUCH_DENSER, _BEYOND_SPREADS, _LEAST_VOXELS = 1.5, 6, 3
# A class with less of it inside than this is the blurred edge between two others.
_LEAST_INNER_SHARE = 0.05


def otsu(values: Array) -> float:
    """Between air and object, unmoved by a few dense voxels."""
    some = values.ravel()[:: 1 + values.size // _SAMPLE].astype(np.float32)
    return float(threshold_otsu(some.clip(None, np.quantile(some, 0.999))))


def dense_threshold(values: Array) -> float | None:
    """Where inclusions begin that are much denser than the object, and too rare for a peak."""
    some, cut = values.ravel()[:: 1 + values.size // _SAMPLE], otsu(values)
    if (some > cut).all() or not (some > cut).any():
        return None
    air = float(np.median(some[some <= cut]))
    usual, bulk = (float(grey) - air for grey in np.quantile(some[some > cut], [0.5, 0.9]))
    top = float(values.max()) - air
    if top <= max(_MUCH_DENSER * bulk, bulk + _BEYOND_SPREADS * (bulk - usual)):
        return None
    # The greatest value is noise on top of the inclusions' own.
    own = np.median(values[values >= air + (bulk + top) / 2]) - air
    threshold = air + min(float(bulk + own) / 2, 3 * bulk)
    return threshold if np.count_nonzero(values >= threshold) >= _LEAST_VOXELS else None


def without_rims(smooth: Array, thresholds: list[float]) -> list[float]:
    """A rim's two thresholds become one, in its middle."""
    some = smooth[:: -(-len(smooth) // 32)]
    for number, (low, high) in enumerate(pairwise(thresholds)):
        own = (some >= low) & (some < high)
        if ndimage.minimum_filter(own, (1, 3, 3)).sum() < _LEAST_INNER_SHARE * own.sum():
            middle = float(np.median(some[own]))
            return without_rims(smooth, [*thresholds[:number], middle, *thresholds[number + 2 :]])
    return thresholds


class Histogram:
    def __init__(self, values: Array, most: float | None = None) -> None:
        extent = float(values.min()), float(values.max() if most is None else most)
        self._counts, self._edges = np.histogram(values, _BINS, extent)
        self._levels = int(np.count_nonzero(self._counts))
        self._clear_cuts = self._cuts_between_peaks()
        self.peaks = len(self._clear_cuts) + 1

    def thresholds(self, classes: int) -> list[float]:
        """The least grey value of each class but the darkest."""
        cuts = self._clear_cuts[: classes - 1]
        if classes > self.peaks:
            # Air's noise outweighs a rare material, so a clear darkest class is left whole.
            kept = [min(cuts)] if cuts else []
            rest = np.where(np.arange(_BINS) >= sum(kept), self._counts, 0)
            if np.count_nonzero(rest) < classes - len(kept):
                raise InputError(
                    f"after the median filter the volume has {self._levels} grey levels, too few "
                    f"for {classes} classes with the air; name fewer materials, or pass `median=1`"
                )
            if classes > 2:
                console.print(
                    f"The histogram has {self.peaks} peaks for {classes} classes; check them."
                )
            cuts = kept + _otsu_cuts(rest, classes - len(kept))
        return [float(self._edges[cut]) for cut in sorted(cuts)]

    def _cuts_between_peaks(self) -> list[int]:
        """Those of Otsu's cuts that part two peaks, the clearest first.

        Otsu splits noise or blurred edges as readily as materials, and may find a rare material
        only when it is given classes to spare.
        """
        density = ndimage.gaussian_filter1d(self._counts / self._counts.sum(), 3) + _RAREST_PEAK
        padded = np.log2(np.pad(density, 1, constant_values=_RAREST_PEAK))
        peaks = signal.find_peaks(padded, prominence=1)[0] - 1
        by_gap: dict[int, int] = {}
        for classes in range(2, min(self._levels, _MOST_CUTS_TRIED + 1) + 1):
            for cut in _otsu_cuts(self._counts, classes):
                gap = int(np.searchsorted(peaks, cut))
                beside = density[peaks[gap - 1 : gap + 1]]
                if 0 < gap < len(peaks) and 2 * density[cut] < beside.min():
                    by_gap.setdefault(gap, cut)
        return list(by_gap.values())[: MAX_CLASSES - 1]


def _otsu_cuts(counts: Array, classes: int) -> list[int]:
    """The first bin of each class but the darkest."""
    filled = np.flatnonzero(counts)
    bins = np.arange(filled[0], filled[-1] + 1)
    lasts = threshold_multiotsu(classes=classes, hist=(counts[bins], bins))
    # Otsu cannot tell the bins of an empty stretch apart; its middle is the safest.
    return [int(last + 1 + filled[filled > last][0]) // 2 for last in lasts]
