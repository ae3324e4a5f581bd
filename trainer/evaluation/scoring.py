"""Scoring a network on tuples that training never saw."""

from collections.abc import Iterable

import torch

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.splits import TEST_START
from xrayfeed.trainer.data.feed import Feed, held_out
from xrayfeed.trainer.data.sources import Tensors
from xrayfeed.trainer.evaluation.worst_cases import WorstCases
from xrayfeed.trainer.networks.base import Network, Score


def check_same_images(network: Network, recipe: Recipe) -> None:
    if (type(recipe), recipe.channels) != (type(network.recipe), network.recipe.channels):
        raise InputError(
            "the recipe makes another kind of image, or another number of channels, than the "
            "network was trained on; start from the run's recipe.toml"
        )


def evaluate(network: Network, stream: Feed, tuples: int, worst: WorstCases | None = None) -> Score:
    """Score on the stream's test indices, which neither training nor validation uses."""
    batches = held_out(stream, TEST_START, tuples, "Scoring on unseen tuples")
    return score_on(network.to(stream.device), stream.recipe, batches, worst)


def score_on(
    network: Network, recipe: Recipe, batches: Iterable[Tensors], worst: WorstCases | None = None
) -> Score:
    check_same_images(network, recipe)
    score = network.eval().new_score(recipe)
    with torch.inference_mode():
        for batch in batches:
            output = score.add(batch)
            if worst is not None:
                worst.add(network, batch, output)
    return score
