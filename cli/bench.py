"""The command that measures tuples per second."""

from typing import Annotated, Any

from typer import Option

from xrayfeed.cli import options


def bench(
    recipe: options.RecipeName,
    workers: Annotated[
        str, Option(metavar="N,N", help="Pool sizes to time. 0 generates in this process.")
    ] = "0,1,2",
    seconds: Annotated[float, Option(min=0.01, max=3600, help="How long to time each.")] = 5,
    batch_size: Annotated[int, Option(help="Tuples per batch.")] = 32,
    changes: options.Changes = None,
    endpoints: options.Endpoints = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Measure tuples per second: in this process, and through ZeroMQ for each size of pool."""
    from xrayfeed.generator import timing
    from xrayfeed.generator.devices import choose_devices
    from xrayfeed.generator.pool import Pool
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.job import Job
    from xrayfeed.protocol.progress import tracked

    sizes = workers.replace(",", " ").split()
    if not sizes or not all(size.isdecimal() for size in sizes):
        raise InputError(f"--workers takes whole numbers, as in 0,1,2; got {workers}")
    job = Job.load(options.changed_recipe(recipe, changes))
    runs: list[dict[str, Any]] = []
    if endpoints:
        runs.append(timing.time_service(job, endpoints, batch_size, seconds))
    else:
        for size in tracked(map(int, sizes), len(sizes), "Timing"):
            if size:
                with Pool(size, choose_devices(device)) as pool:
                    runs.append(timing.time_service(job, pool.endpoints, batch_size, seconds))
            else:
                runs.append(timing.time_in_process(job, device, batch_size, seconds))
    rows = [(r["workers"] or "in process", f"{r['tuples_per_s']:,.1f}", r["device"]) for r in runs]
    lines = options.table([("workers", "tuples/s", "device"), *rows])
    for run in runs:
        for stage, time_us in run.get("stage_us_per_tuple", {}).items():
            lines.append(f"{stage}: {time_us:,.1f} us a tuple")
    best = max(runs, key=lambda run: run["tuples_per_s"])
    result = {"tuples_per_s": best["tuples_per_s"], "device": best["device"], "runs": runs}
    options.report(result, lines, as_json)
