"""The command that turns a scan, or a reconstructed volume, into an object model."""

import shlex
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from xrayfeed.cli import options
from xrayfeed.cli import reading as read
from xrayfeed.cli.scans import Hardening, Rings

if TYPE_CHECKING:
    from xrayfeed.generator.io.volumes import Volume
    from xrayfeed.generator.scans.modelling.starter import Scanned
    from xrayfeed.generator.scans.projections import Projections


class Method(StrEnum):
    inclusions = "inclusions"
    fruit = "fruit"


@read.with_reading(read.SCAN)
def model(
    source: Annotated[Path, Argument(metavar="SCAN_OR_VOLUME", help="A scan has a geometry.")],
    output: Annotated[Path, Option("-o", "--output", help="The model file, such as part.npz.")],
    materials: Annotated[
        str | None,
        Option(metavar="NAMES", help="From least to most dense, as in clay,stone; or how many."),
    ] = None,
    method: Annotated[
        Method, Option(case_sensitive=False, help="fruit takes all air inside the hull for voids.")
    ] = Method.inclusions,
    defect: Annotated[
        str | None, Option(metavar="NAME", help="The starter recipe's defect, such as void.")
    ] = None,
    texture: Annotated[
        bool, Option("--texture", help="Keep the grey levels within materials.")
    ] = False,
    keep_holder: Annotated[bool, Option("--keep-holder", help="Drop no holder.")] = False,
    median: Annotated[int, Option(min=1, max=7, help="The median filter's side in voxels.")] = 3,
    thresholds: Annotated[
        str | None, Option(metavar="GREYS", help="Where each material begins, as in 0.02,0.05.")
    ] = None,
    labels: Annotated[Path | None, Option(help="Your own label volume; 0 is empty.")] = None,
    air: Annotated[
        bool | None,
        Option("--air/--no-air", help="Whether the darkest class is air; by default, checked."),
    ] = None,
    voxel_mm: Annotated[
        str | None, Option(metavar="MM", help="A volume's voxel: its side, or three as Z,Y,X.")
    ] = None,
    mu_per_mm: Annotated[
        float | None,
        Option(help="The main material's attenuation, if grey values are not in 1/mm."),
    ] = None,
    unit: Annotated[
        str | None, Option(help="Of a volume's grey values: 1/mm, 1/cm, 1/m, 1/um or 1/voxel.")
    ] = None,
    shape: read.RawShape = None,
    dtype: read.RawType = None,
    rings: Rings = True,
    hardening: Hardening = None,
    device: options.ComputeDevice = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
    *,
    reading: read.Reading,
) -> None:
    """Segment a scan or a volume into an object model, with a starter recipe and a picture."""
    from xrayfeed.generator.io.volumes import Volume
    from xrayfeed.generator.scans.modelling.comparison import with_hardening
    from xrayfeed.generator.scans.modelling.measuring import measure
    from xrayfeed.generator.scans.modelling.own_labels import own_labels
    from xrayfeed.generator.scans.modelling.segmentation import segment
    from xrayfeed.generator.scans.modelling.starter import starter_recipe
    from xrayfeed.generator.scans.projections import load_projections
    from xrayfeed.generator.scans.reconstruction import reconstruct, refuse_cut_object
    from xrayfeed.generator.scans.scan import is_scan
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.support.files import refuse_outputs, reserved, write_bytes
    from xrayfeed.reports.figures import draw_slices

    if source.suffix.lower() == ".stl":
        raise InputError(
            "a mesh needs no model: name it in a recipe's object.models, as `xrayfeed recipes "
            "casting` shows"
        )
    recipe, picture = output.with_suffix(".toml"), output.with_name(f"{output.stem}-slices.png")
    refuse_outputs([output, recipe, picture], [source, labels, reading.get("geometry_file")], force)
    given_mm, names = _sides_mm(voxel_mm) if voxel_mm else None, _names(materials, bool(labels))
    cuts = (
        read.numbers(thresholds, "--thresholds", "1 to 14 greys", range(1, 15))
        if thresholds
        else []
    )

    if reading and (given_mm or unit):
        raise InputError("--voxel-mm and --unit are for volumes; a scan's follow from its geometry")
    from_scan, projections = reading or (not (given_mm or unit) and is_scan(source)), None
    with read.opened_scan(source, reading) if from_scan else nullcontext() as scan:
        if scan:
            projections = load_projections(scan)
            refuse_cut_object(projections)
            unit = None if mu_per_mm else "1/mm"
            side_mm = projections.geometry.voxel_mm
            volume = Volume(reconstruct(projections, device, rings, hardening), (side_mm,) * 3)
        else:
            volume = read.read_any_volume(source, shape, dtype)
        sides_mm = _checked_sides_mm(source, volume, given_mm, bool(mu_per_mm or unit))
        if labels:
            labelled = own_labels(volume, read.read_any_volume(labels, as_stored=True), names)
        else:
            way = method is Method.fruit, median, air, keep_holder, sorted(cuts)
            labelled = segment(volume.grey, names, *way)
        made = measure(
            volume.grey, labelled, sides_mm, mu_per_mm, air, texture, unit and unit.lower()
        )
        if projections and hardening is not False and mu_per_mm is None:
            made = with_hardening(made, projections, device)
    text = starter_recipe(made, output.name, defect, projections and _scanned(projections))
    with reserved([output, recipe, picture], force):
        draw_slices(picture, volume.grey, labelled, sides_mm)
        made.save(output)
        write_bytes(recipe, text.encode())

    remarks = list(projections.scan.remarks) if projections else []
    if not (unit or mu_per_mm):
        remarks.append("The grey values are taken to be in 1/mm; see --unit.")
    if labelled.holder_voxels:
        remarks.append(f"Dropped a holder of {labelled.holder_voxels:,} voxels; see --keep-holder.")
    if len(made.materials) == 1:
        remarks.append(
            "It has one material and no voids, so the recipe has no defect to train on. "
            "--median 1 keeps faint details of a voxel or two, and --materials 2 forces a split."
        )
    facts, axis = options.model_facts(made), projections.axis_in_files() if projections else {}
    lines = [
        *read.remark_lines(remarks),
        *([options.axis_line(axis)] if axis else []),
        f"Wrote {output}: {options.sides(made.labels.shape)} voxels "
        f"of {options.sides(sides_mm)} mm.",
        *options.material_lines(facts["materials"]),
        f"Wrote {picture}, to check the labels by, and {recipe}.",
        f"Next: xrayfeed preview {shlex.quote(str(recipe))}",
    ]
    paths = {"path": str(output), "recipe": str(recipe), "picture": str(picture)}
    options.report(paths | facts | axis | {"remarks": remarks}, lines, as_json)


