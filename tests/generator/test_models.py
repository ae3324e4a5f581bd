"""The model file, the built-in models, and models from reconstructed volumes."""

import json
import tomllib

import numpy as np
import pytest
import SimpleITK
import tifffile
from scipy import ndimage

from support.shapes import ball, centres_mm
from xrayfeed.generator.io.volumes import read_volume
from xrayfeed.generator.models.builtin import builtin_model
from xrayfeed.generator.models.model import Material, ObjectModel, bounding_box
from xrayfeed.generator.scans.modelling import segmentation
from xrayfeed.generator.scans.modelling.measuring import measure
from xrayfeed.generator.scans.modelling.starter import starter_recipe
from xrayfeed.protocol.errors import InputError

SHAPE, VOXEL_MM = (61, 70, 75), (0.6, 0.5, 0.5)
MATERIALS = (Material("clay", 0.037), Material("stone", 0.073))


def segment(grey, voxel_mm, names=(), main_mu_per_mm=None, air=None, **options):
    labelled = segmentation.segment(grey, names, air=air, **options)
    return measure(grey, labelled, voxel_mm, main_mu_per_mm, air, texture=False).model


def header(**changes):
    materials = [{"name": "clay", "mu_per_mm": 0.037}]
    fields = {"format": "xrayfeed-model", "version": 1, "voxel_mm": [1, 2, 3]}
    return json.dumps(fields | {"materials": materials} | changes)


@pytest.fixture(scope="module")
def scan():
    """A noisy reconstruction of clay with a stone, a void and a dent, and its true labels."""
    truth = ball(SHAPE, VOXEL_MM, 15) + ball(SHAPE, VOXEL_MM, 3, (6, 0, 2))
    truth += 2 * ball(SHAPE, VOXEL_MM, 4, (-5, 1, 0))
    truth[ball(SHAPE, VOXEL_MM, 4, (0, 14, 0)) > 0] = 0
    grey = ndimage.gaussian_filter(np.float32([0, 0.037, 0.073, 0])[truth], 0.5)
    return grey + np.random.default_rng(0).normal(0, 0.004, SHAPE).astype(np.float32), truth


def test_a_model_survives_its_file_in_any_memory_order(tmp_path):
    labels = (
        np.random.default_rng(0).integers(0, 3, (5, 6, 7)).astype(">i2").transpose(2, 0, 1)[::2]
    )
    ObjectModel(labels, VOXEL_MM, MATERIALS).save(tmp_path / "model")
    loaded = ObjectModel.load(tmp_path / "model")
    assert np.array_equal(loaded.labels, labels)
    assert (loaded.voxel_mm, loaded.materials) == (VOXEL_MM, MATERIALS)


def test_version_1_opens_as_documented(tmp_path):
    np.savez(tmp_path / "m.npz", header=header(), labels=np.ones((2, 2, 2), np.uint8))
    assert ObjectModel.load(tmp_path / "m.npz").volumes_mm3() == [48]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"header": header(version=2)}, "version 2.*version 1; upgrade"),
        ({"header": header(voxel_mm=[1, 0, 1])}, "voxel_mm must be three positive"),
        ({"header": "{}"}, "not an object model"),
        ({"labels": np.full((2, 2, 2), 2)}, "from 0 .* to 1"),
        ({"labels": np.zeros((2, 2, 2), int)}, "not all 0"),
        ({"labels": np.ones((2, 2))}, "three axes"),
        ({"labels": np.full((2, 2, 2), print)}, "not an object model"),
        ({"header": header(hardening=[[0.5, 1]])}, "add up to 1"),
        ({"header": header(texture_step_per_mm=1), "texture": np.ones((1, 2, 2), "i1")}, "shaped"),
    ],
)
def test_a_bad_model_file_is_refused(tmp_path, content, message):
    np.savez(
        tmp_path / "m.npz", **{"header": header(), "labels": np.ones((2, 2, 2), int)} | content
    )
    with pytest.raises(InputError, match=message):
        ObjectModel.load(tmp_path / "m.npz")


def test_too_many_voxels_are_refused_before_they_are_read():
    with pytest.raises(InputError, match="2,147,483,648 in all, got 1300 x 1300 x 1300"):
        ObjectModel(np.broadcast_to(np.uint8(1), (1300,) * 3), VOXEL_MM, MATERIALS)


