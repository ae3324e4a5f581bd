"""What image formats have in common: units of length, orientation codes and palettes."""

import unicodedata

import numpy as np

from xrayfeed.protocol.layout import Array

_UNITS_MM = {"m": 1e3, "cm": 10, "mm": 1, "um": 1e-3, "nm": 1e-6, "micron": 1e-3, "inch": 25.4}
_SPELLINGS = {
    **dict.fromkeys(("meter", "metre"), "m"),
    **dict.fromkeys(("micro", "\\u00b5", "\u03bc"), "u"),
    "centi": "c",
    "milli": "m",
    "nano": "n",
    "inche": "inch",
}


def unit_mm(name: object) -> float | None:
    """None for a unit that is no length, such as ImageJ's `pixel`."""
    text = unicodedata.normalize("NFKC", str(name)).strip().lower().removesuffix("s")
    if text not in _UNITS_MM:
        for spelling, short in _SPELLINGS.items():
            text = text.replace(spelling, short)
    return _UNITS_MM.get(text)


def oriented(image: Array, code: int) -> Array:
    """As it is shown, by the orientation tag of TIFF and Exif."""
    image = image.swapaxes(0, 1) if swaps_sides(code) else image
    return image[:: -1 if code in (3, 4, 7, 8) else 1, :: -1 if code in (2, 3, 6, 7) else 1]


def swaps_sides(code: int) -> bool:
    return 5 <= code <= 8


def is_grey(colours: Array, tolerance: int = 0) -> bool:
    """Whether red, green and blue, along the last axis, are equal."""
    red, green, blue = np.moveaxis(colours[..., :3], -1, 0)
    highest, lowest = (pick(pick(red, green), blue) for pick in (np.maximum, np.minimum))
    return not (highest - lowest > tolerance).any()
