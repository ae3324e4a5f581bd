"""Whole tuples against a dense projection of, and a count on, the really deformed volume."""

import numpy as np
import pytest
from scipy import ndimage

from support.reference import Deformed, dense_lengths, look_up
from support.shapes import relative_l2
from xrayfeed.generator.models.builtin import builtin_model
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe

PLANES = ("image", "thickness_mm", "mask")
POSE = {
    "labels": ["label", "mask", "thickness_mm", "defect_fraction"],
    "noise": None,
    "deformation.scale": {"x": 1.15, "y": 0.85, "z": 0.95},
    "deformation.shear": {"x": 0.2, "y": -0.12, "z": 0.1},
    "deformation.rotation_deg": {"x": 15, "y": -30, "z": 50},
    "deformation.translation_mm": {"x": 2, "y": -1, "z": 0.5},
    "deformation.elastic_mm": 3,
    "scanner.angle_deg": 70,
    "scanner.tilt_deg": -8,
}


@pytest.mark.parametrize("index", [0, 1, 2])
@pytest.mark.parametrize("preset", ["avocado", "clay"])
@pytest.mark.slow
def test_full_size_tuples_match_dense_samples_along_their_rays(device, preset, index):
    recipe, model = load_recipe(preset, POSE), builtin_model(preset)
    source = TupleSource(recipe, device)
    ours = source.generate(0, index, 1)
    deformed, step_mm = Deformed(recipe, source, model, index), model.voxel_mm[0] / 6
    labels = len(deformed.mu_per_mm)
    lengths_mm = dense_lengths(deformed.at, labels, recipe.scanner, 50, step_mm, every=6)
    image, thickness_mm, mask = (ours[name][0, 0, ::6, ::6] for name in PLANES)

    error = relative_l2(image, lengths_mm @ deformed.mu_per_mm)
    print(f"relative L2 {error:.3%}")
    assert error < 0.005
    defect_mm = lengths_mm[..., -1]
    # Pockets of a few voxels lose their staircase, and cells are cut along straight rays.
    assert np.linalg.norm(thickness_mm - defect_mm) <= 0.15 * np.linalg.norm(defect_mm)
    assert (
        mask[defect_mm > 2 * model.voxel_mm[0]].sum()
        >= 0.98 * (defect_mm > 2 * model.voxel_mm[0]).sum()
    )
    assert np.array_equal(mask, thickness_mm > 0)


@pytest.mark.parametrize(("preset", "side"), [("avocado", 520), ("clay", 450)])
@pytest.mark.slow
def test_full_size_tuples_match_the_deformed_volume(device, preset, side):
    recipe, model = load_recipe(preset, POSE), builtin_model(preset)
    source = TupleSource(recipe, device)
    ours = {name: array[0] for name, array in source.generate(0, 1, 1).items()}
    # A new grid moves each surface by up to half its pitch, which is most of the difference here.
    deformed, pitch_mm = Deformed(recipe, source, model, 1), model.voxel_mm[0] * 2 / 3
    volume, labels = deformed.volume(side, pitch_mm), len(deformed.mu_per_mm)
    lengths_mm = dense_lengths(
        lambda mm: look_up(volume, mm / pitch_mm + side / 2), labels, recipe.scanner, 50, 0.05, 3
    )
    error = relative_l2(ours["image"][0, ::3, ::3], lengths_mm @ deformed.mu_per_mm)
    fraction = np.count_nonzero(volume == labels - 1) / np.count_nonzero(volume)
    print(f"relative L2 {error:.3%}, fraction {ours['defect_fraction'] / fraction - 1:+.3%}")
    assert error < 0.006
    assert not ours["cut_off"]
    assert ours["defect_fraction"] == pytest.approx(fraction, rel=0.01)
    if preset == "avocado":
        assert ours["label"] == (fraction > 0.01)
    else:
        assert ours["label"] == ndimage.label(volume == 2, np.ones((3, 3, 3)))[1] == 2


def test_crowded_objects_lie_inside_the_host_and_apart(device):
    changes = {
        "object.models": [{"builtin": "clay", "binning": 3}],
        "foreign_objects.counts": [0, [1, 5], [6, 14]],
        "foreign_objects.shift_mm": None,
        "foreign_objects.rotation_deg": [-180, 180],
        "foreign_objects.gap_mm": 1,
        "foreign_objects.scale": [0.6, 1.1],
        "scanner.rows": 127,
        "scanner.columns": 159,
        "scanner.pixel_mm": 0.9,
    }
    recipe, model = load_recipe("clay", POSE | changes), builtin_model("clay", binning=3)
    source = TupleSource(recipe, device)
    counts = []
    for index, label in enumerate(source.generate(0, 0, 12)["label"]):
        deformed = Deformed(recipe, source, model, index)
        volume = deformed.volume(120, 0.567)
        counts.append(ndimage.label(volume == 2, np.ones((3, 3, 3)))[1])
        assert deformed.covered <= {1}
        assert label == np.digitize(counts[-1], [1, 6])
    assert counts == list(source.sampler.sample(0, 0, 12)[0]["part_count"] - 1)
    assert max(counts) > 10


def test_region_classes_match_a_count_on_many_volumes(device):
    changes = {
        "object.models": [{"builtin": "avocado", "binning": 4}],
        "scanner.rows": 190,
        "scanner.columns": 239,
        "scanner.pixel_mm": 0.6,
    }
    recipe, model = load_recipe("avocado", POSE | changes), builtin_model("avocado", binning=4)
    source = TupleSource(recipe, device)
    batch = source.generate(0, 0, 16)
    for index in range(16):
        volume = Deformed(recipe, source, model, index).volume(150, 0.62)
        fraction = np.count_nonzero(volume == 4) / np.count_nonzero(volume)
        # The count is uncertain by some tens of voxels, and cells are cut along straight rays.
        assert batch["defect_fraction"][index] == pytest.approx(fraction, rel=0.03, abs=6e-5)
        assert batch["label"][index] == (batch["defect_fraction"][index] > 0.01)
