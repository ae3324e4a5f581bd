"""TIFF files, with what ImageJ and OME add to them."""

import json
import math
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from xrayfeed.generator.io.conventions import is_grey, oriented, swaps_sides, unit_mm
from xrayfeed.generator.io.frames import Frames, Sides
from xrayfeed.protocol.layout import Array

SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
SOFTWARE = "xrayfeed"
_JPEG = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)


def open_tiff(path: Path, colours: bool) -> Frames:
    # An OME file may name the others of its folder, which are opened one by one.
    tiff: Any = tifffile.TiffFile(path, _multifile=False)
    # Closed when the last reader is gone.
    pages = _Pages(tiff)
    weakref.finalize(pages, tiff.close)
    first = tiff.pages.first
    if first.dtype is None or first.dtype.kind not in "buif":
        raise ValueError(f"it holds {first.dtype}, not grey values")
    nesting = pages.nesting
    stored: Callable[[int], Array] = pages.read
    if first.samplesperpixel > 1 and first.axes.startswith("S") and not _is_grey(stored(0)):
        # A stack of three or four images is often marked as one picture in colour.
        planes, count = stored, first.samplesperpixel
        nesting, stored = (*nesting, count), lambda n: planes(n // count)[..., n % count]
    shown, code = _as_shown(tiff, colours), int(first.tags.valueof("Orientation", 1))
    size = (first.imagelength, first.imagewidth)[:: -1 if swaps_sides(code) else 1]
    frames = Frames.of_shape(
        path.name, (*nesting, *size), lambda n: oriented(shown(stored(n)), code)
    )
    if (voxel_mm := _voxel_mm(tiff)) and swaps_sides(code):
        voxel_mm = voxel_mm[0], voxel_mm[2], voxel_mm[1]
    is_log = _description(tiff).get("values") == "log"
    return replace(
        frames,
        voxel_mm=voxel_mm,
        values="log" if is_log else None,
        is_lossy=first.compression in _JPEG,
    )


def is_ours(path: Path) -> bool:
    try:
        with tifffile.TiffFile(path) as tiff:
            return tiff.pages.first.software == SOFTWARE
    except (ValueError, OSError, IndexError):
        return False


def imagej_layout(
    voxel_mm: Sides | None, shape: tuple[int, ...], origin_mm: Sides | None = None
) -> dict[str, Any]:
    """What tifffile needs to write a voxel size, and a first voxel's place, that ImageJ reads."""
    if not voxel_mm:
        return {"photometric": "minisblack", "software": SOFTWARE}
    metadata = {"unit": "mm", "spacing": voxel_mm[0], "axes": "ZYX"[-len(shape) :]}
    for axis, place_mm, side_mm in zip("zyx", origin_mm or (), voxel_mm, strict=False):
        metadata[f"{axis}origin"] = -place_mm / side_mm
    resolution = 1 / voxel_mm[2], 1 / voxel_mm[1]
    return {"imagej": True, "resolution": resolution, "metadata": metadata, "software": SOFTWARE}


class _Pages:
    """A file's images as they are stored, with any colours last."""

    def __init__(self, tiff: Any) -> None:
        self._tiff, self._lock, self._offset = tiff, threading.Lock(), None
        self._first, count = tiff.pages.first, len(tiff.pages)
        # Grouping pages that each describe only themselves takes the square of their number.
        if _stated_pages(tiff) >= max(count, 2) and len(tiff.series) == 1:
            series = tiff.series[0]
            axes = series.axes[: series.ndim - self._first.ndim]
            numbers = np.arange(series.size // self._first.size).reshape(series.shape[: len(axes)])
            self._offset = series.dataoffset
            if self._offset is not None or numbers.size == count:
                numbers = np.moveaxis(numbers, axes.index("C"), 0) if "C" in axes else numbers
                self._numbers, self.nesting = numbers.ravel().tolist(), numbers.shape
                return
            if not tiff.is_ome:
                raise ValueError(f"it should have {numbers.size} pages and has {count}")
        # Thumbnails are no images of their own.
        self._numbers = [
            n for n, page in enumerate(tiff.pages) if count == 1 or not page.is_reduced
        ]
        if not self._numbers or self._numbers[0]:
            raise ValueError("it begins with a thumbnail; save it without one")
        self.nesting = (len(self._numbers),) if len(self._numbers) > 1 else ()

    def read(self, place: int) -> Array:
        tiff, first, number = self._tiff, self._first, self._numbers[place]
        if self._offset is not None:
            # ImageJ marks only the first page of a large file.
            dtype, offset = first.dtype.newbyteorder(tiff.byteorder), number * first.nbytes
            flat = np.fromfile(
                tiff.filehandle.path, dtype, first.size, offset=self._offset + offset
            )
            image = flat.reshape(first.shape)
        else:
            with self._lock:
                image = tiff.pages[number].asarray()
            if image.shape != first.shape:
                raise ValueError(
                    f"page {number} is {image.shape} and the first {first.shape}; "
                    "keep only images of one size in a file"
                )
        return np.moveaxis(image, 0, -1) if first.axes.startswith("S") else image


def _description(tiff: Any) -> dict[str, Any]:
    text = tiff.pages.first.shaped_description or ""
    return dict(json.loads(text)) if text.startswith("{") else {}


def _stated_pages(tiff: Any) -> int:
    if tiff.is_ome:
        return len(tiff.pages)
    if tiff.is_imagej:
        return int(tiff.imagej_metadata.get("images", 1))
    return int(math.prod(_description(tiff).get("shape", ())) // tiff.pages.first.size)


def _is_grey(image: Array) -> bool:
    return image.shape[-1] > 2 and is_grey(image)


def _as_shown(tiff: Any, colours: bool) -> Callable[[Array], Array]:
    page, imagej = tiff.pages.first, tiff.imagej_metadata or {}
    if page.photometric == PHOTOMETRIC.PALETTE:
        palette = (page.colormap.T >> 8 if page.colormap.max() > 255 else page.colormap.T).astype(
            "u1"
        )
        # In a TIFF file, a palette in colour only displays the values, as for labels.
        if colours or is_grey(palette):
            return lambda image: np.asarray((palette if colours else palette[:, 0])[image])
    elif imagej.get("cf") == 0 and "c1" in imagej:
        # ImageJ's straight-line calibration, by which it also stores signed numbers.
        return lambda image: np.float32(imagej["c0"]) + np.float32(imagej["c1"]) * image
    elif page.photometric == PHOTOMETRIC.MINISWHITE and page.dtype.kind != "f":
        white = page.dtype.type(-1 if page.dtype.kind == "i" else 2**page.bitspersample - 1)
        return lambda image: np.asarray(white ^ image)
    return lambda image: image


def _voxel_mm(tiff: Any) -> Sides | None:
    """Plain TIFF's resolution is not read, since it is nearly always a printer's 72 dpi."""
    if tiff.is_ome:
        element = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        pixels = {} if element is None else element.attrib
        sizes = [float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in "ZYX"]
        units = [pixels.get(f"PhysicalSize{axis}Unit", "um") for axis in "ZYX"]
    else:
        imagej, (per_x, per_y) = tiff.imagej_metadata or {}, tiff.pages.first.resolution
        sizes = [abs(imagej.get("spacing", 0)), per_y and 1 / per_y, per_x and 1 / per_x]
        units = [imagej.get(f"{axis}unit", imagej.get("unit", "")) for axis in "zyx"]
    z_mm, y_mm, x_mm = (
        size * (unit_mm(unit) or 0) for size, unit in zip(sizes, units, strict=True)
    )
    return (z_mm, y_mm, x_mm) if y_mm and x_mm else None
