"""From a scan to a network on real radiographs, through the commands."""

import csv

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from support.scans import BALLS, FLAGS, counts, depths, rig, write_series
from xrayfeed.generator.models.model import ObjectModel
from xrayfeed.generator.scans.scan import open_scan
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe

DISCS = "--source-object-mm", 410.66, "--source-detector-mm", 553.74, "--pixel-mm", 0.2
CYLINDER = "--source-object-mm", 308.7, "--source-detector-mm", 457.7, "--pixel-mm", 0.7406


@pytest.mark.slow
def test_a_sideways_scan_becomes_a_network_that_finds_its_stone(run, tmp_path):
    vectors = rig(np.arange(90) * 4.0, 2.4, 1.5)
    true = np.rot90(depths(vectors), -1, (1, 2))
    scan = write_series(tmp_path / "scan", counts(true, 2500), "=p{}.tif")
    write_series(scan, counts(np.zeros((9, 64, 48)), 2500, seed=1), "flat{}.tif")
    given = "scan", *FLAGS, "--axis", "horizontal"
    facts = run("inspect", *given)
    assert (facts["views"], facts["flats"], facts["voxel_mm"]) == (90, 9, [1, 1, 1])

    made = run("model", *given, "-o", "part.npz", "--materials", "clay,stone", "--defect", "stone")
    assert [m["mu_per_mm"] for m in made["materials"]] == pytest.approx([0.04, 0.09, 0], abs=0.006)
    # The median filter takes a quarter of a voxel off a small ball.
    volumes_mm3 = [4 / 3 * np.pi * n for n in (20**3 - 4**3 - 5**3, 4**3, 5**3)]
    assert [m["volume_mm3"] for m in made["materials"]] == pytest.approx(volumes_mm3, rel=0.2)
    assert run("inspect", "part.npz")["materials"] == made["materials"]
    compared = run("compare", "part.npz", *given)
    assert compared["relative_l2"] < 0.06 and 0.8 < compared["noise_ratio"] < 1.25
    assert Image.open(tmp_path / compared["path"]).width > 500
    assert "exists" in run("model", *given, "-o", "part.npz", fails=True)

    # The starter recipe, with nothing varied, makes the files' own images.
    z_mm, y_mm, x_mm = made["centre_mm"]
    still = {"translation_mm": {"x": x_mm, "y": y_mm, "z": z_mm}}
    changes = {"deformation": still, "foreign_objects": None, "object.mu_scale": 1, "noise": None}
    recipe = load_recipe(tmp_path / "part.toml", changes | {"scanner.angle_deg": 40})
    image = TupleSource(recipe).generate(0, 0, 1)["image"][0, 0]
    assert np.linalg.norm(image - true[10]) < 0.05 * np.linalg.norm(true[10])

    quick = "--task", "segment", "--network", "compact", "--batch-size", 8, "--workers", 0
    rate = "--set", "training.learning_rate=0.01", "--set", "training.validation_tuples=32"
    run("train", "part.toml", "-o", "run", "--steps", 250, *quick, *rate)
    found = run("predict", "run", "scan")["predictions"]
    assert np.mean([row["defects"] == 1 for row in found]) > 0.8
    with (tmp_path / "predictions" / "predictions.csv").open() as file:
        assert [row["image"] for row in csv.DictReader(file)] == [f"./=p{n}.tif" for n in range(90)]
    assert len(list((tmp_path / "predictions" / "overlays").iterdir())) == 90

    stone = np.rot90(depths(vectors, balls=BALLS[1:2]) > 0, -1, (1, 2))
    write_series(scan / "masks", stone.astype(np.uint8), "=p{}.tif")
    score = run("evaluate", "run", "scan")
    assert score["tuples"] == score["defects"] == 90 and score["all_found_share"] > 0.9
    tuned = run(
        "train", "part.toml", "-o", "tuned", "--real", "scan", "--from", "run", "--steps", 5, *quick
    )
    # All of these views show one object.
    assert tuned["tuples"] == 0 and "iou" not in tuned
    assert "was trained on every object" in run("evaluate", "tuned", "scan", fails=True)


def test_reconstruct_writes_a_volume_and_vectors_that_give_the_same_again(run, tmp_path):
    np.save(tmp_path / "s.npy", np.rot90(depths(rig(np.arange(60) * -6.0, -3, 2)), -1, (1, 2)))
    first = run(
        "reconstruct", "s.npy", *FLAGS, "--axis", "horizontal", "-o", "a.tif", "--vectors", "v.txt"
    )
    again = run("reconstruct", "s.npy", "--geometry", "v.txt", "-o", "b.tif")
    assert (
        first["axis_offset_pixels"]
        == pytest.approx(again["axis_offset_pixels"])
        == pytest.approx(-3, abs=0.1)
    )
    assert np.allclose(
        *(tifffile.imread(tmp_path / name) for name in ("a.tif", "b.tif")), atol=1e-4
    )
    assert run("inspect", "a.tif")["shape"] == first["shape"]
    assert "is an input" in run(
        "reconstruct", "s.npy", *FLAGS, "-o", "s.npy", "--force", fails=True
    )


