"""Options and output that several commands share."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from xrayfeed.generator.models.model import ObjectModel
    from xrayfeed.protocol.recipes.loading import RecipeLike
    from xrayfeed.protocol.recipes.recipe import Recipe

RecipeName = Annotated[str, Argument(metavar="RECIPE", help="A preset's name or a TOML file.")]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe, as in scanner.rows=64."),
]
Seed = Annotated[int, Option(help="With the recipe and an index, it fixes a tuple.")]
Device = Annotated[str, Option(help="Where to generate: auto, cpu, cuda or cuda:N.")]
Devices = Annotated[
    str, Option(help="Where to generate: auto, cpu, cuda, or a list of GPUs such as cuda:0,2.")
]
NetworkDevice = Annotated[str, Option(help="Where the network runs: auto, cpu, cuda or cuda:N.")]
ComputeDevice = Annotated[str, Option(help="Where to compute: auto, cpu, cuda or cuda:N.")]
RunPath = Annotated[Path, Argument(help="A run's folder, or one of its checkpoints.")]
Endpoints = Annotated[
    list[str] | None,
    Option("--endpoint", metavar="HOST:PORT", help="Use this running service. May be repeated."),
]
KeyFile = Annotated[
    Path | None, Option("--key", help="A file from `xrayfeed keys`; by default XRAYFEED_KEY.")
]
Timeout = Annotated[
    float | None,
    Option(min=0.1, max=10**6, help="How long to wait for any tuple; by default three minutes."),
]
Force = Annotated[bool, Option("--force", help="Replace what is there.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def changed_recipe(name: "RecipeLike", changes: list[str] | None, **training: Any) -> "Recipe":
    """The recipe, after `--set` and the options that stand for keys of its training section."""
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.recipes.loading import load_recipe

    values: dict[str, Any] = {}
    for change in changes or ():
        key, equals, text = (part.strip() for part in change.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, as in scanner.rows=64, got {change}")
        try:
            values[key] = None if text.lower() == "none" else tomllib.loads(f"v = {text}")["v"]
        except tomllib.TOMLDecodeError:
            values[key] = text
    values |= {f"training.{key}": value for key, value in training.items() if value is not None}
    return load_recipe(name, values)


def report(result: Mapping[str, Any], lines: Iterable[str], as_json: bool) -> None:
    print(json.dumps(result) if as_json else "\n".join(lines), flush=True)


def sides(values: Iterable[float]) -> str:
    return " x ".join(f"{value:.4g}" for value in values)


def axis_line(axis: Mapping[str, float]) -> str:
    return (
        f"The axis lies {axis['axis_offset_pixels']:.2f} pixels from the images' middle, "
        f"and leans by {axis['axis_tilt_deg']:.2f} degrees."
    )


def model_facts(model: "ObjectModel") -> dict[str, Any]:
    materials = [
        {"name": name, "mu_per_mm": mu, "volume_mm3": volume_mm3}
        for (name, mu), volume_mm3 in zip(model.materials, model.volumes_mm3(), strict=True)
    ]
    grid = {"shape": model.labels.shape, "voxel_mm": model.voxel_mm, "centre_mm": model.centre_mm}
    kept = {"texture": model.texture is not None, "hardening": bool(model.hardening)}
    return grid | kept | {"materials": materials}


def material_lines(materials: Iterable[Mapping[str, Any]]) -> list[str]:
    rows = [(m["name"], f"{m['mu_per_mm']:.4g}", f"{m['volume_mm3']:.4g}") for m in materials]
    return table([("material", "mu_per_mm", "volume_mm3"), *rows])


def table(rows: Iterable[Iterable[object]]) -> list[str]:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
