"""DICOM, DICONDE, NIfTI, NRRD and MetaImage, through ITK."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from xrayfeed.generator.io.conventions import unit_mm
from xrayfeed.generator.io.frames import Frames, Placement
from xrayfeed.protocol.layout import Array

_DICOM = "GDCMImageIO"
DICOM_SUFFIXES = (".dcm", ".dicom", ".diconde", ".dcn", ".ima")
_READERS = {
    (".nii", ".nii.gz"): "NiftiImageIO",
    (".nrrd", ".nhdr"): "NrrdImageIO",
    (".mha", ".mhd"): "MetaImageIO",
    DICOM_SUFFIXES: _DICOM,
}
SUFFIXES = tuple(suffix for suffixes in _READERS for suffix in suffixes)
_TAGS = {
    "modality": "0008|0060",
    "position": "0020|0032",
    "photometric": "0028|0004",
    "bits": "0028|0101",
    "is_signed": "0028|0103",
    "relationship": "0028|1040",
    "sign": "0028|1041",
    "intercept": "0028|1052",
    "slope": "0028|1053",
}


def _itk() -> Any:
    import SimpleITK  # takes a while, and most files do without

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    return SimpleITK


def is_dicom(path: Path) -> bool:
    """Scanners often name DICOM files by a number, with no suffix."""
    if path.suffix.lower() in DICOM_SUFFIXES:
        return True
    if not re.fullmatch(r"\.?\d*", path.suffix) or path.name.upper() == "DICOMDIR":
        return False
    return path.is_file() and _itk().ImageFileReader.GetImageIOFromFileName(str(path)) == _DICOM


def open_medical(path: Path) -> Frames:
    name, reader = path.name.lower(), _itk().ImageFileReader()
    kind = next((kind for suffixes, kind in _READERS.items() if name.endswith(suffixes)), _DICOM)
    reader.SetImageIO(kind)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    tags = {
        key: reader.GetMetaData(t).strip() for key, t in _TAGS.items() if reader.HasMetaDataKey(t)
    }
    shape, scale = reader.GetSize()[::-1], _nrrd_unit_mm(path) if kind == "NrrdImageIO" else 1
    shape = shape[1:] if kind == _DICOM and shape[:-2] == (1,) else shape
    if reader.GetNumberOfComponents() > 1 and kind != _DICOM:
        raise ValueError("it has several values per voxel; save its grey values")
    read_all = cache(lambda: _as_intensity(_itk().GetArrayFromImage(reader.Execute()), tags))
    frames = _frames(path.name, shape, read_all, reader.GetNumberOfComponents() > 1)
    is_scaled = tags.get("relationship", "").upper() == "LOG"
    return replace(frames, values="scaled log" if is_scaled else None, **_grid(reader, scale))


def open_dicom_series(folder: Path) -> Frames:
    """Slices are ordered by their positions, not by their names."""
    reader = _itk().ImageSeriesReader()
    series = [
        reader.GetGDCMSeriesFileNames(str(folder), each)
        for each in reader.GetGDCMSeriesIDs(str(folder))
    ]
    if not series:
        raise ValueError("it holds no slices")
    # Scout views and reports are series of an image or two.
    *others, names = sorted(series, key=len)
    if any(len(each) > 2 for each in others) or (others and len(names) == len(others[-1])):
        raise ValueError(f"it holds {len(series)} DICOM series; put one in a folder of its own")
    first = open_medical(Path(names[0]))
    if len(names) == 1:
        return first
    header, places_mm = _itk().ImageFileReader(), []
    header.SetImageIO(_DICOM)
    for name in names:
        header.SetFileName(name)
        header.ReadImageInformation()
        if not header.HasMetaDataKey(_TAGS["position"]):
            raise ValueError("its DICOM images state no positions, so they are no slices")
        places_mm.append(list(map(float, header.GetMetaData(_TAGS["position"]).split("\\"))))
    steps_mm = np.diff(places_mm, axis=0)
    step_mm = steps_mm.mean(axis=0)
    apart_mm = float(np.linalg.norm(step_mm))
    if not np.abs(steps_mm - step_mm).max() < 0.05 * apart_mm:
        raise ValueError("its DICOM slices are unevenly spaced; some are missing or repeated")
    # With a tilted gantry, the step is not at a right angle to the slices.
    direction = np.reshape(header.GetDirection(), (3, 3))
    direction[:, 2] = step_mm / apart_mm
    x_mm, y_mm, _ = header.GetSpacing()
    placement = Placement(tuple(places_mm[0]), (x_mm, y_mm, apart_mm), tuple(direction.ravel()))
    reader.SetFileNames(names)
    read_all = cache(lambda: _itk().GetArrayFromImage(reader.Execute()))
    frames = _frames(folder.name, (len(names), *first.shape), read_all, first.read(0).ndim > 2)
    return replace(frames, voxel_mm=(apart_mm, y_mm, x_mm), placement=placement)


def _frames(
    name: str, shape: tuple[int, ...], read_all: Callable[[], Array], colour: bool
) -> Frames:
    def read(number: int) -> Array:
        return np.asarray(read_all().reshape(-1, *shape[-2:], *[3] * colour)[number])

    return Frames.of_shape(name, shape, read, read_all=None if colour else read_all)


def _grid(header: Any, scale: float) -> dict[str, Any]:
    spacing_mm = tuple(scale * side for side in header.GetSpacing())
    origin_mm = tuple(scale * place for place in header.GetOrigin())
    x_mm, y_mm, z_mm = (*spacing_mm, 0)[:3]
    # Writers put in 1 where they know no spacing.
    is_stated = any(side != 1 for side in spacing_mm[:3]) or scale != 1
    direction = tuple(header.GetDirection())
    is_placed = len(spacing_mm) == 3 and (is_stated or any(origin_mm) or np.sum(direction) != 3)
    return {
        "voxel_mm": (z_mm, y_mm, x_mm) if is_stated else None,
        "placement": Placement(origin_mm, spacing_mm, direction) if is_placed else None,
    }


def _as_intensity(shown: Array, tags: dict[str, str]) -> Array:
    """ITK gives what a screen shows. A radiograph may say that more radiation is darker there."""
    sign = int(tags.get("sign") or 0) * (-1 if tags.get("photometric") == "MONOCHROME1" else 1)
    if sign >= 0 or tags.get("modality") == "CT":
        return shown
    white = -1 if tags.get("is_signed") == "1" else 2 ** int(tags["bits"]) - 1
    ends = float(tags.get("slope") or 1) * white + 2 * float(tags.get("intercept") or 0)
    return np.asarray((ends - shown.astype(float)).astype(shown.dtype))


def _nrrd_unit_mm(path: Path) -> float:
    """ITK passes over the header's units."""
    with path.open("rb") as file:
        header = file.read(2**16).decode(errors="replace").replace("\r", "").partition("\n\n")[0]
    stated = re.search(r'(?m)^(?:space )?units: *"([^"]+)"', header)
    if not (scale := unit_mm(stated[1]) if stated else 1):
        raise ValueError(f"its unit, {stated and stated[1]:.20}, is unknown; change it to mm or um")
    return scale
