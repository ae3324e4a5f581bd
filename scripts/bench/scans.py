"""FDK beside ASTRA's, and the commands from scan to model.

The scan is synthetic: the built-in avocado, in 1440 noisy views of 380 x 478, saved as TIFF files.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import astra
import numpy as np
import tifffile
from real import cylinder

from bench.cases import VOLUMES, modelled
from bench.meters import ON_GPU, Row, command
from xrayfeed.generator.compute.jit import core_count
from xrayfeed.generator.models.builtin import builtin_model
from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.generator.scans.modelling.comparison import project
from xrayfeed.generator.scans.reconstruction import fdk_on

GEOMETRY = Geometry(460, 600, 0.3, 380, 478, np.arange(1440) / 4)
FLAGS = "--source-object-mm", 460, "--source-detector-mm", 600, "--pixel-mm", 0.3
OPEN_BEAM_COUNT = 40000


def timed(call: Callable[[], np.ndarray]) -> Row:
    if ON_GPU:
        call()
    began_s = time.perf_counter()
    volume = call()
    took_s = time.perf_counter() - began_s
    # One that reconstructed something else would be timed on nothing.
    if not 0.02 < (flesh := np.median(volume[volume > 0.015])) < 0.028:
        raise RuntimeError(f"the flesh has {flesh} per mm, not about 0.024")
    return {"seconds": took_s}


def astra_fdk(sinograms: np.ndarray) -> np.ndarray:
    """From and to host memory, as xrayfeed's."""
    nz, ny, nx = GEOMETRY.volume_shape
    window_mm = [sign * side * GEOMETRY.voxel_mm / 2 for side in (nx, ny, nz) for sign in (-1, 1)]
    cone = astra.create_proj_geom("cone_vec", GEOMETRY.rows, GEOMETRY.columns, GEOMETRY.vectors())
    volume, config = np.zeros((nz, ny, nx), np.float32), astra.astra_dict("FDK_CUDA")
    config["ProjectionDataId"] = astra.data3d.link("-sino", cone, sinograms)
    grid = astra.create_vol_geom(ny, nx, nz, *window_mm)
    config["ReconstructionDataId"] = astra.data3d.link("-vol", grid, volume)
    astra.algorithm.run(astra.algorithm.create(config))
    return volume


def astra_fan_s(images: np.ndarray, slices: int = 2) -> float:
    """ASTRA has no cone beam on a CPU. This is its fan's back-projection alone, for every slice."""
    angles_rad, side = np.radians(GEOMETRY.angles_deg), GEOMETRY.columns
    fan = astra.create_proj_geom("fanflat", 600 / 460, side, angles_rad, 2000, 600 / 0.23 - 2000)
    projector = astra.create_projector("line_fanflat", fan, astra.create_vol_geom(side, side))
    began_s = time.perf_counter()
    for row in range(slices):
        astra.create_backprojection(images[:, GEOMETRY.rows // 2 + row].copy(), projector)
    return (time.perf_counter() - began_s) / slices * GEOMETRY.rows / core_count()


def scan_rows(data: Path | None, folder: Path) -> Iterator[tuple[str, Row]]:
    noise = {"open_beam_count": OPEN_BEAM_COUNT, "noisy_flat": False}
    images = project(builtin_model("avocado"), GEOMETRY, np.arange(1440), noise)
    small = Geometry(460, 600, 0.3, 2, 16, GEOMETRY.angles_deg)
    fdk_on("auto", small).reconstruct(images[:, :2, :16])
    yield "FDK alone", timed(lambda: fdk_on("auto", GEOMETRY).reconstruct(images))
    if ON_GPU:
        sinograms = np.ascontiguousarray(images.swapaxes(0, 1))
        yield "ASTRA's FDK", timed(lambda: astra_fdk(sinograms))
    else:
        yield "ASTRA's fan back-projection, scaled up", {"seconds": astra_fan_s(images)}
    (scan := folder / "scan").mkdir()
    for number, image in enumerate(images):
        counts = (OPEN_BEAM_COUNT * np.exp(-image)).round().astype(np.uint16)
        tifffile.imwrite(scan / f"scan_{number:06}.tif", counts)
    volume, fruit = folder / "volume.tif", ("--method", "fruit", "-o", folder / "m.npz", "--force")
    yield "reconstruct", command("reconstruct", scan, *FLAGS, "-o", volume)[0]
    yield "model, from that volume", command("model", volume, *fruit)[0]
    if data:
        real = data / "cylinder", *cylinder.GEOMETRY, "-o", folder / "cylinder.tif"
        yield "reconstruct, the cylinder", command("reconstruct", *real)[0]
        yield from ((f"model, the {name}", modelled(data, name, folder)) for name in VOLUMES)
