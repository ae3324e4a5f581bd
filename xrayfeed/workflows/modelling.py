"""From a scan, or a reconstructed volume, to an object model."""

import os
import tomllib
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np

from xrayfeed.generator.io.frames import Sides
from xrayfeed.generator.io.volumes import Volume
from xrayfeed.generator.models.model import ObjectModel
from xrayfeed.generator.physics.materials import resolve
from xrayfeed.generator.physics.spectra import effective_kev
from xrayfeed.generator.scans.calibration import calibrate
from xrayfeed.generator.scans.modelling.comparison import with_hardening
from xrayfeed.generator.scans.modelling.likeness import Likeness, VolumeViews, likeness
from xrayfeed.generator.scans.modelling.measuring import Labelled, measure
from xrayfeed.generator.scans.modelling.own_labels import own_labels
from xrayfeed.generator.scans.modelling.segmentation import default_names, segment
from xrayfeed.generator.scans.modelling.starter import DEFAULT_KEV, Scanned, starter_recipe
from xrayfeed.generator.scans.modelling.thresholds import MAX_CLASSES
from xrayfeed.generator.scans.modelling.window import Window
from xrayfeed.generator.scans.projections import Projections, load_projections
from xrayfeed.generator.scans.reconstruction import reconstruct, refuse_cut_object
from xrayfeed.generator.scans.scan import is_scan
from xrayfeed.protocol.errors import InputError, check_within
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.loading import load_recipe, parse_part
from xrayfeed.protocol.recipes.schema.physics import Substance
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.recipes.schema.sources import MESH_SUFFIXES
from xrayfeed.protocol.support.files import refuse_outputs, reserved, write_bytes
from xrayfeed.workflows.arguments import Changes, PathLike, ScanOptions, given, optional_path
from xrayfeed.workflows.pictures import Picture
from xrayfeed.workflows.reading import any_volume, opened_scan


