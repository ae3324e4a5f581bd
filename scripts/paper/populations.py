"""Scanned objects to train and to test on: real ones, or procedural stand-ins."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from experiments import xrayfeed
from scipy import ndimage

from xrayfeed.generator.models.builtin import builtin_model
from xrayfeed.generator.scans.inspection.label_table import read_table
from xrayfeed.generator.scans.inspection.radiographs import read_radiographs
from xrayfeed.generator.scans.modelling.comparison import spread_views
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.support.progress import tracked

_FIRST_TEST_VARIANT = 1000
_SMALL_BINNING = 4
_SMALL_SCANNER = {"scanner.rows": 64, "scanner.columns": 64, "scanner.pixel_mm": 1.8}
_PIXELS_IN_A_SMALL_ONE = 36
# What the stand-ins' views have and generated ones lack, as real views would.
_FLAWS = {"focal_spot_mm": 0.5, "scatter_fraction": 0.02, "gain_error": 0.001}
_AIR_SHARES_KEPT = ((0.01, 0.3), (0.37, 1))


class Scan(NamedTuple):
    label: int
    views: np.ndarray
    # Only for those that are trained on.
    model: Path | None


class Population(NamedTuple):
    """`rig` is the changes that suit the study's presets to these scans."""

    train: list[Scan]
    test: list[Scan]
    rig: dict[str, Any]


def unchanged(study: str, rig: dict[str, Any], model: Path, more: dict[str, Any]) -> Recipe:
    """A model's views, with nothing deformed, added or removed."""
    bare = {"foreign_objects": None, "region_removal": None, "labels": []}
    return load_recipe(f"{study}-basic", rig | bare | {"object.models": [str(model)]} | more)


def procedural(study: str, sizes: tuple[int, int], views: int, small: bool, folder: Path):
    preset = load_recipe(study)
    rig: dict[str, Any] = {}
    if small:
        rig = _SMALL_SCANNER | {
            "noise.open_beam_count": _PIXELS_IN_A_SMALL_ONE * preset.noise.open_beam_count[0],
            "noise.sigma_count": _PIXELS_IN_A_SMALL_ONE**0.5 * preset.noise.sigma_count,
        }

    def scan(variant: int, label: int) -> Scan:
        path = folder / f"{variant}.npz"
        if not path.exists():
            _individual(study, variant, label, _SMALL_BINNING if small else 1).save(path)
        recipe = unchanged(study, rig, path, {"realism": _FLAWS})
        return Scan(label, TupleSource(recipe).generate(variant, 0, views)["image"], path)

    classes = len(preset.class_names)
    train, test = (
        [scan(first + n, n % classes) for n in tracked(range(size), size, "Making objects")]
        for first, size in zip((0, _FIRST_TEST_VARIANT), sizes, strict=True)
    )
    return Population(train, test, rig)


def _individual(study: str, variant: int, label: int, binning: int):
    """Defects are thinned otherwise than by the generator, and each has a size of its own."""
    model, rng = builtin_model(study, variant, binning), np.random.default_rng(variant)
    labels, names = model.labels.copy(), [material.name for material in model.materials]
    if study == "clay":
        stones = ndimage.label(labels == 1 + names.index("stone"), np.ones((3, 3, 3)))[0]
        labels[np.isin(stones, 1 + rng.permutation(stones.max())[label:])] = 1 + names.index("clay")
    else:
        air = np.argwhere(labels == 1 + names.index("air"))
        outwards = np.argsort(np.linalg.norm(air - rng.choice(air), axis=1))
        removed = air[outwards[int(rng.uniform(*_AIR_SHARES_KEPT[label]) * len(air)) :]]
        labels[tuple(removed.T)] = 1 + names.index("flesh")
    sides_mm = tuple(rng.uniform(0.85, 1.15, 3) * model.voxel_mm)
    return replace(model, labels=labels, voxel_mm=sides_mm)


def real(study: str, folders: tuple[Path, Path], views: int, folder: Path) -> Population:
    """Each folder has labels.csv, with a scan as `file` and its class's number as `label`."""
    classes = len(load_recipe(study).class_names)
    train, test = (_listed(each, classes) for each in folders)
    if shared := {path.resolve() for path, _ in train} & {path.resolve() for path, _ in test}:
        sys.exit(f"error: {shared.pop()} is listed for training and for testing; keep one")
    models = [folder / f"{number}.npz" for number in range(len(train))]
    for (path, label), model in zip(train, models, strict=True):
        if not model.with_suffix(".toml").exists():
            way = "--materials", "clay,stone" if label else "clay"
            way = way if study == "clay" else ("--method", "fruit", "--materials", "flesh,seed")
            xrayfeed("model", path, "-o", model, *way, "--drop-holder", "--no-texture", "--force")
    starter = load_recipe(models[0].with_suffix(".toml"))
    rig = {
        "scanner": starter.scanner.model_dump(),
        "noise": starter.noise.model_dump(),
        "deformation.translation_mm": starter.deformation.translation_mm,
    }
    rig |= {"region_removal.material": "void"} if study == "avocado" else {}

    def scan(path: Path, label: int, model: Path | None) -> Scan:
        images = np.concatenate([part.images for part in read_radiographs([path], starter, {})])
        return Scan(label, images[spread_views(len(images), views)], model)

    return Population(
        [scan(*row, model) for row, model in zip(train, models, strict=True)],
        [scan(*row, None) for row in test],
        rig,
    )


def _listed(folder: Path, classes: int) -> list[tuple[Path, int]]:
    """Classes take turns, so that any first few are balanced."""
    rows = [row.cells for row in read_table(folder / "labels.csv", "label")]
    by_class = [[r["file"] for r in rows if r["label"] == str(n)] for n in range(classes)]
    if not all(by_class) or sum(map(len, by_class)) < len(rows):
        sys.exit(f"error: {folder / 'labels.csv'} needs each label from 0 to {classes - 1}, only")
    turns = (
        (n, label, name) for label, names in enumerate(by_class) for n, name in enumerate(names)
    )
    return [(folder / name, label) for _, label, name in sorted(turns)]
