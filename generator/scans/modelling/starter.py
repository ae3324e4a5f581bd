"""A first recipe for a new model: a scanner that fits it, and defects to find."""

import json
import math
import tomllib
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import tomli_w

from xrayfeed.generator.models.model import ObjectModel
from xrayfeed.generator.radiographs.scenes.sampler import Sampler
from xrayfeed.generator.scans.calibration import Calibration
from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.generator.scans.modelling.measuring import VOID
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.loading import parse_part
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe

_MAGNIFICATION = 1.5
# Room for the largest scale, the shear and the cone.
_MARGIN = 1.35
_MAX_PIXELS = 512
_MAX_SIZE_MM = 5000
_MAX_VOXEL_MM = 50
# The first is taken at which two objects fit.
_OBJECT_SCALES = ([0.7, 1.4], [0.5, 1.0])
# Where contaminants lie, and a factor on their size. The first is taken with which they fit.
_PLACES = ("inside", 1), ("inside", 0.5), ("surface", 1), ("inside", 0.25), ("inside", 0.1)
DEFAULT_KEV = 60

_RECIPE = """\
# A starting point. {origin}
# A number is fixed; [low, high] is drawn anew for every tuple.
version = 1
labels = ["label", "mask", "defect_fraction"]
{visibility}
[object]
models = [{file}]
mu_scale = [0.95, 1.05]  # each material's attenuation varies on its own
{hardening}{energy}
[deformation]
scale = [0.9, 1.1]
shear = [-0.1, 0.1]
elastic_mm = [0, {elastic_mm:.3g}]
elastic_wavelength_mm = [{size_mm:.3g}, {twice_mm:.3g}]
{place}{defect}
[scanner]
{scanner}angle_deg = [0, 360]

[noise]
{noise}
[training]
network = "{network}"
steps = 2000
"""

_CONTAMINANTS = """
[contaminants]
counts = [0, [1, 3]]  # one class each: the product as it was scanned, and with one to three

[[contaminants.kinds]]
shape = "sphere"
material = "stainless steel"
size_mm = [{0:.2g}, {1:.2g}]
log_uniform = true
place = "{place}"

[[contaminants.kinds]]
shape = "shard"
material = "glass"
size_mm = [{2:.2g}, {3:.2g}]
log_uniform = true
place = "{place}"
"""
# Of the two kinds above, in pixels at the product.
_SIZES = np.array([0.7, 2.5, 4, 12])

_OBJECTS = """
[foreign_objects]
material = {material}
host = {host}
counts = [0, 1, 2]  # one class each
scale = {scale}
shear = [-0.2, 0.2]
rotation_deg = [-180, 180]
"""

_REMOVAL = """
[region_removal]
material = {material}  # {fraction:.3g} of the model's volume
host = {host}
classes = [  # by the kept share of the body's volume
    {{ fraction = [0, {edge:.2g}], cells = 20 }},
    {{ fraction = [{edge:.2g}, {most:.2g}], cells = 6 }},
]
"""


class Scanned(NamedTuple):
    """How the model's object was scanned."""

    geometry: Geometry
    is_horizontal: bool
    calibration: Calibration | None


def starter_recipe(
    model: ObjectModel,
    file_name: str,
    defect: str | None = None,
    scanned: Scanned | None = None,
    kev: float = DEFAULT_KEV,
) -> str:
    """TOML for a recipe that stands beside the model's file.

    Its defects are added contaminants, unless `defect` names one of the model's own materials.
    Pieces of that which can be moved about become foreign objects; or else it is removed by region.
    """
    if defect is None:
        sections, fallback = _contaminants(model, scanned), ""
    else:
        sections, fallback = _own_defects(model, defect)
    for section in sections:
        text = _recipe(model, file_name, section, scanned, None if defect else kev)
        with suppress(InputError):
            Sampler(
                parse_part(RadiographRecipe, tomllib.loads(text), "the starter recipe"), [model]
            )
            return text
    return _recipe(model, file_name, fallback, scanned, None)


def _contaminants(model: ObjectModel, scanned: Scanned | None) -> list[str]:
    scanner = _scanner_of(scanned) if scanned else _fitting_scanner(model)
    pixel_mm = scanner["pixel_mm"] * scanner["source_object_mm"] / scanner["source_detector_mm"]
    places = _PLACES if len(model.labels) > 1 else ()
    return [_CONTAMINANTS.format(*_SIZES * pixel_mm * size, place=place) for place, size in places]


