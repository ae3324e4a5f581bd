"""Fraction maps for a user's own slices.

A network undoes beam hardening from the whole object, at the scale that it was trained on. So each
slice is resampled until its object has that size, and the answer is resampled back.
"""

import numpy as np
import torch

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.trainer.networks.decomposition import Decomposer
from xrayfeed.trainer.plausibility import check_plausible, without_corners

# An object may be this much smaller or larger than training's before it is resampled.
_EXTENT_SLACK = 1.1


@torch.inference_mode()
def decompose(network: Decomposer, image: Array, check: bool = True) -> tuple[Array, Array | None]:
    """Fractions, and their standard deviations if the network has them, for (channel, y, x).

    With `check`, a slice that is unlike training's is refused, unless it shows no material.
    """
    image, channels = np.array(image, np.float32), network.recipe.channels
    if image.ndim != 3 or len(image) != channels or not np.isfinite(image).all():
        raise InputError(
            f"give {channels} slices of finite values, as one array; got {image.shape}"
        )
    planes = torch.from_numpy(without_corners(image)).to(network.mean.device)
    maps = torch.zeros(network.outputs, *planes.shape[1:])
    air = len(network.recipe.phantom.materials)
    maps[air : len(network.recipe.fraction_names)] = 1
    if box := network.object_box(planes):
        if check:
            check_plausible(network, image)
        pixels, (least, most) = network.recipe.reconstruction.pixels, network.extents.tolist()
        extent = max(end - first for first, end in box)
        as_trained = least / _EXTENT_SLACK <= extent <= min(most * _EXTENT_SLACK, pixels)
        step = 1.0 if as_trained else extent / ((least + most) / 2)
        corners = [(first + end - pixels * step) / 2 for first, end in box]
        corners = [round(corner) for corner in corners] if as_trained else corners
        sides = list(zip(corners, planes.shape[1:], strict=True))
        down, across = (_resampler(c, step, pixels, side).to(planes) for c, side in sides)
        output = network((down @ planes @ across.T)[None])
        sigma = network.uncertainty(output)
        found = torch.cat([network.decide(output), *([] if sigma is None else [sigma])], dim=1)[0]
        down, across = (
            _resampler(-c / step, 1 / step, side, pixels).to(planes) for c, side in sides
        )
        # Beyond the network's field, the maps stay as they are for air.
        maps += (down @ (found - maps[:, :1, :1].to(found)) @ across.T).cpu()
    fractions, sigmas = np.split(maps.clamp(0, 1).numpy(), [len(network.recipe.fraction_names)])
    return fractions, sigmas if len(sigmas) else None


def _resampler(corner: float, step: float, new_pixels: int, old_pixels: int) -> torch.Tensor:
    """(new, old) weights: area averages if pixels grow, and linear interpolation if they shrink."""
    centres = corner + step * (torch.arange(new_pixels, dtype=torch.float64)[:, None] + 0.5)
    edges, width = torch.arange(old_pixels + 1), max(step, 1)
    return ((edges - centres) / width).clamp(-0.5, 0.5).diff(dim=1)
