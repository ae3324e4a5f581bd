"""Predicted against true fractions, over the pixels that hold material, as in the paper."""

from typing import Any

import torch
from torch.nn import functional

from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe
from xrayfeed.trainer.data.sources import Tensors
from xrayfeed.trainer.networks.base import Network, Score

HISTOGRAM_BINS = 100
# A pixel is away from edges if the truth is the same in this square around it.
_FLAT_SIDE = 5


class Residuals(Score):
    """Also keeps the first tuple as an `example`, and a `histogram` of (prediction, truth)."""

    headline = "residual_std"

    def __init__(self, network: Network, recipe: TomogramRecipe) -> None:
        self._network = network
        self._names = recipe.fraction_names[: len(recipe.phantom.materials)]
        # For each material: the count, sum and sum of squares, of all pixels and of flat ones.
        self._moments = torch.zeros(2, 3, len(self._names), dtype=torch.float64)
        self._within = torch.zeros(2, dtype=torch.int64)
        self._tuples = 0
        self.histogram = torch.zeros(HISTOGRAM_BINS, HISTOGRAM_BINS, dtype=torch.int64)
        self.example: Tensors = {}

    def add(self, batch: Tensors) -> torch.Tensor:
        output, materials = self._network(batch["image"]), len(self._names)
        predicted, sigma = self._network.decide(output), self._network.uncertainty(output)
        if not self._tuples:
            shown = {"image": batch["image"], "truth": batch["fractions"], "prediction": predicted}
            shown |= {} if sigma is None else {"uncertainty": sigma}
            self.example = {name: each[0].cpu() for name, each in shown.items()}
        self._tuples += len(output)

        truth, predicted = batch["fractions"][:, :materials], predicted[:, :materials]
        holds = truth.sum(dim=1) > 0
        most, least = (functional.max_pool2d(each, _FLAT_SIDE, 1, 2) for each in (truth, -truth))
        span = most + least
        residuals = (predicted - truth).movedim(1, -1)
        for moments, where in zip(
            self._moments, (holds, holds & (span < 1e-4).all(1)), strict=True
        ):
            picked = residuals[where].double()
            moments += torch.stack([picked.pow(power).sum(dim=0) for power in range(3)]).cpu()
        if sigma is not None:
            sigmas = (residuals / sigma[:, :materials].movedim(1, -1))[holds].abs()
            self._within += torch.stack([(sigmas <= 1).sum(), (sigmas <= 2).sum()]).cpu()
        row, column = (
            (each.movedim(1, -1)[holds] * HISTOGRAM_BINS).long().clamp(0, HISTOGRAM_BINS - 1)
            for each in (predicted, truth)
        )
        counts = (row * HISTOGRAM_BINS + column).flatten().bincount(minlength=HISTOGRAM_BINS**2)
        self.histogram += counts.reshape_as(self.histogram).cpu()
        return torch.as_tensor(output)

    def result(self) -> dict[str, Any]:
        everywhere, flat = self._moments
        pooled = _statistics(everywhere.sum(dim=1))
        result = {
            "tuples": self._tuples,
            "loss": pooled["residual_mean"] ** 2 + pooled["residual_std"] ** 2,
            **pooled,
            "residual_std_away_from_edges": _statistics(flat.sum(dim=1))["residual_std"],
            "materials": dict(zip(self._names, map(_statistics, everywhere.T), strict=True)),
        }
        if "uncertainty" in self.example:
            shares = (self._within / everywhere[0].sum().clamp(min=1)).tolist()
            result |= {"within_1_sigma": shares[0], "within_2_sigma": shares[1]}
        return result


def _statistics(moments: torch.Tensor) -> dict[str, float]:
    mean, square = moments[1:] / moments[0].clamp(min=1)
    spread = (square - mean**2).clamp(min=0).sqrt()
    return {"residual_mean": float(mean), "residual_std": float(spread)}
