"""A detector from elsewhere as a `Network`. The shape of its output says what it tells."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.loading import load_recipe
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.trainer.networks import scores
from xrayfeed.trainer.networks.base import Network
from xrayfeed.trainer.networks.building import build_network, for_own_network
from xrayfeed.trainer.networks.detection import Regressor
from xrayfeed.trainer.networks.onnx_file import OnnxDetector
from xrayfeed.trainer.networks.own_parts import OwnParts

Change = Callable[[torch.Tensor], torch.Tensor]

# The least probability, so that its logarithm is finite.
_LEAST_CHANCE = 1e-30


class _Called(nn.Module):
    """A module moves with the batches. Any other callable gets them on the CPU."""

    def __init__(self, function: Callable[[torch.Tensor], Any]) -> None:
        super().__init__()
        # A copy, so that the user's own keeps its device and its mode.
        self._function = copy.deepcopy(function) if isinstance(function, nn.Module) else function
        self.change: Change = lambda output: output

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        given = self._function(image if isinstance(self._function, nn.Module) else image.cpu())
        try:
            output = given if torch.is_tensor(given) else torch.from_numpy(np.array(given, "f4"))
        except (TypeError, ValueError):
            raise InputError(
                f"the detector must give a tensor or an array, got {type(given).__name__}"
            ) from None
        if output.shape[:1] != image.shape[:1] or output.isnan().any():
            raise InputError(
                f"for images of shape {tuple(image.shape)}, the detector must give numbers for "
                f"each, and no NaN; it gave the shape {tuple(output.shape)}"
            )
        return self.change(output.to(image.device, torch.float32))


class _Rejecter(Regressor):
    """Gives one score for each image, which is above 0 for any class but the first."""

    def decide(self, output: torch.Tensor) -> torch.Tensor:
        return (output > 0).long()

    def _loss(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return functional.binary_cross_entropy_with_logits(output, (target > 0).float())

    def new_score(self, recipe: Recipe) -> Any:
        return scores.Rejections(self)


def external_network(
    function: Callable[[torch.Tensor], Any],
    recipe: Recipe,
    images: torch.Tensor,
    threshold: float | None,
) -> Network:
    """`images` are a few of the recipe's. Outputs above `threshold` mark a defect."""
    facts = function.facts if isinstance(function, OnnxDetector) else {}
    for key in ["fraction_names"] + ["class_names"] * (facts.get("task") == "classify"):
        if key in facts and facts[key] != (wanted := getattr(recipe, key, None)):
            raise InputError(f"the file's {key} are {facts[key]}, and the recipe's {wanted}")
    body, recipe = _Called(function).cpu().eval(), for_own_network(recipe)
    try:
        with torch.no_grad():
            output = body(images)
    except (AttributeError, TypeError) as error:
        error.add_note("A detector gets a tensor; for NumPy code, start with images.numpy().")
        raise
    own = OwnParts(body)

    def as_it_is(chosen: Recipe, outputs: str) -> Network:
        if threshold:
            raise InputError(f"the detector gives {outputs}, so leave out `threshold`")
        return build_network(chosen, own=own)

    if not isinstance(recipe, RadiographRecipe):
        return as_it_is(recipe, "fractions of materials")

    def for_task(task: str) -> Any:
        return load_recipe(recipe, {"training.task": task, "training.pretrained": False})

    sides = [side for side in output.shape[1:] if side != 1]
    if not sides and facts.get("task", recipe.training.task) == "regress":
        return as_it_is(for_task("regress"), "a fraction")
    is_map = sides == [side for side in recipe.image_size if side != 1]
    if not is_map and sides == [len(recipe.class_names)]:
        flat = output.flatten(1)
        if flat.min() >= 0 and (flat.sum(dim=1) - 1).abs().max() < 1e-3:
            body.change = lambda chances: chances.clamp(min=_LEAST_CHANCE).log()
        return as_it_is(for_task("classify"), "a score for each class")
    if sides and not is_map:
        raise InputError(
            f"the detector gives the shape {tuple(output.shape)}; for each image, it should give "
            f"one score, a score for each of the {len(recipe.class_names)} classes, or a map of "
            f"{' x '.join(map(str, recipe.image_size))}"
        )
    level = _level(output, bool(facts)) if threshold is None else threshold
    body.change = lambda values: values - level
    if is_map:
        return build_network(for_task("segment"), own=own)
    return _Rejecter(for_task("classify"), own=own)


def _level(output: torch.Tensor, are_logits: bool) -> float:
    """Logits and marks of 0 or 1 part at 0. Other scores have no level of their own."""
    if not (are_logits or output.min() < 0 or ((output == 0) | (output == 1)).all()):
        raise InputError(
            f"the detector's outputs lie from {output.min():.3g} to {output.max():.3g}; give the "
            "`threshold` above which they mean a defect, such as 0.5 for probabilities"
        )
    return 0
