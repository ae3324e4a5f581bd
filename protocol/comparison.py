"""Whether two batches hold the same tuples, apart from the rounding of different processors."""

import numpy as np

from xrayfeed.protocol.layout import Array, Batch

# Of each image, as the norm of the difference over that of the values.
IMAGE_TOLERANCE = 2e-4
# Rounding can tip a count of few photons, or a ray that grazes an edge, and a small image shows
# that. So this share of the images, and all labels, are held only to the rough tolerance.
_TIPPED_SHARE, _ROUGH_TOLERANCE = 1 / 4, 1e-2
_OUTLINE_TOLERANCE, _TOTAL_TOLERANCE = 2e-2, 1e-3
_TIPPED_MASK_PIXELS, _BOX_PIXELS, _NEGLIGIBLE = 2, 1, 1e-3


def relative_difference(made: Array, expected: Array) -> float:
    """The relative L2 distance."""
    squares = (np.square(each, dtype=np.float64).sum() for each in (made - expected, expected))
    return float(np.sqrt(next(squares) / (next(squares) or 1)))


def difference(made: Batch, expected: Batch) -> str | None:
    """The first array that differs by more than rounding explains, in words."""
    for name, array in expected.items():
        if not np.isfinite(made[name]).all():
            return f"`{name}` is not finite"
        if found := (_images if name in ("image", "clean") else _labels)(name, made[name], array):
            return f"`{name}` differs {found}"
    return None


def other_objects(made: Batch, expected: Batch) -> str | None:
    """Like `difference`, but outlines may differ, as they do from one renderer to another."""
    pairs = list(zip(made["image"], expected["image"], strict=True))
    apart = max(relative_difference(*pair) for pair in pairs)
    totals = (each["image"].sum(dtype=float, keepdims=True) for each in (made, expected))
    if not (apart <= _OUTLINE_TOLERANCE and relative_difference(*totals) <= _TOTAL_TOLERANCE):
        return f"`image` differs by {100 * apart:.2g} %"
    return difference(made, {name: each for name, each in expected.items() if name != "image"})


def _images(_: str, made: Array, expected: Array) -> str | None:
    shares = sorted(map(relative_difference, made, expected), reverse=True)
    is_alike = shares[int(_TIPPED_SHARE * len(shares))] <= IMAGE_TOLERANCE
    return None if is_alike and shares[0] <= _ROUGH_TOLERANCE else f"by {100 * shares[0]:.2g} %"


def _labels(name: str, made: Array, expected: Array) -> str | None:
    is_map = expected.ndim > 3
    if expected.dtype.kind != "f":
        allowed = _TIPPED_MASK_PIXELS + _ROUGH_TOLERANCE * expected.sum() if is_map else 0
        places = np.count_nonzero(made != expected)
        return f"in {places:,} places" if places > allowed else None
    if is_map:
        share = relative_difference(made, expected)
        return f"by {100 * share:.2g} %" if share > _ROUGH_TOLERANCE else None
    if np.allclose(
        made, expected, _ROUGH_TOLERANCE, _BOX_PIXELS if name == "boxes" else _NEGLIGIBLE
    ):
        return None
    return f"by up to {np.abs(made - expected).max():.2g}"
