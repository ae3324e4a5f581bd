"""What training and evaluation need of a network, whatever its task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

import torch
from pydantic import BaseModel
from torch import nn

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.trainer.data.sources import Tensors
from xrayfeed.trainer.networks.own_parts import OwnParts, as_target


class Threshold(BaseModel):
    """A product is rejected if its score is above `value`."""

    value: float
    false_alarm_rate: float
    # The recipe's section whose defects a classifier's score is about.
    section: Literal["contaminants", "foreign_objects"]


class Score(ABC):
    """Sums up how a network does, batch by batch."""

    # The key of `result` that is shown while training.
    headline: str

    @abstractmethod
    def add(self, batch: Tensors) -> torch.Tensor:
        """Return the network's output."""

    @abstractmethod
    def result(self) -> dict[str, Any]:
        """Plain values, with `tuples` and `loss` among them."""


class Network(nn.Module, ABC):
    """Takes images as the stream gives them: its preprocessing is part of it.

    Around a user's own `body` there is none, so that module also works when taken out.
    """

    recipe: Recipe
    own: OwnParts
    body: nn.Module
    threshold: Threshold | None = None

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        if self.own.network is None:
            return self._forward(image)
        output, shape = self.body(image), self._output_shape(*image.shape[2:])
        is_tensor = isinstance(output, torch.Tensor)
        if not is_tensor or not output.ndim or _sides(output.shape[1:]) != _sides(shape):
            raise InputError(
                f"to {self.recipe.training.task} images of shape {tuple(image.shape)}, `network` "
                f"must give a tensor of shape {(len(image), *shape)}, but gave "
                f"{tuple(output.shape) if is_tensor else type(output).__name__}; "
                "change its last layer, or training.task"
            )
        return torch.as_tensor(output.float().reshape(-1, *shape))

    def loss(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        if self.own.loss is None:
            return self._loss(output, target)
        if isinstance(self.own.loss, nn.Module):
            self.own.loss.to(output.device)
        loss = self.own.loss(output, as_target(target))
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise InputError("`loss` must give a tensor of one number; take its mean")
        return loss.reshape(())

    @abstractmethod
    def _forward(self, image: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def _output_shape(self, rows: int, columns: int) -> tuple[int, ...]:
        """For one image."""

    @abstractmethod
    def _loss(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def standardise_like(self, batches: list[Tensors]) -> None: ...

    @abstractmethod
    def decide(self, output: torch.Tensor) -> torch.Tensor:
        """The answer, in the form of the label."""

    def uncertainty(self, output: torch.Tensor) -> torch.Tensor | None:
        """The answer's standard deviations, if the network was trained to give them."""
        return None

    @abstractmethod
    def answers(self, output: torch.Tensor) -> Tensors:
        """What a deployed network gives, by name."""

    @abstractmethod
    def new_score(self, recipe: Recipe) -> Score:
        """For tuples of that recipe, which is refused if its labels mean something else."""


def _sides(shape: Sequence[int]) -> list[int]:
    return [side for side in shape if side != 1]
