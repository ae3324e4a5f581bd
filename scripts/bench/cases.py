"""The recipes that are timed: every preset, and options and sizes far from theirs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from bench.meters import ON_GPU, command
from xrayfeed.generator.models.builtin import builtin_model
from xrayfeed.generator.models.model import Texture, bounding_box
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.recipes.loading import preset_names
from xrayfeed.protocol.recipes.recipe import Recipe

# By name, each real volume's file and what `model` must be told about it.
VOLUMES = {
    "cement": ("cement_128x128x128.tif", "--voxel-mm", 0.1, "--mu-per-mm", 0.06),
    "engine": ("engine.nii.gz", "--voxel-mm", "1,0.8,0.8", "--mu-per-mm", 0.02),
}
_KINDS = [
    {"shape": "sphere", "material": "steel", "size_mm": [0.3, 2]},
    {"shape": "wire", "material": "Al", "size_mm": [0.1, 0.4]},
    {"shape": "shard", "material": "glass", "size_mm": [1, 5]},
    {"shape": "flake", "material": "PVC", "size_mm": [2, 6]},
    {"shape": "bone", "size_mm": [2, 8]},
]
_SPECTRUM = {
    "noise": None,
    "object.materials": {"peel": "water", "flesh": "water", "seed": "PMMA", "air": "air"},
    "spectra": [{"kvp": 90, "filters_mm": {"Al": 1}, "photons": 1e5}],
}
_REALISM = {
    "focal_spot_mm": [0.3, 1],
    "detector_blur_mm": [0.1, 0.3],
    "motion_blur_mm": [0, 0.6],
    "scatter_fraction": [0.02, 0.1],
    "gain_error": [0, 0.005],
    "dead_pixel_share": [0, 0.001],
    "dose_drift": [-0.02, 0.02],
    "voltage_drift": [-0.01, 0.01],
}
_EACH_DEFECT = ["label", "mask", "instances", "boxes", "visibility"]
# The peer keeps eight bytes a voxel, and xrayfeed needs about six while it loads.
_BYTES_PER_VOXEL = 16


class Case(NamedTuple):
    """`make` takes a folder for its files."""

    make: Callable[[Path], Recipe]
    batch_size: int = 64 if ON_GPU else 8


def cases(data: Path | None) -> dict[str, Case]:
    found = {name: _changed(name, {}) for name in preset_names()}
    for rows, columns in ((64, 64), (201, 333), (1520, 1912)):
        pixel_mm = 0.3 * max(380 / rows, 478 / columns)
        size = {"scanner.rows": rows, "scanner.columns": columns, "scanner.pixel_mm": pixel_mm}
        case = _changed("avocado", size)._replace(batch_size=8 if ON_GPU else 2)
        found[f"avocado, {rows} x {columns} pixels"] = case
        if rows == 64:
            one_ray = size | {"scanner.rays_per_side": 1}
            found["avocado, 64 x 64 pixels of one ray"] = _changed("avocado", one_ray)
    for side in (64, 512, 1024):
        if _BYTES_PER_VOXEL * side**3 < psutil.virtual_memory().available:
            found[f"avocado, {side}^3 voxels"] = Case(partial(_resampled, side))
    found["avocado, texture and hardening"] = Case(_textured)
    found["avocado, a spectrum"] = _changed("avocado", _SPECTRUM)
    for count in (1, 10, 50):
        changes = {"object.kev": 50, "contaminants": {"counts": [count], "kinds": _KINDS}}
        found[f"avocado, contaminants: {count}"] = _changed("avocado", changes)
    every = _SPECTRUM | {"realism": _REALISM, "contaminants": {"counts": [5], "kinds": _KINDS}}
    found["avocado, all realism, 5 contaminants"] = _changed("avocado", every)
    found["avocado, the same with all labels"] = _changed(
        "avocado", every | {"labels": _EACH_DEFECT}
    )
    for name in VOLUMES if data else ():
        found[name] = Case(partial(_starter, data, name))
    options = {
        "5 points": {"phantom.points": 5},
        "500 points": {"phantom.points": 500},
        "6 materials": {"phantom.materials": ["Mg", "Al", "Ti", "Fe", "Cu", "PMMA"]},
        "pores, scatter and shift": {
            "phantom.pores": 20,
            "phantom.outlines": ["hollow"],
            "scanner.scatter_fraction": 0.03,
            "scanner.shift_pixels": 1,
        },
        "721 views": {"scanner.views": 721},
        "601 x 601 pixels": {"reconstruction.pixels": 601},
    }
    found |= {f"mg-al, {name}": _changed("mg-al", changes) for name, changes in options.items()}
    for name, size in (("demo", 1), ("demo", 512), ("avocado", 1), ("demo-ct", 512), ("mg-al", 1)):
        found[f"{name}, batches of {size}"] = found[name]._replace(batch_size=size)
    return found


def _changed(preset: str, changes: dict[str, Any]) -> Case:
    return Case(lambda _: load_recipe(preset, changes))


def _with_model(model, path: Path) -> Recipe:
    path.write_bytes(model.to_bytes())
    return load_recipe("avocado", {"object.models": [str(path)]})


def _resampled(side: int, folder: Path) -> Recipe:
    """The fruit, filling a grid of that side."""
    model = builtin_model("avocado")
    labels = model.labels[bounding_box(model.labels)]
    voxel_mm = tuple(np.multiply(model.voxel_mm, labels.shape) / side)
    for axis, length in enumerate(labels.shape):
        labels = labels.take((2 * np.arange(side) + 1) * length // (2 * side), axis)
    return _with_model(replace(model, labels=labels, voxel_mm=voxel_mm), folder / f"{side}.npz")


def _textured(folder: Path) -> Recipe:
    """The fruit, as a model from a scan is: every voxel has a grey level of its own."""
    model = builtin_model("avocado")
    levels = np.random.default_rng(0).integers(-127, 128, model.labels.shape, np.int8)
    texture = Texture(levels * (model.labels > 0), 2e-5)
    model = replace(model, texture=texture, hardening=((0.3, 0.6), (0.4, 1), (0.3, 1.6)))
    return _with_model(model, folder / "textured.npz")


def modelled(data: Path, name: str, folder: Path) -> dict[str, Any]:
    file, *options = VOLUMES[name]
    output = "-o", folder / f"{name}.npz", "--force"
    return command("model", data / "volumes" / file, *options, *output)[0]


def _starter(data: Path, name: str, folder: Path) -> Recipe:
    modelled(data, name, folder)
    return load_recipe(folder / f"{name}.toml")
