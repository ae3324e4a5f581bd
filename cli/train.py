"""The commands that train a network and score it."""

import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from xrayfeed.cli import options

if TYPE_CHECKING:
    from xrayfeed.protocol.recipe import Recipe
    from xrayfeed.trainer import TupleStream

Workers = Annotated[
    int | None, Option(min=0, help="The size of its own pool; 0 generates in this process.")
]
Device = Annotated[str, Option(help="Where the network runs: auto, cpu, cuda or cuda:N.")]
_SHEET_TUPLES = 12


def train(
    recipe: options.RecipeName,
    output: Annotated[
        Path | None,
        Option("-o", "--output", help="The run's folder; by default a new one in runs."),
    ] = None,
    task: Annotated[str | None, Option(help="classify or segment.")] = None,
    network: Annotated[str | None, Option(help="A timm model, such as resnet18.")] = None,
    steps: Annotated[int | None, Option(help="Train for at most this many batches.")] = None,
    minutes: Annotated[float | None, Option(help="Train for at most this long.")] = None,
    batch_size: Annotated[int | None, Option(help="Tuples per step.")] = None,
    changes: options.Changes = None,
    seed: options.Seed = 0,
    workers: Workers = None,
    endpoints: options.Endpoints = None,
    device: Device = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Train a classifier or a segmenter on fresh tuples. Options override the recipe's training."""
    import numpy as np

    from xrayfeed.cli import sheet
    from xrayfeed.protocol.client import devices_of
    from xrayfeed.protocol.files import refuse_existing
    from xrayfeed.protocol.progress import console

    chosen = options.changed_recipe(
        recipe,
        changes,
        task=task,
        network=network,
        steps=steps,
        minutes=minutes,
        batch_size=batch_size,
    )
    folder = output or Path("runs") / f"{Path(recipe).stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    if not force and not (folder.is_dir() and not any(folder.iterdir())):
        refuse_existing(folder)

    from xrayfeed.trainer.training import Run

    # Lightning draws its bar on standard output.
    with (
        redirect_stdout(sys.stderr),
        _open_stream(chosen, seed, workers, endpoints, device) as stream,
    ):
        run = Run(stream)
        first = run.validation[: -(-_SHEET_TUPLES // stream.batch_size)]
        shown = {key: np.concatenate([b[key] for b in first])[:_SHEET_TUPLES] for key in first[0]}
        sheet.draw_sheet(folder / "preview.png", stream.recipe, shown)
        limits = {key: np.concatenate([b[key] for b in run.validation]) for key in sheet.LIMITS}
        for line in sheet.limit_lines(limits):
            console.print(line)
        console.print(
            f"Training {chosen.training.network} on {stream.device}, with tuples made on "
            f"{devices_of(stream.tuples_by_worker)}. Some are shown in {folder / 'preview.png'}."
        )
        summary = run.fit(folder)
    lines = [
        f"Trained on {summary['tuples_trained']:,} tuples in {summary['training_s']:.0f} s, "
        f"waiting for data {summary['wait_share']:.1%} of the time.",
        *(f"{n:,} tuples came from {worker}." for worker, n in summary["tuples_by_worker"].items()),
        *_score_lines(summary),
        f"The run is in {folder}.",
    ]
    options.report({"path": str(folder), **summary, **sheet.limit_shares(limits)}, lines, as_json)


def evaluate(
    run: Annotated[Path, Argument(help="A run's folder, or one of its checkpoints.")],
    tuples: Annotated[int, Option(min=1, max=10**9, help="How many to score on.")] = 1200,
    recipe: Annotated[str | None, Option(help="Score on this recipe, not the run's own.")] = None,
    changes: options.Changes = None,
    workers: Workers = None,
    endpoints: options.Endpoints = None,
    device: Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Score a run's best checkpoint on tuples that neither training nor validation saw."""
    from xrayfeed.trainer import evaluation
    from xrayfeed.trainer.checkpoints import load_checkpoint

    checkpoint = load_checkpoint(run)
    own = (run if run.is_dir() else run.parent) / "recipe.toml"
    task = checkpoint.network.recipe.training.task
    chosen = options.changed_recipe(recipe or str(own), changes, task=task)
    with _open_stream(chosen, checkpoint.seed, workers, endpoints, device) as stream:
        result = evaluation.evaluate(checkpoint.network, stream, tuples)
    options.report(result, _score_lines(result), as_json)


def _open_stream(
    recipe: "Recipe", seed: int, workers: int | None, endpoints: list[str] | None, device: str
) -> "TupleStream":
    from xrayfeed.trainer import TupleStream
    from xrayfeed.trainer.networks import target_label
    from xrayfeed.trainer.sources import training_device

    return TupleStream(
        recipe.with_labels(target_label(recipe.training)),
        recipe.training.batch_size,
        seed,
        device=training_device(device),
        workers=workers,
        endpoints=endpoints,
    )


def _score_lines(result: dict[str, Any]) -> Iterator[str]:
    if "iou" in result:
        yield f"IoU {result['iou']:.3f} on {result['tuples']:,} unseen synthetic tuples."
        return
    yield f"Accuracy {result['accuracy']:.1%} on {result['tuples']:,} unseen synthetic tuples."
    rows = zip(result["classes"], result["confusion"], strict=True)
    header = ["true \\ predicted", *result["classes"]]
    yield from options.table([header, *([name, *counts] for name, counts in rows)])
