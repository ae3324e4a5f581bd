"""Opens the scans and volumes that a user names."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from xrayfeed.generator.io.volumes import Raw, Volume, read_volume, volume_of
from xrayfeed.generator.scans.reading.scanners import slice_voxel_mm
from xrayfeed.generator.scans.scan import Scan, open_scan
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.support.progress import say


@contextmanager
def opened_scan(path: Path, reading: Mapping[str, Any]) -> Iterator[Scan]:
    """What was assumed about it may be the cause of an error, so that is shown first."""
    scan = open_scan(path, **reading)
    try:
        yield scan
    except InputError:
        for remark in scan.remarks:
            say(f"Note: {remark}")
        raise


def any_volume(
    source: Path | Array,
    shape: Sequence[int] | None = None,
    dtype: str | None = None,
    as_stored: bool = False,
) -> Volume:
    """With three axes, also if it is a single slice."""
    if isinstance(source, Path):
        raw = _raw(shape, dtype) if shape or dtype else None
        volume = read_volume(source, raw=raw, as_stored=as_stored)
        if source.is_dir() and not volume.voxel_mm:
            volume = volume._replace(voxel_mm=slice_voxel_mm(source))
    else:
        volume = volume_of(source)
    return volume._replace(grey=volume.grey[None]) if volume.grey.ndim == 2 else volume


def _raw(shape: Sequence[int] | None, dtype: str | None) -> Raw:
    if not shape or len(shape) != 3:
        raise InputError(f"`shape` takes a raw volume's three sides, as Z,Y,X; got {shape}")
    try:
        if not dtype or np.dtype(dtype).kind not in "uif":
            raise TypeError
    except (TypeError, SyntaxError, ValueError):
        raise InputError(f"`dtype` takes a type such as uint16 or float32; got {dtype}") from None
    return Raw(tuple(map(int, shape)), dtype)
