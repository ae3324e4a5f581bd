"""A default model, and its starter recipe, show what the volume does."""

import numpy as np
import pytest
from scipy import ndimage

import xrayfeed
from support.shapes import centres_mm, relative_l2
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.errors import InputError

SHAPE = (56, 60, 64)
Z, Y, X = centres_mm(SHAPE, 1)
RADIUS = np.sqrt(X**2 + Y**2 + Z**2)
BLOCK = (abs(X) < 21) & (abs(Y) < 19) & (abs(Z) < 17)
VOLUMES = {
    "pith in an open shell": 0.03 * ((RADIUS > 18) & (RADIUS < 23) & (Z < 19))
    + 0.004 * (RADIUS < 14) * (1 + 0.5 * np.sin(X)),
    "cells": 0.03 * (BLOCK & ((X % 6 < 2) | (Y % 6 < 2) | (abs(Z) > 14))),
    "grains": 0.01 * BLOCK + 0.03 * BLOCK * (np.sin(X / 2) * np.sin(Y / 2) * np.sin(Z / 2) > 0.5),
    "a loose faint wisp": 0.03 * (RADIUS < 12)
    + 0.003 * ((abs(X - 22) < 5) & (abs(Z) < 20) & (abs(Y) < 20)),
}


def scanned(volume, sigma=0.001):
    noise = np.random.default_rng(0).normal(0, sigma, volume.shape)
    return (ndimage.gaussian_filter(volume, 0.5) + noise).astype(np.float32)


def seen_along_y(model, shape):
    """With the grid of the volume, which has voxels of 1 mm."""
    scanner = {"source_object_mm": 1e6, "source_detector_mm": 1e6 + 100, "angle_deg": 0}
    recipe = {
        "labels": [],
        "object": {"models": [model]},
        "deformation": {"translation_mm": dict(zip("zyx", model.centre_mm, strict=True))},
        "scanner": scanner | {"rows": shape[0], "columns": shape[2], "pixel_mm": 1},
    }
    return TupleSource(recipe, "cpu").generate(0, 0, 1)["image"][0, 0]


@pytest.mark.parametrize("name", VOLUMES)
def test_a_default_model_keeps_all_matter_and_its_recipe_only_adds(name):
    model = xrayfeed.build_model(scanned(VOLUMES[name]), voxel_mm=1, device="cpu")
    truth = ndimage.gaussian_filter(VOLUMES[name], 0.5).sum(axis=1)
    assert relative_l2(seen_along_y(model, SHAPE), truth) < 0.025
    # This one also counts the volume's noise.
    assert model.difference < 0.04
    recipe = model.recipe()
    assert recipe.contaminants and not (recipe.region_removal or recipe.foreign_objects)
    assert set(TupleSource(recipe, "cpu").generate(0, 0, 16)["label"]) == {0, 1}


def test_the_difference_shows_what_labels_alone_lose():
    grey = scanned(VOLUMES["a loose faint wisp"])
    assert xrayfeed.build_model(grey, voxel_mm=1, materials=1, texture=False).difference > 0.15


def test_noise_in_the_air_is_no_matter():
    model = xrayfeed.build_model(scanned(0.03 * (RADIUS < 12), 0.003), voxel_mm=1)
    assert not seen_along_y(model, SHAPE)[np.hypot(X, Z)[:, 0] > 21].any()


def test_a_volume_is_cropped_and_binned_in_its_place():
    volume, crop = VOLUMES["grains"], [(None, None), (4, -4), (32, None)]
    model = xrayfeed.build_model(scanned(volume), voxel_mm=1, crop=crop, binning=2)
    image = seen_along_y(model, SHAPE)
    assert model.voxel_mm == (2, 2, 2) and not image[:, :32].any()
    assert image.sum() == pytest.approx(volume[..., 32:].sum(), rel=0.02)
    with pytest.raises(InputError, match="leaves nothing of the 60 voxels along y"):
        xrayfeed.build_model(volume, voxel_mm=1, crop=[(0, 9), (70, 80), (0, 9)])


def test_a_material_and_a_voltage_give_the_attenuation():
    grey = (scanned(0.03 * BLOCK) * 1e5 + 500).astype(np.uint16)
    low, high = (
        xrayfeed.build_model(grey, voxel_mm=1, materials=1, material="water", kvp=kvp)
        for kvp in (60, 120)
    )
    # NIST's water has 0.0376 per mm at 30 keV, 0.0268 at 40, 0.0227 at 50 and 0.0184 at 80.
    assert 0.0376 > low.materials[0].mu_per_mm > 0.0268
    assert 0.0268 > high.materials[0].mu_per_mm > 0.0184
    assert 30 < low.recipe().object.kev < 40
    with pytest.raises(InputError, match="together with `kvp`"):
        xrayfeed.build_model(grey, voxel_mm=1, material="water")
