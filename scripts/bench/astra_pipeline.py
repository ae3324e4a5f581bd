"""The peer for tomograms: the paper's pipeline, on one finished phantom and geometry.

That is a projection of each material, a draw for each energy bin, and a reconstruction of each
channel.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import astra
import numpy as np
import torch

from bench.meters import DEVICE, ON_GPU, Row, finish
from xrayfeed.generator.compute.jit import core_count
from xrayfeed.generator.physics.materials import resolve
from xrayfeed.generator.physics.spectra import unfiltered
from xrayfeed.generator.service.timing import calls_per_s
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe

ENERGY_BINS = 32


def energy_bins(recipe: TomogramRecipe) -> Iterator[tuple[torch.Tensor, ...]]:
    """For each spectrum: the energies, the photons that the detector stops, and the attenuation."""
    for spectrum in recipe.spectra:
        filters_mm = {name: mm for name, (mm, _) in spectrum.filters_mm.items()}
        kev, shares, _ = unfiltered(spectrum, spectrum.kvp[0]).behind(filters_mm)
        stopped = 1e7 * shares * -np.expm1(-0.4 * resolve("CsI").mu_per_mm(kev)) + 1e-9
        firsts = np.linspace(0, len(kev), ENERGY_BINS, endpoint=False).astype(int)
        energy, photons = np.add.reduceat([kev * stopped, stopped], firsts, axis=1)
        mu_per_mm = [resolve(each).mu_per_mm(energy / photons) for each in recipe.phantom.materials]
        tables = energy / photons, photons, np.array(mu_per_mm)
        yield tuple(torch.tensor(each, dtype=torch.float32, device=DEVICE) for each in tables)


def detect(paths_mm, kev, photons, mu_per_mm):
    counts = photons * torch.exp(-(paths_mm[..., None] * mu_per_mm[:, None, None]).sum(dim=0))
    signal = ((counts + counts.sqrt() * torch.randn_like(counts)) * kev).sum(dim=-1)
    reading = 58981.5 * signal / (photons * kev).sum() + 6.5 * torch.randn_like(signal)
    return -(reading.round().clamp(min=0.5) / 58981.5).log()


class Astra:
    """One thread's pipeline. On a GPU it uses the 3D operators, which leave the data there."""

    def __init__(self, recipe: TomogramRecipe, fractions: np.ndarray, scene: np.void) -> None:
        scanner, pixels = recipe.scanner, recipe.reconstruction.pixels
        self.fractions = torch.from_numpy(fractions[: len(recipe.phantom.materials)]).to(DEVICE)
        self.paths_mm, self.sinograms = (
            torch.zeros(count, scanner.views, scanner.columns, device=DEVICE)
            for count in (len(self.fractions), recipe.channels)
        )
        self.images = torch.zeros(recipe.channels, pixels, pixels, device=DEVICE)
        self.beams = list(energy_bins(recipe))
        self.detect = torch.compile(detect) if ON_GPU else detect
        self.half_mm = half_mm = pixels / 2 * float(scene["pixel_mm"])
        source_mm, pixel_mm = float(scene["source_object_mm"]), scanner.pixel_mm
        angles = np.linspace(0, 2 * np.pi, scanner.views, endpoint=False)
        orbit = scanner.columns, angles, source_mm, float(scene["source_detector_mm"]) - source_mm
        if ON_GPU:
            box = -half_mm, half_mm, -half_mm, half_mm, -half_mm / pixels, half_mm / pixels
            self.grid = astra.create_vol_geom(pixels, pixels, 1, *box)
            self.beam = astra.create_proj_geom("cone", pixel_mm, pixel_mm, 1, *orbit)
        else:
            self.grid = astra.create_vol_geom(pixels, pixels, -half_mm, half_mm, -half_mm, half_mm)
            self.beam = astra.create_proj_geom("fanflat", pixel_mm, *orbit)
        # ASTRA has no fan-beam FBP on a CPU, so it is let off the filter there.
        forward, backward = ("FP3D_CUDA", "FDK_CUDA") if ON_GPU else ("FP", "BP")
        self.project = self._run(forward, "VolumeDataId", self.fractions, self.paths_mm)
        self.reconstruct = self._run(backward, "ReconstructionDataId", self.images, self.sinograms)

    def _run(self, name, key, volumes, sinograms) -> Callable[[], None]:
        data, view = (
            (astra.data3d, lambda t: t[None]) if ON_GPU else (astra.data2d, torch.Tensor.numpy)
        )
        algorithms = []
        for volume, sinogram in zip(volumes, sinograms, strict=True):
            config = astra.astra_dict(name)
            config[key] = data.link("-vol", self.grid, view(volume))
            config["ProjectionDataId"] = data.link("-sino", self.beam, view(sinogram))
            if not ON_GPU:
                config["ProjectorId"] = astra.create_projector("line_fanflat", self.beam, self.grid)
            algorithms.append(astra.algorithm.create(config))

        def run() -> None:
            finish()
            for algorithm in algorithms:
                astra.algorithm.run(algorithm)

        return run

    def pipeline(self) -> None:
        self.project()
        # On a CPU, a few views at a time stay in the cache.
        step = self.paths_mm.shape[1] if ON_GPU else max(4000 // self.paths_mm.shape[2], 1)
        for first in range(0, self.paths_mm.shape[1], step):
            views = slice(first, first + step)
            for sinogram, beam in zip(self.sinograms, self.beams, strict=True):
                sinogram[views] = self.detect(self.paths_mm[:, views], *beam)
        self.reconstruct()

    def check(self) -> None:
        """A peer that looked past the phantom would be timed on nothing."""
        share = float(self.paths_mm.sum(dim=0).max()) / (2 * self.half_mm)
        if not 0.2 < share < 1.42 or not self.images.sum() > 0:
            raise RuntimeError(f"ASTRA's longest path is {share} of the field, or it has no image")


def astra_rate(recipe: TomogramRecipe, seconds: float) -> Row:
    source, threads = TupleSource(recipe), 1 if ON_GPU else core_count()
    scenes = source.sampler.sample(0, 0, 15).slices
    middling = int(scenes["width"].argsort()[len(scenes) // 2])
    fractions = source.generate(0, middling, 1)["fractions"][0]
    torch.set_num_threads(1)
    peers = [Astra(recipe, fractions, scenes[middling]) for _ in range(threads)]
    if ON_GPU:
        peers[0].pipeline()
    with ThreadPoolExecutor(threads) as pool:
        per_s = threads * calls_per_s(
            lambda: list(pool.map(Astra.pipeline, peers)), seconds, finish
        )
    peers[0].check()
    return {"tuples/s": per_s}
