"""Flips, quarter turns and shifts, on whichever device the batch is."""

import torch
from kornia import augmentation
from torch import nn

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.trainer.networks.own_parts import OwnAugmentation, as_target


class Augmentation(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        training, (rows, columns) = recipe.training, recipe.image_size
        most_pixels = min(rows, columns) // 4
        if training.shift_pixels > most_pixels:
            raise InputError(
                f"training.shift_pixels = {training.shift_pixels}: would push objects out of view; "
                f"it may be at most a quarter of the image, {most_pixels}"
            )
        steps: list[nn.Module] = []
        if training.flips:
            steps += [augmentation.RandomHorizontalFlip()]
            steps += [augmentation.RandomVerticalFlip()] if rows > 1 else []
        if training.shift_pixels:
            x, y = training.shift_pixels / columns, training.shift_pixels / rows
            # Interpolating would smooth the noise, which real images do not have done to them.
            steps.append(augmentation.RandomTranslate((-x, x), (-y, y), resample="nearest", p=1))
        self._steps = nn.Sequential(*steps)
        self._quarter_turns = training.quarter_turns

    def forward(
        self, image: torch.Tensor, target: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """A map moves with its image, as further channels; a class stays as it is."""
        if not (len(self._steps) or self._quarter_turns):
            return image, target
        is_map = target.ndim == image.ndim
        planes = torch.cat([image, target.to(image.dtype)], dim=1) if is_map else image
        with torch.autocast(image.device.type, enabled=False):
            planes = self._steps(planes)
        if self._quarter_turns:
            # The whole batch turns alike, so that an oblong image loses nothing.
            planes = planes.rot90(int(torch.randint(4, ())), dims=(-2, -1))
        channels = image.shape[1]
        return (planes[:, :channels], planes[:, channels:]) if is_map else (planes, target)


class OwnAugmentationStep(nn.Module):
    """The user's own, in place of the recipe's."""

    def __init__(self, change: OwnAugmentation) -> None:
        super().__init__()
        self._change = change

    def forward(
        self, image: torch.Tensor, target: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        with torch.autocast(image.device.type, enabled=False):
            pair = self._change(image, as_target(target))
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError("`augmentation` must take images and targets, and return both")
        return pair[0], pair[1]
