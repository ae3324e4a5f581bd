"""The network that a recipe asks for."""

import torch

from xrayfeed.protocol.errors import InputError, XrayfeedError
from xrayfeed.protocol.recipes.loading import load_recipe
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe
from xrayfeed.protocol.recipes.schema.training import OWN_NETWORK
from xrayfeed.trainer.networks.base import Network
from xrayfeed.trainer.networks.decomposition import Decomposer
from xrayfeed.trainer.networks.detection import BY_TASK
from xrayfeed.trainer.networks.own_parts import NO_OWN_PARTS, OwnParts


def for_own_network(recipe: Recipe) -> Recipe:
    plain = {"training.uncertainty": False} if isinstance(recipe, TomogramRecipe) else {}
    return load_recipe(recipe, {"training.network": OWN_NETWORK, **plain})


def build_network(recipe: Recipe, to_train: bool = False, own: OwnParts = NO_OWN_PARTS) -> Network:
    """One `to_train` has been checked against the images, and has its pretrained weights."""
    if recipe.training.network == OWN_NETWORK and own.network is None:
        raise InputError(f'training.network is "{OWN_NETWORK}"; give yours as `network`')
    network: Network
    if isinstance(recipe, TomogramRecipe):
        network = Decomposer(recipe, own)
        if own.network is None:
            return network
    else:
        pretrained = to_train and recipe.training.pretrained
        network = BY_TASK[recipe.training.task](recipe, pretrained, own)
    if to_train:
        _check_image_size(network.cpu())
    return network


def _check_image_size(network: Network) -> None:
    """Some architectures take only one size of image, or only large ones."""
    recipe, training = network.recipe, network.recipe.training
    rows, columns = recipe.image_size
    try:
        with torch.no_grad():
            for size in {
                (rows, columns),
                (columns, rows) if training.quarter_turns else (rows, columns),
            }:
                network.eval()(torch.zeros(2, recipe.channels, *size))
    except XrayfeedError:
        raise
    except (AssertionError, RuntimeError, ValueError) as error:
        if network.own.network is not None:
            raise InputError(
                f"`network` cannot take images of {recipe.channels} channels and {rows} x "
                f"{columns} pixels: {error}"
            ) from error
        decoder = f" with {training.decoder}" if training.task == "segment" else ""
        raise InputError(
            f"training.network: {training.network}{decoder} cannot take images of {rows} x "
            f"{columns} ({error}); choose another, such as resnet18 with unet"
        ) from None
    network.train()