def test_a_reconstruction_states_its_true_origin(run, tmp_path):
    import SimpleITK

    stone = [((11, 3, 14), 4, 0.05)]
    np.save(tmp_path / "s.npy", depths(rig(np.arange(60) * 6.0, beam_row=9), balls=stone))
    (tmp_path / "s.scan.toml").write_text("beam_row_pixels = 9")
    run("reconstruct", "s.npy", *FLAGS, "-o", "v.nrrd")
    image = SimpleITK.ReadImage(tmp_path / "v.nrrd")
    middle = ndimage.center_of_mass(SimpleITK.GetArrayFromImage(image) > 0.025)[::-1]
    # The rig's source is 9 mm up.
    found_mm = image.TransformContinuousIndexToPhysicalPoint(tuple(map(float, middle)))
    assert found_mm == pytest.approx((11, 3, 14 - 9), abs=0.2)


@pytest.mark.slow
def test_a_real_disc_is_segmented_as_published_and_projects_as_measured(run, real_data, tmp_path):
    scan = real_data / "discs" / "tb_sinogram.tif", *DISCS
    run("model", *scan, "-o", "tb.npz")
    model, grid = ObjectModel.load(tmp_path / "tb.npz"), np.zeros((512, 512), bool)
    [solid] = model.labels == 1
    top, left = np.round(
        np.divide(model.centre_mm[1:], 0.14832) + 256 - np.divide(solid.shape, 2)
    ).astype(int)
    grid[top : top + solid.shape[0], left : left + solid.shape[1]] = solid
    published = np.array(Image.open(real_data / "discs" / "tb_mask.png"))[::-1] > 0
    assert (grid & published).sum() / (grid | published).sum() > 0.99
    compared = run("compare", "tb.toml", *scan)
    assert compared["relative_l2"] < 0.01 and 0.8 < compared["noise_ratio"] < 1.25


@pytest.mark.slow
def test_the_real_cylinder_has_two_beads_at_their_distance(run, real_data, tmp_path):
    given = real_data / "cylinder", *CYLINDER, "--axis", "horizontal"
    run("model", *given, "-o", "c.npz", "--materials", "plastic,bead")
    model = ObjectModel.load(tmp_path / "c.npz")
    beads, count = ndimage.label(model.labels == 2)
    first, second = np.array(ndimage.center_of_mass(beads > 0, beads, [1, 2])) * model.voxel_mm
    assert count == 2 and np.linalg.norm(first - second) == pytest.approx(20.1, abs=0.3)


def test_the_real_cylinders_noise_is_fitted_in_order_and_refused_when_shuffled(
    run, real_data, tmp_path
):
    views = open_scan(real_data / "cylinder").views
    np.save(tmp_path / "s.npy", [views.read(n) for n in np.random.default_rng(0).permutation(360)])
    in_order = run("calibrate", real_data / "cylinder", "--axis", "horizontal")
    assert in_order["source"] == "the projections"
    assert "do not follow" in run("calibrate", "s.npy", "--axis", "horizontal", fails=True)


def test_the_real_tooth_has_its_axis_and_its_noise_from_the_projections(run, real_data, tmp_path):
    import h5py

    scan = real_data / "tooth" / "tooth.h5"
    # The centre of mass of a parallel beam's views swings about the axis.
    with h5py.File(scan) as file:
        data, flats, angles_deg = (
            file[f"exchange/{key}"][:] for key in ("data", "data_white", "theta")
        )
    lines = -np.log(data / flats.mean(axis=0)).mean(axis=1)
    middles = (
        (lines * (lines > 0.05)) @ (np.arange(640) - 319.5) / (lines * (lines > 0.05)).sum(axis=1)
    )
    waves = np.array([np.ones(181), np.cos(np.radians(angles_deg)), np.sin(np.radians(angles_deg))])
    offset = np.linalg.lstsq(waves.T, middles)[0][0]
    assert run("reconstruct", scan, "-o", "t.tif")["axis_offset_pixels"] == pytest.approx(
        offset, abs=0.7
    )
    tifffile.imwrite(tmp_path / "flat.tif", flats.mean(axis=0))
    fitted = run("calibrate", scan, "--flats", "flat.tif")
    assert fitted["open_beam_variance"] == pytest.approx(flats.var(axis=0, ddof=1).mean(), rel=0.05)
