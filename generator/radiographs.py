"""Radiographs and their labels, as a pure function of recipe, seed and index."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from xrayfeed.generator.devices import choose_devices, describe, gpu_index
from xrayfeed.generator.kernels.cpu import CpuRenderer, core_count
from xrayfeed.generator.models.builtin import builtin_model
from xrayfeed.generator.models.model import ObjectModel
from xrayfeed.generator.scenes.sampler import Sampler
from xrayfeed.protocol.errors import DeviceError
from xrayfeed.protocol.job import Job
from xrayfeed.protocol.layout import Batch, check_range
from xrayfeed.protocol.loading import RecipeLike

if TYPE_CHECKING:
    from xrayfeed.generator.kernels.gpu import GpuRenderer


class Radiographs:
    """Makes tuples in this process, on one device. Use it from one thread at a time."""

    def __init__(self, job: Job | RecipeLike, device: str = "auto", threads: int = 0) -> None:
        job = job if isinstance(job, Job) else Job.load(job)
        threads = threads or core_count()
        self.recipe = job.recipe
        self.device = choose_devices(device)[0]
        self.description = describe(self.device, threads)
        self.sampler = Sampler(self.recipe, load_models(job))
        voxels = self.sampler.library.voxels
        self.renderer: CpuRenderer | GpuRenderer
        if self.device == "cpu":
            self.renderer = CpuRenderer(self.recipe, voxels, threads)
        else:
            from xrayfeed.generator.kernels import gpu

            self.renderer = gpu.GpuRenderer(self.recipe, voxels, gpu_index(self.device))

    def generate(self, seed: int, start: int, count: int) -> Batch:
        """The tuples of `count` indices from `start`, as new NumPy arrays."""
        check_range(self.recipe, seed, start, count)
        return self.renderer.render(*self.sampler.sample(seed, start, count))

    def generate_into(
        self, seed: int, start: int, count: int, outputs: Mapping[str, object], stream_handle: int
    ) -> None:
        """Queue the same on a CUDA stream, into GPU arrays shaped as the recipe's `layout` says."""
        if isinstance(self.renderer, CpuRenderer):
            raise DeviceError("generate_into needs a GPU; on the CPU, call generate")
        check_range(self.recipe, seed, start, count)
        self.renderer.render_into(*self.sampler.sample(seed, start, count), outputs, stream_handle)


def load_models(job: Job) -> Iterator[ObjectModel]:
    """One at a time, since only their packed form has to stay in memory."""
    for number, source in enumerate(job.recipe.object.models):
        if source.builtin:
            yield builtin_model(source.builtin, source.variant, source.binning)
        else:
            data = job.model_files[str(source.sha256)]
            yield ObjectModel.from_bytes(data, f"object.models[{number}]")
