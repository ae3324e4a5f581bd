"""The sampler and the renderer of a radiograph recipe."""

from collections.abc import Iterator, Mapping

from xrayfeed.generator.compute import interruption
from xrayfeed.generator.compute.rendering import Renderer
from xrayfeed.generator.models.builtin import builtin_model
from xrayfeed.generator.models.meshes import mesh_model
from xrayfeed.generator.models.model import ObjectModel
from xrayfeed.generator.radiographs.kernels.cpu import CpuRadiographs
from xrayfeed.generator.radiographs.scenes.sampler import Sampler
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.recipes.schema.sources import ModelSource

# In the box of a mesh that has no voxel_mm.
_PRODUCT_VOXELS, _CONTAMINANT_VOXELS = 2**25, 2**19


def prepare_radiographs(
    recipe: RadiographRecipe, model_files: Mapping[str, bytes], gpu: int | None, threads: int
) -> tuple[Sampler, Renderer]:
    sampler = Sampler(recipe, load_models(recipe, model_files))
    if gpu is None:
        return sampler, CpuRadiographs(recipe, sampler.constants, threads)
    from xrayfeed.generator.radiographs.kernels.gpu import GpuRadiographs

    return sampler, GpuRadiographs(recipe, sampler.constants, gpu)


def load_models(recipe: RadiographRecipe, files: Mapping[str, bytes]) -> Iterator[ObjectModel]:
    """The products' and the contaminants', one at a time, since only their packed form is kept."""
    for number, source in enumerate(recipe.object.models):
        yield _load(source, files, _PRODUCT_VOXELS, f"object.models[{number}]")
    for key, kind in zip(recipe.additions, recipe.kinds, strict=False):
        if kind.model:
            yield _load(kind.model, files, _CONTAMINANT_VOXELS, f"{key}.model")


def _load(source: ModelSource, files: Mapping[str, bytes], voxels: int, key: str) -> ObjectModel:
    interruption.check()
    if source.builtin:
        return builtin_model(source.builtin, source.variant, source.binning)
    data = files[str(source.sha256)]
    if source.is_mesh:
        return mesh_model(data, source, voxels, key)
    return ObjectModel.from_bytes(data, key)
