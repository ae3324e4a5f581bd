"""What training and evaluation need of a network, whatever its task."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import nn

from xrayfeed.protocol.recipe import Recipe
from xrayfeed.trainer.sources import Tensors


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
    """Takes images as the stream gives them: its preprocessing is part of it."""

    recipe: Recipe

    @abstractmethod
    def standardise_like(self, batches: list[Tensors]) -> None: ...

    @abstractmethod
    def loss(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def decide(self, output: torch.Tensor) -> torch.Tensor:
        """The answer, in the form of the label."""

    @abstractmethod
    def answers(self, output: torch.Tensor) -> Tensors:
        """What a deployed network gives, by name."""

    @abstractmethod
    def new_score(self, recipe: Recipe) -> Score:
        """For tuples of that recipe, which is refused if its labels mean something else."""
