"""What `evaluate` and `pod` measure: a run, an ONNX file or any callable."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.loading import RecipeLike, load_recipe
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.runs import RECIPE, checkpoint_of
from xrayfeed.protocol.splits import VALIDATION_START
from xrayfeed.trainer.checkpoints import read_header
from xrayfeed.trainer.evaluation.scoring import check_same_images
from xrayfeed.trainer.networks.base import Network
from xrayfeed.trainer.networks.external import external_network
from xrayfeed.trainer.networks.onnx_file import OnnxDetector
from xrayfeed.trainer.networks.own_parts import OwnNetwork, imported
from xrayfeed.workflows.arguments import Changes, PathLike
from xrayfeed.workflows.runs import Run, load_run

DetectorLike = PathLike | Callable[[torch.Tensor], Any]

# What a detector gives for these says what kind it is.
_SAMPLE_TUPLES = 12


class Detector(NamedTuple):
    network: Network
    seed: int
    # None for a detector from elsewhere.
    run: Run | None
    seen_images: list[str]
    # Whether the network's loss is the one that it was trained with.
    has_loss: bool

    def recipe(self, given: RecipeLike | None, changes: Changes | None) -> Recipe:
        """For the tuples to measure it on."""
        if not self.run:
            return self.network.recipe
        chosen = load_recipe(given or self.run.folder / RECIPE, changes)
        check_same_images(self.network, chosen)
        return load_recipe(chosen, {"training.task": self.network.recipe.training.task})


def open_detector(
    given: DetectorLike,
    network: OwnNetwork | str | None,
    recipe: RecipeLike | None,
    changes: Changes | None,
    seed: int | None,
    threshold: float | None,
) -> Detector:
    """A `threshold` of None must follow from the outputs of a detector from elsewhere."""
    function: Any = given
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        if path.suffix.lower() == ".onnx":
            function = OnnxDetector(path)
        elif ":" in path.name and not path.exists():
            function = imported(os.fspath(given))
        else:
            run = load_run(given, network)
            loaded, named = run._checkpoint(), read_header(checkpoint_of(run.path)).own_parts
            has_loss = named.get("loss") == run.own.names.get("loss")
            own_seed = loaded.seed if seed is None else seed
            return Detector(loaded.network, own_seed, run, loaded.seen_images, has_loss)
    if not callable(function):
        raise InputError(f"give a run, an ONNX file or a callable, got {type(function).__name__}")
    if recipe is None or network is not None:
        raise InputError("for an ONNX file or a callable, give a `recipe` and no `network`")
    chosen = load_recipe(recipe, changes)
    sample = TupleSource(chosen, "cpu").generate(seed or 0, VALIDATION_START, _SAMPLE_TUPLES)
    wrapped = external_network(function, chosen, torch.from_numpy(sample["image"]), threshold)
    return Detector(wrapped, seed or 0, None, [], False)
