"""The labels that have a row for each defect."""

import numpy as np
import pytest

from support.lines import EACH_DEFECT, belt, block, with_one
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe

NOISE = {"noise": {"open_beam_count": 3000, "sigma_count": 25}}
FLAWS = {"focal_spot_mm": 1.5, "motion_blur_mm": 1, "scatter_fraction": 0.1, "dose_drift": -0.2}
LAYERS = {
    "spectra": [{"kvp": 80, "filters_mm": {"Al": 1}, "photons": 5000}],
    "detector.back": {},
    "object.materials": {"a": "water"},
    "object.kev": None,
}
REPEATS = 3000


def measured_visibility(source, drawn, absent):
    """A matched filter's mean response to the defect, over the spread of its response to noise."""

    def readings(one, count, is_noisy):
        many = type(one)(*(np.repeat(array, count, axis=0) for array in one))
        many.beams["noise_key"] = np.arange(many.beams.size).reshape(count, -1)
        many.beams["has_noise"] = is_noisy
        return np.exp(-source.renderer.render(many)["image"].reshape(count, -1).astype(float))

    noisy = readings(drawn, REPEATS, True)
    contrast = (readings(absent, 1, False) - readings(drawn, 1, False))[0]
    template = contrast / noisy.var(axis=0)
    return template @ contrast / (noisy @ template).std()


@pytest.mark.parametrize(
    "changes",
    [
        with_one(size_mm=0.4) | NOISE,
        with_one(shape="shard", material="glass", size_mm=4) | NOISE | {"realism": FLAWS},
        with_one(shape="crack", material=None, size_mm=6, aspect=8) | NOISE | belt(),
        with_one(shape="wire", size_mm=0.2) | belt() | {"realism": FLAWS},
    ],
)
def test_visibility_is_what_repeated_noise_gives(recipe_of, device, changes):
    size = {"labels": ["visibility"], "scanner.rows": 24, "scanner.columns": 24}
    recipe = recipe_of(block(14, 12), 1, changes | size)
    recipe = recipe if recipe.noise else load_recipe(recipe, LAYERS)
    source, clean = TupleSource(recipe, device), load_recipe(recipe, {"contaminants.counts": [0]})
    absent = TupleSource(clean).sampler
    for index in range(2):
        drawn = source.sampler.sample(0, index, 1)
        stated = source.renderer.render(drawn)["visibility"].item()
        measured = measured_visibility(source, drawn, absent.sample(0, index, 1))
        # The measurement's own spread is 1.3 %.
        assert stated == pytest.approx(measured, rel=0.05) and 0.2 < stated < 100


@pytest.mark.parametrize("section", ["foreign_objects", "region_removal"])
def test_scanned_defects_have_their_visibility_too(recipe_of, section):
    labels = block(14, 12)
    labels[4:8, 4:8, 5:9] = 2
    own = (
        {"counts": [1]}
        if section == "foreign_objects"
        else {"classes": [{"fraction": [0.02, 0.03], "cells": 1}]}
    )
    changes = NOISE | {
        section: {"material": "b", "host": "a"} | own,
        "labels": ["visibility", "size_mm"],
    }
    source = TupleSource(
        recipe_of(labels, 1, changes | {"scanner.rows": 24, "scanner.columns": 24})
    )
    drawn, absent = (source.sampler.sample(0, 0, 1) for _ in range(2))
    absent.scenes["mu_scale"][:, 2] = absent.scenes["mu_scale"][:, 1]
    batch = source.renderer.render(drawn)
    assert batch["visibility"].item() == pytest.approx(
        measured_visibility(source, drawn, absent), rel=0.05
    )
    assert batch["size_mm"].item() == pytest.approx(
        4.963 * (section == "foreign_objects"), abs=1e-3
    )


def test_what_nothing_could_see_is_in_the_image_and_in_no_label(recipe_of, device):
    changes = with_one(size_mm=[0.1, 1], log_uniform=True) | NOISE | {"labels": EACH_DEFECT}
    recipe = recipe_of(block(), 1, changes | {"contaminants.counts": [0, [1, 3]]})
    every = TupleSource(recipe, device).generate(0, 0, 60)
    some = TupleSource(load_recipe(recipe, {"min_visibility": 3}), device).generate(0, 0, 60)
    seen = every["visibility"] >= 3
    assert 0 < some["label"].sum() < every["label"].sum() == 30
    assert np.array_equal(some["image"], every["image"])
    assert np.array_equal(some["label"], seen.any(axis=1))
    assert np.array_equal(
        some["mask"][:, 0], (every["instances"] * seen[..., None, None]).any(axis=1)
    )
    for name in ("instances", "boxes", "visibility", "size_mm"):
        assert np.array_equal(some[name][some["kinds"] >= 0], every[name][seen])
        assert not some[name][some["kinds"] < 0].any()


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("demo", {"scanner.tilt_deg": 30, "scanner.rows": 40, "scanner.roll_deg": 10}),
        ("demo", with_one(size_mm=[0.5, 2]) | {"contaminants.counts": [64]}),
        ("conveyor", {"object.models.binning": 2}),
    ],
)
def test_instances_boxes_and_masks_agree(device, preset, changes):
    batch = TupleSource(load_recipe(preset, changes | {"labels": EACH_DEFECT}), device).generate(
        0, 0, 12
    )
    assert np.array_equal(batch["instances"].any(axis=1, keepdims=True), batch["mask"])
    assert np.array_equal(batch["instances"].any(axis=(2, 3)), batch["kinds"] >= 0)
    listed = batch["kinds"] >= 0
    assert listed.sum() > (64 * 12 if "contaminants.counts" in changes else 5)
    for mask, box in zip(batch["instances"][listed], batch["boxes"][listed], strict=True):
        rows, columns = np.nonzero(mask)
        assert list(box) == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_labels_and_batch_size_change_no_image():
    recipe = load_recipe("conveyor", {"object.models.binning": 2})
    whole = TupleSource(recipe.with_labels("instances")).generate(1, 5, 20)
    plain = TupleSource(load_recipe(recipe, {"labels": [], "min_visibility": 0}), threads=1)
    assert np.array_equal(plain.generate(1, 22, 3)["image"], whole["image"][17:])