def test_built_in_models_have_the_papers_sizes():
    fruit, clay = builtin_model("avocado"), builtin_model("clay")
    assert fruit.labels.shape == clay.labels.shape == (380, 478, 478)
    assert (fruit.voxel_mm, clay.voxel_mm) == ((0.23,) * 3, (0.189,) * 3)
    assert fruit.labels[bounding_box(fruit.labels)].shape == (336, 266, 266)
    assert fruit.volumes_mm3()[3] / sum(fruit.volumes_mm3()) == pytest.approx(0.03, rel=0.02)
    assert ndimage.label(clay.labels[bounding_box(clay.labels)] == 2)[1] == 2


@pytest.mark.parametrize("names", [(), ("clay", "stone")])
def test_segmentation_finds_materials_and_enclosed_voids(scan, names):
    grey, truth = scan
    model = segment(grey, VOXEL_MM, names)
    assert [m.name for m in model.materials] == [*(names or ("material1", "material2")), "void"]
    # Blurred rims pull the means of small parts towards their surroundings.
    assert [m.mu_per_mm for m in model.materials] == pytest.approx([0.037, 0.073, 0], abs=0.004)
    assert model.volumes_mm3() == pytest.approx(np.bincount(truth.ravel())[1:] * 0.15, rel=0.1)
    # The dent is open to the outside, so it is no void.
    assert ndimage.label(model.labels == 3)[1] == 1
    assert "region_removal" not in tomllib.loads(starter_recipe(model, "m.npz"))
    assert "region_removal" in tomllib.loads(starter_recipe(model, "m.npz", "void"))
    stones = starter_recipe(model, 'a "b".npz', model.materials[1].name)
    assert tomllib.loads(stones)["foreign_objects"]["host"] == model.materials[0].name


def test_grey_levels_are_scaled_to_the_given_attenuation(scan):
    levels = (scan[0] * 1e5 + 9000).astype(np.uint16)
    model = segment(levels, VOXEL_MM, main_mu_per_mm=0.037)
    assert [m.mu_per_mm for m in model.materials] == pytest.approx([0.037, 0.073, 0], abs=0.004)
    with pytest.raises(InputError, match=r"cannot be an attenuation.*`mu_per_mm`"):
        segment(levels.astype(np.float32), VOXEL_MM)


def test_noise_is_neither_a_second_material_nor_part_of_the_object():
    grey = 0.03 * ball(SHAPE, VOXEL_MM, 15) + np.random.default_rng(1).normal(0, 0.005, SHAPE)
    grey[1:4, 1:4, 1:4] = 0.03
    model = segment(grey, VOXEL_MM)
    assert [m.name for m in model.materials] == ["body"]
    assert model.labels.shape == pytest.approx((50, 60, 60), abs=1.5)
    with pytest.raises(InputError, match="1 grey levels"):
        segment(np.zeros(SHAPE), VOXEL_MM)


def test_hounsfield_units_are_not_taken_for_attenuations(scan):
    units = scan[0] / 0.037 * 1000.3 - 1000
    with pytest.raises(InputError, match=r"-\d+.* for air.*`mu_per_mm`"):
        segment(units, VOXEL_MM)
    stone = segment(units, VOXEL_MM, main_mu_per_mm=0.037).materials[1]
    assert stone.mu_per_mm == pytest.approx(0.073, abs=0.004)


@pytest.mark.parametrize("names", [(), ("clay", "stone")])
def test_a_volume_with_no_air_is_asked_about(names):
    grey = 100 + 150.0 * ball(SHAPE, VOXEL_MM, 3) + np.random.default_rng(2).normal(0, 3, SHAPE)
    with pytest.raises(InputError, match=r"grey value (100|99.9).*`air=False`"):
        segment(grey, VOXEL_MM, names, 0.06)
    model = segment(grey, VOXEL_MM, names, 0.06, air=False)
    assert [m.mu_per_mm for m in model.materials] == pytest.approx([0.06, 0.15], rel=0.03)
    assert model.labels.all() and model.labels.shape == SHAPE
    assert len(segment(grey, VOXEL_MM, (), 0.06, air=True).materials) == 1


def test_the_fill_around_a_round_field_of_view_is_no_material():
    shape = (40, 80, 80)
    _, y, x = centres_mm(shape, 1)
    circle, noise = np.hypot(y, x) < 40, np.random.default_rng(3).normal(0, 500, shape)
    part = segment((8000 + 22000.0 * ball(shape, 1, 15) + noise) * circle, (1, 1, 1), (), 0.06)
    assert part.volumes_mm3() == pytest.approx([4 / 3 * np.pi * 15**3], rel=0.02)
    rod = segment((30000 + noise) * circle, (1, 1, 1), (), 0.06)
    assert rod.volumes_mm3() == pytest.approx([40 * np.pi * 40**2], rel=0.02)


