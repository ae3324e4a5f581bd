"""The experiments of the foreign-object paper, and the endless stream beside its fixed sets.

    .venv/bin/python scripts/foreign_objects.py clay --small
    .venv/bin/python scripts/foreign_objects.py avocado --train scans/train --test scans/test

Each folder has a labels.csv, with a scan's folder as `file` and its class's number as `label`, and
each scan has its own settings file or scan.toml. Without folders, the objects are procedural.
Every network trains for the same number of steps. Finished ones are not trained again.
"""

import argparse
import json
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from paper import plots, populations
from paper.conditions import Condition, conditions, from_one, of_scans

from xrayfeed.protocol import XrayfeedError
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.support.files import write_bytes
from xrayfeed.trainer import TupleStream
from xrayfeed.trainer.checkpoints import load_checkpoint
from xrayfeed.trainer.data.real import RealSet, in_batches
from xrayfeed.trainer.data.sources import training_device
from xrayfeed.trainer.evaluation.scoring import score_on
from xrayfeed.trainer.training.run import TrainingRun

# Objects for training and for testing.
PAPER_SIZES = {"clay": (30, 30), "avocado": (36, 20)}
SMALL_TRAINING = {"network": "compact", "batch_size": 32, "learning_rate": 0.004, "shift_pixels": 3}
VALIDATIONS = 8


def accuracy(recipe: Recipe, images, seed: int, test: dict[str, np.ndarray]) -> float:
    """Of the checkpoint that did best on what was held back from its own training data."""
    device, size = training_device("auto"), recipe.training.batch_size
    if images:
        # As in the paper, single images are held back, and not whole objects.
        feed = RealSet(
            Job.load(recipe), images, np.arange(len(images["label"])), seed, device, tested=False
        )
    else:
        feed = TupleStream(recipe, size, seed, device=device, workers=0)
    with TemporaryDirectory() as folder:
        TrainingRun(feed).fit(Path(folder))
        network = load_checkpoint(Path(folder)).network.to(device)
    batches = in_batches(test, np.arange(len(test["label"])), size, device)
    return score_on(network, recipe, batches).result()["accuracy"]


def run(given: argparse.Namespace) -> None:
    study, folder = given.study, given.output
    settings = {
        k: str(v)
        for k, v in vars(given).items()
        if k not in ("seeds", "scans", "volumes", "output")
    }
    if not (kept := folder / "settings.json").exists():
        write_bytes(kept, json.dumps(settings).encode())
    if json.loads(kept.read_text()) != settings:
        sys.exit(f"error: {folder} holds results of other settings; choose another with -o")
    if given.train:
        folders, origin = (given.train, given.test), "real scans"
        population = populations.real(study, folders, given.views, folder / "models")
    else:
        sizes, origin = given.objects or PAPER_SIZES[study], "a synthetic, procedural population"
        population = populations.procedural(
            study, sizes, given.views, given.small, folder / "models"
        )
    training = (SMALL_TRAINING if given.small else {}) | {
        "steps": given.steps,
        "validate_every": max(given.steps // VALIDATIONS, 1),
        "patience": given.steps,
    }
    recipe = from_one(study, population, {f"training.{k}": v for k, v in training.items()})
    test = of_scans(population.test)

    def scored(each: Condition) -> dict:
        make, accuracies = cache(each.make or (lambda: None)), []
        for seed in range(given.seeds):
            name = f"{each.strategy}-{each.scans}-{each.volumes}-{seed}.json".replace(" ", "-")
            if not (path := folder / "accuracies" / name).exists():
                write_bytes(path, json.dumps(accuracy(recipe, make(), seed, test)).encode())
            accuracies.append(json.loads(path.read_text()))
        mean, spread = 100 * np.mean(accuracies), 100 * np.std(accuracies)
        cells = each.strategy, each.scans, each.volumes or "", f"{mean:.1f} +- {spread:.1f} %"
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        return dict(zip(each._fields[:3], each, strict=False)) | {"accuracies": accuracies}

    title = (
        f"{study}, on {origin}: {len(population.test)} test objects that training never saw, "
        f"{given.seeds} seeds of {given.steps:,} steps"
    )
    print(f"{title}\n| trained on | scans | generated volumes | accuracy |\n|---|---|---|---|")
    rows = list(map(scored, conditions(study, population, given.views, given.scans, given.volumes)))
    write_bytes(folder / "results.json", json.dumps({"title": title, "rows": rows}).encode())
    plots.draw(folder / "accuracy.png", rows, title)
    print(f"Wrote results.json and accuracy.png to {folder}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=PAPER_SIZES)
    parser.add_argument("--train", type=Path, help="a folder of real scans")
    parser.add_argument("--test", type=Path, help="another, of other objects")
    parser.add_argument("--objects", type=int, nargs=2, help="procedural: to train and to test")
    parser.add_argument("--small", action="store_true", help="a compact network, for a CPU")
    parser.add_argument("--steps", type=int, help="by default 10,000, or 1,500 with --small")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--views", type=int, default=72, help="of each object or volume")
    parser.add_argument("--scans", type=int, nargs="+", default=[1, 2, 4, 8], help="of each class")
    parser.add_argument("--volumes", type=int, nargs="+", default=[6, 18, 48, 96])
    parser.add_argument("-o", "--output", type=Path, help="by default runs/foreign-objects-STUDY")
    given = parser.parse_args()
    if bool(given.train) != bool(given.test):
        parser.error("give both --train and --test, or neither")
    given.steps = given.steps or (1500 if given.small else 10_000)
    given.output = given.output or Path("runs") / f"foreign-objects-{given.study}"
    try:
        run(given)
    except (XrayfeedError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
