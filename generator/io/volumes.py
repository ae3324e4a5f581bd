"""Reconstructed volumes: a file's or a folder's images, as one array."""

import gzip
import io
import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile

from xrayfeed.generator.compute.threads import for_each
from xrayfeed.generator.io import medical, tiff
from xrayfeed.generator.io.frames import Frames, Placement, Sides, reading
from xrayfeed.generator.io.images import FORMATS, image_files, is_image, open_file, open_frames
from xrayfeed.generator.io.placing import upright, without_shear
from xrayfeed.generator.io.series import places_in_series, series_name, without_previews
from xrayfeed.generator.models.model import check_shape
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.support.files import atomic

WRITTEN = (".tif", ".tiff", ".npy", ".nii", ".nii.gz", ".nrrd", ".mha")
# Previews and scout views are no more images than this.
_MOST_EXTRAS = 3
_QUIET_SLICES = 64

Check = Callable[[tuple[int, ...]], None]


class Raw(NamedTuple):
    """How to read a file that has no header."""

    shape: tuple[int, ...]
    dtype: str


class Volume(NamedTuple):
    """Grey values as (z, y, x), and the voxel's size in that order if the file states it."""

    grey: Array
    voxel_mm: Sides | None
    placement: Placement | None = None
    # The file's own shape and placement, which a label volume with no header shares.
    stored: tuple[tuple[int, ...], Placement] | None = None


def check_volume(shape: tuple[int, ...]) -> None:
    """A single slice counts as a volume."""
    check_shape((1, *shape) if len(shape) == 2 else shape)


def read_volume(
    path: Path, check: Check = check_volume, raw: Raw | None = None, as_stored: bool = False
) -> Volume:
    """`check` may refuse the shape, before the values are read.

    Unless it is wanted `as_stored`, the volume is turned as its header says.
    """
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    with reading(path):
        frames = _open(path, raw)
        shape = (*(frames.nesting or ()), *frames.shape)
        shape = (*(side for side in shape[:-3] if side > 1), *shape[-3:])
        try:
            check(shape)
        except InputError as error:
            raise ValueError(error) from None
        grey = (frames.read_all() if frames.read_all else _stacked(frames)).reshape(shape)
        grey, voxel_mm = _usable(grey), frames.voxel_mm
    if voxel_mm and not voxel_mm[0]:
        # One slice needs no distance to the next. That of a stack is never guessed.
        voxel_mm = (voxel_mm[2], *voxel_mm[1:]) if grey.ndim == 2 or len(grey) == 1 else None
    if not frames.placement or grey.ndim != 3:
        return Volume(grey, voxel_mm)
    placement = frames.placement
    if len(grey) > 1 and not as_stored:
        grey, placement = upright(*without_shear(grey, placement))
    x_mm, y_mm, z_mm = map(float, placement.spacing_mm)
    return Volume(grey, voxel_mm and (z_mm, y_mm, x_mm), placement, (shape, frames.placement))


def volume_of(array: Array, check: Check = check_volume) -> Volume:
    with reading("the array"):
        check(array.shape)
        if array.dtype.kind not in "buif":
            raise ValueError(f"it holds {array.dtype}, not grey values")
        return Volume(_usable(array), None)


def _usable(grey: Array) -> Array:
    if grey.dtype.kind == "f" and not np.isfinite([grey.min(), grey.max()]).all():
        raise ValueError("it holds NaN or infinite values; replace them, with 0 for instance")
    # The median filter takes neither bits, half floats nor a foreign byte order.
    native = {"b1": "u1", "f2": "f4"}.get(grey.dtype.str[1:], grey.dtype.str[1:])
    return grey.astype(native, copy=False)