def _own_defects(model: ObjectModel, defect: str) -> tuple[list[str], str]:
    """Sections to try, and one that always works."""
    names = [material.name for material in model.materials]
    defect = names[model.label_of("`defect`", defect) - 1]
    volumes_mm3 = dict(zip(names, model.volumes_mm3(), strict=True))
    if not (hosts := [name for name in names if name not in (VOID, defect)]):
        raise InputError(f"`defect`: {defect} is all of the model's matter; name another, or none")
    pair = {"material": _quoted(defect), "host": _quoted(max(hosts, key=volumes_mm3.__getitem__))}
    fraction = volumes_mm3[defect] / sum(volumes_mm3.values())
    ends = {"fraction": fraction, "edge": fraction / 3, "most": min(1.5 * fraction, 1)}
    scales = _OBJECT_SCALES if defect != VOID else ()
    return [_OBJECTS.format(**pair, scale=each) for each in scales], _REMOVAL.format(**pair, **ends)


def _recipe(
    model: ObjectModel, file_name: str, defect: str, scanned: Scanned | None, kev: float | None
) -> str:
    size_mm = max(np.multiply(model.labels.shape, model.voxel_mm))
    if size_mm > _MAX_SIZE_MM or min(model.voxel_mm) > _MAX_VOXEL_MM:
        raise InputError(f"the object would be {size_mm / 1000:.3g} m wide; lengths are in mm")
    noise: dict[str, Any] = {"open_beam_count": 10000, "photons_per_count": 1.17, "sigma_count": 20}
    origin = "Put in your own scanner's distances, pixels and counts."
    if scanned:
        noise = scanned.calibration.noise_section() if scanned.calibration else noise
        origin = f"[scanner] {'and [noise] are' if scanned.calibration else 'is'} the scan's."
    scanner = _scanner_of(scanned) if scanned else _fitting_scanner(model)
    return _RECIPE.format(
        origin=origin,
        file=f"{{ file = {_quoted(file_name)} }}",
        elastic_mm=0.02 * size_mm,
        size_mm=size_mm,
        twice_mm=2 * size_mm,
        place=_place(model, scanned.geometry, 0.02 * size_mm) if scanned else "",
        defect=defect,
        energy=f"kev = {kev:.3g}  # for the contaminants: about half of your tube's kVp\n"
        if kev
        else "",
        visibility="min_visibility = 4  # a fainter contaminant is not labelled\n" * bool(kev),
        hardening="hardening_scale = [0.75, 1.25]  # and so does the beam\n"
        * bool(model.hardening),
        scanner=tomli_w.dumps({k: type(v)(float(f"{v:.6g}")) for k, v in scanner.items() if v}),
        noise=tomli_w.dumps(noise),
        network="compact" if scanner["rows"] == 1 else "resnet18",
    )


def _fitting_scanner(model: ObjectModel) -> dict[str, float]:
    z_mm, y_mm, x_mm = np.multiply(model.labels.shape, model.voxel_mm).tolist()
    width_mm, size_mm = math.hypot(y_mm, x_mm), max(z_mm, y_mm, x_mm)
    # Shear lifts a flat object's rim by a tenth of its width.
    field_mm = _MARGIN * _MAGNIFICATION * np.array([z_mm + 0.15 * width_mm, width_mm])
    pixel_mm = max(_MAGNIFICATION * min(model.voxel_mm), field_mm.max() / _MAX_PIXELS)
    rows, columns = (8 * math.ceil(side_mm / pixel_mm / 8 - 1e-9) for side_mm in field_mm)
    return {
        "source_object_mm": 8 * size_mm,
        "source_detector_mm": 8 * size_mm * _MAGNIFICATION,
        "rows": 1 if len(model.labels) == 1 else rows,
        "columns": columns,
        "pixel_mm": float(pixel_mm),
    }


def _scanner_of(scanned: Scanned) -> dict[str, float]:
    """It makes images that lie as the scan's files do."""
    geometry = scanned.geometry.as_cone()
    rows, columns = geometry.rows, geometry.columns
    right_mm, down_mm = (-pixels * geometry.pixel_mm for pixels in geometry.foot_pixels)
    if scanned.is_horizontal:
        rows, columns, right_mm, down_mm = columns, rows, -down_mm, right_mm
    return {
        "source_object_mm": geometry.source_object_mm or 0,
        "source_detector_mm": geometry.source_detector_mm or 0,
        "rows": rows,
        "columns": columns,
        "pixel_mm": float(geometry.pixel_mm),
        "roll_deg": round(90.0 * scanned.is_horizontal - geometry.axis_tilt_deg, 2),
        "row_offset_mm": round(float(down_mm), 4),
        "column_offset_mm": round(float(right_mm), 4),
    }


def _place(model: ObjectModel, geometry: Geometry, slack_mm: float) -> str:
    z_mm, y_mm, x_mm = model.centre_mm
    places = x_mm, y_mm, z_mm - geometry.beam_row_pixels * geometry.voxel_mm
    spans = (
        f"{a} = [{mm - slack_mm:.4g}, {mm + slack_mm:.4g}]"
        for a, mm in zip("xyz", places, strict=True)
    )
    return f"translation_mm = {{ {', '.join(spans)} }}  # around where it stood\n"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
