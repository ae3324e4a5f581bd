"""Carries out a request to train: its data, its folder, its preview and its report."""

import operator
import os
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from xrayfeed.protocol.layout import Batch
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.runs import LAST, PREVIEW
from xrayfeed.protocol.support.progress import console, say
from xrayfeed.protocol.wire.client import devices_of
from xrayfeed.reports import scores, sheet
from xrayfeed.reports.report import write_report
from xrayfeed.trainer.checkpoints import load_checkpoint, read_header
from xrayfeed.trainer.data import ranks
from xrayfeed.trainer.data.feed import Feed
from xrayfeed.trainer.data.real import RealSet
from xrayfeed.trainer.data.sources import training_device
from xrayfeed.trainer.networks.building import for_own_network
from xrayfeed.trainer.networks.own_parts import OwnParts
from xrayfeed.trainer.training.run import TrainingRun
from xrayfeed.trainer.training.run_folder import new_folder, refuse_used, unfinished
from xrayfeed.workflows.feeds import Generators, read_real
from xrayfeed.workflows.runs import Run

_RUNS = Path("runs")
_SHEET_TUPLES = 12


class Request(NamedTuple):
    """The arguments of `train`. `name` begins that of a new folder."""

    recipe: Recipe
    name: str
    folder: Path | None
    own: OwnParts
    generators: Generators
    real: Path | None
    reading: dict[str, Any]
    start: Path | None
    resume: bool
    allow_changes: bool
    seed: int | None
    device: str
    force: bool


def carry_out(request: Request) -> Run:
    own, output, on = request.own, request.folder, training_device(request.device)
    recipe = request.recipe if own.network is None else for_own_network(request.recipe)
    # Under torchrun, the first rank speaks.
    is_first = os.environ.get("RANK", "0") == "0"
    last = output / LAST if output and request.resume and (output / LAST).exists() else None
    # Training would refuse it too, but only after making the validation set.
    if output and is_first and not (last or request.force):
        refuse_used(output, Job.load(recipe))
    seed = (
        (read_header(last).seed if last else 0)
        if request.seed is None
        else operator.index(request.seed)
    )
    first = load_checkpoint(request.start, own) if request.start else None
    seen = first.seen_images if first else []
    with ExitStack() as stack:
        stack.callback(setattr, console, "quiet", console.quiet)
        console.quiet |= not is_first
        # Training seeds PyTorch at every step, which must not fix the caller's later draws.
        stack.enter_context(torch.random.fork_rng([on] if on.type == "cuda" else []))
        feed: AbstractContextManager[Feed]
        if images := read_real(request.real, recipe, request.reading):
            feed = nullcontext(
                RealSet(Job.load(recipe), images.batch, images.groups, seed, on, seen)
            )
        else:
            feed = request.generators.stream(recipe, seed, request.device)
        stream = stack.enter_context(feed)
        stack.enter_context(ranks.joined(on, request.generators.timeout_s or 0))
        if request.resume and not output and is_first and (found := unfinished(_RUNS, stream)):
            last = found / LAST
        # The first rank decides, so that all resume or none does.
        last = _from_first(last if is_first else None)
        run = TrainingRun(
            stream, first.network if first else None, last, request.allow_changes, seen, own
        )
        if request.resume and not last:
            say("There is no unfinished run of this recipe to resume, so one starts.")
        chosen = (
            (last.parent if last else output or new_folder(_RUNS, request.name))
            if is_first
            else None
        )
        folder = _from_first(chosen) or Path()
        if not is_first:
            run.follow()
            return Run(folder, own)
        names = [name for name in sheet.LIMITS if name in run.validation[0]]
        limits = {name: np.concatenate([each[name] for each in run.validation]) for name in names}
        for line in sheet.limit_lines(limits):
            say(line)
        introduce = partial(_introduce, run, stream, folder, len(images.groups) if images else 0)
        run.fit(folder, introduce, partial(_report, run, stream, folder, limits), request.force)
    return Run(folder, own, sheet.limit_shares(limits))


def _from_first(path: Path | None) -> Path | None:
    told = ranks.from_first(os.fsencode(path) if path else b"")
    return Path(os.fsdecode(told)) if told else None


def _introduce(run: TrainingRun, stream: Feed, folder: Path, real_images: int) -> None:
    first = run.validation[: -(-_SHEET_TUPLES // stream.batch_size)]
    shown = {key: np.concatenate([b[key] for b in first])[:_SHEET_TUPLES] for key in first[0]}
    sheet.draw_sheet(folder / PREVIEW, stream.recipe, shown)
    data = f"tuples made on {devices_of(stream.tuples_by_worker)}"
    name = run.progress.own_parts.get("network", stream.recipe.training.network)
    say(
        f"Training {name} on {stream.device}, with "
        f"{f'{real_images:,} real images' if real_images else data}. "
        f"Some are shown in {folder / PREVIEW}."
    )
    if run.progress.step:
        say(f"Resuming after step {run.progress.step:,} and {run.progress.tuples:,} tuples.")


def _report(
    run: TrainingRun, stream: Feed, folder: Path, limits: Batch, summary: dict[str, Any]
) -> None:
    recipe, is_real = stream.recipe, isinstance(stream, RealSet)
    if run.score:
        scores.draw_score(folder, recipe, run.score)
    write_report(
        folder,
        recipe,
        run.worst,
        None if is_real else stream.seed,
        training=scores.trained_line(summary, recipe.training.steps),
        scores=[*scores.summary_lines(summary, is_real), *sheet.limit_lines(limits)],
    )
