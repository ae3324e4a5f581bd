"""Opens any file of images with the library for its suffix."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from xrayfeed.generator.io import medical, pictures, tiff
from xrayfeed.generator.io.conventions import is_grey
from xrayfeed.generator.io.frames import Frames, page_names, reading
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

_SUFFIXES = (*tiff.SUFFIXES, *pictures.SUFFIXES, *medical.SUFFIXES, ".npy")
FORMATS = "TIFF, PNG, JPEG, BMP, DICOM, NIfTI, NRRD, MetaImage or .npy"
# A lossy format moves the three channels of a grey picture this far apart.
_LOSSY_LEVELS = 3
_OPEN_FILES = 16


def is_image(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) or medical.is_dicom(path)


def visible_files(folder: Path) -> list[Path]:
    """In natural order, so that 2 comes before 10."""
    found = (path for path in folder.iterdir() if path.name[0] != "." and not path.is_dir())
    return natsorted(sorted(found), key=lambda path: path.name, alg=ns.IGNORECASE)


def image_files(folder: Path) -> list[Path]:
    return list(filter(is_image, visible_files(folder)))


def open_file(path: Path, colours: bool = False) -> Frames:
    """Grey images. With `colours`, pictures in colour keep their channels, alpha too."""
    if not path.is_file():
        raise InputError(f"there is no file or folder {path}")
    name = path.name.lower()
    with reading(path):
        if name.endswith(tiff.SUFFIXES):
            frames = tiff.open_tiff(path, colours)
        elif name.endswith(".npy"):
            frames = Frames.of_array(path.name, np.load(path, mmap_mode="r"))
        elif name.endswith(pictures.SUFFIXES):
            frames = pictures.open_picture(path)
        elif is_image(path):
            frames = medical.open_medical(path)
        else:
            raise ValueError(f"give a {FORMATS} file")

    def read(number: int) -> Array:
        with reading(path):
            image = frames.read(number)
            if colours or image.ndim == 2:
                return image
            if image.shape[2] > 2 and not is_grey(image, _LOSSY_LEVELS * frames.is_lossy):
                raise ValueError("it is in colour; save its grey values")
            return image[..., int(image.shape[2] > 2)]

    return replace(frames, read=read)


def open_frames(paths: Sequence[Path], colours: bool = False) -> Frames:
    """One file of any number of images, or many files of as many each."""
    if not paths:
        raise InputError("a folder that should hold images has none")
    first = open_file(paths[0], colours)
    if len(paths) == 1:
        return first
    opened = lru_cache(_OPEN_FILES * (len(first) > 1))(partial(open_file, colours=colours))

    def read(number: int) -> Array:
        file, page = divmod(number, len(first))
        frames = opened(paths[file])
        if (len(frames), frames.shape) != (len(first), first.shape):
            raise InputError(
                f"{paths[file].name} holds {_described(frames)}, but {paths[0].name} holds "
                f"{_described(first)}; keep only images of one kind together"
            )
        return frames.read(page)

    names = [name for path in paths for name in page_names(path.name, len(first))]
    nesting = len(paths), *(first.nesting or ())
    return replace(first, names=names, read=read, nesting=nesting, read_all=None, placement=None)


def _described(frames: Frames) -> str:
    return f"{len(frames)} of {frames.shape[0]} x {frames.shape[1]} pixels"
