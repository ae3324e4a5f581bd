"""How well a network does on radiographs: by classes, by masks, or by defect fractions."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from xrayfeed.protocol.layout import Array
from xrayfeed.trainer.data.sources import Tensors
from xrayfeed.trainer.networks.base import Network, Score


def pieces(mask: Array) -> tuple[Array, int]:
    """A mask's connected defects, numbered from 1, and how many there are."""
    numbered, count = ndimage.label(mask, np.ones((3, 3)))
    return numbered, count


class _Decisions(Score):
    def __init__(self, network: Network) -> None:
        self._network, self._tuples, self._loss = network, 0, 0.0

    def add(self, batch: Tensors) -> torch.Tensor:
        network = self._network
        output, target = network(batch["image"]), batch[network.recipe.training.target]
        self._count(network.decide(output).cpu(), target.cpu())
        self._loss += float(network.loss(output, target)) * len(target)
        self._tuples += len(target)
        return torch.as_tensor(output)

    def result(self) -> dict[str, Any]:
        return {"tuples": self._tuples, "loss": self._loss / self._tuples, **self._summed()}

    @abstractmethod
    def _count(self, decided: torch.Tensor, true: torch.Tensor) -> None: ...

    @abstractmethod
    def _summed(self) -> dict[str, Any]: ...


class Confusion(_Decisions):
    headline = "accuracy"

    def __init__(self, network: Network, classes: list[str]) -> None:
        super().__init__(network)
        self._classes, self._counts = classes, np.zeros((len(classes),) * 2, np.int64)

    def _count(self, decided: torch.Tensor, true: torch.Tensor) -> None:
        np.add.at(self._counts, (true.numpy(), decided.numpy()), 1)

    def _summed(self) -> dict[str, Any]:
        accuracy = int(self._counts.trace()) / self._tuples
        return {"accuracy": accuracy, "classes": self._classes, "confusion": self._counts.tolist()}


class Rejections(Confusion):
    """Of a detector that only tells the first class from all others."""

    def __init__(self, network: Network) -> None:
        super().__init__(network, ["clean", "defective"])

    def _count(self, decided: torch.Tensor, true: torch.Tensor) -> None:
        super()._count(decided, true.clamp(max=1))


class Overlap(_Decisions):
    """A defect is found if any of its pixels is marked. A mark on no defect is a false alarm."""

    headline = "iou"

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._both = self._either = self._defects = self._found = self._whole = self._alarms = 0

    def _count(self, decided: torch.Tensor, true: torch.Tensor) -> None:
        for marked, mask in zip(decided[:, 0].numpy() > 0, true[:, 0].numpy() > 0, strict=True):
            both, (defects, count), (marks, alarms) = marked & mask, pieces(mask), pieces(marked)
            found = len(np.unique(defects[both]))
            self._both += int(both.sum())
            self._either += int((marked | mask).sum())
            self._defects += count
            self._found += found
            self._whole += found == count
            self._alarms += alarms - len(np.unique(marks[both]))

    def _summed(self) -> dict[str, Any]:
        return {
            "iou": self._both / self._either if self._either else 1.0,
            "defects": self._defects,
            "defects_found": self._found,
            "all_found_share": self._whole / self._tuples,
            "false_alarms_per_image": self._alarms / self._tuples,
        }


class Errors(_Decisions):
    headline = "mean_absolute_error"

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._sum = self._absolute = 0.0

    def _count(self, decided: torch.Tensor, true: torch.Tensor) -> None:
        self._sum += float((decided - true).sum())
        self._absolute += float((decided - true).abs().sum())

    def _summed(self) -> dict[str, Any]:
        return {self.headline: self._absolute / self._tuples, "bias": self._sum / self._tuples}
