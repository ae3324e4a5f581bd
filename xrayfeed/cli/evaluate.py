"""The command that scores a network."""

import itertools
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from xrayfeed.cli import options
from xrayfeed.cli.feeds import Workers, open_stream, read_real
from xrayfeed.cli.reading import RADIOGRAPHS, Reading, with_reading
from xrayfeed.reports.scores import SYNTHETIC, draw_score, score_lines


@with_reading(RADIOGRAPHS)
def evaluate(
    run: options.RunPath,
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
    changes: options.Changes = None,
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
    """Score a run's best checkpoint on tuples that it never saw, or on real images."""
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.runs import FIGURES, RECIPE, folder_of
    from xrayfeed.protocol.support.files import refuse_existing
    from xrayfeed.trainer.checkpoints import load_checkpoint
    from xrayfeed.trainer.data.real import image_hashes, in_batches, unseen_rows
    from xrayfeed.trainer.data.sources import training_device
    from xrayfeed.trainer.evaluation import scoring as evaluation

    if real and (recipe or changes):
        raise InputError(
            "--recipe and --set change generated tuples; leave them out for real images"
        )
    checkpoint = load_checkpoint(run)
    own = checkpoint.network.recipe
    if images := read_real(real, own, reading):
        on = training_device(device)
        rows = unseen_rows(
            image_hashes(images.batch["image"]), images.groups, checkpoint.seen_images
        )
        if not len(rows):
            raise InputError(f"{run} was trained on every object of {real}; give images of others")
        batches = in_batches(images.batch, rows, own.training.batch_size, on)
        result = evaluation.score_on(checkpoint.network.to(on), own, batches).result()
        lines, left_out = (
            list(score_lines(result, f"images of {real}")),
            len(images.groups) - len(rows),
        )
        if left_out:
            lines.append(f"Left out {left_out:,} images of objects that the run was trained on.")
        return options.report(
            result | {"left_out": left_out, "remarks": images.remarks}, lines, as_json
        )
    home = folder_of(run)
    folders = (home / f"evaluation-{number}" for number in itertools.count(1))
    folder = output or next(each for each in folders if not each.exists())
    if not force:
        refuse_existing(*(folder / name for name in FIGURES))
    chosen = options.changed_recipe(recipe or home / RECIPE, changes)
    evaluation.check_same_images(checkpoint.network, chosen)
    chosen = options.changed_recipe(chosen, None, task=own.training.task)
    source = {"workers": workers, "endpoints": endpoints, "key": key, "timeout_s": timeout_s}
    with open_stream(chosen, checkpoint.seed, device, **source) as stream:
        score = evaluation.evaluate(checkpoint.network, stream, tuples)
    result = score.result()
    lines = list(score_lines(result, SYNTHETIC))
    if figures := draw_score(folder, chosen, score):
        result["figures"] = figures
        lines.append(f"Wrote {' and '.join(figures)}.")
    options.report(result, lines, as_json)
