"""A model as it was scanned, seen from the scan's own views."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xrayfeed.generator.models.model import Material, ObjectModel
from xrayfeed.generator.radiographs.preparation import load_models
from xrayfeed.generator.radiographs.scenes.composition import VIEW
from xrayfeed.generator.radiographs.scenes.sampler import Sampler
from xrayfeed.generator.scans.calibration import NEIGHBOURS, calibrate, neighbour_groups
from xrayfeed.generator.scans.corrections.hardening import fit_hardening
from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.generator.scans.modelling.measuring import VOID
from xrayfeed.generator.scans.projections import Projections
from xrayfeed.generator.scans.statistics import clipped_variance, noise_of
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.job import Job, sha256
from xrayfeed.protocol.recipes.loading import parse_part
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.support.progress import tracked

_PIXELS_AT_ONCE = 2**22
# Voids keep their measured attenuation unless another lowers the misfit to this share.
_TELLING = 0.95
_UNLIKE = 0.25
_FITTED_PIXELS = 2**18


class Comparison(NamedTuple):
    """`real`, `simulated` and the noiseless `expected` are one view, upright."""

    relative_l2: float
    noise_ratio: float | None
    views: int
    real: Array
    simulated: Array
    expected: Array


def project(
    model: ObjectModel,
    geometry: Geometry,
    views: Array,
    noise: dict[str, Any] | None = None,
    device: str = "auto",
) -> Array:
    """Upright (view, row, column) images, by the kernels that make tuples."""
    geometry, data = geometry.as_cone(), model.to_bytes(compressed=False)
    keys = "source_object_mm", "source_detector_mm", "pixel_mm", "rows", "columns"
    table: dict[str, Any] = {
        "labels": [],
        "object": {"models": [{"sha256": sha256(data)}]},
        "scanner": {key: getattr(geometry, key) for key in keys},
        "noise": noise,
    }
    recipe = parse_part(RadiographRecipe, table, "the scan's geometry")
    source = TupleSource(Job(recipe, {sha256(data): data}), device)
    sampler = source.sampler
    assert isinstance(sampler, Sampler)
    vectors = geometry.vectors()[views].reshape(-1, 4, 3)
    vectors[:, :2] -= model.centre_mm[::-1]
    images = np.empty((len(views), geometry.rows, geometry.columns), np.float32)
    size = max(min(_PIXELS_AT_ONCE // images[0].size, 2**12), 1)
    starts = range(0, len(views), size)
    for first in tracked(starts, len(starts), "Projecting") if len(starts) > 1 else starts:
        some = slice(first, first + size)
        drawn = sampler.sample(0, first, len(vectors[some]), _views(vectors[some], geometry))
        images[some] = source.renderer.render(drawn)["image"][:, 0]
    return images


def _views(vectors: Array, geometry: Geometry) -> Array:
    """A recipe draws its angles at random, so the scan's are put into the scenes."""
    views, (source, centre, u, v) = np.zeros(len(vectors), VIEW), vectors.swapaxes(0, 1)
    u, v = u / geometry.pixel_mm, v / geometry.pixel_mm
    views["matrix"] = np.stack([u, np.cross(v, u), v], axis=1)
    views["shift_mm"] = -np.vecdot(views["matrix"], source[:, None])
    views["shift_mm"][:, 1] -= geometry.source_object_mm
    middle_mm = np.column_stack([np.vecdot(centre - source, axis) for axis in (u, v)])
    views["corner_mm"] = (
        middle_mm - np.array([geometry.columns, geometry.rows]) * geometry.pixel_mm / 2
    )
    return views


def spread_views(total: int, wanted: int) -> Array:
    return np.arange(min(wanted, total)) * total // min(wanted, total)


