"""A scan's images, and what is known about them before they are all read."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from xrayfeed.generator.io import hdf5
from xrayfeed.generator.io.frames import Frames
from xrayfeed.generator.io.images import FORMATS, image_files, open_frames
from xrayfeed.generator.io.series import places_in_series
from xrayfeed.generator.scans.reading import folders, scanners, values
from xrayfeed.generator.scans.reading.references import named_kind
from xrayfeed.generator.scans.reading.settings import merged, own_file, read_settings
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.scans import ScanSettings


@dataclass
class Scan:
    """`remarks` gathers what had to be assumed, and what contradicts the images."""

    path: Path
    views: Frames
    darks: Frames | None
    flats: Frames | None
    # The user's own, which override the scanner's.
    given: ScanSettings
    stated: scanners.Stated | None = None
    vectors: Array | None = None
    # Each view's place in a series that has gaps.
    numbers: list[int] | None = None
    file_angles_deg: Array | None = None
    remarks: list[str] = field(default_factory=list)

    @property
    def settings(self) -> ScanSettings:
        return merged(self.stated, self.given)

    @property
    def is_checked(self) -> bool:
        return self.given.check is not False

    @property
    def axis(self) -> Literal["vertical", "horizontal"]:
        if self.vectors is not None and not self.given.axis:
            return (
                "horizontal" if abs(self.vectors[0, 8]) > abs(self.vectors[0, 11]) else "vertical"
            )
        return self.given.axis or "vertical"

    @property
    def binning(self) -> tuple[int, int]:
        """Of the files' rows and columns. A single row stays as it is."""
        down, across = (min(self.given.binning or 1, side) for side in self.views.shape)
        return down, across

    @property
    def upright_shape(self) -> tuple[int, int]:
        rows, columns = np.floor_divide(self.views.shape, self.binning).tolist()
        return (columns, rows) if self.axis == "horizontal" else (rows, columns)

    def upright(self, frames: Frames, number: int) -> Array:
        """One image as float32, binned, and turned so that the axis is vertical."""
        image = values.binned(frames.read(number), *self.binning)
        return np.rot90(image) if self.axis == "horizontal" else image

    def as_in_files(self, images: Array) -> Array:
        """Upright images, turned back."""
        return np.rot90(images, -1, axes=(-2, -1)) if self.axis == "horizontal" else images

    def vectors_in_files(self, upright: Array) -> Array:
        """View vectors whose u and v run along the files' rows and columns, after binning."""
        turned = np.hstack([upright[:, :6], -upright[:, 9:], upright[:, 6:9]])
        return turned if self.axis == "horizontal" else upright

    def holds_logs(self) -> bool:
        """Whether values are -ln(I/I0) already."""
        has_flats = bool(self.flats or self.settings.open_beam_count)
        return values.holds_logs(self.views, self.given.values, has_flats, self.path)

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)


def open_scan(path: str | Path, geometry_file: str | Path | None = None, **given: Any) -> Scan:
    """Find a scan's images and settings. `given` are keys of ScanSettings, and come first."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    own, stated, vectors = read_settings(path, geometry_file, given)
    remarks: list[str] = []
    numbers = angles = None
    darks, flats = (
        open_frames(folders.matching(each)) if each else None for each in (own.darks, own.flats)
    )
    if path.suffix.lower() in hdf5.SUFFIXES:
        stored = hdf5.open_hdf5(path)
        views, angles = stored.views, stored.angles_deg
        darks, flats = darks or stored.darks, flats or stored.flats
        if stored.lengths_mm and not stated:
            stated = scanners.Stated("NXtomo", path, dict(stored.lengths_mm))
    elif path.is_dir():
        found = sorted_images(path, True, own, stated)
        if not (found.views or found.flats):
            raise InputError(f"{path} holds no {FORMATS} projections")
        if found.others:
            remarks.append(f"Left out {len(found.others)} images, such as {found.others[0].name}.")
        views = open_frames(found.views or found.flats)
        darks, flats = (open_frames(each) if each else None for each in (found.darks, found.flats))
        numbers = places_in_series(found.views) if len(views) == len(found.views) else None
    else:
        views = open_frames([path])
    if own.sinograms or (own.sinograms is None and len(views) == 1 < views.shape[0]):
        if not own.sinograms:
            remarks.append("Took the one image for a sinogram, with a line for each view.")
        views, numbers = views.from_sinograms(path.name), None
        darks, flats = (
            each.from_sinograms(path.name) if each and each.shape != views.shape else each
            for each in (darks, flats)
        )
    for kind, frames in (("darks", darks), ("flats", flats)):
        if frames and frames.shape != views.shape:
            raise InputError(
                f"the {kind}, such as {frames.names[0]}, have {frames.shape} pixels and the "
                f"projections {views.shape}; name the right ones with `{kind}`, or move them away"
            )
    return Scan(path, views, darks, flats, own, stated, vectors, numbers, angles, remarks)


def sorted_images(
    folder: Path, one_series: bool, own: ScanSettings, stated: scanners.Stated | None
) -> folders.Sorted:
    """A folder's images, where its scanner's file says that they are."""
    if stated and stated.folder and (inner := folder / stated.folder).is_dir():
        folder = inner
    found = folders.sort_folder(folder, one_series, own, stated.prefix if stated else "")
    if stated and stated.corrected and found.views:
        darks, flats = found.darks if own.darks else [], found.flats if own.flats else []
        unused = [path for path in (*found.darks, *found.flats) if path not in (*darks, *flats)]
        return folders.Sorted(found.views, darks, flats, found.others + unused)
    return found


def is_scan(path: Path) -> bool:
    """Whether images are projections, and not the slices of a volume: a scan has a geometry."""
    if path.suffix.lower() in hdf5.SUFFIXES:
        return True
    if not path.is_dir():
        return own_file(path).is_file()
    names = [file.stem for file in image_files(path)]
    # Scanners copy their settings into the folder of slices as well.
    if 2 * sum(bool(re.search("_rec|recon|slice", name.lower())) for name in names) > len(names):
        return False
    names += [inner.name for inner in path.iterdir() if inner.is_dir()]
    has_flats = 0 < sum(named_kind(name) == "flats" for name in names) < len(names)
    return has_flats or own_file(path).is_file() or bool(scanners.find_stated(path))
