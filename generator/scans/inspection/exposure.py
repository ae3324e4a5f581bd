"""One inspection image as -ln(I/I0). It depends on darks and flats, and on no other image."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from xrayfeed.generator.io.frames import Frames
from xrayfeed.generator.scans.corrections.depths import filler, refuse_negative_counts
from xrayfeed.generator.scans.corrections.open_beam import (
    BRIGHTER_THAN_AIR,
    air_plane,
    brightest_excess,
)
from xrayfeed.generator.scans.reading.references import mean_image
from xrayfeed.generator.scans.reading.values import binned
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.flat_field import FlatField, floored
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.scans import ScanSettings

_DEEPEST = -float(np.log(floored(np.zeros(()), np.ones(()))))


@dataclass
class Exposure:
    """What the images of one folder or file share."""

    settings: ScanSettings
    darks: Frames | None
    flats: Frames | None
    # Each row of an image is a reading of the same line of pixels.
    is_line: bool
    # Whether the user says that the images' rims show air.
    level_air: bool
    remark: Callable[[str], None] = field(repr=False)

    @property
    def knows_open_beam(self) -> bool:
        return bool(self.flats or self.settings.open_beam_count)

    def depths(self, image: Array, name: str, is_log: bool, binning: tuple[int, int]) -> Array:
        if is_log:
            depths = binned(_finite(image, _DEEPEST), *binning)
        else:
            depths = -np.log(binned(self._transmissions(image, name), *binning))
        if self.level_air or not (is_log or self.knows_open_beam):
            if (plane := air_plane(depths)) is None:
                raise InputError(
                    f"{name}: the product fills the image up to its edges, so nothing shows the "
                    "open beam; give `flats` or `open_beam_count`, and no `level_air=True`"
                )
            depths -= plane
            way = "It is a negative, or its edges show no air; give counts, and `flats`"
        else:
            way = (
                "It is a negative, or the flats are of another exposure; give the right `flats`, "
                "or `level_air=True` if its edges show air"
            )
        # Whoever names the values has looked at them.
        excess = 0 if self.settings.values else brightest_excess(depths, not (self.flats or is_log))
        if excess > BRIGHTER_THAN_AIR:
            raise InputError(f"{name} is in part brighter than the open beam. {way}")
        return np.asarray(depths)

    def _transmissions(self, image: Array, name: str) -> Array:
        for kind, frames in (("darks", self.darks), ("flats", self.flats)):
            if frames and frames.shape[self.is_line :] != image.shape[self.is_line :]:
                raise InputError(
                    f"the {kind}, such as {frames.names[0]}, have {frames.shape} pixels and "
                    f"{name} {image.shape}; name the right ones with `{kind}`, or move them away"
                )
        counts = _finite(image, None)
        if self.flats:
            open_beam = self._open_beam
        else:
            if not self.knows_open_beam:
                self.remark(
                    "There are no flats, so each image's open beam is taken from its edges."
                )
            most = self.settings.open_beam_count or np.quantile(
                counts[:: 1 + len(counts) // 64], 0.98
            )
            open_beam = float(most - np.median(self._dark))
        if not open_beam > 0:
            raise InputError(
                f"{name}: the open beam is no brighter than the dark field; "
                "check `darks` and `flats`, or whether the tube was on"
            )
        if image.dtype.itemsize == 1 and open_beam > 2 * 255:
            raise InputError(
                f"{name} has 8 bits, and the open beam reads {open_beam:.0f}; keep it apart from "
                "the detector's own images"
            )
        refuse_negative_counts(counts - self._dark, open_beam, name)
        if not self.flats:
            return np.asarray(floored(counts - self._dark, np.float32(open_beam)), np.float32)
        images = counts[:, None] if self.is_line else counts[None]
        return np.asarray(self._flat_field.transmissions(images), np.float32).reshape(image.shape)

    def _mean(self, frames: Frames) -> Array:
        image = np.nan_to_num(mean_image(frames), posinf=0, neginf=0)
        return np.asarray(image.mean(axis=0, keepdims=True) if self.is_line else image)

    @cached_property
    def _dark(self) -> Array:
        return self._mean(self.darks) if self.darks else np.zeros((), np.float32)

    @cached_property
    def _open_beam(self) -> float:
        return float(np.median(self._flat_field.gain[~self._flat_field.dead]))

    @cached_property
    def _flat_field(self) -> FlatField:
        assert self.flats
        made = FlatField.of(self._mean(self.flats), self._dark)
        if made.dead.mean() > 0.9:
            raise InputError(
                f"the flats, such as {self.flats.names[0]}, are no brighter than the dark field; "
                "check `darks` and `flats`, or whether the tube was on"
            )
        if count := np.count_nonzero(made.dead):
            self.remark(
                f"The flats show {count:,} dead or unlit pixels; their neighbours stand in."
            )
        return made


def _finite(image: Array, deepest: float | None) -> Array:
    """NaN is a file's own word for a dead pixel. An infinite logarithm is a stopped ray."""
    image = image.astype(np.float32)
    if not np.isfinite(image).all():
        image[image == np.inf] = np.nan if deepest is None else deepest
        filler(~np.isfinite(image))(image)
    return image
