"""From tomograms to maps of volume fractions, with a standard deviation for each value."""

from contextlib import nullcontext

import torch
from torch import nn
from torch.nn import functional

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe
from xrayfeed.trainer.data.sources import Tensors
from xrayfeed.trainer.networks.base import Network
from xrayfeed.trainer.networks.own_parts import NO_OWN_PARTS, OwnParts
from xrayfeed.trainer.networks.residuals import Residuals
from xrayfeed.trainer.networks.unets import PaperUnet, residual_unet

_SAMPLED_PIXELS = 2**20
_RARE = 0.002
# Air lies dozens of standard deviations from any material, and is squashed to this many.
_WHITENED_REACH = 3
_FIRST_SIGMA, _LEAST_SIGMA = 0.05, 1e-4
# The logarithm of sigma has a wider range to cover than a fraction, at the same learning rate.
_DOUBT_GAIN = 4


def _air_level(planes: torch.Tensor) -> torch.Tensor:
    """The median of each plane's outermost pixels."""
    rim = planes[..., 0, :], planes[..., -1, :], planes[..., 0], planes[..., -1]
    return torch.cat(rim, dim=-1).median(dim=-1).values


class Decomposer(Network):
    """Gives a channel for each of the recipe's `fraction_names`, and then their uncertainties."""

    recipe: TomogramRecipe
    mean: torch.Tensor
    whitening: torch.Tensor
    # What training saw, least and most: values, their ratios to the last channel, the values of
    # air, and object sizes.
    levels: torch.Tensor
    ratios: torch.Tensor
    air_levels: torch.Tensor
    extents: torch.Tensor

    def __init__(self, recipe: TomogramRecipe, own: OwnParts = NO_OWN_PARTS) -> None:
        super().__init__()
        self.own = own
        self.recipe, training, channels = recipe, recipe.training, recipe.channels
        maps, width = len(recipe.fraction_names), training.width
        self.outputs = maps * (1 + training.uncertainty)
        self._as_paper = training.network == "paper_unet"
        self.register_buffer("mean", torch.ones(channels))
        self.register_buffer("whitening", torch.eye(channels))
        self.register_buffer("levels", torch.ones(2, channels))
        self.register_buffer("ratios", torch.ones(2, channels))
        self.register_buffer("air_levels", torch.zeros(2, channels))
        self.register_buffer("extents", torch.ones(2))
        if own.network is not None:
            self.body = own.module_for(recipe)
            return
        if self._as_paper:
            self.body = PaperUnet(channels, width)
            self.head = nn.Conv2d(width, maps, 1)
        else:
            self.body = residual_unet(2 * channels, width, recipe.reconstruction.pixels)
            self.head = nn.Conv2d(width, len(recipe.phantom.materials) + 1, 1)
            for weight in self.head.parameters():
                nn.init.zeros_(weight)
        if training.uncertainty:
            layers = (
                nn.Conv2d(width, 16, 3, padding=1),
                nn.GELU(),
                nn.Conv2d(16, maps, 3, padding=1),
            )
            self.doubt = nn.Sequential(*layers)
        self.to(memory_format=torch.channels_last)

    def standardise_like(self, batches: list[Tensors]) -> None:
        materials = len(self.recipe.phantom.materials)
        inside: list[torch.Tensor] = []
        everywhere: list[torch.Tensor] = []
        for batch in batches:
            pixels = batch["image"].movedim(1, -1)
            holds = batch["fractions"][:, :materials].sum(dim=1, keepdim=True)
            # Where there are pores, or walls thinner than a pixel, no pixel may be full.
            full = holds >= 0.9 * functional.max_pool2d(holds, 3, 1, 1).clamp(min=holds.max() / 2)
            most = _SAMPLED_PIXELS // len(batches) + 1
            for kept, found in ((inside, pixels[full[:, 0]]), (everywhere, pixels.flatten(0, 2))):
                kept.append(found[torch.randperm(len(found))[:most]].double())
        values, every = torch.cat(inside), torch.cat(everywhere)
        if not values[:, -1].mean() > 0:
            raise InputError("the phantoms hold no material to learn; lower phantom.porosity")
        if self._as_paper:
            mean, whitening = every.mean(dim=0), torch.diag(1 / every.std(dim=0))
        else:
            # The channels are nearly proportional, and the material shows in what is left.
            mean = values.mean(dim=0)
            variances, axes = torch.linalg.eigh((values / mean).T.cov().reshape(len(mean), -1))
            whitening = axes / variances.clamp(min=1e-8).sqrt() / mean[:, None]
        self.mean.copy_(mean)
        self.whitening.copy_(whitening)
        ends = torch.tensor([_RARE, 1 - _RARE], dtype=torch.float64)
        self.levels.copy_(values.quantile(ends, dim=0))
        self.ratios.copy_((values / values[:, -1:]).nanquantile(ends, dim=0))
        # In a wider field, the halo that hardening leaves around an object fades to 0.
        airs = torch.cat([0 * self.mean[None], *(_air_level(batch["image"]) for batch in batches)])
        self.air_levels.copy_(torch.stack(airs.aminmax(dim=0)))
        boxes = (self.object_box(image) for batch in batches for image in batch["image"])
        extents = [max(end - first for first, end in box) for box in boxes if box] or [1]
        self.extents.copy_(torch.tensor([min(extents), max(extents)]))

    def object_box(self, image: torch.Tensor) -> list[tuple[int, int]]:
        """The first and the end of the rows, and of the columns, that hold material."""
        least = max(self.levels[0, -1] / 2, self.levels[1, -1] / 20)
        holds = functional.avg_pool2d(image[-1:], 3, 1, 1)[0] > least
        lines = [holds.any(dim=1).nonzero(), holds.any(dim=0).nonzero()]
        return [(int(line[0]), int(line[-1]) + 1) for line in lines if len(line)]

    def _forward(self, image: torch.Tensor) -> torch.Tensor:
        with torch.autocast(image.device.type, enabled=False):
            pixels = image.movedim(1, -1)
            inputs = (pixels - self.mean) @ self.whitening
            if not self._as_paper:
                squashed = _WHITENED_REACH * torch.tanh(inputs / _WHITENED_REACH)
                inputs = torch.cat([2 * pixels / self.mean - 1, squashed], dim=-1)
        # Left to itself, cuDNN rounds float32 to the digits of float16.
        exact = image.is_cuda and self.recipe.training.precision == "float32"
        with torch.backends.cudnn.flags(True, True, allow_tf32=False) if exact else nullcontext():
            features = self.body(inputs.movedim(-1, 1))
            maps: torch.Tensor = self.head(features).float()
        if not self._as_paper:
            maps = self._filled(maps[:, :1], maps[:, 1:])
        if not self.recipe.training.uncertainty:
            return maps
        # Detached here and in the loss, so that learning to doubt costs the fractions nothing.
        log_sigma = (_DOUBT_GAIN * self.doubt(features.detach()).float()).clamp(max=5)
        return torch.cat([maps, _LEAST_SIGMA + _FIRST_SIGMA * log_sigma.exp()], dim=1)

    def _filled(self, filling: torch.Tensor, mix: torch.Tensor) -> torch.Tensor:
        """How much of a pixel is filled, times shares that add up to 1."""
        filling = 0.5 + filling
        fractions = filling * (1 / mix.shape[1] + mix - mix.mean(dim=1, keepdim=True))
        return (
            torch.cat([fractions, 1 - filling], 1) if self.recipe.phantom.air_channel else fractions
        )

    def _output_shape(self, rows: int, columns: int) -> tuple[int, ...]:
        return self.outputs, rows, columns

    def _loss(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        error = (output - target).square().mean()
        # The root keeps the gradient's size, which float16 and the gradient's limit rely on.
        return error if self._as_paper else error.sqrt()

    def loss(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        fractions = output[:, : target.shape[1]]
        error, residuals = super().loss(fractions, target), fractions - target
        if (sigma := self.uncertainty(output)) is None:
            return error
        surprise = (sigma.log() + (residuals.detach() / sigma).square() / 2).mean()
        # It adds its gradient, but not its value, so that the loss that is shown stays the error.
        return error + _FIRST_SIGMA * (surprise - surprise.detach())

    def decide(self, output: torch.Tensor) -> torch.Tensor:
        return output[:, : len(self.recipe.fraction_names)].clamp(0, 1)

    def uncertainty(self, output: torch.Tensor) -> torch.Tensor | None:
        maps = len(self.recipe.fraction_names)
        return output[:, maps:] if self.recipe.training.uncertainty else None

    def answers(self, output: torch.Tensor) -> Tensors:
        sigma = self.uncertainty(output)
        return {"fractions": self.decide(output)} | (
            {} if sigma is None else {"uncertainty": sigma}
        )

    def new_score(self, recipe: Recipe) -> Residuals:
        known = self.recipe.fraction_names
        if isinstance(recipe, TomogramRecipe) and recipe.fraction_names != known:
            raise InputError(
                f"the network knows the fractions {known}, but the recipe has "
                f"{recipe.fraction_names}; keep their names and order the same"
            )
        return Residuals(self, self.recipe)
