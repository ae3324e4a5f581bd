"""The tuples on which a network does worst."""

from typing import NamedTuple

import torch

from xrayfeed.protocol.layout import Array
from xrayfeed.trainer.data.sources import Tensors
from xrayfeed.trainer.networks.base import Network

_KEPT = 6


class Case(NamedTuple):
    loss: float
    tuple_index: int
    image: Array
    truth: Array
    answer: Array


class WorstCases(list[Case]):
    """From the highest loss down."""

    def add(self, network: Network, batch: Tensors, output: torch.Tensor) -> None:
        target = batch[network.recipe.training.target]
        losses = torch.stack(list(map(network.loss, output[:, None], target[:, None])))
        shown = batch["image"], target, network.decide(output)
        for row in losses.argsort(descending=True, stable=True)[:_KEPT].tolist():
            image, truth, answer = (each[row].cpu().numpy().copy() for each in shown)
            self.append(Case(float(losses[row]), int(batch["index"][row]), image, truth, answer))
        self[:] = sorted(self, key=lambda case: -case.loss)[:_KEPT]
