"""A run's folder: who may write to it, and whether its run may go on with a recipe."""

import os
import re
import shutil
import time
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.loading import RecipeLike, parse_recipe, to_toml
from xrayfeed.protocol.recipes.recipe import Recipe, models_of, with_models
from xrayfeed.protocol.recipes.schema.values import shown
from xrayfeed.protocol.runs import (
    BEST,
    CURVES,
    FIGURES,
    LAST,
    MODELS,
    ONNX_FORMAT,
    POD_FILES,
    PREVIEW,
    RECIPE,
    REPORT,
    SUMMARY,
)
from xrayfeed.protocol.support.files import DRAFTS, claimed, refuse_existing, unused
from xrayfeed.trainer.checkpoints import Header, read_header
from xrayfeed.trainer.data.feed import Feed

# These say how long a run goes on and how it is watched, and not what it learns from.
_FREE = {"description", "labels"} | {
    f"training.{key}"
    for key in ("steps", "minutes", "patience", "validate_every", "validation_tuples")
}


def new_folder(runs: Path, name: str) -> Path:
    """Also for trainers that start in the same second."""
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    runs.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        folder = runs / (f"{stem}-{number}" if number > 1 else stem)
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def refuse_used(folder: Path, job: Job) -> None:
    """What a trainer of this job left when it was killed before its first checkpoint is no use."""
    if (folder / LAST).exists():
        raise InputError(
            f"{folder} exists; choose another name, pass `resume=True` to go on with that run, "
            "or `force=True` to replace it"
        )
    if not folder.is_dir():
        return refuse_existing(folder)
    found = set(folder.iterdir()) - set(folder.glob(DRAFTS))
    if (folder / MODELS).is_dir() and set((folder / MODELS).iterdir()) <= set(_own_models(folder)):
        found.remove(folder / MODELS)
    # Only a recipe that a trainer wrote, since a user's own would lose its comments.
    with suppress(ValueError, OSError):
        text = (folder / RECIPE).read_text("utf-8")
        is_written = to_toml(parse_recipe(tomllib.loads(text), RECIPE)) == text
        if is_written and not changed_keys(Job.load(folder / RECIPE).recipe, job.recipe):
            found.remove(folder / RECIPE)
    if found:
        raise InputError(
            f"{folder} exists, and has no {LAST} to resume from; choose another name, or pass "
            "`force=True` to train there"
        )


def prepare(folder: Path, resumed: bool) -> None:
    """Remove the results that this run replaces, and drafts that a killed one left."""
    stale = [
        *folder.glob(DRAFTS),
        *(folder / MODELS).glob(DRAFTS),
        folder / SUMMARY,
        folder / REPORT,
    ]
    if not resumed:
        # First, so that a kill leaves nothing that looks like a run.
        stale = [folder / LAST, folder / BEST, *stale, *_results(folder)]
        shutil.rmtree(folder / CURVES, ignore_errors=True)
    for path in stale:
        path.unlink(missing_ok=True)
    for inner in {path.parent for path in stale} - {folder}:
        with suppress(OSError):
            inner.rmdir()


def drop_unused_models(folder: Path, job: Job) -> None:
    for path in _own_models(folder):
        if not any(name.startswith(path.stem) for name in job.model_files):
            path.unlink()


def recipe_of(folder: Path) -> RecipeLike:
    """A run's recipe: its file, or if that is lost, the last checkpoint's."""
    if (folder / RECIPE).exists():
        return folder / RECIPE
    recipe = parse_recipe(read_header(folder / LAST).recipe, str(folder / LAST))
    beside = str(folder.absolute() / MODELS)
    return with_models(recipe, [m.in_folder(beside) if m.sha256 else m for m in models_of(recipe)])


def _own_models(folder: Path) -> list[Path]:
    found = (folder / MODELS).glob("*")
    return [
        p for p in found if p.match(DRAFTS) or re.fullmatch(r"[0-9a-f]{16}\.(npz|stl|zip)", p.name)
    ]


def _results(folder: Path) -> Iterator[Path]:
    """What xrayfeed's commands made of an earlier network, and none of the user's own files."""
    yield from (folder / name for name in (PREVIEW, *FIGURES))
    for pattern in ("best-until-step-*.safetensors", "recipe-until-step-*.toml"):
        yield from folder.glob(pattern)
    for name in FIGURES:
        yield from folder.glob(f"evaluation-*/{name}")
    for table in folder.glob(f"*/{POD_FILES[1]}"):
        yield from map(table.with_name, POD_FILES)
    yield from (path for path in folder.glob("*.onnx") if ONNX_FORMAT.encode() in path.read_bytes())


def set_aside(folder: Path, step: int, recipe: Recipe) -> None:
    """What was best under the old recipe cannot be compared with what follows, and is kept."""
    old = [folder / BEST]
    # Unless the file itself was edited, and is the new one.
    with suppress(InputError):
        if Job.load(folder / RECIPE).recipe != recipe:
            old.append(folder / RECIPE)
    for path in filter(Path.exists, old):
        path.rename(unused(path.with_stem(f"{path.stem}-until-step-{step}")))


def changes(saved: Header, feed: Feed) -> list[str]:
    """How the feed and its recipe differ from what the checkpoint was trained on."""
    found = changed_keys(parse_recipe(saved.recipe, "the checkpoint"), feed.recipe)
    if saved.seed != feed.seed:
        found.append(f"`seed` was {saved.seed} and is {feed.seed}")
    if saved.real_images != feed.state_dict().get("real_images"):
        found.append(f"`real` was {'other images' if saved.real_images else 'not given'}")
    return found


def changed_keys(before: Recipe, after: Recipe) -> list[str]:
    old, new = _flat(before), _flat(after)
    return [
        f"{key} was {shown(old.get(key))} and is {shown(new.get(key))}"
        for key in old | new
        if key not in _FREE and old.get(key) != new.get(key)
    ]


def unfinished(runs: Path, feed: Feed) -> Path | None:
    """The latest run of this very recipe that has not ended, and that nobody is at work on."""
    for last in sorted(runs.glob(f"*/{LAST}"), key=os.path.getmtime, reverse=True):
        with suppress(InputError, OSError):
            if not (last.parent / SUMMARY).exists() and not changes(read_header(last), feed):
                with claimed(last.parent, "trainer"):
                    return last.parent
    return None


def _flat(recipe: Recipe) -> dict[str, Any]:
    def leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict):
            for name, inner in value.items():
                yield from leaves(f"{key}.{name}", inner)
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            for number, inner in enumerate(value):
                yield from leaves(f"{key}[{number}]", inner)
        else:
            yield key[1:], value

    return dict(leaves("", recipe.model_dump(mode="json")))