def _scanned(projections: "Projections") -> "Scanned":
    from xrayfeed.generator.scans.calibration import calibrate
    from xrayfeed.generator.scans.modelling.starter import Scanned

    scan, images, open_beam_count, geometry = projections
    if not (found := calibrate(scan, images, open_beam_count)):
        scan.remark("No noise can be measured on these images, so the recipe's is invented.")
    return Scanned(geometry, scan.axis == "horizontal", found)


def _names(materials: str | None, has_labels: bool) -> list[str]:
    from xrayfeed.generator.scans.modelling.segmentation import default_names
    from xrayfeed.generator.scans.modelling.thresholds import MAX_CLASSES
    from xrayfeed.protocol.errors import InputError

    names = [name.strip() for name in (materials or "").split(",") if name.strip()]
    if len(names) != 1 or not names[0].isdecimal():
        return names
    if not (has_labels or 1 <= int(names[0]) < MAX_CLASSES):
        raise InputError(f"--materials takes 1 to {MAX_CLASSES - 1}, or names; got {materials}")
    return [] if has_labels else default_names(int(names[0]))


def _sides_mm(text: str) -> tuple[float, float, float]:
    from xrayfeed.protocol.errors import InputError

    wanted = "one size, as in 0.2, or three, as Z,Y,X"
    sides = read.numbers(text, "--voxel-mm", wanted, (1, 3))
    if min(sides) <= 0:
        raise InputError(f"--voxel-mm takes {wanted}, above 0; got {text}")
    z_mm, y_mm, x_mm = sides * (3 // len(sides))
    return z_mm, y_mm, x_mm


def _checked_sides_mm(
    path: Path,
    volume: "Volume",
    given_mm: tuple[float, float, float] | None,
    has_scale: bool,
) -> tuple[float, float, float]:
    from xrayfeed.protocol.errors import InputError

    sides_mm = given_mm or volume.voxel_mm
    missing = [] if sides_mm else ["it states no voxel size, or just 1 mm: give --voxel-mm"]
    if not has_scale and volume.grey.dtype.kind != "f":
        missing.append(
            "its whole-number grey values are not attenuations: give the main material's with "
            "--mu-per-mm (at 60 keV, water has 0.021, concrete 0.06, aluminium 0.075, iron 0.95)"
        )
    if missing or not sides_mm:
        scan = "" if sides_mm else ". If these are projections, give their geometry instead"
        raise InputError(f"{path}: " + "; and ".join(missing) + scan)
    return sides_mm
