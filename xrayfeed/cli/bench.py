"""The command that measures tuples per second."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import xrayfeed
from xrayfeed.cli import options
from xrayfeed.protocol.errors import InputError
from xrayfeed.reports.text import table

_BAR_WIDTH = 24


def bench(
    recipe: options.RecipeName,
    workers: Annotated[
        str | None,
        Option(
            metavar="N,N",
            help="Pool sizes to time; 0 generates in this process. By default, more until "
            "more do not help.",
        ),
    ] = None,
    seconds: Annotated[float, Option(min=0.01, max=3600, help="How long to time each.")] = 5,
    batch_size: Annotated[int, Option(help="Tuples per batch.")] = 32,
    output: Annotated[
        Path | None, Option("-o", "--output", help="Also draw the curve into this picture.")
    ] = None,
    changes: options.Changes = None,
    endpoints: options.Endpoints = None,
    key: options.KeyFile = None,
    device: options.Devices = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Measure tuples per second for each size of pool, or of a running service."""
    sizes = (workers or "").replace(",", " ").split()
    if workers is not None and not (sizes and all(size.isdecimal() for size in sizes)):
        raise InputError(f"--workers takes whole numbers, as in 0,1,2; got {workers}")
    found = xrayfeed.bench(
        recipe,
        output,
        workers=list(map(int, sizes)),
        seconds=seconds,
        batch_size=batch_size,
        endpoints=endpoints,
        key=key,
        device=device,
        force=force,
        changes=options.parsed_changes(changes),
    )
    shown = found.enough or max(found.runs, key=lambda run: run.tuples_per_s)
    rows = [
        (
            run.workers or "in process",
            f"{run.tuples_per_s:,.1f}",
            "#" * round(_BAR_WIDTH * run.tuples_per_s / found.tuples_per_s),
            run.limited_by,
        )
        for run in found.runs
    ]
    lines = [*table([("workers", "tuples/s", "", "limited by"), *rows]), f"Made on {found.device}."]
    for stage, time_us in shown.stage_us_per_tuple.items():
        lines.append(f"With {shown.name}, {stage}: {time_us:,.1f} us a tuple")
    result: dict[str, Any] = {"tuples_per_s": found.tuples_per_s, "device": found.device}
    result |= {"limited_by": shown.limited_by, "runs": list(map(vars, found.runs))}
    if found.enough and not endpoints:
        from xrayfeed.generator.compute.devices import choose_devices
        from xrayfeed.generator.service.timing import ALIKE

        result["recommended_workers"] = shown.workers
        lines.append(
            f"Recommended: {shown.name}, the fewest within {ALIKE:.0%} of the fastest "
            f"pool (xrayfeed serve --workers {-(-shown.workers // len(choose_devices(device)))})."
        )
    options.report(result, lines + [f"Wrote {output}."] * bool(output), as_json)
