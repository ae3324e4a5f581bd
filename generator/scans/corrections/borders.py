"""A collimator's shadow along an image's edges."""

import numpy as np

from xrayfeed.protocol.layout import Array

_WIDEST_SHARE, _PENUMBRA_PIXELS = 0.15, 3
_SHADED, _LIT = 0.25, 0.7


def lit_box(brightest: Array) -> tuple[slice, slice]:
    """The rows and columns that the beam reaches, from each pixel's highest reading."""
    lit = np.quantile(brightest, 0.95)

    def shaded(line: Array) -> int:
        """How many pixels at its start are dark, if the full beam follows them soon."""
        dark = int(np.argmax(line > _SHADED * lit))
        reached = line[dark : dark + _PENUMBRA_PIXELS + 1] > _LIT * lit
        is_edge = 0 < dark <= _WIDEST_SHARE * len(line) and reached.any()
        return dark + int(reached.argmax()) if is_edge else 0

    rows, columns = (
        slice(shaded(line), len(line) - shaded(line[::-1]))
        for line in (np.quantile(brightest, 0.9, axis=axis) for axis in (1, 0))
    )
    return rows, columns
