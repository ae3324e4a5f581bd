"""From a scan's projections to a volume."""

import numpy as np
from scipy import ndimage

from xrayfeed.generator.compute.devices import choose_devices, gpu_index
from xrayfeed.generator.models.model import check_shape
from xrayfeed.generator.scans.corrections.depths import remove_rings
from xrayfeed.generator.scans.corrections.hardening import find_cupping
from xrayfeed.generator.scans.fdk.pipeline import Fdk
from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.generator.scans.projections import Projections
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

_SAMPLED_VIEWS = 32
# The object is cut where the field's rim is this deep, against the deepest ray of its row.
_CUT_SHARE = 0.25


def fdk_on(device: str, geometry: Geometry) -> Fdk:
    if (device := choose_devices(device, for_this_process=True)[0]) == "cpu":
        from xrayfeed.generator.scans.fdk.cpu import CpuFdk

        return CpuFdk(geometry)
    from xrayfeed.generator.scans.fdk.gpu import GpuFdk

    return GpuFdk(geometry, gpu_index(device))


def reconstruct(
    projections: Projections,
    device: str = "auto",
    rings: bool = True,
    hardening: bool | None = None,
) -> Array:
    """(z, y, x) in 1/mm. Rings are taken out of the projections.

    Cupping is corrected if it has the shape of beam `hardening`, or if that is True.
    """
    scan, images, _, geometry = projections
    check_shape(geometry.volume_shape)
    fdk = fdk_on(device, geometry)
    if rings:
        remove_rings(images)
    cupping, linearise = None if hardening is False else find_cupping(images, geometry), None
    if cupping and not (cupping.is_hardening or hardening):
        scan.remark(
            "The object is denser towards its surface, but not as beam hardening makes it, so that "
            "is kept. If it is one material, pass `hardening=True`."
        )
    elif cupping:
        linearise = cupping.correction
        deep = np.quantile(images[:: len(images) // 8], 0.99, keepdims=True).ravel()
        ratio = float((linearise(deep) / linearise(deep / 4))[0]) / 4
        scan.remark(f"Corrected beam hardening: long paths by {ratio - 1:.0%} against short ones.")
    return fdk.reconstruct(images, linearise)


def refuse_cut_object(projections: Projections) -> None:
    """A model needs the whole width of its object, which a reconstruction does not."""
    scan, images, _, geometry = projections
    views = images[:: -(-len(images) // _SAMPLED_VIEWS)]
    deepest = ndimage.uniform_filter(views, (1, 1, 5)).max(axis=(0, 2))
    middle, reach = (geometry.columns - 1) / 2 + geometry.foot_pixels[0], geometry.seen_pixels
    sides = [round(middle + sign * reach) for sign in (-1, 1)]
    ends = views[..., [side for side in sides if 0 <= side < geometry.columns]]
    is_cut = np.quantile(ends.max(axis=2), 0.75, axis=0) > _CUT_SHARE * deepest
    if scan.is_checked and is_cut[deepest > deepest.max() / 2].mean() > 0.5:
        raise InputError(
            f"{scan.path}: the object is wider than the field of view, so a model would be only "
            "its core; scan all of it, or pass `check=False`"
        )
