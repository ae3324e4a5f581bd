"""The sampler and the renderer that a job needs."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from xrayfeed.generator.compute.rendering import Renderer
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe


class Sampler(Protocol):
    def sample(self, seed: int, start: int, count: int) -> Sequence[Array]:
        """Arrays with one row for each index, drawn on the CPU."""


class Prepared(NamedTuple):
    sampler: Sampler
    renderer: Renderer
    model_bytes: int


def prepare(job: Job, gpu: int | None, threads: int) -> Prepared:
    # Each kind takes time to import.
    if isinstance(job.recipe, TomogramRecipe):
        from xrayfeed.generator.tomograms.preparation import prepare_tomograms

        return Prepared(*prepare_tomograms(job.recipe, gpu, threads), 0)
    from xrayfeed.generator.radiographs.preparation import prepare_radiographs

    sampler, renderer = prepare_radiographs(job.recipe, job.model_files, gpu, threads)
    return Prepared(sampler, renderer, sum(each.nbytes for each in sampler.constants))
