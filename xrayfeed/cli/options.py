"""Options and output that several commands share."""

import json
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from xrayfeed.protocol.errors import InputError, rewording
from xrayfeed.reports.text import table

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
Detector = Annotated[
    str,
    Argument(
        metavar="RUN",
        help="A run or checkpoint; or, with --recipe, an ONNX file or a function's module:name.",
    ),
]
OwnNetwork = Annotated[
    str | None, Option(metavar="MODULE:NAME", help="Your own network, if the run has one.")
]
Workers = Annotated[
    int | None, Option(min=0, help="The size of its own pool; 0 generates in this process.")
]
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


def parsed_changes(changes: list[str] | None) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for change in changes or ():
        key, equals, text = (part.strip() for part in change.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, as in scanner.rows=64, got {change}")
        try:
            values[key] = None if text.lower() == "none" else tomllib.loads(f"v = {text}")["v"]
        except tomllib.TOMLDecodeError:
            values[key] = text
    return values


def report(result: Mapping[str, Any], lines: Iterable[str], as_json: bool) -> None:
    reword = rewording.get()
    remarks = {"remarks": list(map(reword, result["remarks"]))} if "remarks" in result else {}
    text = json.dumps({**result, **remarks}, default=os.fspath)
    print(text if as_json else reword("\n".join(lines)), flush=True)


def shown_fields(result: Any) -> dict[str, Any]:
    """Those of a result that its own `repr` shows."""
    return {each.name: getattr(result, each.name) for each in fields(result) if each.repr}


def sides(values: Iterable[float]) -> str:
    return " x ".join(f"{value:.4g}" for value in values)


def axis_line(axis: Mapping[str, float]) -> str:
    return (
        f"The axis lies {axis['axis_offset_pixels']:.2f} pixels from the images' middle, "
        f"and leans by {axis['axis_tilt_deg']:.2f} degrees."
    )


def material_lines(materials: Iterable[Mapping[str, Any]]) -> list[str]:
    rows = [(m["name"], f"{m['mu_per_mm']:.4g}", f"{m['volume_mm3']:.4g}") for m in materials]
    return table([("material", "mu_per_mm", "volume_mm3"), *rows])