@pytest.mark.parametrize("speck", [(2, 2, 2), (1, 1, 5), (1, 6, 6)])
@pytest.mark.parametrize(("mu_per_mm", "name"), [(0.06, "material2"), (0, "void")])
def test_what_stands_far_out_of_the_noise_survives_the_median(speck, mu_per_mm, name):
    grey = 0.02 * ball(SHAPE, VOXEL_MM, 15)
    for corner in (20, 28, 36):
        grey[corner:, 30:, 30:][tuple(map(slice, speck))] = mu_per_mm
    model = segment(grey + np.random.default_rng(4).normal(0, 4e-4, SHAPE), VOXEL_MM)
    assert model.materials[1] == (name, pytest.approx(mu_per_mm, abs=1e-3))
    assert np.count_nonzero(model.labels == 2) == 3 * np.prod(speck)


def test_a_loose_grain_in_a_cavity_is_kept():
    grey = 0.02 * (ball(SHAPE, VOXEL_MM, 15) - ball(SHAPE, VOXEL_MM, 10))
    grey[30:32, 30:32, 30:32] = 0.2
    model = segment(grey + np.random.default_rng(4).normal(0, 4e-4, SHAPE), VOXEL_MM)
    assert np.count_nonzero(model.labels == 2) == 8


def test_a_negative_volume_is_asked_about(scan):
    with pytest.raises(InputError, match="like a negative"):
        segment(1000 - 1e4 * scan[0], VOXEL_MM, main_mu_per_mm=0.037)


def test_a_unit_under_which_no_beam_passes_is_asked_about(scan):
    labelled = segmentation.segment(per_cm := 10 * scan[0])
    with pytest.raises(InputError, match=r"of a beam passes.*`unit='1/cm'`"):
        measure(per_cm, labelled, VOXEL_MM)
    for unit, factor in (("1/cm", 1), ("1/mm", 10), ("1/voxel", 20)):
        main = measure(per_cm, labelled, VOXEL_MM, unit=unit).model.materials[0]
        assert main.mu_per_mm == pytest.approx(0.037 * factor, rel=0.03)


def test_every_way_of_saving_a_volume_reads_the_same(scan, tmp_path):
    grey = scan[0]
    tifffile.imwrite(tmp_path / "plain.tif", grey)
    tifffile.imwrite(tmp_path / "BIG.TIFF", grey, byteorder=">", compression="zlib")
    (tmp_path / "slices").mkdir()
    (tmp_path / "slices" / "notes.txt").touch()
    (tmp_path / "slices" / "._s1.tif").touch()
    for z, plane in enumerate(grey):
        tifffile.imwrite(tmp_path / "appended.tif", plane, append=True)
        tifffile.imwrite(tmp_path / "slices" / f"s{z}.{'tif' if z % 2 else 'TIF'}", plane)
    image = SimpleITK.GetImageFromArray(grey)
    SimpleITK.WriteImage(image, tmp_path / "unspaced.nii")
    for name in ("plain.tif", "BIG.TIFF", "appended.tif", "slices", "unspaced.nii"):
        volume = read_volume(tmp_path / name)
        assert np.array_equal(volume.grey, grey) and volume.voxel_mm is None, name

    image.SetSpacing((0.1, 0.2, 0.4))
    SimpleITK.WriteImage(image, tmp_path / "spaced.nii.gz")
    metadata = {"spacing": 400, "unit": "um", "axes": "ZYX"}
    tifffile.imwrite(
        tmp_path / "ij.tif", grey, imagej=True, resolution=(0.01, 0.005), metadata=metadata
    )
    for name in ("spaced.nii.gz", "ij.tif"):
        volume = read_volume(tmp_path / name)
        assert np.array_equal(volume.grey, grey)
        assert volume.voxel_mm == pytest.approx((0.4, 0.2, 0.1))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rgb.tif", np.ones((5, 8, 8, 1), "u1") * np.uint8([1, 2, 3]), "in colour"),
        ("nan.tif", np.full((5, 8, 8), np.nan), "NaN"),
        ("text.tif", b"hello, world", "not a TIFF"),
        ("text.nii", b"hello, world", "cannot read"),
        ("scan.raw", b"", "give a TIFF, PNG.*`shape`"),
    ],
)
def test_a_bad_volume_is_refused(tmp_path, name, content, message):
    path = tmp_path / name
    path.write_bytes(content) if isinstance(content, bytes) else tifffile.imwrite(path, content)
    with pytest.raises(InputError, match=message):
        read_volume(path)
