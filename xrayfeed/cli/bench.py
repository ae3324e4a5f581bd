"""The command that measures tuples per second."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from xrayfeed.cli import options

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
    from xrayfeed.generator.compute.devices import choose_devices
    from xrayfeed.generator.service import timing
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.recipes.job import Job
    from xrayfeed.protocol.support.files import refuse_outputs
    from xrayfeed.protocol.support.progress import console
    from xrayfeed.protocol.wire.keys import find_key

    sizes = (workers or "").replace(",", " ").split()
    if workers is not None and not (sizes and all(size.isdecimal() for size in sizes)):
        raise InputError(f"--workers takes whole numbers, as in 0,1,2; got {workers}")
    if endpoints and workers:
        raise InputError("a running service has its own workers; leave out --workers")
    if output and output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"-o takes a .png, .svg or .pdf file, got {output}")
    refuse_outputs([output], [], force)
    job = Job.load(options.changed_recipe(recipe, changes))
    runs: list[dict[str, Any]] = []
    if endpoints:
        console.print("Timing the service...")
        runs.append(timing.time_service(job, endpoints, batch_size, seconds, find_key(key)))
    else:
        devices = choose_devices(device)
        for run in timing.sweep(job, devices, list(map(int, sizes)), batch_size, seconds):
            console.print(f"Timed {_name(run)}.")
            runs.append(run)
    best = max(runs, key=lambda run: run["tuples_per_s"])
    enough = timing.enough(runs)
    lines = [*_curve(runs, best["tuples_per_s"]), f"Made on {best['device']}."]
    for stage, time_us in (enough or best)["stage_us_per_tuple"].items():
        lines.append(f"With {_name(enough or best)}, {stage}: {time_us:,.1f} us a tuple")
    result = {name: best[name] for name in ("tuples_per_s", "device")}
    result |= {"limited_by": (enough or best)["limited_by"], "runs": runs}
    if enough and not endpoints:
        result["recommended_workers"] = enough["workers"]
        lines.append(
            f"Recommended: {_name(enough)}, the fewest within {timing.ALIKE:.0%} of the fastest "
            f"pool (xrayfeed serve --workers {-(-enough['workers'] // len(devices))})."
        )
    if output:
        from xrayfeed.reports.figures import draw_rates

        draw_rates(output, f"{recipe} on {best['device']}", runs, result.get("recommended_workers"))
        lines.append(f"Wrote {output}.")
    options.report(result, lines, as_json)


def _name(run: dict[str, Any]) -> str:
    count = run["workers"]
    return f"{count} worker{'s' * (count > 1)}" if count else "this process alone"


def _curve(runs: list[dict[str, Any]], most: float) -> Iterator[str]:
    rows = [
        (
            run["workers"] or "in process",
            f"{run['tuples_per_s']:,.1f}",
            "#" * round(_BAR_WIDTH * run["tuples_per_s"] / most),
            run["limited_by"],
        )
        for run in runs
    ]
    yield from options.table([("workers", "tuples/s", "", "limited by"), *rows])
