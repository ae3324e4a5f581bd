"""From a scan's projections to a volume."""

import numpy as np

from xrayfeed.generator.devices import choose_devices, gpu_index
from xrayfeed.generator.fdk.pipeline import Fdk
from xrayfeed.generator.models.model import check_shape
from xrayfeed.generator.scans.correction import remove_rings
from xrayfeed.generator.scans.geometry import Geometry
from xrayfeed.generator.scans.hardening import find_linearisation
from xrayfeed.generator.scans.projections import Projections
from xrayfeed.protocol.layout import Array


def fdk_on(device: str, geometry: Geometry) -> Fdk:
    if (device := choose_devices(device, for_this_process=True)[0]) == "cpu":
        from xrayfeed.generator.fdk.cpu import CpuFdk

        return CpuFdk(geometry)
    from xrayfeed.generator.fdk.gpu import GpuFdk

    return GpuFdk(geometry, gpu_index(device))


def reconstruct(
    projections: Projections, device: str = "auto", rings: bool = True, hardening: bool = True
) -> Array:
    """(z, y, x) in 1/mm, corrected for what is asked. Rings are taken out of the projections."""
    scan, images, _, geometry = projections
    check_shape(geometry.volume_shape)
    fdk = fdk_on(device, geometry)
    if rings:
        remove_rings(images)
    if linearise := find_linearisation(images, geometry) if hardening else None:
        deep = np.quantile(images[:: len(images) // 8], 0.99, keepdims=True).ravel()
        ratio = float((linearise(deep) / linearise(deep / 4))[0]) / 4
        scan.remark(f"Corrected beam hardening: long paths by {ratio - 1:.0%} against short ones.")
    return fdk.reconstruct(images, linearise)
