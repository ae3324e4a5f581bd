"""A small convolutional network that trains in minutes on a CPU, also on images of one row."""

import math
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

NAME = "compact"
_WIDTHS = (16, 24, 32, 48, 64)
# A map needs a smaller field of view than an answer about the whole image.
_MAP_LEVELS = 3
_HIDDEN = 128


def _layer(inputs: int, outputs: int, one_row: bool, stride: int = 1) -> nn.Module:
    kernel, padding = ((1, 5), (0, 2)) if one_row else ((3, 3), (1, 1))
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class _Level(nn.Module):
    """Halves the image."""

    def __init__(self, inputs: int, outputs: int, one_row: bool) -> None:
        super().__init__()
        self.down, self.more = (
            _layer(inputs, outputs, one_row, 2),
            _layer(outputs, outputs, one_row),
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        halved = self.down(features)
        summed: torch.Tensor = halved + self.more(halved)
        return summed


def _levels(channels: int, widths: tuple[int, ...], one_row: bool) -> list[nn.Module]:
    return [_Level(a, b, one_row) for a, b in zip((channels, *widths), widths, strict=False)]


class CompactAnswer(nn.Module):
    def __init__(self, channels: int, outputs: int, one_row: bool) -> None:
        super().__init__()
        self.levels = nn.Sequential(*_levels(channels, _WIDTHS, one_row))
        self.head = nn.Sequential(
            nn.Linear(2 * _WIDTHS[-1], _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, outputs)
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        # Means count amounts, and maxima keep a small defect from being averaged away.
        features = self.levels(image)
        pooled = torch.cat([features.mean((2, 3)), features.amax((2, 3))], dim=1)
        return torch.as_tensor(self.head(pooled))


class CompactMap(nn.Module):
    def __init__(self, channels: int, one_row: bool) -> None:
        super().__init__()
        widths = _WIDTHS[:_MAP_LEVELS]
        self.levels = nn.ModuleList(_levels(channels, widths, one_row))
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.merge = nn.ModuleList(_layer(width, width, one_row) for width in widths[:-1])
        self._spread = (1 if one_row else 2), 2
        self.head = nn.Conv2d(widths[0], math.prod(self._spread), 1)
        # Defects are rare, and the first steps would otherwise go into learning that.
        nn.init.constant_(torch.as_tensor(self.head.bias), -5)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        skips = [image]
        for level in self.levels:
            skips.append(level(skips[-1]))
        features = skips.pop()
        for narrow, merge in zip(reversed(self.narrow), reversed(self.merge), strict=True):
            skip = skips.pop()
            features = merge(skip + functional.interpolate(narrow(features), skip.shape[-2:]))
        # Each of the half-size map's places gives the logits of its own pixels.
        logits: torch.Tensor = self.head(features).unflatten(1, self._spread)
        return logits.permute(0, 3, 1, 4, 2).flatten(3).flatten(1, 2)[:, None]
