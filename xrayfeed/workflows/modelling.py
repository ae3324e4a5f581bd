"""From a scan, or a reconstructed volume, to an object model."""

import os
import tomllib
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from xrayfeed.generator.io.frames import Sides
from xrayfeed.generator.io.volumes import Volume
from xrayfeed.generator.models.model import ObjectModel
from xrayfeed.generator.scans.calibration import calibrate
from xrayfeed.generator.scans.modelling.comparison import with_hardening
from xrayfeed.generator.scans.modelling.measuring import Labelled, measure
from xrayfeed.generator.scans.modelling.own_labels import own_labels
from xrayfeed.generator.scans.modelling.segmentation import default_names, segment
from xrayfeed.generator.scans.modelling.starter import Scanned, starter_recipe
from xrayfeed.generator.scans.modelling.thresholds import MAX_CLASSES
from xrayfeed.generator.scans.projections import Projections, load_projections
from xrayfeed.generator.scans.reconstruction import reconstruct, refuse_cut_object
from xrayfeed.generator.scans.scan import is_scan
from xrayfeed.protocol.errors import InputError, check_within
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.loading import load_recipe
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.support.files import refuse_outputs, reserved, write_bytes
from xrayfeed.workflows.arguments import Changes, PathLike, ScanOptions, given, optional_path
from xrayfeed.workflows.reading import any_volume, opened_scan


@dataclass(frozen=True, eq=False, repr=False)
class BuiltModel(ObjectModel):
    """An `ObjectModel`, with what building it found out. A recipe takes it in place of a file.

    Attributes:
        remarks: what had to be assumed.
        axis: for a scan, its `axis_offset_pixels` and `axis_tilt_deg`.
    """

    remarks: list[str] = field(default_factory=list)
    axis: dict[str, float] = field(default_factory=dict)
    _defect: str | None = None
    _scanned: Scanned | None = None

    def __repr__(self) -> str:
        grid = f"shape={self.labels.shape}, voxel_mm={self.voxel_mm}"
        return f"BuiltModel({grid}, materials={self.materials}, remarks={self.remarks})"

    def recipe(self, changes: Changes | None = None) -> RadiographRecipe:
        """The starter recipe, with this model in it, and with `changes` as in `load_recipe`."""
        table = tomllib.loads(starter_recipe(self, "model", self._defect, self._scanned))
        table["object"]["models"] = [self]
        recipe = load_recipe(table, changes)
        assert isinstance(recipe, RadiographRecipe)
        return recipe


def build_model(
    source: PathLike | Array,
    output: PathLike | None = None,
    *,
    voxel_mm: float | Sequence[float] | None = None,
    mu_per_mm: float | None = None,
    unit: str | None = None,
    materials: Sequence[str] | int | None = None,
    labels: PathLike | Array | None = None,
    thresholds: Sequence[float] = (),
    method: Literal["inclusions", "fruit"] = "inclusions",
    median: int = 3,
    air: bool | None = None,
    keep_holder: bool = False,
    texture: bool = False,
    defect: str | None = None,
    shape: Sequence[int] | None = None,
    dtype: str | None = None,
    rings: bool = True,
    hardening: bool | None = None,
    device: str = "auto",
    force: bool = False,
    **reading: Unpack[ScanOptions],
) -> BuiltModel:
    """Segment a scan or a volume into an object model.

    Args:
        source: an array of (z, y, x), a volume's file or folder, or a scan.
        output: a file for the model. A starter recipe and a picture are written beside it.
        voxel_mm: a volume's voxel: its side, or three sides as (z, y, x).
        mu_per_mm: the main material's attenuation, if the grey values are no attenuations.
        unit: of a volume's grey values: 1/mm (the default), 1/cm, 1/m, 1/um or 1/voxel.
        materials: their names from least to most dense, or how many there are.
        labels: your own segmentation, in which 0 is empty.
        thresholds: the grey value at which each material begins.
        method: `fruit` takes all air inside the hull for voids.
        median: the median filter's side in voxels.
        air: whether the darkest class is air; by default, that is checked.
        keep_holder: drop no holder.
        texture: keep the grey levels within materials.
        defect: the material that the starter recipe treats as the defect.
        shape: of a raw file, with its `dtype`.
        rings: as in `reconstruct`, like `hardening`.
    """
    options, path, made_from = given(reading, ScanOptions), optional_path(output), _source(source)
    own = None if labels is None else _source(labels)
    if isinstance(made_from, Path) and made_from.suffix.lower() == ".stl":
        raise InputError(
            "a mesh needs no model: name it in a recipe's object.models, as `xrayfeed recipes "
            "casting` shows"
        )
    inputs = made_from, own, optional_path(options.get("geometry_file"))
    refuse_outputs(
        model_files(path) if path else [], [p for p in inputs if isinstance(p, Path)], force
    )
    given_mm, names = _sides_mm(voxel_mm), _names(materials, own is not None)
    check_within("median", median, 1, 7)
    if method not in ("inclusions", "fruit"):
        raise InputError(f"`method` is inclusions or fruit, got {method}")
    if options and (given_mm or unit or not isinstance(made_from, Path)):
        raise InputError(
            f"`{next(iter(options))}` is for a scan's files; `voxel_mm` and `unit` are for "
            "volumes, and a scan's follow from its geometry"
        )

    scan_path, projections = made_from if isinstance(made_from, Path) else None, None
    from_scan = scan_path and (options or (not (given_mm or unit) and is_scan(scan_path)))
    with opened_scan(scan_path, options) if scan_path and from_scan else nullcontext() as scan:
        if scan:
            projections = load_projections(scan)
            refuse_cut_object(projections)
            unit = None if mu_per_mm else "1/mm"
            side_mm = projections.geometry.voxel_mm
            volume = Volume(reconstruct(projections, device, rings, hardening), (side_mm,) * 3)
        else:
            volume = any_volume(made_from, shape, dtype)
        sides_mm = _checked_sides_mm(scan_path, volume, given_mm, bool(mu_per_mm or unit))
        if own is None:
            way = method == "fruit", int(median), air, keep_holder, sorted(thresholds)
            labelled = segment(volume.grey, names, *way)
        else:
            labelled = own_labels(volume, any_volume(own, as_stored=True), names)
        made = measure(
            volume.grey, labelled, sides_mm, mu_per_mm, air, texture, unit and unit.lower()
        )
        if projections and hardening is not False and mu_per_mm is None:
            made = with_hardening(made, projections, device)
    scanned = _scanned(projections) if projections else None
    remarks = list(projections.scan.remarks) if projections else []
    remarks += _remarks(made, labelled, bool(unit or mu_per_mm))
    if defect:
        made.label_of("`defect`", defect)
    if path:
        from xrayfeed.reports.figures import draw_slices

        text, (_, recipe, picture) = (
            starter_recipe(made, path.name, defect, scanned),
            model_files(path),
        )
        with reserved([path, recipe, picture], force):
            draw_slices(picture, volume.grey, labelled, sides_mm)
            made.save(path)
            write_bytes(recipe, text.encode())
    axis = projections.axis_in_files() if projections else {}
    return BuiltModel(**vars(made), remarks=remarks, axis=axis, _defect=defect, _scanned=scanned)