@dataclass(frozen=True, eq=False, repr=False)
class BuiltModel(ObjectModel, Picture):
    """An `ObjectModel`, with what building it found out. A recipe takes it in place of a file.

    A notebook shows its projections beside the volume's own.

    Attributes:
        remarks: what had to be assumed.
        axis: for a scan, its `axis_offset_pixels` and `axis_tilt_deg`.
    """

    remarks: list[str] = field(default_factory=list)
    axis: dict[str, float] = field(default_factory=dict)
    _defect: str | None = None
    _scanned: Scanned | None = None
    _kev: float = DEFAULT_KEV
    _views: VolumeViews | None = None
    _device: str = "auto"

    @property
    def difference(self) -> float:
        """The relative L2 distance between its projections and the volume's own."""
        return self._likeness.difference

    @cached_property
    def _likeness(self) -> Likeness:
        assert self._views
        return likeness(self, self._views, self._device)

    def _draw(self, path: Path) -> None:
        from xrayfeed.reports.figures import draw_likeness

        draw_likeness(path, *self._likeness)

    def __repr__(self) -> str:
        grid = f"shape={self.labels.shape}, voxel_mm={self.voxel_mm}"
        return f"BuiltModel({grid}, materials={self.materials}, remarks={self.remarks})"

    def recipe(self, changes: Changes | None = None) -> RadiographRecipe:
        """The starter recipe, with this model in it, and with `changes` as in `load_recipe`."""
        table = tomllib.loads(starter_recipe(self, "model", self._defect, self._scanned, self._kev))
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
    material: str | None = None,
    kvp: float | None = None,
    unit: str | None = None,
    crop: Sequence[tuple[int | None, int | None]] | None = None,
    materials: Sequence[str] | int | None = None,
    labels: PathLike | Array | None = None,
    thresholds: Sequence[float] = (),
    method: Literal["inclusions", "fruit"] = "inclusions",
    median: int = 3,
    air: bool | None = None,
    keep_holder: bool = True,
    texture: bool = True,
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
        output: a file for the model. A starter recipe and two pictures are written beside it.
        voxel_mm: a volume's voxel: its side, or three sides as (z, y, x).
        mu_per_mm: the main material's attenuation, if the grey values are no attenuations.
        material: in its place, what the main material is, with the `kvp` of your tube.
        crop: the first and the end of the voxels to keep, along z, y and x. For a volume,
            `binning` then averages cubes of that many voxels a side.
        unit: of a volume's grey values: 1/mm (the default), 1/cm, 1/m, 1/um or 1/voxel.
        materials: their names from least to most dense, or how many there are.
        labels: your own segmentation, in which 0 is empty.
        thresholds: the grey value at which each material begins.
        method: `fruit` takes all air inside the hull for voids.
        median: the median filter's side in voxels.
        air: whether the darkest class is air; by default, that is checked.
        keep_holder: False drops what is thin, or apart, and leads out of the volume.
        texture: keep the grey levels within materials, and faint matter outside of them.
        defect: a material that the starter recipe removes or moves. It then adds no contaminants.
        shape: of a raw file, with its `dtype`.
        rings: as in `reconstruct`, like `hardening`.
    """
    options, path, made_from = given(reading, ScanOptions), optional_path(output), _source(source)
    own = None if labels is None else _source(labels)
    if isinstance(made_from, Path) and made_from.suffix.lower() in MESH_SUFFIXES:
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
    if (material is None) != (kvp is None) or (material and (mu_per_mm or unit)):
        raise InputError("give `material` together with `kvp`, and then no `mu_per_mm` or `unit`")
    substance = (
        resolve(parse_part(Substance, {"name": material}, "`material`")) if material else None
    )
    scan_path = made_from if isinstance(made_from, Path) else None
    is_scanned = bool(
        options.keys() - {"binning"}
        or (scan_path and not (given_mm or unit) and is_scan(scan_path))
    )
    binning = 1 if is_scanned else options.pop("binning", 1)
    check_within("binning", binning, 1, 32)
    if options and (given_mm or unit or not isinstance(made_from, Path)):
        raise InputError(
            f"`{next(iter(options))}` is for a scan's files; `voxel_mm` and `unit` are for "
            "volumes, and a scan's follow from its geometry"
        )

    projections, kev, has_scale = None, float(DEFAULT_KEV), bool(mu_per_mm or unit or material)
    with opened_scan(scan_path, options) if scan_path and is_scanned else nullcontext() as scan:
        if scan:
            projections = load_projections(scan)
            refuse_cut_object(projections)
            unit = None if has_scale else "1/mm"
            side_mm = projections.geometry.voxel_mm
            volume = Volume(reconstruct(projections, device, rings, hardening), (side_mm,) * 3)
        else:
            volume = any_volume(made_from, shape, dtype)
        sides_mm = _checked_sides_mm(scan_path, volume, given_mm, has_scale)
        window = Window.of(volume.grey.shape, crop, int(binning))
        grey, centre_mm = window.averaged(volume.grey), window.centre_mm(sides_mm)
        sides_mm = window.voxel_mm(sides_mm)
        if own is None:
            way = method == "fruit", int(median), air, keep_holder, sorted(thresholds)
            labelled = segment(grey, names, *way)
        else:
            labelled = window.of_labels(own_labels(volume, any_volume(own, as_stored=True), names))
        if substance and kvp:
            path_mm = (np.count_nonzero(labelled.labels) * np.prod(sides_mm)) ** (1 / 3)
            kev = effective_kev(substance, kvp, path_mm)
            mu_per_mm = float(substance.mu_per_mm(kev)[0])
        made, sums = measure(
            grey, labelled, sides_mm, mu_per_mm, air, texture, unit and unit.lower()
        )
        made = replace(made, centre_mm=tuple(np.add(made.centre_mm, centre_mm).tolist()))
        if projections and hardening is not False and mu_per_mm is None:
            made = with_hardening(made, projections, device)
    scanned = _scanned(projections) if projections else None
    remarks = list(projections.scan.remarks) if projections else []
    remarks += _remarks(made, labelled, bool(unit or mu_per_mm), defect)
    if defect:
        made.label_of("`defect`", defect)
    built = BuiltModel(
        **vars(made),
        remarks=remarks,
        axis=projections.axis_in_files() if projections else {},
        _defect=defect,
        _scanned=scanned,
        _kev=kev,
        _views=VolumeViews.of(sums, sides_mm, centre_mm),
        _device=device,
    )
    if path:
        from xrayfeed.reports.figures import draw_slices

        text, files = starter_recipe(made, path.name, defect, scanned, kev), model_files(path)
        with reserved(files, force):
            built._draw(files.projections)
            draw_slices(files.slices, grey, labelled, sides_mm)
            made.save(path)
            write_bytes(files.recipe, text.encode())
    return built


class ModelFiles(NamedTuple):
    model: Path
    recipe: Path
    slices: Path
    projections: Path


def model_files(path: Path) -> ModelFiles:
    pictures = (path.with_name(f"{path.stem}-{name}.png") for name in ModelFiles._fields[2:])
    return ModelFiles(path, path.with_suffix(".toml"), *pictures)


def _source(source: Any) -> Path | Array:
    return Path(source) if isinstance(source, str | os.PathLike) else np.asarray(source)


def _remarks(
    model: ObjectModel, labelled: Labelled, has_scale: bool, defect: str | None
) -> list[str]:
    remarks = [] if has_scale else ["The grey values are taken to be in 1/mm; see `unit`."]
    if labelled.holder is not None:
        remarks.append(
            "Dropped a holder; check the pictures."
            if labelled.has_dropped_holder
            else "A part may be a holder, and is kept. To drop it, pass `keep_holder=False`."
        )
    if len(model.labels) == 1 and not defect:
        remarks.append(
            "A single slice takes no contaminants, so the recipe has no defect to train on. "
            "Name one of its materials as `defect`."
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
            "its whole-number grey values are not attenuations: give the main `material` and your "
            "tube's `kvp`, or its attenuation as `mu_per_mm`"
        )
    if missing or not sides_mm:
        scan = (
            ""
            if sides_mm or not path
            else ". If these are projections, give their geometry instead"
        )
        raise InputError(f"{path or 'the array'}: " + "; and ".join(missing) + scan)
    return sides_mm
