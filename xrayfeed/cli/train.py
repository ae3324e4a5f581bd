"""The command that trains a network."""

import os
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from xrayfeed.cli import options
from xrayfeed.cli.feeds import Workers, open_stream, read_real
from xrayfeed.cli.reading import RADIOGRAPHS, Reading, with_reading
from xrayfeed.reports.scores import SYNTHETIC, draw_score, score_lines

if TYPE_CHECKING:
    from xrayfeed.protocol.recipes.loading import RecipeLike
    from xrayfeed.protocol.recipes.recipe import Recipe
    from xrayfeed.trainer.data.feed import Feed
    from xrayfeed.trainer.training.run import Run

_RUNS = Path("runs")
_SHEET_TUPLES = 12


@with_reading(RADIOGRAPHS)
def train(
    recipe: Annotated[
        str, Argument(help="A preset's name or a TOML file; with --resume, also a run's folder.")
    ],
    output: Annotated[
        Path | None,
        Option("-o", "--output", help="The run's folder; by default a new one in runs."),
    ] = None,
    task: Annotated[
        str | None, Option(help="For radiographs: classify, segment or regress.")
    ] = None,
    network: Annotated[
        str | None, Option(help="compact; a timm model, such as resnet18; or a U-Net's name.")
    ] = None,
    steps: Annotated[int | None, Option(help="Train for at most this many batches.")] = None,
    minutes: Annotated[float | None, Option(help="Train for at most this long.")] = None,
    batch_size: Annotated[int | None, Option(help="Tuples per step.")] = None,
    baseline: Annotated[
        bool,
        Option("--baseline", help="For tomograms: the paper's U-Net, optimiser and fixed set."),
    ] = False,
    real: Annotated[
        Path | None, Option(metavar="FOLDER", help="Train on these real labelled images instead.")
    ] = None,
    start: Annotated[
        Path | None, Option("--from", metavar="RUN", help="Fine-tune this run's network.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on from the run's last checkpoint, if it has one.")
    ] = False,
    allow_changes: Annotated[
        bool, Option("--allow-changes", help="Resume even with another recipe or seed.")
    ] = False,
    changes: options.Changes = None,
    seed: Annotated[
        int | None, Option(help="With the recipe and an index, it fixes a tuple. By default 0.")
    ] = None,
    workers: Workers = None,
    endpoints: options.Endpoints = None,
    key: options.KeyFile = None,
    timeout_s: options.Timeout = None,
    device: options.NetworkDevice = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
    *,
    reading: Reading,
) -> None:
    """Train a network on fresh tuples. Options override the recipe's training section."""
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.runs import LAST, REPORT
    from xrayfeed.protocol.support.progress import console

    if allow_changes and not resume:
        raise InputError("--allow-changes is for --resume; pass both")
    given: RecipeLike = recipe
    if named := _run_named(recipe, output, resume):
        from xrayfeed.trainer.training.run_folder import recipe_of

        given, output = recipe_of(named), named
    chosen = options.changed_recipe(
        _as_in_the_paper(given) if baseline else given,
        changes,
        task=task,
        network=network,
        steps=steps,
        minutes=minutes,
        batch_size=batch_size,
    )
    # Under torchrun, the first rank speaks.
    is_first = os.environ.get("RANK", "0") == "0"
    last = output / LAST if output and resume and (output / LAST).exists() else None

    import numpy as np

    from xrayfeed.protocol.recipes.job import Job
    from xrayfeed.reports import sheet
    from xrayfeed.reports.report import write_report
    from xrayfeed.trainer.checkpoints import load_checkpoint, read_header
    from xrayfeed.trainer.data import ranks
    from xrayfeed.trainer.data.real import TOO_FEW, RealSet
    from xrayfeed.trainer.data.sources import training_device
    from xrayfeed.trainer.training.run import Run
    from xrayfeed.trainer.training.run_folder import new_folder, refuse_used, unfinished

    # Training would refuse it too, but only after making the validation set.
    if output and is_first and not (last or force):
        refuse_used(output, Job.load(chosen))
    console.quiet, on = not is_first, training_device(device)
    if seed is None:
        seed = read_header(last).seed if last else 0
    first = load_checkpoint(start) if start else None
    seen = first.seen_images if first else []
    feed: AbstractContextManager[Feed]
    if images := read_real(real, chosen, reading):
        feed = nullcontext(RealSet(Job.load(chosen), images.batch, images.groups, seed, on, seen))
    else:
        source = {"workers": workers, "endpoints": endpoints, "key": key, "timeout_s": timeout_s}
        feed = open_stream(chosen, seed, device, **source)
    with feed as stream, ranks.joined(on, timeout_s or 0):
        if resume and not output and is_first and (found := unfinished(_RUNS, stream)):
            last = found / LAST
        # The first rank decides, so that all resume or none does.
        told = ranks.from_first(os.fsencode(last) if last and is_first else b"")
        last = Path(os.fsdecode(told)) if told else None
        run = Run(stream, first.network if first else None, last, allow_changes, seen)
        if not is_first:
            return run.follow()
        if resume and not last:
            console.print("There is no unfinished run of this recipe to resume, so one starts.")
        folder = last.parent if last else output or new_folder(_RUNS, Path(recipe).stem)
        names = [name for name in sheet.LIMITS if name in run.validation[0]]
        limits = {name: np.concatenate([each[name] for each in run.validation]) for name in names}
        for line in sheet.limit_lines(limits):
            console.print(line)
        real_images = len(images.groups) if images else 0
        scores: list[str] = []

        def conclude(summary: dict[str, Any]) -> None:
            if run.score:
                draw_score(folder, stream.recipe, run.score)
                scores.extend(
                    score_lines(summary, "real images of test objects" if real else SYNTHETIC)
                )
            else:
                scores.append(f"There is no score, since {TOO_FEW}. Evaluate on other objects.")
            text = {
                "training": _trained(summary, chosen),
                "scores": scores + sheet.limit_lines(limits),
            }
            write_report(folder, chosen, run.worst, None if real else seed, **text)

        summary = run.fit(
            folder, partial(_introduce, run, stream, folder, real_images), conclude, force
        )
    lines = [
        _trained(summary, chosen),
        *(
            f"{n:,} tuples, for scoring too, came from {worker}."
            for worker, n in summary["tuples_by_worker"].items()
        ),
        *scores,
        f"The run is in {folder}; open {REPORT} there in a browser.",
    ]
    options.report({"path": str(folder), **summary, **sheet.limit_shares(limits)}, lines, as_json)