def model_files(path: Path) -> tuple[Path, Path, Path]:
    """The model's, its starter recipe's and its picture's."""
    return path, path.with_suffix(".toml"), path.with_name(f"{path.stem}-slices.png")


def _source(source: Any) -> Path | Array:
    return Path(source) if isinstance(source, str | os.PathLike) else np.asarray(source)


def _remarks(model: ObjectModel, labelled: Labelled, has_scale: bool) -> list[str]:
    remarks = [] if has_scale else ["The grey values are taken to be in 1/mm; see `unit`."]
    if labelled.holder_voxels:
        remarks.append(f"Dropped a holder of {labelled.holder_voxels:,} voxels; see `keep_holder`.")
    if len(model.materials) == 1:
        remarks.append(
            "It has one material and no voids, so the recipe has no defect to train on. "
            "`median=1` keeps faint details of a voxel or two, and `materials=2` forces a split."
        )
    return remarks


def _scanned(projections: Projections) -> Scanned:
    scan, images, open_beam_count, geometry = projections
    if not (found := calibrate(scan, images, open_beam_count)):
        scan.remark("No noise can be measured on these images, so the recipe's is invented.")
    return Scanned(geometry, scan.axis == "horizontal", found)


def _names(materials: Sequence[str] | int | None, has_labels: bool) -> list[str]:
    if isinstance(materials, str):
        return [materials]
    if not isinstance(materials, int | np.integer):
        return [] if materials is None else list(map(str, materials))
    if not (has_labels or 1 <= materials < MAX_CLASSES):
        raise InputError(f"`materials` takes 1 to {MAX_CLASSES - 1}, or names; got {materials}")
    return [] if has_labels else default_names(int(materials))


def _sides_mm(voxel_mm: float | Sequence[float] | None) -> Sides | None:
    if voxel_mm is None:
        return None
    sides = np.array(voxel_mm, float, ndmin=1)
    if sides.shape not in ((1,), (3,)) or not (np.isfinite(sides) & (sides > 0)).all():
        raise InputError(f"`voxel_mm` takes one size or three, above 0; got {voxel_mm}")
    z_mm, y_mm, x_mm = np.broadcast_to(sides, 3).tolist()
    return z_mm, y_mm, x_mm


def _checked_sides_mm(
    path: Path | None, volume: Volume, given_mm: Sides | None, has_scale: bool
) -> Sides:
    sides_mm = given_mm or volume.voxel_mm
    missing = (
        []
        if sides_mm
        else [f"it states no voxel size{', or just 1 mm' * bool(path)}: give `voxel_mm`"]
    )
    if not has_scale and volume.grey.dtype.kind != "f":
        missing.append(
            "its whole-number grey values are not attenuations: give the main material's with "
            "`mu_per_mm` (at 60 keV, water has 0.021, concrete 0.06, aluminium 0.075, iron 0.95)"
        )
    if missing or not sides_mm:
        scan = (
            ""
            if sides_mm or not path
            else ". If these are projections, give their geometry instead"
        )
        raise InputError(f"{path or 'the array'}: " + "; and ".join(missing) + scan)
    return sides_mm
