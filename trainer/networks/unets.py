"""The two U-Nets for fraction maps. Each takes images of any size."""

import torch
from torch import nn
from torch.nn import functional

# Each level's channels, in units of the first one's.
_WIDTHS = (1, 2, 3, 4, 4, 4, 4, 4, 4, 4, 4)


def _enlarged(features: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    doubled = functional.interpolate(features, scale_factor=2, mode="bilinear")
    return doubled[..., : like.shape[2], : like.shape[3]].to(features.dtype)


class PaperUnet(nn.Module):
    """Three levels, with 128 features in the deepest at a width of 32, and bilinear upsampling."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        sizes = (channels, width), (width, 2 * width), (2 * width, 4 * width)
        self.encoders = nn.ModuleList(self._block(*size) for size in sizes)
        self.decoders = nn.ModuleList(self._block(3 * n * width, n * width) for n in (2, 1))

    @staticmethod
    def _block(channels: int, width: int) -> nn.Module:
        first, second = (nn.Conv2d(n, width, 3, padding=1) for n in (channels, width))
        return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for encoder in self.encoders:
            features = functional.max_pool2d(features, 2, ceil_mode=True) if skips else features
            features = encoder(features)
            skips.append(features)
        for decoder, skip in zip(self.decoders, skips[-2::-1], strict=True):
            features = decoder(torch.cat([_enlarged(features, skip), skip], dim=1))
        return features


class _Bounded(nn.Module):
    """Leaves small features as they are, and holds each pixel's large ones to a size of 1.

    Without it, gains multiply up from level to level. A norm over the image or the batch would
    also do, but would take away the absolute values that tell materials apart.
    """

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(features.movedim(1, -1), features.shape[1:2], eps=1).movedim(
            -1, 1
        )


class _Gated(nn.Module):
    """Adds a product of two convolutions, since hardening and partial volume act as factors."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.spread = nn.Sequential(_Bounded(), nn.Conv2d(width, 2 * width, 3, padding=1))
        self.mix = nn.Conv2d(width, width, 1)
        for weight in self.mix.parameters():
            nn.init.zeros_(weight)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        gate, value = self.spread(features).chunk(2, dim=1)
        return features.add(self.mix(functional.silu(gate) * value))


class _Level(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.before, self.after = _Gated(widths[0]), _Gated(widths[0])
        self.inner = None
        if widths[1:]:
            down, up = nn.Conv2d(widths[0], widths[1], 2, 2), nn.Conv2d(widths[1], widths[0], 1)
            self.inner = nn.Sequential(_Bounded(), down, _Level(widths[1:]), _Bounded(), up)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        features = self.before(features)
        if self.inner:
            odd = 0, features.shape[3] % 2, 0, features.shape[2] % 2
            even = functional.pad(features, odd) if any(odd) else features
            features = features + _enlarged(self.inner(even), features)
        result: torch.Tensor = self.after(features)
        return result


def residual_unet(channels: int, width: int, pixels: int) -> nn.Module:
    """It goes down to about 4 x 4, so that each pixel sees all that hardens its rays."""
    levels = max(pixels.bit_length() - 2, 1)
    widths = [width * factor for factor in _WIDTHS[:levels]]
    return nn.Sequential(nn.Conv2d(channels, width, 3, padding=1), _Level(widths))
