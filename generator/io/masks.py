"""A mask marks what was painted on its background, whichever colours those have."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from xrayfeed.generator.io.frames import Frames
from xrayfeed.generator.io.images import image_files, open_frames
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

# A lossy format leaves ripples of up to this many levels on a plain background.
_RIPPLE_LEVELS = 24


def open_masks(path: Path) -> Frames:
    """A file or a folder, as boolean images."""
    frames = open_frames(image_files(path) if path.is_dir() else [path], colours=True)

    def read(number: int) -> Array:
        return _marks(np.atleast_3d(frames.read(number)), frames.is_lossy, frames.names[number])

    return replace(frames, read=read, read_all=None)


def _marks(picture: Array, is_lossy: bool, name: str) -> Array:
    if picture.shape[2] in (2, 4):
        picture, alpha = picture[..., :-1], picture[..., -1]
        if not alpha.all():
            return np.asarray(alpha > 0)
    picture = picture.astype(np.float32)
    rim = np.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]])
    slack = _RIPPLE_LEVELS * is_lossy
    # Black is the background, unless one other colour has most of the picture and of its rim.
    for background in (0, np.median(rim, axis=0)):
        apart, rim_apart = (np.abs(each - background).max(axis=-1) for each in (picture, rim))
        shares = [np.mean(apart <= slack), np.mean(rim_apart <= slack)]
        if (min if np.any(background) else max)(shares) >= 0.5:
            return np.asarray(apart > max(slack, is_lossy * apart.max() / 2))
    raise InputError(
        f"{name} has no plain background, so it is no mask; paint the defects on black"
    )
