"""`predict` on reconstructed slices: a map of each material's volume fraction."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from xrayfeed.generator.io.frames import Sides
from xrayfeed.generator.io.tiff import imagej_layout, is_ours
from xrayfeed.generator.io.volumes import read_volume, volume_of
from xrayfeed.generator.physics.materials import resolve
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe
from xrayfeed.protocol.support.files import atomic, refuse_outputs, reserved
from xrayfeed.protocol.support.progress import tracked
from xrayfeed.reports.figures import draw_maps
from xrayfeed.trainer.networks.decomposition import Decomposer
from xrayfeed.trainer.plausibility import check_plausible, check_same_slices
from xrayfeed.trainer.prediction import decompose
from xrayfeed.workflows.pictures import Picture

_MAX_SIDE, _MAX_VOXELS = 2**14, 2**34


class Units(NamedTuple):
    """A file's values are in 1/mm once the offset is taken off and they are scaled."""

    scale: float
    offsets: list[float]
    pixel_mm: float | None


@dataclass(frozen=True)
class FractionMaps(Picture):
    """What a network makes of slices. A notebook shows the slice with the most material.

    Attributes:
        fractions: by material, its volume fraction, shaped as one channel of the input.
        uncertainty: their standard deviations, if the network has learnt them.
        materials: each one's share of the whole, `by_volume` and `by_mass`.
        paths: the TIFF files that were written.
    """

    fractions: dict[str, Array] = field(repr=False)
    uncertainty: dict[str, Array] = field(repr=False)
    materials: dict[str, dict[str, float]]
    paths: list[Path]
    _recipe: TomogramRecipe = field(repr=False)
    _shown: dict[str, Array] = field(repr=False)

    def _draw(self, path: Path) -> None:
        draw_maps(path, self._recipe, self._shown, "The slice with the most material")


def predict_fractions(
    network: Decomposer,
    sources: Sequence[Path | Array],
    units: Units,
    output: Path | None,
    check: bool,
    force: bool,
) -> FractionMaps:
    (scale, offsets, pixel_mm), recipe = units, network.recipe
    if not 0 < scale < math.inf:
        raise InputError(f"`scale` must be above 0, got {scale}")
    stems = [
        f"{n}-" + re.sub(r"[^\w-]+", "_", name) for n, name in enumerate(recipe.fraction_names)
    ]
    stems += [f"{stem}-sigma" for stem in stems if recipe.training.uncertainty]
    paths = [output / f"{stem}.tif" for stem in stems if output]
    picture, files = output and output / "preview.png", [p for p in sources if isinstance(p, Path)]
    refuse_outputs([*paths, picture], files, force)
    if len({path.resolve() for path in files}) < len(files):
        raise InputError("one file is given twice; give each channel's own")
    volumes, stated_mm = _read_channels(sources, recipe)
    shape, volumes = volumes[0].shape, [v if v.ndim == 3 else v[None] for v in volumes]
    if len(offsets) not in (1, len(volumes)) or not np.isfinite(offsets).all():
        raise InputError(f"`offsets` takes one number, or {len(volumes)}")

    def slice_at(z: int) -> Array:
        planes = np.array([volume[z] for volume in volumes], np.float32)
        return np.asarray(scale * (planes - np.array(offsets, np.float32)[:, None, None]))

    try:
        if check:
            means = np.array([volume.mean(axis=(1, 2), dtype=float) for volume in volumes])
            check_same_slices(means - np.array(offsets)[:, None])
            fullest = slice_at(means[-1].argmax())
            check_plausible(network, fullest, pixel_mm or (stated_mm and stated_mm[2]))
    except InputError as error:
        raise InputError(f"{error}. `check=False` runs it all the same") from None
    with reserved([*paths, picture], force), ExitStack() as stack:
        drafts = [stack.enter_context(atomic(path)) for path in paths]
        layout = {"shape": shape, "dtype": "f4", **imagej_layout(stated_mm, shape)}
        maps: list[Array] = [tifffile.memmap(draft, **layout) for draft in drafts]
        maps = maps or [np.empty(shape, np.float32) for _ in stems]
        for draft in drafts:
            # On a full disk, writing to a mapped file would kill the process without a word.
            with draft.open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, draft.stat().st_size)
        totals, shown = _fill(maps, network, map(slice_at, range(len(volumes[0]))), len(volumes[0]))
        for each in maps:
            if isinstance(each, np.memmap):
                each.flush()
        names, count = recipe.fraction_names, len(recipe.fraction_names)
        fractions, sigmas = (dict(zip(names, some, strict=False)) for some in (maps, maps[count:]))
        result = FractionMaps(fractions, sigmas, _shares(recipe, totals), paths, recipe, shown)
        if picture:
            result._draw(picture)
    if force and output:
        # Another network's maps have other names.
        kept = {path.resolve() for path in (*paths, *files)}
        for path in output.glob("[0-9]-*.tif"):
            if path.resolve() not in kept and is_ours(path):
                path.unlink()
    return result


