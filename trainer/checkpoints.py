"""Checkpoints: weights in a safetensors file, whose metadata says how to rebuild the network."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final, Literal, NamedTuple

import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.loading import parse_recipe
from xrayfeed.protocol.recipes.schema.training import OWN_NETWORK, Training
from xrayfeed.protocol.recipes.schema.values import shown
from xrayfeed.protocol.runs import checkpoint_of
from xrayfeed.protocol.support.files import claimed, write_bytes
from xrayfeed.trainer.networks.base import Network, Threshold
from xrayfeed.trainer.networks.building import build_network
from xrayfeed.trainer.networks.own_parts import NO_OWN_PARTS, OwnParts

VERSION: Final = 2
_OPTIMIZER = "optimizer/"


class Progress(BaseModel):
    """How far a run has come. Times are summed over all its starts."""

    seed: NonNegativeInt
    step: NonNegativeInt = 0
    next_index: NonNegativeInt = 0
    tuples: NonNegativeInt = 0
    trained_s: NonNegativeFloat = 0
    validated_s: NonNegativeFloat = 0
    waited_s: NonNegativeFloat = 0
    # A hash of them, if it trains on real images.
    real_images: str | None = None
    # Hashes of the real images that the weights were trained or chosen on.
    seen_images: list[str] = []
    # By role, the names of the user's own network, loss and augmentation. They are only shown.
    own_parts: dict[str, str] = {}
    loss_scale: dict[str, int | float] = {}

    @property
    def wait_share(self) -> float:
        """Of the time spent training, validation aside, how much went to waiting for a batch."""
        return self.waited_s / (self.trained_s or 1)

    def share_of(self, settings: Training) -> float:
        """From 0 to 1, by steps or by the clock, whichever is further."""
        by_time = (self.trained_s + self.validated_s) / 60 / (settings.minutes or math.inf)
        return max(self.step / settings.steps, by_time)


class Header(Progress):
    format: Literal["xrayfeed-checkpoint"] = "xrayfeed-checkpoint"
    version: Literal[2] = VERSION
    recipe: dict[str, Any]
    threshold: Threshold | None = None


class Checkpoint(NamedTuple):
    network: Network
    seed: int
    step: int
    next_index: int
    seen_images: list[str]


def save_checkpoint(
    path: Path, network: Network, progress: Progress, optimizer: Mapping[str, torch.Tensor]
) -> None:
    header = Header(**dict(progress), recipe=network.recipe.model_dump(mode="json"))
    tensors = network.state_dict() | {_OPTIMIZER + name: each for name, each in optimizer.items()}
    # Copied, since safetensors refuses weights that share their memory.
    on_cpu = {name: each.to("cpu", copy=True).contiguous() for name, each in tensors.items()}
    write_bytes(path, safetensors.torch.save(on_cpu, {"xrayfeed": header.model_dump_json()}))


def read_header(path: Path) -> Header:
    if not path.is_file():
        raise InputError(f"there is no checkpoint {path}; give a folder that `xrayfeed train` made")
    try:
        with safetensors.safe_open(path, "pt") as file:
            fields = json.loads((file.metadata() or {})["xrayfeed"])
        header = Header.model_validate(fields) if fields["version"] <= VERSION else None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not an xrayfeed checkpoint, or is damaged") from None
    if not header:
        raise InputError(
            f"{path} is a checkpoint of version {fields['version']}, and this xrayfeed reads up "
            f"to version {VERSION}; upgrade xrayfeed"
        )
    return header


def load_checkpoint(path: str | os.PathLike[str], own: OwnParts = NO_OWN_PARTS) -> Checkpoint:
    """Load a checkpoint, or the best one of a run's folder, on the CPU and ready to predict.

    It runs no code but `own`, which a run of the user's own network needs.
    """
    path = checkpoint_of(Path(path))
    header = read_header(path)
    recipe = parse_recipe(header.recipe, str(path))
    is_own = recipe.training.network == OWN_NETWORK
    if is_own and own.network is None:
        raise InputError(
            f"{path} holds the weights of your own network, "
            f"{shown(header.own_parts.get('network'))}, and not its code; give that as `network`, "
            "such as my_module:Net"
        )
    if own.network is not None and not is_own:
        raise InputError(f"{path} is of {recipe.training.network}; leave out `network`")
    network = build_network(recipe, own=own.with_copied_network())
    try:
        network.load_state_dict(_tensors(path, of_optimizer=False))
    except RuntimeError as error:
        if is_own:
            cause = str(error).splitlines()[-1].strip()
            raise InputError(f"the weights of {path} do not fit `network`: {cause:.200}") from None
        raise InputError(f"{path} is damaged: its weights do not fit its network") from None
    network.threshold = header.threshold
    return Checkpoint(
        network.eval(), header.seed, header.step, header.next_index, header.seen_images
    )


def keep_threshold(path: Path, network: Network, threshold: Threshold) -> None:
    """It stands in the checkpoint of the weights that it was set for, so it cannot outlive them."""
    path = checkpoint_of(path)
    with claimed(path.parent, "trainer"):
        tensors = safetensors.torch.load(path.read_bytes())
        if not all(
            torch.equal(tensors[name], each.cpu()) for name, each in network.state_dict().items()
        ):
            raise InputError(f"{path} was replaced while its threshold was set; run pod again")
        header = read_header(path).model_copy(update={"threshold": threshold})
        write_bytes(path, safetensors.torch.save(tensors, {"xrayfeed": header.model_dump_json()}))
    network.threshold = threshold


def load_optimizer(path: Path) -> dict[str, torch.Tensor]:
    return _tensors(path, of_optimizer=True)


def _tensors(path: Path, of_optimizer: bool) -> dict[str, torch.Tensor]:
    with safetensors.safe_open(path, "pt") as file:
        names = [name for name in list(file.keys()) if name.startswith(_OPTIMIZER) == of_optimizer]
        return {name.removeprefix(_OPTIMIZER): file.get_tensor(name) for name in names}
