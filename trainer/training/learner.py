"""A network with its optimiser: one step of learning, and the state that the next one needs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from xrayfeed.trainer.data.sources import Tensors
from xrayfeed.trainer.evaluation.scoring import score_on
from xrayfeed.trainer.networks.base import Network, Score
from xrayfeed.trainer.training.optimizers import make_optimizer


class Learner:
    def __init__(
        self, network: Network, augmentation: torch.nn.Module, device: torch.device
    ) -> None:
        self.network, self._device = network.to(device), device
        torch.backends.cudnn.benchmark = True
        self._settings = settings = network.recipe.training
        self._augmentation = augmentation.to(device)
        self._optimizer = make_optimizer(network, settings)
        self._forward: torch.nn.Module = network
        self._dtype = getattr(torch, settings.precision if device.type == "cuda" else "float32")
        if self._dtype == torch.bfloat16 and not torch.cuda.is_bf16_supported(False):
            self._dtype = torch.float32
        self.scaler = torch.GradScaler(device.type, enabled=self._dtype == torch.float16)
        # False from when weights move until the caller has counted the step.
        self.is_whole = True

    def share(self) -> None:
        """Take the first rank's weights, and from now on average gradients with the others."""
        # Some encoders have layers that a segmenter never reaches.
        self._forward = DistributedDataParallel(self.network, static_graph=True)

    def step(self, batch: Tensors, rate: float, key: tuple[int, int]) -> torch.Tensor:
        """Return the loss. `key` fixes augmentation and dropout, so a resumed run repeats them."""
        seed = int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.default_generators[self._device.index].manual_seed(seed)
        if not self.network.training:
            self.network.train()
        pair = (batch[name].to(self._device) for name in ("image", self._settings.target))
        with self._precision():
            image, target = self._augmentation(*pair)
            loss = self.network.loss(self._forward(image), target)
        self._optimizer.zero_grad()
        self.scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        if self._settings.gradient_limit:
            self.scaler.unscale_(self._optimizer)
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), self._settings.gradient_limit)
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        self.is_whole = False
        self.scaler.step(self._optimizer)
        self.scaler.update()
        return loss.detach()

    def score(self, network: Network, batches: Iterable[Tensors]) -> Score:
        moved = ({name: t.to(self._device) for name, t in batch.items()} for batch in batches)
        with self._precision():
            return score_on(network.to(self._device), self.network.recipe, moved)

    def optimizer_state(self) -> Tensors:
        state = self._optimizer.state_dict()["state"]
        return {f"{n}/{name}": each for n, held in state.items() for name, each in held.items()}

    def load_optimizer_state(self, tensors: Mapping[str, torch.Tensor]) -> None:
        state: dict[int, Tensors] = defaultdict(dict)
        weights = list(self.network.parameters())
        for key, tensor in tensors.items():
            number, _, name = key.partition("/")
            like = weights[int(number)]
            # A fused optimiser takes for granted that its state lies in memory as the weight does.
            placed = torch.empty_like(like).copy_(tensor) if like.shape == tensor.shape else tensor
            state[int(number)][name] = placed
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": dict(state)})

    def _precision(self) -> Any:
        mixed = self._dtype != torch.float32
        return torch.autocast(self._device.type, self._dtype if mixed else None, enabled=mixed)