def with_hardening(model: ObjectModel, projections: Projections, device: str) -> ObjectModel:
    """The model with the curve that takes its line integrals to what the scan measured.

    Hardening leaves streaks in voids, so their attenuation is lowered to what fits best without
    the texture. The streaks then become texture, which stays behind when a void is moved.
    """
    images, geometry = projections.images, projections.geometry
    views = spread_views(len(images), max(_FITTED_PIXELS // images[0].size, 7))

    def emptied(share: float) -> ObjectModel:
        materials = (
            Material(name, mu * (share if name == VOID else 1)) for name, mu in model.materials
        )
        return replace(model, materials=tuple(materials), hardening=())

    def depths(own: ObjectModel) -> Array:
        return project(own, geometry, views, device=device).ravel()[::stride]

    stride = 1 + len(views) * images[0].size // _FITTED_PIXELS
    measured, best = images[views].ravel()[::stride], 1.0
    if emptied(0).materials != model.materials:
        empty, full = (depths(replace(emptied(share), texture=None)) for share in (0, 1))
        misfits = {
            share: fit_hardening(empty + share * (full - empty), measured).misfit
            for share in np.linspace(0, 1, 5).tolist()
        }
        best = min(misfits, key=lambda share: misfits[share] * (_TELLING if share == 1 else 1))
    fitted = emptied(best)
    if best < 1 and model.texture:
        (levels, step_per_mm), void = model.texture, model.label_of("a material", VOID)
        streaks = (1 - best) * model.materials[void - 1].mu_per_mm / step_per_mm
        levels, is_void = levels.copy(), model.labels == void
        levels[is_void] = np.rint(levels[is_void] + streaks).clip(-127, 127)
        fitted = replace(fitted, texture=model.texture._replace(levels=levels))
    return replace(fitted, hardening=fit_hardening(depths(fitted), measured).hardening)


def model_and_noise(path: Path) -> tuple[ObjectModel, dict[str, Any] | None]:
    """From a recipe's first model, or from a model and the recipe beside it, if there is one."""
    is_model, beside = path.suffix.lower() != ".toml", path.with_suffix(".toml")
    if is_model and not beside.is_file():
        return ObjectModel.load(path), None
    job = Job.load(beside if is_model else path)
    if not isinstance(recipe := job.recipe, RadiographRecipe):
        raise InputError(f"{beside} makes tomograms; give an object model, or its recipe")
    model = ObjectModel.load(path) if is_model else next(load_models(recipe, job.model_files))
    if not is_model:
        model = model if recipe.object.texture else replace(model, texture=None)
        model = model if recipe.object.hardening else replace(model, hardening=())
    return model, recipe.noise.model_dump() if recipe.noise else None


def compare(
    model: ObjectModel,
    projections: Projections,
    noise: dict[str, Any] | None,
    views: int,
    device: str = "auto",
) -> Comparison:
    """The difference is of noiseless images. Noise is measured alike on both, behind the object.

    Without a recipe's `noise`, the scan's own is fitted.
    """
    scan, images, open_beam_count, geometry = projections
    if not noise and (fitted := calibrate(scan, images, open_beam_count)):
        noise = fitted.noise_section()
    chosen = spread_views(len(images), views)
    groups = neighbour_groups(len(images), NEIGHBOURS * images[0].size)
    noiseless = project(model, geometry, np.append(chosen, groups), device=device)
    expected, plain = np.split(noiseless, [len(chosen)])
    simulated = project(model, geometry, groups.ravel(), noise, device)
    measured = images[chosen]
    relative_l2 = math.sqrt(np.square(expected - measured).sum() / np.square(measured).sum())
    # Less the noiseless images, whose voxels flicker from view to view as noise does.
    added = (simulated - plain).reshape(*groups.shape, *images[0].shape)
    shadow = plain.reshape(added.shape).min(axis=0) > 0.1 * expected.max()
    made, real = (clipped_variance(noise_of(each)[shadow]) for each in (added, images[groups]))
    if relative_l2 > _UNLIKE:
        scan.remark(
            "The two are far apart: the model lacks a holder or texture, or is another scan's."
        )
    ratio = math.sqrt(made / real) if noise and real else None
    return Comparison(relative_l2, ratio, len(chosen), images[0], simulated[0], expected[0])
