"""Scans in HDF5 files: Data Exchange and NeXus's NXtomo."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xrayfeed.generator.io.conventions import unit_mm
from xrayfeed.generator.io.frames import Frames, reading
from xrayfeed.protocol.layout import Array

SUFFIXES = (".h5", ".hdf5", ".hdf", ".nx", ".nxs")
# NXtomo's image keys. Any other marks a frame that is no part of the scan.
_PROJECTION, _FLAT, _DARK = range(3)


class StoredScan(NamedTuple):
    views: Frames
    darks: Frames | None
    flats: Frames | None
    angles_deg: Array | None
    # Keys of ScanSettings.
    lengths_mm: dict[str, float]


def open_hdf5(path: Path) -> StoredScan:
    import h5py
    import hdf5plugin  # noqa: F401, since importing it adds Blosc, LZ4 and other filters

    with reading(path):
        file = h5py.File(path, "r")
        if "exchange/data" in file:
            return _exchange(path.name, file["exchange"])
        groups = [each for each in map(file.get, file) if isinstance(each, h5py.Group)]
        # An NXtomo entry may be one of several techniques within another entry.
        groups += [
            each for top in groups for each in map(top.get, top) if isinstance(each, h5py.Group)
        ]
        entries = [each for each in groups if "instrument/detector/image_key" in each]
        if len(entries) != 1:
            raise ValueError(
                f"it has no /exchange/data and {len(entries)} NXtomo entries; give a Data Exchange "
                "file, or an NXtomo file of one scan"
            )
        return _nxtomo(path.name, entries[0])


def _exchange(name: str, group: Any) -> StoredScan:
    def stack(key: str) -> Frames | None:
        if key not in group or not group[key].size:
            return None
        frames = Frames.of_array(name, group[key])
        by_row = _attribute(group[key], "axes").startswith("y:theta")
        return frames.from_sinograms(name) if by_row else frames

    if not (views := stack("data")):
        raise ValueError("its /exchange/data is empty")
    return StoredScan(
        views, stack("data_dark"), stack("data_white"), _angles_deg(group, "theta"), {}
    )


def _nxtomo(name: str, entry: Any) -> StoredScan:
    detector = entry["instrument/detector"]
    frames = Frames.of_array(name, detector["data"])
    # The ESRF's second list also tells apart the views that were taken for alignment.
    keys = detector["image_key_control" if "image_key_control" in detector else "image_key"][()]
    if len(keys) != len(frames):
        raise ValueError(f"it has {len(frames)} images and {len(keys)} image keys")
    views, darks, flats = (
        frames.some(np.flatnonzero(keys == key).tolist()) if (keys == key).any() else None
        for key in (_PROJECTION, _DARK, _FLAT)
    )
    if not views:
        raise ValueError("its image keys mark no projection")
    angles_deg = _angles_deg(entry, "sample/rotation_angle")
    if angles_deg is not None and len(angles_deg) == len(keys):
        angles_deg = angles_deg[keys == _PROJECTION]
    pixel_mm, height_mm = (_length_mm(detector, f"{axis}_pixel_size") for axis in "xy")
    if pixel_mm and height_mm and not np.isclose(pixel_mm, height_mm, rtol=0.005):
        raise ValueError(f"its pixels are {pixel_mm:g} x {height_mm:g} mm, and should be square")
    lengths_mm = {"pixel_mm": pixel_mm} if pixel_mm else {}
    # Both are measured from the object.
    near_mm, beyond_mm = (
        _length_mm(entry, "instrument/source/distance"),
        _length_mm(detector, "distance"),
    )
    if near_mm and beyond_mm:
        lengths_mm |= {"source_object_mm": near_mm, "source_detector_mm": near_mm + beyond_mm}
    return StoredScan(views, darks, flats, angles_deg, lengths_mm)


def _attribute(data: Any, name: str) -> str:
    value = data.attrs.get(name, "")
    return value.decode() if isinstance(value, bytes) else str(value)


def _angles_deg(group: Any, key: str) -> Array | None:
    if key not in group:
        return None
    angles, unit = (
        np.atleast_1d(group[key][()]).astype(float),
        _attribute(group[key], "units").lower(),
    )
    # No scan spans under 7 degrees.
    in_radians = "rad" in unit or ("deg" not in unit and np.ptp(angles) < 7)
    return np.degrees(angles) if in_radians else angles


def _length_mm(group: Any, key: str) -> float:
    """0 unless the file gives both the number and its unit."""
    if key not in group:
        return 0
    scale = unit_mm(_attribute(group[key], "units")) or 0
    return scale * abs(float(np.nan_to_num(np.median(group[key][()]))))
