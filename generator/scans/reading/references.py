"""Darks and flats: their names suggest them, and their content must bear that out."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from scipy import ndimage

from xrayfeed.generator.io.frames import Frames
from xrayfeed.generator.io.images import open_file
from xrayfeed.generator.scans.reading.values import coarse, seems_log
from xrayfeed.generator.scans.statistics import robust_spread
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

Kind = Literal["darks", "flats"]

# After its word, a dark's or flat's name has only numbers and such words: dark_chocolate is none.
_TAIL = r"(?:[\W_\d]|s|field|image|frame|current|before|after|pre|post|start|end|avg|mean|ms)*$"
_NAMES: dict[Kind, re.Pattern[str]] = {
    "darks": re.compile(r"(?:^di\d|^df|(?<![a-z])(?:dark|offset))" + _TAIL),
    "flats": re.compile(r"(?:^io\d|^ff|(?<![a-z])(?:flat|bright|white|gain|open.?beam))" + _TAIL),
}
# No product is called this.
_SURE_FLAT = re.compile(r"^(?:io\d|ff|flat|gain)|field|open.?beam")
_SAMPLED_FILES = 5
# Depths of a shadow. A detector's own pattern may reach the second.
_NO_SHADOW, _CLEAR_SHADOW = 0.03, 0.25
# Of the products' shadow, and of the open beam.
_LIKE_A_PRODUCT, _BRIGHTEST_DARK = 0.3, 0.7


def named_kind(name: str) -> Kind | None:
    return next((kind for kind, pattern in _NAMES.items() if pattern.search(name.lower())), None)


def mean_image(frames: Frames) -> Array:
    total = sum(frames.read(number).astype(float) for number in range(len(frames)))
    return np.asarray(total / len(frames), np.float32)


class _Look:
    def __init__(self, path: Path) -> None:
        self._image = open_file(path).read(0)
        self._small = ndimage.median_filter(coarse(self._image), 3)
        self.level = float(np.quantile(self._small, 0.95))
        self.is_log = bool(seems_log(self._image))

    @cached_property
    def shadow(self) -> float:
        """By how many counts a region is darker than both its sides, beyond the noise."""
        small, deepest = self._small, 0.0
        for image in (small, small.T):
            sides = (
                np.maximum.accumulate(image, 1),
                np.maximum.accumulate(image[:, ::-1], 1)[:, ::-1],
            )
            deepest = max(deepest, float(np.quantile(np.minimum(*sides) - image, 0.995)))
        return deepest - 2 * robust_spread(
            np.diff(coarse(self._image), axis=0 if len(small) > 2 else 1)
        )

    @property
    def depth(self) -> float:
        return self.shadow / max(self.level, 1e-9)


def confirmed(
    named: dict[Path, Kind], others: Sequence[Path], is_scan: bool, given: Sequence[str]
) -> dict[Path, Kind]:
    """Those of the `named` files that are what their names say. `others` are products.

    Where that is in doubt, the user is asked, unless that kind is among those `given` already.
    """
    if not named:
        return {}
    products = []
    for path in others[:: -(-len(others) // _SAMPLED_FILES) or 1]:
        # A photograph beside the images does no harm unless it is asked for.
        with suppress(InputError):
            products.append(_Look(path))
    looks = {path: _Look(path) for path in named}
    if (shown := products or list(looks.values())) and all(look.is_log for look in shown):
        return {}
    open_beam = max(look.level for look in (*products, *looks.values()))
    like_a_product = _LIKE_A_PRODUCT * float(np.median([look.depth for look in products] or 0))
    found = {}
    for path, kind in named.items():
        look, is_sure = looks[path], bool(_SURE_FLAT.search(path.stem.lower()))
        if kind == "darks":
            is_dim = look.level < _BRIGHTEST_DARK * open_beam
            is_it = is_dim and look.shadow < _NO_SHADOW * open_beam + look.level / 2 * is_scan
            is_product = not is_dim or look.depth > _CLEAR_SHADOW
        elif is_scan and products:
            # A scan's views are known, and would not agree with each other under a wrong flat.
            is_it, is_product = is_sure or look.depth < max(_NO_SHADOW, like_a_product), False
        else:
            is_it = look.depth < max(_NO_SHADOW, is_sure * like_a_product) or (is_sure and is_scan)
            is_product = not is_sure and look.depth > min(_CLEAR_SHADOW, like_a_product)
        if is_it:
            found[path] = kind
        elif not (is_product or kind in given):
            raise InputError(
                f"{path} is named like one of the {kind}, but shows a shadow. If it is one, name "
                f"them with `{kind}`; if it is a product, rename it"
            )
    return found
