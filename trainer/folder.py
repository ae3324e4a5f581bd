"""A run's folder: who may write to it, and whether its run may go on with a recipe."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.files import DRAFTS, claimed, unused
from xrayfeed.protocol.job import Job
from xrayfeed.protocol.loading import parse_recipe
from xrayfeed.protocol.recipe import Recipe
from xrayfeed.protocol.runs import BEST, CURVES, LAST, RECIPE, REPORT, SUMMARY
from xrayfeed.protocol.schema.values import shown
from xrayfeed.trainer.checkpoints import Header, read_header
from xrayfeed.trainer.feed import Feed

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


def prepare(folder: Path, resumed: bool) -> None:
    """Remove the results that this run replaces, and drafts that a killed one left."""
    drafts = folder.glob(DRAFTS)
    for path in [
        *drafts,
        *(folder / name for name in (SUMMARY, REPORT, *(() if resumed else (BEST,)))),
    ]:
        path.unlink(missing_ok=True)
    if not resumed:
        shutil.rmtree(folder / CURVES, ignore_errors=True)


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
    old = _flat(parse_recipe(saved.recipe, "the checkpoint")) | {"--seed": saved.seed}
    new = _flat(feed.recipe) | {"--seed": feed.seed}
    found = [
        f"{key} was {shown(old.get(key))} and is {shown(new.get(key))}"
        for key in old | new
        if key not in _FREE and old.get(key) != new.get(key)
    ]
    if saved.real_images != feed.state_dict().get("real_images"):
        found.append(f"--real was {'other images' if saved.real_images else 'not given'}")
    return found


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