def write_volume(path: Path, grey: Array, voxel_mm: float | None, origin_mm: Sides) -> None:
    """In the format that the name's ending, one of WRITTEN, stands for.

    `origin_mm` is the first voxel's centre.
    """
    with atomic(path) as draft:
        if path.suffix.lower() in tiff.SUFFIXES:
            # ImageJ's files of over 4 GB have only their first page marked, which it expects.
            layout = tiff.imagej_layout(
                (voxel_mm,) * 3 if voxel_mm else None, grey.shape, origin_mm
            )
            tifffile.imwrite(draft, grey, truncate=grey.nbytes > 2**31, **layout)
        elif path.suffix.lower() == ".npy":
            with draft.open("wb") as file:
                np.save(file, grey)
        else:
            import SimpleITK

            image = SimpleITK.GetImageFromArray(grey)
            image.SetSpacing((voxel_mm or 1,) * 3)
            image.SetOrigin(origin_mm[::-1])
            try:
                SimpleITK.WriteImage(image, draft)
            except RuntimeError as error:
                raise OSError(str(error).strip().rpartition("\n")[2]) from None
            # ITK does not notice if a NIfTI file is cut short.
            if _stored_bytes(draft) < grey.nbytes:
                raise OSError("it came out too short")


def _stored_bytes(path: Path) -> int:
    if path.suffix.lower() != ".gz":
        return path.stat().st_size
    with suppress(EOFError), gzip.open(path) as file:
        return file.seek(0, io.SEEK_END)
    return 0


def _open(path: Path, raw: Raw | None) -> Frames:
    if raw:
        return _open_raw(path, raw)
    if not path.is_dir():
        if not is_image(path):
            raise ValueError(
                f"give a {FORMATS} file, or a folder of slices; for raw values, pass `shape` and "
                "`dtype`"
            )
        return open_file(path)
    if not (files := image_files(path)):
        raise ValueError("it holds no slices")
    if 2 * sum(map(medical.is_dicom, files)) > len(files):
        return medical.open_dicom_series(path)
    return open_frames(_slices(without_previews(files)))


def _slices(files: list[Path]) -> list[Path]:
    """The numbered series, without a preview that stands beside it."""
    (name, count), *others = Counter(map(series_name, files)).most_common()
    if count == 1:
        return files
    if others and others[0][1] > min(_MOST_EXTRAS, count - 1):
        raise ValueError(f"it holds {1 + len(others)} series of images; keep only the slices in it")
    slices = [path for path in files if series_name(path) == name]
    steps = np.diff(places_in_series(slices) or [0, 1])
    # Names that hold rounded positions have steps that differ a little.
    if (odd := np.abs(steps - np.median(steps)) > np.median(steps) / 2).any():
        before, after = slices[odd.argmax() : odd.argmax() + 2]
        raise ValueError(f"slices are missing or repeated between {before.name} and {after.name}")
    return slices


def _stacked(frames: Frames) -> Array:
    first = frames.read(0)
    grey = np.empty((len(frames), *first.shape), first.dtype)

    def read(z: int) -> None:
        if (plane := frames.read(z)).dtype.str[1:] != first.dtype.str[1:]:
            raise ValueError(
                f"{frames.names[z]} holds {plane.dtype}, but {frames.names[0]} {first.dtype}; "
                "keep only the slices in the folder"
            )
        grey[z] = plane

    for_each(read, len(grey), "Reading slices", _QUIET_SLICES)
    return grey


def _open_raw(path: Path, raw: Raw) -> Frames:
    needed, size = math.prod(raw.shape) * np.dtype(raw.dtype).itemsize, path.stat().st_size
    if needed != size or not size:
        raise ValueError(f"it has {size:,} bytes, but that `shape` and `dtype` make {needed:,}")
    grey = np.memmap(path, raw.dtype, "r", shape=raw.shape)
    plane, other = np.asarray(grey[len(grey) // 2]), grey.dtype.newbyteorder()
    if _roughness(plane.view(other)) < _roughness(plane) / 2:
        raise ValueError(f"its values are noise in this byte order; pass `dtype='{other.str}'`")
    return Frames.of_array(path.name, grey)


def _roughness(plane: Array) -> float:
    """Of ranks, since swapped floats have any size."""
    ranks = np.unique(plane, return_inverse=True)[1]
    return float(np.abs(np.diff(ranks)).mean() / (ranks.std() or 1))
