"""The peers for radiographs. They project a recipe's first model, with no noise or labels."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import astra
import numpy as np
import torch
from nanodrr.camera import make_rt_inv
from nanodrr.data import Subject
from nanodrr.drr import DRR, render

from bench.meters import DEVICE, ON_GPU, Row, rate
from xrayfeed.generator.compute.jit import core_count
from xrayfeed.generator.models.model import bounding_box
from xrayfeed.generator.radiographs.preparation import load_models
from xrayfeed.generator.radiographs.scenes.sampler import Sampler
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe, Scanner

# 300 for the avocado: a little under one for each voxel of the longest side.
_SAMPLES_PER_VOXEL = 300 / 336
# A CPU is fastest with a view for each core, and with few enough rays for its caches.
_VIEWS_AND_RAYS = (
    [(8, 2**18), (32, 2**18)] if ON_GPU else [(core_count(), 2**10), (core_count(), 2**13)]
)


class Scene(NamedTuple):
    mu_per_mm: torch.Tensor
    # (x, y, z)
    voxel_mm: np.ndarray
    scanner: Scanner
    rays_per_side: int

    @classmethod
    def of(cls, recipe: RadiographRecipe) -> "Scene":
        job = Job.load(recipe)
        models = list(load_models(job.recipe, job.model_files))
        side = int(Sampler(job.recipe, models).sample(0, 0, 1).scenes["rays_per_side"][0])
        table = np.array([0, *(each.mu_per_mm for each in models[0].materials)], np.float32)
        volume = table[models[0].labels[bounding_box(models[0].labels)]]
        voxel_mm = np.array(models[0].voxel_mm[::-1])
        return cls(torch.from_numpy(volume).to(DEVICE), voxel_mm, recipe.scanner, side)

    @property
    def distances_mm(self) -> tuple[float, float]:
        return self.scanner.source_object_mm[0], self.scanner.source_detector_mm[0]

    def window_mm(self, axes: int) -> list[float]:
        halves_mm = (self.voxel_mm * self.mu_per_mm.shape[::-1] / 2)[:axes]
        return [sign * half_mm for half_mm in halves_mm for sign in (-1, 1)]

    def check(self, deepest: float) -> None:
        """A peer that looked past the object would be timed on nothing."""
        ends = [self.mu_per_mm.sum(2 - axis).max() * mm for axis, mm in enumerate(self.voxel_mm)]
        if not 0.7 * min(ends) < deepest < 1.8 * max(ends):
            raise RuntimeError(
                f"a peer's image has an optical depth of {deepest}, not about {ends}"
            )


def nanodrr_rate(recipe: RadiographRecipe, seconds: float) -> Row:
    """With as many rays as xrayfeed averages in a pixel, at the better of two batch sizes."""
    scene = Scene.of(recipe)
    sides, voxel_mm = torch.tensor(scene.mu_per_mm.shape[::-1]), torch.tensor(scene.voxel_mm)
    to_world, to_grid = torch.eye(4), torch.eye(4)
    to_world[:3, :3], to_world[:3, 3] = torch.diag(voxel_mm), -voxel_mm * (sides - 1) / 2
    to_grid[:3, :3], to_grid[:3, 3] = torch.diag(2 / sides), 1 / sides - 1
    image, matrices = scene.mu_per_mm[None, None], (to_world, to_world.inverse(), to_grid)
    subject = Subject(
        image, torch.zeros_like(image), *matrices, torch.zeros(3), convert_to_mu=False
    ).to(DEVICE)
    (source_mm, detector_mm), side = scene.distances_mm, scene.rays_per_side
    pitch_mm, size = scene.scanner.pixel_mm / side, [side * n for n in recipe.image_size]
    drr = DRR.from_carm_intrinsics(detector_mm, pitch_mm, pitch_mm, 0, 0, *size).to(DEVICE)
    samples, deepest = round(_SAMPLES_PER_VOXEL * int(sides.max())), torch.zeros((), device=DEVICE)

    def timed(views: int, most_rays: int) -> float:
        angles_deg = torch.zeros(views, 3)
        angles_deg[:, 0] = 10 + torch.arange(views) * 170 / views
        poses = make_rt_inv(angles_deg, torch.tensor([[0, source_mm, 0]] * views)).to(DEVICE)
        bands = drr.tgt.chunk(-(-size[0] * size[1] // most_rays), dim=1)
        # Spread over the image, so that any first few stand for all of it.
        order = itertools.cycle(np.argsort((0.5 + np.arange(len(bands)) * 0.618034) % 1).argsort())

        @torch.inference_mode()
        def project() -> None:
            band = bands[next(order)]
            rays = 1, band.shape[1], samples, False, False, drr.src, band
            made = render(subject, drr.k_inv, poses, drr.sdd, *rays)
            torch.maximum(deepest, made.max(), out=deepest)

        return rate(project, views / len(bands), seconds / 2)

    per_s = max(timed(*each) for each in _VIEWS_AND_RAYS)
    scene.check(float(deepest))
    return {"tuples/s": per_s, "rays a pixel": side**2}


def astra_rate(recipe: RadiographRecipe, seconds: float) -> Row:
    """With one ray a pixel."""
    return {"tuples/s": (_cone_rate if ON_GPU else _fan_rate)(Scene.of(recipe), seconds)}


def _cone_rate(scene: Scene, seconds: float, views: int = 72) -> float:
    (nz, ny, nx), scanner = scene.mu_per_mm.shape, scene.scanner
    grid = astra.create_vol_geom(ny, nx, nz, *scene.window_mm(3))
    angles, (source_mm, detector_mm) = np.arange(views) * 2 * np.pi / views, scene.distances_mm
    detector = scanner.pixel_mm, scanner.pixel_mm, scanner.rows, scanner.columns
    cone = astra.create_proj_geom("cone", *detector, angles, source_mm, detector_mm - source_mm)
    images = torch.zeros(scanner.rows, views, scanner.columns, device=DEVICE)
    config = astra.astra_dict("FP3D_CUDA")
    config["VolumeDataId"] = astra.data3d.link("-vol", grid, scene.mu_per_mm)
    config["ProjectionDataId"] = astra.data3d.link("-sino", cone, images)
    torch.cuda.synchronize()
    per_s = rate(partial(astra.algorithm.run, astra.algorithm.create(config)), views, seconds)
    scene.check(float(images.max()))
    return per_s


def _fan_rate(scene: Scene, seconds: float) -> float:
    """ASTRA has no cone beam on a CPU; the nearest it comes is one fan for each slice."""
    (nz, ny, nx), scanner = scene.mu_per_mm.shape, scene.scanner
    grid, (source_mm, detector_mm) = (
        astra.create_vol_geom(ny, nx, *scene.window_mm(2)),
        scene.distances_mm,
    )
    orbit = [0.5], source_mm, detector_mm - source_mm
    fan = astra.create_proj_geom("fanflat", scanner.pixel_mm, scanner.columns, *orbit)
    image, algorithms = np.zeros((nz, 1, scanner.columns), np.float32), []
    for plane, row in zip(scene.mu_per_mm.numpy(), image, strict=True):
        config = astra.astra_dict("FP")
        config["ProjectorId"] = astra.create_projector("line_fanflat", fan, grid)
        config["VolumeDataId"] = astra.data2d.link("-vol", grid, plane)
        config["ProjectionDataId"] = astra.data2d.link("-sino", fan, row)
        algorithms.append(astra.algorithm.create(config))
    with ThreadPoolExecutor(core_count()) as pool:
        per_s = rate(lambda: list(pool.map(astra.algorithm.run, algorithms)), 1, seconds)
    scene.check(float(image.max()))
    return per_s
