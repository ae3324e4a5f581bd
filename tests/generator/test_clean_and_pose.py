"""The labels `clean` and `pose`, and a tuple's noiseless twin."""

import numpy as np
import pytest

from support.slices import SMALL_TOMOGRAMS
from xrayfeed import TupleSource, load_recipe

LABELS = ["label", "mask", "instances", "boxes", "visibility", "defect_fraction", "clean", "pose"]
COARSE = {"object.models.binning": 4, "scanner.rays_per_side": 1, "labels": LABELS}
SMALL = {"scanner.rows": 40, "scanner.columns": 48}
RECIPES = {
    "demo": {"labels": LABELS, "noise.blur_pixels": 0.8},
    "avocado": COARSE | SMALL | {"scanner.pixel_mm": 3.5},
    "conveyor": COARSE,
}


def made(recipe, device="cpu", count=6, **changes):
    return TupleSource(load_recipe(recipe, changes), device).generate(0, 0, count)


def named(recipe, batch):
    return dict(zip(recipe.pose_names, batch["pose"].T, strict=True))


@pytest.mark.parametrize(
    ("preset", "none"),
    [
        pytest.param("demo", {"foreign_objects.counts": [0]}, marks=pytest.mark.small_gpu),
        ("avocado", {"region_removal.classes": [{"fraction": 0}]}),
        ("conveyor", {"contaminants.counts": [0]}),
    ],
)
def test_clean_is_the_image_of_the_recipe_without_defects_and_noise(preset, none, device):
    recipe = load_recipe(preset, RECIPES[preset])
    batch = made(recipe, device)
    assert batch["mask"].any()
    assert np.array_equal(batch["image"], made(recipe, device, labels=["label"])["image"])
    expected = made(recipe, device, **none, **{"detector.noise": False})["image"]
    assert np.abs(batch["clean"] - expected).max() < 1e-4


@pytest.mark.parametrize("preset", ["demo", "conveyor"])
def test_the_noiseless_twin_has_the_same_labels(preset):
    recipe = load_recipe(preset, RECIPES[preset] | {"min_visibility": 0})
    every = made(recipe, count=24)
    faintest = float(np.median(every["visibility"][every["kinds"] >= 0]))
    noisy, twin = (
        made(recipe, count=24, min_visibility=faintest, **{"detector.noise": each})
        for each in (True, False)
    )
    assert 0 < noisy["mask"].sum() < every["mask"].sum()
    assert not np.array_equal(noisy["image"], twin["image"])
    assert [name for name in LABELS if not np.array_equal(noisy[name], twin[name])] == []


def test_a_recipe_of_the_values_in_pose_makes_that_image(recipe_of):
    labels = np.zeros((16, 20, 24), np.uint8)
    labels[2:14, 2:9, 2:22] = labels[2:7, 2:18, 2:8] = 1
    spans = {"deformation.scale": [0.8, 1.2], "deformation.shear": [-0.2, 0.2]}
    spans |= {"deformation.rotation_deg": [-40, 40], "deformation.translation_mm": [-3, 3]}
    spans |= {f"scanner.{key}_deg": [-30, 30] for key in ("angle", "tilt", "roll")}
    beam = {"spectra": [{"kvp": [60, 64]}], "object.materials": {"a": "Al"}, "labels": ["pose"]}
    recipe = recipe_of(labels, 1, spans | beam | {"detector.noise": False})
    batch = made(recipe, count=2)
    pose = {name: values[1] for name, values in named(recipe, batch).items()}
    fixed = {key: pose[key.removeprefix("scanner.")] for key in spans if key[0] == "s"}
    for key in spans.keys() - fixed.keys():
        name, *unit = key.removeprefix("deformation.").split("_")
        fixed[key] = {axis: pose["_".join([name, axis, *unit])] for axis in "xyz"}
    again = made(recipe, count=1, **fixed, **{"spectra.0.kvp": pose["spectrum0.kvp"]})["image"][0]
    # A voltage from a span gets a blend of two spectra.
    assert np.abs(again - batch["image"][1]).mean() < 5e-3 * again.mean()
    assert np.abs(again - batch["image"][0]).mean() > 0.1 * again.mean()


@pytest.mark.parametrize("preset", RECIPES)
def test_each_defect_lies_where_pose_says(preset, device):
    recipe = load_recipe(preset, RECIPES[preset])
    batch = made(recipe, device, 8)
    pose, is_there = named(recipe, batch), batch["kinds"] >= 0
    assert is_there.any() and np.array_equal(pose["defects"], is_there.sum(axis=1))
    for item, rank in np.argwhere(is_there):
        column, row, source_mm = (
            pose[f"defect{rank}.{key}"][item] for key in ("column", "row", "source_mm")
        )
        left, top, right, bottom = batch["boxes"][item, rank]
        assert left - 1 <= column <= right + 1 and top - 1 <= row <= bottom + 1
        assert source_mm == pytest.approx(np.mean(recipe.scanner.source_object_mm), rel=0.2)


@pytest.mark.small_gpu
def test_tomograms_have_both_too(device):
    recipe = load_recipe("demo-ct", SMALL_TOMOGRAMS | {"labels": ["fractions", "clean", "pose"]})
    batch, plain = made(recipe, device, 2), made(recipe, device, 2, labels=["fractions"])
    assert all(np.array_equal(batch[name], plain[name]) for name in plain)
    assert np.array_equal(
        batch["clean"], made(recipe, device, 2, **{"detector.noise": False})["image"]
    )
    assert not np.array_equal(batch["clean"], batch["image"])
    pose, grid = named(recipe, batch), recipe.reconstruction
    assert grid.field_scale[0] * pose["size_mm"] == pytest.approx(batch["pixel_mm"] * grid.pixels)
    for number, spectrum in enumerate(recipe.spectra):
        assert (pose[f"spectrum{number}.kvp"] == spectrum.kvp[0]).all()
