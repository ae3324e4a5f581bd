"""The command that trains a network."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import xrayfeed
from xrayfeed.cli import options
from xrayfeed.cli.reading import RADIOGRAPHS, Reading, with_reading
from xrayfeed.protocol.runs import REPORT
from xrayfeed.reports.scores import summary_lines, trained_line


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
        str | None,
        Option(
            help="compact; a timm model, such as resnet18; a U-Net's name; or your own module:name."
        ),
    ] = None,
    loss: Annotated[str | None, Option(metavar="MODULE:NAME", help="Your own loss.")] = None,
    augmentation: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="Your own, in place of the recipe's.")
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
    workers: options.Workers = None,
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
    run = xrayfeed.train(
        recipe,
        output,
        network=network,
        loss=loss,
        augmentation=augmentation,
        task=task,
        steps=steps,
        minutes=minutes,
        batch_size=batch_size,
        baseline=baseline,
        real=real,
        start=start,
        resume=resume,
        allow_changes=allow_changes,
        seed=seed,
        workers=workers,
        endpoints=endpoints,
        key=key,
        timeout_s=timeout_s,
        device=device,
        force=force,
        changes=options.parsed_changes(changes),
        **reading,
    )
    # Under torchrun, the first rank speaks.
    if os.environ.get("RANK", "0") != "0" or not run.summary:
        return
    summary = run.summary.as_dict()
    lines = [
        trained_line(summary, run.recipe.training.steps),
        *(
            f"{n:,} tuples, for scoring too, came from {worker}."
            for worker, n in summary["tuples_by_worker"].items()
        ),
        *summary_lines(summary, bool(real)),
        f"The run is in {run.folder}; open {REPORT} there in a browser.",
    ]
    options.report({"path": run.folder, **summary, **run.limits}, lines, as_json)
