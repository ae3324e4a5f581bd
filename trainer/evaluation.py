"""Scoring a network on tuples that training never saw."""

import math
from collections.abc import Iterable
from typing import Any

import torch

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import TEST_START
from xrayfeed.protocol.progress import tracked
from xrayfeed.trainer.networks import Network, target_label
from xrayfeed.trainer.sources import Tensors
from xrayfeed.trainer.stream import TupleStream


class Score:
    """Counts true against predicted classes: of tuples, or for a segmenter, of pixels."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._classes = 2 if network.segments else len(network.recipe.class_names)
        self._counts = torch.zeros(self._classes**2, dtype=torch.int64)
        self._tuples = 0
        self._loss = 0.0

    def add(self, batch: Tensors) -> None:
        network = self._network
        logits, target = network(batch["image"]), batch[target_label(network.recipe.training)]
        pairs = target.long() * self._classes + network.decide(logits)
        self._counts += pairs.flatten().bincount(minlength=self._classes**2).cpu()
        self._loss += float(network.loss(logits, target)) * len(target)
        self._tuples += len(target)

    def result(self) -> dict[str, Any]:
        confusion = self._counts.reshape(self._classes, self._classes)
        result: dict[str, Any] = {"tuples": self._tuples, "loss": self._loss / self._tuples}
        if self._network.segments:
            union = int(confusion.sum() - confusion[0, 0])
            return result | {"iou": int(confusion[1, 1]) / union if union else 1.0}
        return result | {
            "accuracy": int(confusion.trace()) / self._tuples,
            "classes": self._network.recipe.class_names,
            "confusion": confusion.tolist(),
        }


def held_out(stream: TupleStream, start: int, tuples: int, doing: str) -> Iterable[Tensors]:
    return tracked(stream.take(start, tuples), math.ceil(tuples / stream.batch_size), doing)


def evaluate(network: Network, stream: TupleStream, tuples: int) -> dict[str, Any]:
    """Score on the stream's test indices, which neither training nor validation uses."""
    if not network.segments and stream.recipe.class_names != network.recipe.class_names:
        raise InputError(
            f"the network knows the classes {network.recipe.class_names}, "
            f"but the recipe has {stream.recipe.class_names}; keep the classes the same"
        )
    score = Score(network.to(stream.device).eval())
    with torch.inference_mode():
        for batch in held_out(stream, TEST_START, tuples, "Scoring on unseen tuples"):
            score.add(batch)
    return score.result()
