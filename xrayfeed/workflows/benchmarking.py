"""Tuples per second, for each size of pool."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xrayfeed.generator.compute.devices import choose_devices
from xrayfeed.generator.service import timing
from xrayfeed.protocol.errors import InputError, check_within
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.loading import RecipeLike, load_recipe
from xrayfeed.protocol.support.files import refuse_outputs
from xrayfeed.protocol.support.progress import say
from xrayfeed.protocol.wire.keys import KeyPath, find_key
from xrayfeed.workflows.arguments import Changes, PathLike, optional_path
from xrayfeed.workflows.pictures import Picture


@dataclass(frozen=True)
class Rate:
    workers: int
    device: str
    tuples_per_s: float
    stage_us_per_tuple: dict[str, float]
    limited_by: str

    @property
    def name(self) -> str:
        count = self.workers
        return f"{count} worker{'s' * (count > 1)}" if count else "this process alone"


@dataclass(frozen=True)
class Benchmark(Picture):
    """Measured rates. A notebook shows them as a curve.

    Attributes:
        tuples_per_s: the highest, which was measured on `device`.
        runs: each has `workers`, `tuples_per_s`, `stage_us_per_tuple` and `limited_by`.
        enough: the run of the smallest pool that is within 5 % of the fastest pool.
    """

    tuples_per_s: float
    device: str
    runs: list[Rate]
    enough: Rate | None

    def _draw(self, path: Path) -> None:
        from xrayfeed.reports.figures import draw_rates

        runs = list(map(vars, self.runs))
        draw_rates(path, f"On {self.device}", runs, self.enough.workers if self.enough else None)


def bench(
    recipe: RecipeLike,
    output: PathLike | None = None,
    *,
    workers: Sequence[int] | int | None = None,
    seconds: float = 5,
    batch_size: int = 32,
    changes: Changes | None = None,
    endpoints: Sequence[str] | None = None,
    key: KeyPath | None = None,
    device: str = "auto",
    force: bool = False,
) -> Benchmark:
    """Measure tuples per second for each size of pool, or of a running service.

    Args:
        output: a file for the curve: .png, .svg or .pdf.
        workers: the sizes to time; 0 generates in this process. By default, more and more, until
            more do not help.
        seconds: how long to time each.
    """
    check_within("seconds", seconds, 0.01, 3600)
    sizes, path = (
        [workers] if isinstance(workers, int) else list(workers or ()),
        optional_path(output),
    )
    if endpoints and sizes:
        raise InputError("a running service has its own workers; leave out `workers`")
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"`output` takes a .png, .svg or .pdf file, got {path}")
    refuse_outputs([path], [], force)
    job, runs = Job.load(load_recipe(recipe, changes)), []
    if endpoints:
        say("Timing the service...")
        runs.append(timing.time_service(job, endpoints, batch_size, seconds, find_key(key)))
    else:
        for run in timing.sweep(job, choose_devices(device), sizes, batch_size, seconds):
            say(f"Timed {Rate(**run).name}.")
            runs.append(run)
    rates, enough = [Rate(**run) for run in runs], timing.enough(runs)
    best = max(rates, key=lambda rate: rate.tuples_per_s)
    result = Benchmark(best.tuples_per_s, best.device, rates, Rate(**enough) if enough else None)
    if path:
        result._draw(path)
    return result
