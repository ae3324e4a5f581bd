"""The command that turns a reconstructed volume into an object model."""

import math
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from xrayfeed.cli import options


def model(
    volume: Annotated[Path, Argument(help="A TIFF stack, a folder of TIFF slices, or NIfTI.")],
    output: Annotated[Path, Option("-o", "--output", help="The model file, such as part.npz.")],
    voxel_mm: Annotated[
        str | None, Option(metavar="MM", help="The voxel's side, or its three sides as Z,Y,X.")
    ] = None,
    mu_per_mm: Annotated[
        float | None,
        Option(help="The main material's attenuation, if grey values are not in 1/mm."),
    ] = None,
    materials: Annotated[
        str | None,
        Option(metavar="NAMES", help="From least to most dense, as in clay,stone; or how many."),
    ] = None,
    defect: Annotated[
        str | None, Option(metavar="NAME", help="The starter recipe's defect, such as void.")
    ] = None,
    median: Annotated[int, Option(min=1, max=7, help="The median filter's side in voxels.")] = 3,
    air: Annotated[
        bool | None,
        Option("--air/--no-air", help="Whether the darkest class is air; by default, checked."),
    ] = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Segment a reconstructed volume into an object model, with a starter recipe beside it."""
    from xrayfeed.generator.models.segmentation import default_names, segment
    from xrayfeed.generator.models.starter import starter_recipe
    from xrayfeed.generator.models.thresholds import MAX_CLASSES
    from xrayfeed.generator.models.volumes import read_volume
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.files import refuse_existing, write_bytes

    recipe = output.with_suffix(".toml")
    if output.resolve() in (recipe.resolve(), volume.resolve()):
        raise InputError(f"the model needs a name of its own, such as {output.stem}.npz")
    if not force:
        refuse_existing(output, recipe)
    if mu_per_mm is not None and not 0 < mu_per_mm <= 1000:
        raise InputError(f"--mu-per-mm must be above 0 and at most 1000, got {mu_per_mm}")
    given_mm = _sides_mm(voxel_mm) if voxel_mm else None
    names = [name.strip() for name in (materials or "").split(",") if name.strip()]
    if len(names) == 1 and names[0].isdecimal():
        if not 1 <= int(names[0]) < MAX_CLASSES:
            raise InputError(f"--materials takes 1 to {MAX_CLASSES - 1}, or names; got {materials}")
        names = default_names(int(names[0]))

    grey, stated_mm = read_volume(volume)
    sides_mm = given_mm or stated_mm
    missing = [] if sides_mm else ["it states no voxel size, or just 1 mm: give --voxel-mm"]
    if mu_per_mm is None and grey.dtype.kind != "f":
        missing.append(
            "its whole-number grey values are not attenuations: give the main material's with "
            "--mu-per-mm (at 60 keV, water has 0.021, concrete 0.06, aluminium 0.075, iron 0.95)"
        )
    if missing or not sides_mm:
        raise InputError(f"{volume}: " + "; and ".join(missing))

    made = segment(grey, sides_mm, names, mu_per_mm, median, air)
    text = starter_recipe(made, output.name, defect)
    made.save(output)
    write_bytes(recipe, text.encode())

    found = [
        {"name": name, "mu_per_mm": mu, "volume_mm3": volume_mm3}
        for (name, mu), volume_mm3 in zip(made.materials, made.volumes_mm3(), strict=True)
    ]
    result = {"path": str(output), "recipe": str(recipe), "materials": found}
    rows = [(m["name"], f"{m['mu_per_mm']:.4g}", f"{m['volume_mm3']:.4g}") for m in found]
    lines = [
        f"Wrote {output}: {' x '.join(map(str, made.labels.shape))} voxels "
        f"of {' x '.join(f'{side:.4g}' for side in sides_mm)} mm.",
        *options.table([("material", "mu_per_mm", "volume_mm3"), *rows]),
        f"Wrote {recipe}. Next: xrayfeed preview {shlex.quote(str(recipe))}",
    ]
    if len(found) == 1:
        lines.append(
            "It has one material and no voids, so the recipe has no defect to train on. "
            "--median 1 keeps details of a voxel or two, and --materials 2 forces a split."
        )
    options.report(result | {"shape": made.labels.shape, "voxel_mm": sides_mm}, lines, as_json)


def _sides_mm(text: str) -> tuple[float, float, float]:
    from xrayfeed.protocol.errors import InputError

    try:
        sides = [float(side) for side in text.lower().replace("x", ",").split(",")]
    except ValueError:
        sides = []
    if len(sides) not in (1, 3) or not all(0 < side < math.inf for side in sides):
        raise InputError(f"--voxel-mm takes one size, as in 0.2, or three, as Z,Y,X; got {text}")
    z_mm, y_mm, x_mm = sides * (3 // len(sides))
    return z_mm, y_mm, x_mm
