"""Kinds of argument that several workflows take."""

import difflib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

PathLike = str | os.PathLike[str]
Changes = Mapping[str, Any]


class _Exposure(TypedDict, total=False):
    open_beam_count: float
    values: Literal["counts", "log"]


class ImageOptions(_Exposure, total=False):
    """How to read real radiographs. docs/real-images.md explains the keys."""

    darks: PathLike | Array
    flats: PathLike | Array
    level_air: bool


class ScanOptions(_Exposure, total=False):
    """How to read a scan. docs/scans.md explains the keys."""

    darks: PathLike
    flats: PathLike
    geometry_file: PathLike
    source_object_mm: float
    source_detector_mm: float
    pixel_mm: float
    parallel: bool
    axis: Literal["vertical", "horizontal"]
    first_deg: float
    span_deg: float
    step_deg: float
    angles_deg: Sequence[float] | Array
    axis_offset_pixels: float
    axis_tilt_deg: float
    beam_row_pixels: float
    beam_column_pixels: float
    binning: int
    sinograms: bool
    check: bool


def given(options: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    """Those that are not None. `kind` is the TypedDict that names them."""
    for name in options.keys() - kind.__optional_keys__:
        close = difflib.get_close_matches(name, kind.__optional_keys__, n=1)
        way = f"did you mean {close[0]}?" if close else "the function's help lists them all"
        raise InputError(f"unknown argument {name}; {way}")
    return {name: value for name, value in options.items() if value is not None}


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)
