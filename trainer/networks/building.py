"""The network that a recipe asks for."""

from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe
from xrayfeed.trainer.networks.base import Network
from xrayfeed.trainer.networks.decomposition import Decomposer
from xrayfeed.trainer.networks.detection import BY_TASK


def build_network(recipe: Recipe, to_train: bool = False) -> Network:
    """One `to_train` has been checked against the images, and has its pretrained weights."""
    if isinstance(recipe, TomogramRecipe):
        return Decomposer(recipe)
    network = BY_TASK[recipe.training.task](recipe, to_train and recipe.training.pretrained)
    if to_train:
        network.check_image_size()
    return network
