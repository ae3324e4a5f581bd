"""Reconstructing a scan, measuring its noise, and comparing a model with it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

import numpy as np

from xrayfeed.generator.io.frames import Sides
from xrayfeed.generator.io.volumes import WRITTEN, write_volume
from xrayfeed.generator.models.model import ObjectModel
from xrayfeed.generator.scans import calibration, reconstruction
from xrayfeed.generator.scans.modelling import comparison
from xrayfeed.generator.scans.projections import load_projections
from xrayfeed.protocol.errors import InputError, check_within
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.scans import MAX_VIEWS
from xrayfeed.protocol.support.files import atomic, refuse_outputs, reserved
from xrayfeed.workflows.arguments import PathLike, ScanOptions, given, optional_path
from xrayfeed.workflows.modelling import BuiltModel
from xrayfeed.workflows.pictures import Picture
from xrayfeed.workflows.reading import opened_scan


@dataclass(frozen=True)
class Reconstruction:
    """A reconstructed scan.

    Attributes:
        volume: the attenuation in 1/mm, as (z, y, x).
        voxel_mm: the voxel's side. For a scan with no pixel size, lengths are in pixels.
        origin_mm: the centre of the first voxel.
        axis_offset_pixels: how far the rotation axis lies from the images' middle.
        axis_tilt_deg: how far it leans.
        remarks: what had to be assumed.
    """

    volume: Array = field(repr=False)
    voxel_mm: float
    origin_mm: Sides
    axis_offset_pixels: float
    axis_tilt_deg: float
    remarks: list[str]


@dataclass(frozen=True)
class Calibration:
    """A detector's noise and blur.

    Attributes:
        noise: the fit, as a recipe's `noise` section.
        source: the images that it was measured on.
    """

    noise: dict[str, float | bool]
    open_beam_count: float
    photons_per_count: float
    sigma_count: float
    blur_pixels: float
    open_beam_variance: float
    source: str
    remarks: list[str]


@dataclass(frozen=True)
class Comparison(Picture):
    """How well a model's projections agree with its scan. A notebook shows one view of each.

    Attributes:
        relative_l2: their difference, which includes the scan's own noise.
        noise_ratio: the simulated noise over the real, if the model has a recipe with noise.
    """

    relative_l2: float
    noise_ratio: float | None
    views: int
    remarks: list[str]
    _found: comparison.Comparison = field(repr=False)
    _as_in_files: Callable[[Array], Array] = field(repr=False)

    def _draw(self, path: Path) -> None:
        from xrayfeed.reports.figures import draw_comparison

        draw_comparison(path, self._found, self._as_in_files)


def reconstruct(
    scan: PathLike,
    output: PathLike | None = None,
    *,
    rings: bool = True,
    hardening: bool | None = None,
    vectors: PathLike | None = None,
    device: str = "auto",
    force: bool = False,
    **reading: Unpack[ScanOptions],
) -> Reconstruction:
    """Reconstruct a scan with FDK.

    Args:
        scan: a folder of projections, a TIFF stack, a sinogram or an HDF5 file.
        output: a file for the volume: .tif, .nii, .nii.gz, .nrrd, .mha or .npy.
        rings: remove the stripes that make rings.
        hardening: correct cupping; by default, only if beam hardening explains it.
        vectors: a file for the geometry, as ASTRA's view vectors.
    """
    options, path, listed = given(reading, ScanOptions), *map(optional_path, (output, vectors))
    if path and not path.name.lower().endswith(WRITTEN):
        raise InputError(f"the volume's name must end in one of {', '.join(WRITTEN)}; got {path}")
    refuse_outputs([path, listed], [Path(scan), optional_path(options.get("geometry_file"))], force)
    with opened_scan(Path(scan), options) as opened:
        projections = load_projections(opened)
        volume = reconstruction.reconstruct(projections, device, rings, hardening)
    geometry, axis = projections.geometry, projections.axis_in_files()
    # Some formats are written from a copy.
    del projections
    # Without the pixel's size, lengths are in pixels, and the file must not call them mm.
    is_in_mm = bool(opened.settings.pixel_mm) or opened.vectors is not None
    with reserved([path, listed], force):
        if path:
            write_volume(path, volume, geometry.voxel_mm if is_in_mm else None, geometry.origin_mm)
        if listed:
            with atomic(listed) as draft:
                np.savetxt(draft, opened.vectors_in_files(geometry.vectors()), "%.9g")
    return Reconstruction(
        volume, geometry.voxel_mm, geometry.origin_mm, **axis, remarks=opened.remarks
    )


def calibrate(scan: PathLike, **reading: Unpack[ScanOptions]) -> Calibration:
    """Fit the detector's noise and blur to a scan, or to its flats and darks."""
    with opened_scan(Path(scan), given(reading, ScanOptions)) as opened:
        found = calibration.calibrate_sample(opened)
    return Calibration(
        found.noise_section(),
        **found._asdict(),
        open_beam_variance=found.open_beam_variance,
        remarks=opened.remarks,
    )


def compare(
    model: ObjectModel | PathLike,
    scan: PathLike,
    output: PathLike | None = None,
    *,
    views: int = 72,
    device: str = "auto",
    force: bool = False,
    **reading: Unpack[ScanOptions],
) -> Comparison:
    """Project the undeformed model at the scan's own angles, and compare the two.

    Args:
        model: a model that was made from this scan, its file, or its recipe's file.
        output: a file for the picture.
        views: how many of the scan's views to project.
    """
    check_within("views", views, 1, MAX_VIEWS)
    path, options = optional_path(output), given(reading, ScanOptions)
    if isinstance(model, ObjectModel):
        refuse_outputs([path], [Path(scan)], force)
        noise = model.recipe().noise if isinstance(model, BuiltModel) else None
        loaded, section = model, noise.model_dump() if noise else None
    else:
        refuse_outputs([path], [Path(model), Path(scan)], force)
        loaded, section = comparison.model_and_noise(Path(model))
    with opened_scan(Path(scan), options) as opened:
        found = comparison.compare(loaded, load_projections(opened), section, views, device)
    figures = found.relative_l2, found.noise_ratio, found.views
    result = Comparison(*figures, opened.remarks, found, opened.as_in_files)
    if path:
        with reserved([path], force):
            result._draw(path)
    return result
