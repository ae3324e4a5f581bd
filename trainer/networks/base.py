"""What training and evaluation need of a network, whatever its task."""

from abc import ABC, abstractmethod
from typing import Any, Literal

import torch
from pydantic import BaseModel
from torch import nn

from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.trainer.data.sources import Tensors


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
    """Takes images as the stream gives them: its preprocessing is part of it."""

    recipe: Recipe
    threshold: Threshold | None = None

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
