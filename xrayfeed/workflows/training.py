"""Training a network: what was asked for, checked before PyTorch takes its seconds to load."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.loading import RecipeLike, load_recipe, preset_names
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe
from xrayfeed.protocol.recipes.schema.training import PAPER_BASELINE
from xrayfeed.protocol.runs import LAST, RECIPE
from xrayfeed.protocol.wire.keys import KeyPath
from xrayfeed.workflows.arguments import Changes, ImageOptions, PathLike, given, optional_path
from xrayfeed.workflows.runs import Run

if TYPE_CHECKING:
    from xrayfeed.trainer.networks.own_parts import OwnAugmentation, OwnLoss, OwnNetwork


def train(
    recipe: RecipeLike,
    output: PathLike | None = None,
    *,
    network: "OwnNetwork | str | None" = None,
    loss: "OwnLoss | str | None" = None,
    augmentation: "OwnAugmentation | str | None" = None,
    task: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    changes: Changes | None = None,
    baseline: bool = False,
    real: PathLike | None = None,
    start: PathLike | None = None,
    resume: bool = False,
    allow_changes: bool = False,
    seed: int | None = None,
    workers: int | None = None,
    endpoints: Sequence[str] | None = None,
    key: KeyPath | None = None,
    timeout_s: float | None = None,
    device: str = "auto",
    force: bool = False,
    **reading: Unpack[ImageOptions],
) -> Run:
    """Train a network on fresh tuples, and score its best checkpoint.

    `task`, `steps`, `minutes` and `batch_size` override the recipe's `training` section.

    Args:
        recipe: with `resume`, also a run or its folder.
        output: the run's folder; by default a new one in `runs`.
        network: the name of a built-in one; or your own module, its class, a function that makes
            it, or `module:name`. A module is trained in place, and ends with the best weights.
        loss: your own, from the output and the target to one number.
        augmentation: your own, from images and targets to both, in place of the recipe's.
        baseline: for tomograms, the paper's U-Net, optimiser and fixed set.
        real: a folder of real labelled images, to train on those.
        start: a run whose network is fine-tuned.
        resume: go on from the run's last checkpoint, if it has one.
        allow_changes: resume even with another recipe, seed, loss or augmentation.
    """
    options, folder = given(reading, ImageOptions), optional_path(output)
    if allow_changes and not resume:
        raise InputError("`allow_changes=True` is for `resume=True`; pass both")
    is_path = isinstance(recipe, str | os.PathLike)
    name, earlier = Path(recipe).stem if is_path else "run", recipe  # type: ignore[arg-type]
    if is_path and (named := _run_named(Path(recipe), folder, resume)):  # type: ignore[arg-type]
        from xrayfeed.trainer.training.run_folder import recipe_of

        recipe, folder = recipe_of(named), named
    built_in = network if isinstance(network, str) and re.fullmatch("[^:]*", network) else None
    keys = {
        "task": task,
        "network": built_in,
        "steps": steps,
        "minutes": minutes,
        "batch_size": batch_size,
    }
    settings = {f"training.{key}": value for key, value in keys.items() if value is not None}
    chosen = load_recipe(
        _as_in_the_paper(recipe) if baseline else recipe, {**(changes or {}), **settings}
    )

    from xrayfeed.trainer.networks.own_parts import OwnParts
    from xrayfeed.workflows.feeds import Generators
    from xrayfeed.workflows.training_run import Request, carry_out

    parts = [None if built_in else network, loss, augmentation]
    if isinstance(earlier, Run):
        parts = [old if new is None else new for new, old in zip(parts, earlier.own, strict=True)]
    if isinstance(start, Run) and network is None:
        parts[0] = start.own.with_copied_network().network
    request = Request(
        recipe=chosen,
        name=name,
        folder=folder,
        own=OwnParts.of(*parts),
        generators=Generators(workers, endpoints, key, timeout_s),
        real=optional_path(real),
        reading=options,
        start=optional_path(start),
        resume=resume,
        allow_changes=allow_changes,
        seed=seed,
        device=device,
        force=force,
    )
    return carry_out(request)


def _run_named(path: Path, output: Path | None, resume: bool) -> Path | None:
    """The run's folder, if that or its last checkpoint stands in the recipe's place."""
    folder = path.parent if path.suffix == ".safetensors" else path
    is_recipe = (
        path.suffix.lower() == ".toml" or folder.is_file() or str(path).lower() in preset_names()
    )
    if is_recipe or not (resume or folder.is_dir()):
        return None
    # A trainer that was killed before its first checkpoint has left only the recipe.
    if not ((folder / LAST).exists() or (resume and path == folder and (folder / RECIPE).exists())):
        raise InputError(f"{path} is no preset, no recipe file and no run with a {LAST}")
    if not resume:
        raise InputError(f"{path} is a run; pass `resume=True` to go on with it")
    if path not in (folder, folder / LAST):
        raise InputError(f"a run resumes from its {LAST}; to start from {path}, use `start`")
    if output and output.resolve() != folder.resolve():
        raise InputError(
            f"a run goes on in its own folder; leave out `output`, or copy {folder} first"
        )
    return folder


def _as_in_the_paper(source: RecipeLike) -> Recipe:
    if not isinstance(recipe := load_recipe(source), TomogramRecipe):
        raise InputError("`baseline=True` is for tomograms, and this recipe makes radiographs")
    return load_recipe(recipe, {f"training.{key}": value for key, value in PAPER_BASELINE.items()})
