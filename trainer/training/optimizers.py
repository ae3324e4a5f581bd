"""The optimiser that a recipe asks for."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from xrayfeed.protocol.recipes.schema.training import Training

_MOMENTUM = 0.95
# Jordan's quintic, five rounds of which bring all singular values near 1.
_QUINTIC, _ROUNDS = (3.4445, -4.7750, 2.0315), 5
# The size of AdamW's steps, so that one learning rate serves both.
_STEP_RMS = 0.2


def make_optimizer(network: nn.Module, settings: Training) -> torch.optim.Optimizer:
    weights, rate, decay = network.parameters(), settings.learning_rate, settings.weight_decay
    if settings.optimizer == "sgd":
        return torch.optim.SGD(weights, rate, momentum=0.9)
    if settings.optimizer == "muon":
        return Muon(weights, rate, (0.9, 0.95), weight_decay=decay)
    return torch.optim.AdamW(weights, rate, weight_decay=decay, fused=True)


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for matrices and convolutions (Jordan, 2024); AdamW for the rest.

    PyTorch's takes no convolutions, and timm's works in bfloat16, which most CPUs only emulate.
    """

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        for group in self.param_groups:
            # Those of one shape go together, which saves a GPU most of the launches.
            alike = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and len(weight) > 1:
                    alike[weight.shape].append(weight)
            for weights in alike.values():
                self._move(weights, group["lr"], group["weight_decay"])
        super().step()
        return loss

    def _move(self, weights: list[Any], rate: float, decay: float) -> None:
        gradients = torch.stack([weight.grad for weight in weights]).flatten(2)
        if not (state := self.state[weights[0]]):
            # AdamW loads no state that lacks a step.
            state.update(momentum=torch.zeros_like(gradients), step=torch.zeros(()))
        momentum = state["momentum"]
        momentum.lerp_(gradients, 1 - _MOMENTUM)
        steps = _orthogonalised(gradients.lerp_(momentum, _MOMENTUM))
        steps *= _STEP_RMS * max(steps.shape[1:]) ** 0.5
        for weight, step in zip(weights, steps, strict=True):
            weight.mul_(1 - rate * decay).sub_(step.reshape(weight.shape), alpha=rate)
            weight.grad = None


def _orthogonalised(matrices: torch.Tensor) -> torch.Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    x: torch.Tensor = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)
    x, (a, b, c) = x.bfloat16() if x.is_cuda else x, _QUINTIC
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)
