"""The command that turns a scan, or a reconstructed volume, into an object model."""

import re
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import xrayfeed
from xrayfeed.cli import options, reading as read
from xrayfeed.cli.scans import Hardening, Rings
from xrayfeed.protocol.errors import InputError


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
        str | None, Option(metavar="NAME", help="A material to remove or move, such as void.")
    ] = None,
    texture: Annotated[bool, Option(help="Keep the grey levels, and faint matter.")] = True,
    keep_holder: Annotated[
        bool,
        Option("--keep-holder/--drop-holder", help="What is thin and leads out of the volume."),
    ] = True,
    crop: Annotated[
        str | None, Option(metavar="Z,Y,X", help="The voxels to keep, as in 10:200,:,30:-30.")
    ] = None,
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
    material: Annotated[
        str | None, Option(metavar="NAME", help="Or what the main material is, with --kvp.")
    ] = None,
    kvp: Annotated[float | None, Option(help="The voltage of your inspection's tube.")] = None,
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
    """Segment a scan or a volume into an object model, with a starter recipe and pictures."""
    names = [name.strip() for name in (materials or "").split(",") if name.strip()]
    sides = "one size, as in 0.2, or three, as Z,Y,X"
    made = xrayfeed.build_model(
        source,
        output,
        materials=int(names[0]) if len(names) == 1 and names[0].isdecimal() else names,
        voxel_mm=read.numbers(voxel_mm, "--voxel-mm", sides, (1, 3)) if voxel_mm else None,
        thresholds=read.numbers(thresholds, "--thresholds", "1 to 14 greys", range(1, 15))
        if thresholds
        else (),
        shape=read.raw_shape(shape),
        method=method.value,
        defect=defect,
        texture=texture,
        keep_holder=keep_holder,
        median=median,
        labels=labels,
        air=air,
        mu_per_mm=mu_per_mm,
        material=material,
        kvp=kvp,
        crop=_ranges(crop) if crop else None,
        unit=unit,
        dtype=dtype,
        rings=rings,
        hardening=hardening,
        device=device,
        force=force,
        **reading,
    )
    from xrayfeed.workflows.inspecting import model_facts
    from xrayfeed.workflows.modelling import model_files

    facts, (_, recipe, picture, projections) = model_facts(made), model_files(output)
    lines = [
        *read.remark_lines(made.remarks),
        *([options.axis_line(made.axis)] if made.axis else []),
        f"Wrote {output}: {options.sides(made.labels.shape)} voxels "
        f"of {options.sides(made.voxel_mm)} mm.",
        *options.material_lines(facts["materials"]),
        f"Its projections and the volume's differ by {made.difference:.1%}; see {projections}.",
        f"Wrote {picture}, to check the labels by, and {recipe}.",
        f"Next: xrayfeed preview {shlex.quote(str(recipe))}",
    ]
    paths = {"path": output, "recipe": recipe, "picture": picture, "projections": projections}
    facts["difference"] = made.difference
    options.report(paths | facts | made.axis | {"remarks": made.remarks}, lines, as_json)


def _ranges(text: str) -> list[tuple[int | None, int | None]]:
    found = [re.fullmatch(r"\s*(-?\d+)?\s*:\s*(-?\d+)?\s*", each) for each in text.split(",")]
    if len(found) != 3 or not all(found):
        raise InputError(
            f"--crop takes FIRST:END for z, y and x, as in 10:200,:,30:-30; got {text}"
        )
    ends = [[int(end) if end else None for end in each.groups()] for each in found if each]
    return [(first, end) for first, end in ends]
