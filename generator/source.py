"""Tuples as a pure function of recipe, seed and index: a sampler draws, and a renderer renders."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from xrayfeed.generator.devices import choose_devices, describe, gpu_index
from xrayfeed.generator.jit import core_count
from xrayfeed.protocol.errors import DeviceError
from xrayfeed.protocol.job import Job
from xrayfeed.protocol.layout import Array, Batch, check_range
from xrayfeed.protocol.loading import RecipeLike
from xrayfeed.protocol.schema.tomograms import TomogramRecipe

if TYPE_CHECKING:
    from xrayfeed.generator.kernels.cuda import GpuRenderer


class Sampler(Protocol):
    def sample(self, seed: int, start: int, count: int) -> Sequence[Array]:
        """Arrays with one row for each index, drawn on the CPU."""


class Renderer(Protocol):
    def render(self, drawn: Sequence[Array]) -> Batch: ...


class TupleSource:
    """Makes tuples in this process, on one device. Use it from one thread at a time."""

    def __init__(self, job: Job | RecipeLike, device: str = "auto", threads: int = 0) -> None:
        job = job if isinstance(job, Job) else Job.load(job)
        threads = threads or core_count()
        self.recipe = job.recipe
        self.device = choose_devices(device)[0]
        self.description = describe(self.device, threads)
        gpu = None if self.device == "cpu" else gpu_index(self.device)
        self.sampler: Sampler
        self.renderer: Renderer
        self.model_bytes = 0
        # Each kind takes time to import.
        if isinstance(job.recipe, TomogramRecipe):
            from xrayfeed.generator import tomograms

            self.sampler, self.renderer = tomograms.prepare(job.recipe, gpu, threads)
        else:
            from xrayfeed.generator import radiographs

            sampler, self.renderer = radiographs.prepare(job.recipe, job.model_files, gpu, threads)
            self.sampler, self.model_bytes = sampler, sampler.library.voxels.nbytes

    @property
    def gpu_renderer(self) -> "GpuRenderer":
        if self.device == "cpu":
            raise DeviceError("generate_into needs a GPU; on the CPU, call generate")
        return self.renderer  # type: ignore[return-value]

    def generate(self, seed: int, start: int, count: int) -> Batch:
        """The tuples of `count` indices from `start`, as new NumPy arrays."""
        check_range(self.recipe, seed, start, count)
        return self.renderer.render(self.sampler.sample(seed, start, count))

    def generate_into(
        self, seed: int, start: int, count: int, outputs: Mapping[str, object], stream_handle: int
    ) -> None:
        """Queue the same on a CUDA stream, into GPU arrays shaped as the recipe's `layout` says."""
        check_range(self.recipe, seed, start, count)
        drawn = self.sampler.sample(seed, start, count)
        self.gpu_renderer.render_into(drawn, outputs, stream_handle)
