"""The sampler and the renderer of a tomogram recipe."""

from xrayfeed.generator.compute.rendering import Renderer
from xrayfeed.generator.tomograms.cpu import CpuTomograms
from xrayfeed.generator.tomograms.sampler import SliceSampler
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe


def prepare_tomograms(
    recipe: TomogramRecipe, gpu: int | None, threads: int
) -> tuple[SliceSampler, Renderer]:
    sampler = SliceSampler(recipe)
    if gpu is None:
        return sampler, CpuTomograms(recipe, sampler.mu_per_mm, threads)
    from xrayfeed.generator.tomograms.gpu import GpuTomograms

    return sampler, GpuTomograms(recipe, gpu, sampler.mu_per_mm)