def _fill(
    maps: list[Any], network: Decomposer, images: Iterable[Array], count: int
) -> tuple[Array, dict[str, Array]]:
    """Returns each material's volume in voxels, and the planes of the fullest slice."""
    materials = len(network.recipe.phantom.materials)
    totals, fullest, shown = np.zeros(materials), -1.0, {}
    for z, image in tracked(enumerate(images), count, "Predicting"):
        fractions, sigmas = decompose(network, image, check=False)
        found = {"prediction": fractions} | ({} if sigmas is None else {"uncertainty": sigmas})
        for target, plane in zip(maps, chain(*found.values()), strict=True):
            target.reshape(count, *plane.shape)[z] = plane
        # Air's slight noise would add up over a wide field.
        held = fractions[:materials, fractions[:materials].sum(axis=0) > 0.5].sum(1, float)
        totals += held
        if held.sum() > fullest:
            fullest, shown = held.sum(), {"image": image, **found}
    return totals, shown


def _read_channels(
    files: Sequence[Path | Array], recipe: TomogramRecipe
) -> tuple[list[Array], Sides | None]:
    def check(shape: tuple[int, ...]) -> None:
        sides = len(shape) in (2, 3, 3 + stacked) and max(shape[-2:]) <= _MAX_SIDE
        if not (sides and 0 < math.prod(shape) <= _MAX_VOXELS):
            raise InputError(
                f"it is {' x '.join(map(str, shape))}; give slices of up to {_MAX_SIDE} pixels a "
                f"side, with at most {_MAX_VOXELS:,} in all"
            )

    stacked = len(files) == 1 < recipe.channels
    # The maps lie on the files' own grid.
    read = [
        read_volume(each, check, as_stored=True)
        if isinstance(each, Path)
        else volume_of(each, check)
        for each in files
    ]
    placed = [volume.placement for volume in read if volume.placement]
    if any(not np.allclose(each.direction, placed[0].direction, atol=1e-3) for each in placed):
        raise InputError("by their headers, the files lie in different directions; save them alike")
    volumes = [volume.grey for volume in read]
    if stacked and volumes[0].ndim == 4 and not isinstance(files[0], Path):
        if volumes[0].shape[:2] == (recipe.channels,) * 2:
            raise InputError(
                "either of the array's first two axes could hold the channels; give a list of "
                "arrays, one for each channel"
            )
        # A batch, as the stream gives it.
        volumes = [volumes[0].swapaxes(0, 1)] if volumes[0].shape[1] == recipe.channels else volumes
    if stacked and volumes[0].ndim > 2 and len(volumes[0]) == recipe.channels:
        volumes = list(volumes[0])
    if len(volumes) != recipe.channels:
        raise InputError(
            f"the network takes {recipe.channels} channels ({'; '.join(recipe.channel_names)}): "
            f"give a file for each, or one whose first axis holds them, not {len(files)} of "
            f"{' x '.join(map(str, read[0].grey.shape))}"
        )
    if len({volume.shape for volume in volumes}) > 1:
        shapes = " and ".join(" x ".join(map(str, volume.shape)) for volume in volumes)
        raise InputError(f"the files are {shapes}; reconstruct them on the same grid")
    stated_mm = read[0].voxel_mm
    if stated_mm and not math.isclose(*stated_mm[1:], rel_tol=0.01):
        raise InputError(
            f"the pixels of {files[0]} are {stated_mm[1]:g} x {stated_mm[2]:g} mm; "
            "give slices across the rotation axis, with square pixels"
        )
    return volumes, stated_mm


def _shares(recipe: TomogramRecipe, volumes: Array) -> dict[str, dict[str, float]]:
    materials = recipe.phantom.materials
    masses = volumes * [resolve(material).density() for material in materials]
    by_volume, by_mass = (each / (each.sum() or 1) for each in (volumes, masses))
    return {
        material.name: {"by_volume": float(volume), "by_mass": float(mass)}
        for material, volume, mass in zip(materials, by_volume, by_mass, strict=True)
    }