def _trained(summary: dict[str, Any], recipe: "Recipe") -> str:
    return (
        f"Trained {summary['steps']:,} of {recipe.training.steps:,} steps, on "
        f"{summary['tuples_trained']:,} tuples in {summary['training_s']:.0f} s, "
        f"waiting for data {summary['wait_share']:.1%} of the time."
    )


def _run_named(recipe: str, output: Path | None, resume: bool) -> Path | None:
    """The run's folder, if that or its last checkpoint stands in the recipe's place."""
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.recipes.loading import preset_names
    from xrayfeed.protocol.runs import LAST, RECIPE

    path = Path(recipe)
    folder = path.parent if path.suffix == ".safetensors" else path
    is_recipe = (
        path.suffix.lower() == ".toml" or folder.is_file() or recipe.lower() in preset_names()
    )
    if is_recipe or not (resume or folder.is_dir()):
        return None
    # A trainer that was killed before its first checkpoint has left only the recipe.
    if not ((folder / LAST).exists() or (resume and path == folder and (folder / RECIPE).exists())):
        raise InputError(f"{path} is no preset, no recipe file and no run with a {LAST}")
    if not resume:
        raise InputError(f"{path} is a run; pass --resume to go on with it")
    if path not in (folder, folder / LAST):
        raise InputError(f"a run resumes from its {LAST}; to start from {path}, use --from")
    if output and output.resolve() != folder.resolve():
        raise InputError(f"a run goes on in its own folder; leave out -o, or copy {folder} first")
    return folder


def _introduce(run: "Run", stream: "Feed", folder: Path, real_images: int) -> None:
    import numpy as np

    from xrayfeed.protocol.runs import PREVIEW
    from xrayfeed.protocol.support.progress import console
    from xrayfeed.protocol.wire.client import devices_of
    from xrayfeed.reports import sheet

    first = run.validation[: -(-_SHEET_TUPLES // stream.batch_size)]
    shown = {key: np.concatenate([b[key] for b in first])[:_SHEET_TUPLES] for key in first[0]}
    sheet.draw_sheet(folder / PREVIEW, stream.recipe, shown)
    data = f"tuples made on {devices_of(stream.tuples_by_worker)}"
    console.print(
        f"Training {stream.recipe.training.network} on {stream.device}, with "
        f"{f'{real_images:,} real images' if real_images else data}. "
        f"Some are shown in {folder / PREVIEW}."
    )
    if run.progress.step:
        console.print(
            f"Resuming after step {run.progress.step:,} and {run.progress.tuples:,} tuples."
        )


def _as_in_the_paper(name: "RecipeLike") -> "Recipe":
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe
    from xrayfeed.protocol.recipes.schema.training import PAPER_BASELINE

    if not isinstance(recipe := options.changed_recipe(name, None), TomogramRecipe):
        raise InputError(f"--baseline is for tomograms, and {name} makes radiographs")
    return options.changed_recipe(recipe, None, **PAPER_BASELINE)
