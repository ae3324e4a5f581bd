"""The command that scores a network."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import xrayfeed
from xrayfeed.cli import options
from xrayfeed.cli.reading import RADIOGRAPHS, Reading, with_reading
from xrayfeed.reports.scores import SYNTHETIC, score_lines


@with_reading(RADIOGRAPHS)
def evaluate(
    run: options.Detector,
    real: Annotated[
        Path | None, Argument(help="A folder of real labelled images, to score on those.")
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            help="For figures of fraction maps; by default a new folder in the run.",
        ),
    ] = None,
    tuples: Annotated[int, Option(min=1, max=10**9, help="How many to score on.")] = 1200,
    recipe: Annotated[str | None, Option(help="Score on this recipe, not the run's own.")] = None,
    network: options.OwnNetwork = None,
    threshold: Annotated[
        float | None, Option(help="ONNX or a function: the output above which there is a defect.")
    ] = None,
    changes: options.Changes = None,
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
    """Score a run's best checkpoint on tuples that it never saw, or on real images."""
    found = xrayfeed.evaluate(
        run,
        recipe,
        real=real,
        tuples=tuples,
        output=output,
        network=network,
        threshold=threshold,
        workers=workers,
        endpoints=endpoints,
        key=key,
        timeout_s=timeout_s,
        device=device,
        force=force,
        changes=options.parsed_changes(changes),
        **reading,
    )
    lines = list(score_lines(found.as_dict(), f"images of {real}" if real else SYNTHETIC))
    if found.left_out:
        lines.append(f"Left out {found.left_out:,} images of objects that the run was trained on.")
    if found.figures:
        lines.append(f"Wrote {' and '.join(found.figures)}.")
    options.report(found.as_dict(), lines, as_json)
