"""Compares a GPU's tuples with the CPU's, before that GPU feeds anybody.

The tuples are small, and use the kernels that the user's recipe needs. A pass is kept in the cache
for that card, driver and code.
"""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from xrayfeed.generator.compute.cache import cache_folder
from xrayfeed.generator.compute.devices import USE_THE_CPU, survey
from xrayfeed.generator.models.model import Material, ObjectModel, Texture
from xrayfeed.generator.preparation import prepare
from xrayfeed.generator.versions import GPU_LIBRARIES, code_digest, versions
from xrayfeed.protocol.comparison import difference, relative_difference
from xrayfeed.protocol.errors import DeviceError
from xrayfeed.protocol.recipes.job import Job, sha256
from xrayfeed.protocol.recipes.loading import parse_recipe
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe

_TUPLES = 4
# Lines need no SpekPy, which takes seconds.
_SPECTRA = [{"lines": [[50, 2], [80, 1]], "photons": 1e6}, {"lines": [[150, 1]], "photons": 1e6}]
_MATERIALS = "Mg", "Al", "PMMA", "water", "PVC", "glass", "Ti", "Si"

_log = logging.getLogger("xrayfeed")
# For a cache that cannot be written.
_passed: set[Path] = set()


def require(recipe: Recipe, gpu: int) -> None:
    """Run the test for this recipe, unless the GPU has passed it before."""
    job = _small_job(recipe)
    mark = cache_folder() / "self-tests" / sha256(f"{_setup(gpu)} {job.recipe_json}".encode())[:24]
    if mark in _passed or mark.exists():
        return
    _log.info("comparing small tuples from cuda:%d with the CPU's", gpu)
    run(recipe, gpu)
    _passed.add(mark)
    with suppress(OSError):
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def run(recipe: Recipe, gpu: int) -> float:
    """The images' relative difference. If rounding does not explain it, that is a `DeviceError`."""
    job = _small_job(recipe)
    (sampler, on_cpu, _), (_, on_gpu, _) = (prepare(job, each, 1) for each in (None, gpu))
    drawn = sampler.sample(0, 0, _TUPLES)
    made, expected = on_gpu.render(drawn), on_cpu.render(drawn)
    on_gpu.release()
    if found := difference(made, expected):
        raise DeviceError(
            f"cuda:{gpu} does not make the same tuples as the CPU: {found}. Delete the cache "
            f"{cache_folder()}, and check the card and its driver; {USE_THE_CPU}"
        )
    return relative_difference(made["image"], expected["image"])


def _setup(gpu: int) -> str:
    found, release = survey(for_this_process=True), ""
    # CUDA itself tells only which version of CUDA the driver is for.
    with suppress(OSError):
        release = Path("/proc/driver/nvidia/version").read_text().partition("\n")[0]
    return f"{found.cards[gpu]} {found.driver} {release} {code_digest()} {versions(*GPU_LIBRARIES)}"


def _small_job(recipe: Recipe) -> Job:
    if isinstance(recipe, TomogramRecipe):
        return Job(parse_recipe(_small_tomograms(recipe), "the GPU's self-test"), {})
    data = _ball().to_bytes()
    table = _small_radiographs(recipe)
    table["object"]["models"] = [{"sha256": sha256(data)}]
    return Job(parse_recipe(table, "the GPU's self-test"), {sha256(data): data})


def _extra_labels(recipe: Recipe) -> list[str]:
    return [name for name in ("clean", "pose") if name in recipe.labels]


def _small_tomograms(recipe: TomogramRecipe) -> dict[str, Any]:
    scatter = {"scatter_fraction": 0.05} if recipe.scanner.scatter_fraction[1] else {}
    return {
        "labels": ["fractions", *_extra_labels(recipe)],
        # Each number of materials has a kernel of its own.
        "phantom": {"materials": _MATERIALS[: len(recipe.phantom.materials)], "size_mm": [10, 20]},
        "spectra": _SPECTRA,
        "scanner": {"views": 48, "columns": 64, "pixel_mm": 3, "magnification": [2, 4], **scatter},
        "reconstruction": {"pixels": 24},
    }


def _small_radiographs(recipe: RadiographRecipe) -> dict[str, Any]:
    scanner = {"source_object_mm": 200, "source_detector_mm": 400, "rays_per_side": 2}
    table: dict[str, Any] = {
        "labels": ["label", "mask", "thickness_mm", "defect_fraction", *_extra_labels(recipe)],
        "object": {"materials": {"body": "water", "stone": "Al", "air": "air"}, "kev": 60},
        "foreign_objects": {"material": "stone", "host": "body", "counts": [0, 1]},
        "region_removal": {"material": "air", "host": "body", "classes": [{"fraction": [0, 0.06]}]},
        "deformation": {"elastic_mm": 2, "rotation_deg": [-90, 90], "scale": [0.8, 1.2]},
        "scanner": scanner | {"rows": 27, "columns": 35, "pixel_mm": 3},
    }
    if recipe.spectra:
        table["spectra"] = _SPECTRA
        del table["object"]["kev"]
    else:
        table["noise"] = {"open_beam_count": 1e5, "blur_pixels": 0.6 * bool(recipe.blur_pixels)}
    if recipe.measures_visibility or "boxes" in recipe.labels:
        table["labels"] += ["instances", "boxes", "visibility", "size_mm"]
    if recipe.additions:
        kinds = [{"shape": "sphere", "material": "Fe", "size_mm": 2}]
        table["contaminants"] = {"counts": [1], "kinds": kinds}
    if recipe.realism:
        scatter = {"scatter_fraction": 0.1, "scatter_width_mm": 30}
        table["realism"] = {"focal_spot_mm": 3, "gain_error": 0.01, **scatter}
    return table


def _ball() -> ObjectModel:
    z, y, x = np.indices((32, 32, 32)) - 15.5
    labels = (x**2 + y**2 + z**2 < 15**2).astype(np.uint8)
    labels[(x - 8) ** 2 + y**2 + z**2 < 3**2] = 2
    labels[(x + 5) ** 2 + y**2 + z**2 < 6**2] = 3
    materials = Material("body", 0.02), Material("stone", 0.07), Material("air", 0)
    levels = (7 * x + 13 * y + 29 * z).astype(np.int16) % 101 - 50
    return ObjectModel(labels, (1, 1, 1), materials, texture=Texture(levels.astype(np.int8), 1e-4))
