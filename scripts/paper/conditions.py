"""What each network of the paper's experiments is trained on."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from paper.populations import Population, Scan, unchanged
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.recipes.recipe import Recipe

SCANNED, BASIC, FROM_ONE = "scanned views", "basic modification", "generation from one"
NOISELESS, NOISY, ENDLESS = "noiseless projections", "noisy projections", "endless stream"

Images = dict[str, np.ndarray]


class Condition(NamedTuple):
    strategy: str
    scans: int
    volumes: int | None
    # None stands for the stream.
    make: Callable[[], Images] | None


def of_scans(scans: list[Scan]) -> Images:
    labels = np.repeat([scan.label for scan in scans], [len(scan.views) for scan in scans])
    return {"image": np.concatenate([scan.views for scan in scans]), "label": labels}


def from_one(study: str, population: Population, more: dict[str, Any]) -> Recipe:
    model = _of_highest_class(population)[0].model
    return load_recipe(study, population.rig | {"object.models": [str(model)]} | more)


def conditions(
    study: str, population: Population, views: int, scans: list[int], volumes: list[int]
) -> Iterator[Condition]:
    """`scans` are numbers for each class."""
    train, rig, sources = population.train, population.rig, _of_highest_class(population)
    classes = 1 + sources[0].label

    def generated(recipe: Recipe, seed: int, count: int) -> list[Scan]:
        recipe = load_recipe(recipe, {"deformation.volumes": count, "labels": ["label"]})
        source, made = TupleSource(recipe), []
        # Each turn shows every volume once.
        turns = [source.generate(seed, turn * count, count) for turn in range(views)]
        for volume, label in enumerate(turns[0]["label"]):
            made.append(Scan(label, np.stack([turn["image"][volume] for turn in turns]), None))
        return made

    def modified(count: int) -> Images:
        recipes = (
            load_recipe(f"{study}-basic", rig | {"object.models": [str(scan.model)]})
            for scan in sources[:count]
        )
        return of_scans([v for n, one in enumerate(recipes) for v in generated(one, n, classes)])

    def deformed(count: int) -> Images:
        return of_scans(generated(from_one(study, population, {}), 0, count))

    def projected(changes: dict[str, Any]) -> Images:
        made = []
        for seed, scan in enumerate(train):
            source = TupleSource(unchanged(study, rig, scan.model, changes))
            made.append(scan._replace(views=source.generate(seed, 0, views)["image"]))
        return of_scans(made)

    for count in _up_to([classes * each for each in scans], len(train)):
        yield Condition(SCANNED, count, None, partial(of_scans, train[:count]))
    yield Condition(NOISELESS, len(train), None, partial(projected, {"noise": None}))
    yield Condition(NOISY, len(train), None, partial(projected, {}))
    for count in _up_to(scans, len(sources)):
        yield Condition(BASIC, count, classes * count, partial(modified, count))
    for count in sorted(volumes):
        yield Condition(FROM_ONE, 1, count, partial(deformed, count))
    yield Condition(ENDLESS, 1, None, None)


def _of_highest_class(population: Population) -> list[Scan]:
    highest = max(scan.label for scan in population.train)
    return [scan for scan in population.train if scan.label == highest]


def _up_to(counts: list[int], last: int) -> list[int]:
    return sorted({min(count, last) for count in counts} | {last})
