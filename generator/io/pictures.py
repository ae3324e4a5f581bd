"""PNG, JPEG, BMP and the other formats that Pillow knows."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from xrayfeed.generator.io.conventions import oriented, swaps_sides
from xrayfeed.generator.io.frames import Frames
from xrayfeed.protocol.layout import Array

SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".pgm", ".jp2", ".webp", ".gif")
_LOSSY = ("JPEG", "MPO", "WEBP")
# Pillow cuts these to 8 bits if they have several channels.
_DEEP = ("PNG", "JPEG2000", "TIFF")


def open_picture(path: Path) -> Frames:
    with Image.open(path) as picture:
        # Asking a PNG file that has no Exif before its pixels would decode it.
        has_exif = picture.format != "PNG" or "exif" in picture.info
        code = picture.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1
        size = picture.size[:: 1 if swaps_sides(code) else -1]
        count, is_lossy = getattr(picture, "n_frames", 1), picture.format in _LOSSY

    def read(number: int) -> Array:
        with Image.open(path) as picture:
            picture.seek(number)
            if picture.format in _DEEP and picture.mode in ("LA", "RGB", "RGBA") and count == 1:
                import imagecodecs

                return oriented(np.asarray(imagecodecs.imread(path)), code)
            is_plain = picture.mode != "P" and len(picture.getbands()) == 1
            return oriented(np.asarray(picture if is_plain else picture.convert("RGBA")), code)

    shape = (count, *size) if count > 1 else size
    return Frames.of_shape(path.name, shape, read, is_lossy=is_lossy)
