"""The command that says how small a defect a network finds."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import xrayfeed
from xrayfeed.cli import options
from xrayfeed.cli.reading import numbers
from xrayfeed.protocol.runs import ONNX, POD_FILES
from xrayfeed.reports.text import table

_COUNTS = range(1, 11)


def pod(
    run: options.Detector,
    output: Annotated[
        Path | None, Option("-o", "--output", help="A folder; by default a new one in the run.")
    ] = None,
    false_alarm_rate: Annotated[
        float, Option(min=1e-4, max=0.5, help="Of clean images, as a share: 0.01 is 1 %.")
    ] = 0.01,
    tuples: Annotated[
        int, Option(min=60, max=10**6, help="About how many trials of each kind.")
    ] = 500,
    size_mm: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="Sizes to try; by default the recipe's.")
    ] = None,
    dose: Annotated[
        str | None, Option(metavar="FACTORS", help="A curve for each, as in 0.25,1,4.")
    ] = None,
    kvp: Annotated[
        str | None, Option(metavar="VOLTAGES", help="A curve for each of the first tube's.")
    ] = None,
    recipe: Annotated[str | None, Option(help="Try this recipe, not the run's own.")] = None,
    network: options.OwnNetwork = None,
    changes: options.Changes = None,
    workers: options.Workers = None,
    endpoints: options.Endpoints = None,
    key: options.KeyFile = None,
    timeout_s: options.Timeout = None,
    device: options.NetworkDevice = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Plot the probability of detection against size, with the size found nine times in ten."""
    span = numbers(size_mm, "--size-mm", "two sizes, as in 0.2,5", [2]) if size_mm else None
    factors = numbers(dose, "--dose", "up to ten factors, as in 0.25,1,4", _COUNTS) if dose else []
    voltages = numbers(kvp, "--kvp", "up to ten voltages, as in 60,90", _COUNTS) if kvp else []
    found = xrayfeed.pod(
        run,
        recipe,
        output,
        size_mm=span,
        dose=factors,
        kvp=voltages,
        false_alarm_rate=false_alarm_rate,
        tuples=tuples,
        network=network,
        workers=workers,
        endpoints=endpoints,
        key=key,
        timeout_s=timeout_s,
        device=device,
        force=force,
        changes=options.parsed_changes(changes),
    )
    lines = [found.title, *_lines(found.curves)]
    lines.append(
        f"Wrote {', '.join(POD_FILES)} to {found.path}."
        if found.path
        else "Add -o FOLDER for a plot and tables."
    )
    if not found.run:
        lines.append(
            f"Its threshold is {found.curves[0].threshold:.4g}."
            if len({c.threshold for c in found.curves}) == 1
            else "Each setting has its own threshold; see the table."
        )
    elif found.threshold is None:
        lines.append("The run's threshold is unchanged. Give one dose and voltage to set it.")
    else:
        lines.append(
            f"predict and export now reject a product whose score is above {found.threshold:.4g}."
        )
        if (stale := found.run.folder / ONNX).exists():
            lines.append(f"{stale} does not have that threshold; export it again, with --force.")
    result = {
        "path": found.path,
        "data": "simulated",
        "false_alarm_rate": false_alarm_rate,
        "threshold": found.threshold,
        "curves": list(map(_for_json, found.curves)),
    }
    options.report(result, lines, as_json)


def _for_json(curve: "xrayfeed.PodCurve") -> dict[str, Any]:
    outside = {
        key: curve.shown(key) for key in curve.SIZES if not 0 < getattr(curve, key) < math.inf
    }
    return curve.row() | dict.fromkeys(outside) | {"outside": outside}


def _lines(curves: list["xrayfeed.PodCurve"]) -> Iterator[str]:
    header = "defect", "trials", "a50, mm", "a90, mm", "a90/95, mm", "found from a90/95 up"
    cells = [
        (
            curve.name,
            row["trials"],
            *map(curve.shown, curve.SIZES),
            f"{row['found_above']} of {row['trials_above']}" if row["trials_above"] else "",
        )
        for curve, row in ((curve, curve.row()) for curve in curves)
    ]
    yield from table([header, *cells])
    if not all(0 < curve.a90_95_mm < math.inf for curve in curves):
        yield "Where a size lies outside of those that were tried, widen them with --size-mm."
