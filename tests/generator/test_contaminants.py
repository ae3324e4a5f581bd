import numpy as np
import pytest
from scipy import stats

from support.lines import EACH_DEFECT, KEV, STEEL_PER_MM, belt, block, moments, with_one
from support.shapes import ball
from xrayfeed.generator.models.contaminants import FORMS
from xrayfeed.generator.models.model import Material, ObjectModel
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError

# From far away, so that nothing is magnified.
PARALLEL = {"scanner.source_object_mm": 1e6, "scanner.source_detector_mm": 1e6 + 100}


def generated(recipe, count, device="cpu"):
    return TupleSource(recipe, device).generate(0, 0, count)


def with_and_without(recipe, count, device="cpu"):
    clean = load_recipe(recipe, {"contaminants.counts": [0]})
    return generated(recipe, count, device), generated(clean, count, device)


def stopped_mm2(diameter_mm, mu_per_mm):
    """The integral of 1 - exp(-mu chord) over a sphere's shadow."""
    depth = mu_per_mm * diameter_mm
    return np.pi * diameter_mm**2 / 4 * (1 - 2 * (1 - (1 + depth) * np.exp(-depth)) / depth**2)


@pytest.mark.parametrize(("pixel_mm", "kev"), [(0.8, 50), (0.8, 20), (0.4, 30), (0.1, 50), (3, 50)])
@pytest.mark.parametrize("geometry", [{}, belt(0.7)], ids=["cone", "belt"])
def test_a_small_steel_sphere_has_its_signal_wherever_it_lies(
    recipe_of, device, geometry, pixel_mm, kev
):
    changes = with_one(size_mm=0.3) | geometry | {"scanner.pixel_mm": pixel_mm, "object.kev": kev}
    source = TupleSource(
        recipe := recipe_of(block(8, 4), 1, changes | {"scanner.columns": 257, "scanner.rows": 129})
    )
    dirty, clean = with_and_without(recipe, 300, device)
    drawn = source.sampler.sample(0, 0, 300)
    sphere, mu_per_mm = drawn.inserts[:, 0], drawn.scenes["mu_scale"][:, 2] - 0.01
    lost = -np.expm1(clean["image"] - dirty["image"]).sum(axis=(1, 2, 3), dtype=float)
    # Its voxels are 0.3 / 48 mm, and its rays start at its own depth.
    pixel_mm2 = np.abs(sphere["start"][:, 0, 0] * sphere["start"][:, 2, 1]) * (0.3 / 48) ** 2
    whole = (sphere["rows"][:, 0] > 0) & (sphere["rows"][:, 1] < 129)
    assert np.abs(lost * pixel_mm2 / stopped_mm2(0.3, mu_per_mm) - 1)[whole].max() < 0.025
    assert whole.mean() > 0.9 and dirty["mask"].any(axis=(1, 2, 3)).all()
    within = sphere["origin_pixels"] % 1
    assert pixel_mm > 1 or np.histogram2d(*within.T, 4)[0].min() > 4


def test_a_sphere_in_a_spectrum_hardens_the_beam_as_a_voxel_model_of_it_does(recipe_of, device):
    beam = {"spectra": [{"kvp": 80}], "detector.noise": False, "scanner.pixel_mm": 1} | PARALLEL
    changes = (
        with_one(size_mm=0.6) | beam | {"object.kev": None, "object.materials": {"a": "water"}}
    )
    del changes["object.kev"]
    dirty, clean = with_and_without(recipe_of(block(8, 2), 1, changes), 40, device)
    voxels = 1 + ball((100, 100, 100), 0.02, 0.3)
    fine = beam | {"object.materials": {"a": "water", "b": "steel"}, "scanner.rays_per_side": 32}
    fine |= {"scanner.rows": 2, "scanner.columns": 2}
    expected = -np.expm1(
        clean["image"][0, 0, 32, 32] - generated(recipe_of(voxels, 0.02, fine), 1)["image"]
    ).sum()
    assert -np.expm1(clean["image"] - dirty["image"]).sum(axis=(1, 2, 3)) == pytest.approx(
        expected, rel=0.05
    )


def test_a_thin_wire_has_its_volume_and_no_gaps(recipe_of, device):
    changes = with_one(shape="wire", size_mm=0.05, aspect=160) | PARALLEL | {"scanner.pixel_mm": 1}
    batch = generated(recipe_of(block(40, 20), 1, changes), 60, device)
    volumes_mm3 = batch["thickness_mm"].sum(axis=(1, 2, 3))
    assert volumes_mm3 == pytest.approx(np.pi / 4 * 0.05**2 * 8, rel=0.08)
    assert volumes_mm3.mean() == pytest.approx(np.pi / 4 * 0.05**2 * 8, rel=0.015)
    for mask in batch["mask"][:, 0]:
        for line in (mask.any(axis=0), mask.any(axis=1)):
            assert (np.diff(np.flatnonzero(line)) == 1).all()


@pytest.mark.parametrize("shape", [name for name in FORMS if name != "wire"])
def test_each_shape_is_as_long_as_asked_however_its_product_is_stretched(recipe_of, shape):
    changes = with_one(shape=shape, size_mm=8) | PARALLEL | {"labels": EACH_DEFECT}
    changes |= {"deformation": {"scale": [1.2, 1.6], "elastic_mm": 2}, "scanner.pixel_mm": 0.25}
    batch = generated(
        recipe_of(block(20, 20), 1, changes | {"scanner.rows": 140, "scanner.columns": 140}), 40
    )
    sides_mm = (batch["boxes"][:, 0, 2:] - batch["boxes"][:, 0, :2]) * 0.25
    assert 7.5 < sides_mm.max() < 10.5 and (batch["size_mm"] == 8).all()
    volumes_mm3 = batch["thickness_mm"].sum(axis=(1, 2, 3)) * 0.25**2
    assert shape != "sphere" or volumes_mm3 == pytest.approx(np.pi / 6 * 8**3, rel=0.01)
    assert (volumes_mm3 > 0.2).all() and (shape == "sphere" or volumes_mm3.std() > 0.1)


def test_a_pore_lies_wholly_in_its_host_and_takes_its_place(recipe_of, device):
    labels = ball((60,) * 3, 0.5, 14) + ball((60,) * 3, 0.5, 7, (5, 0, 0))
    changes = with_one(shape="pore", material=None, size_mm=[1, 5], host="B") | PARALLEL
    changes |= {"deformation.elastic_mm": 3, "object.mu_per_mm": {"a": 0}, "scanner.pixel_mm": 0.5}
    dirty, clean = with_and_without(
        recipe_of(labels, 0.5, changes | {"scanner.rays_per_side": 3}), 100, device
    )
    gained = clean["image"] - dirty["image"]
    assert np.abs(gained - 0.02 * dirty["thickness_mm"]).max() < 5e-4
    # A pore that stuck out would leave less than nothing of its host.
    assert dirty["image"].min() > -1e-4 and gained.max() > 0.06
    assert dirty["defect_fraction"] == pytest.approx(
        dirty["thickness_mm"].sum(axis=(1, 2, 3)) * 0.25 / (np.pi / 6 * 28**3), rel=0.2
    )


def test_on_a_surface_it_replaces_nothing_and_lies_close(recipe_of):
    changes = with_one(size_mm=2, place="surface") | PARALLEL | {"scanner.pixel_mm": 0.5}
    dirty, clean = with_and_without(recipe_of(ball((80,) * 3, 0.25, 10), 0.25, changes), 300)
    inner = dirty["thickness_mm"] > 1.9
    added = (dirty["image"] - clean["image"])[inner] / dirty["thickness_mm"][inner]
    assert added == pytest.approx(STEEL_PER_MM, rel=0.006)
    out_mm = 0.5 * np.hypot(
        *(moments(dirty["thickness_mm"][:, 0], axis)[0] - 32.5 for axis in (0, 1))
    )
    # Even over the ball, so the cosine of its latitude is too.
    assert 10.9 < out_mm.max() < 12
    assert stats.kstest(np.sqrt(1 - (out_mm / out_mm.max()) ** 2), "uniform").statistic < 0.15


def test_counts_kinds_and_sizes_follow_the_recipe(recipe_of):
    kinds = [
        {"shape": "sphere", "material": "glass", "size_mm": [0.2, 6], "weight": 3},
        {"shape": "flake", "material": "PVC", "size_mm": [0.5, 8], "log_uniform": True},
    ]
    changes = {"object.kev": KEV, "labels": ["label", "size_mm"]}
    changes["contaminants"] = {"counts": [0, [1, 3], 5], "kinds": kinds}
    recipe = recipe_of(block(40, 14), 1, changes)
    assert recipe.kind_names == ["glass sphere", "PVC flake"]
    assert recipe.class_names == ["0 contaminants", "1-3 contaminants", "5 contaminants"]
    batch = generated(recipe, 600)
    counts = (batch["kinds"] >= 0).sum(axis=1)
    assert list(np.bincount(batch["label"])) == [200] * 3
    assert [set(counts[batch["label"] == n]) for n in range(3)] == [{0}, {1, 2, 3}, {5}]
    spheres_mm, flakes_mm = (batch["size_mm"][batch["kinds"] == kind] for kind in (0, 1))
    assert len(spheres_mm) / len(flakes_mm) == pytest.approx(3, rel=0.15)
    # Large ones are harder to place, and no rarer for it.
    assert stats.kstest(spheres_mm, stats.uniform(0.2, 5.8).cdf).pvalue > 1e-3
    assert stats.kstest(flakes_mm, stats.loguniform(0.5, 8).cdf).pvalue > 1e-3


def test_pieces_of_another_scan_keep_their_size_and_attenuation(recipe_of, tmp_path):
    labels = np.ones((20, 20, 40), np.uint8)
    labels[2:6, 2:8, 2:12], labels[10:14, 10:14, 20:24] = 2, 2
    materials = Material("soil", 0.02), Material("grit", 0.011)
    ObjectModel(labels, (0.25,) * 3, materials).save(tmp_path / "other.npz")
    kind = {"model": str(tmp_path / "other.npz"), "piece": "Grit"}
    changes = {"contaminants": {"counts": [1], "kinds": [kind]}, "labels": EACH_DEFECT} | PARALLEL
    dirty, clean = with_and_without(recipe_of(block(), 1, changes | {"scanner.pixel_mm": 1}), 30)
    assert set(dirty["size_mm"].ravel()) == {1, 2.5}
    volumes_mm3 = np.where(dirty["size_mm"][:, 0] == 1, 1, 3.75)
    added = (dirty["image"] - clean["image"]).sum(axis=(1, 2, 3))
    assert added == pytest.approx(0.001 * volumes_mm3, rel=0.04)


def test_contaminants_keep_out_of_scanned_objects_and_pair_with_their_classes():
    changes = with_one(size_mm=5) | {"contaminants.counts": [0, 2], "labels": EACH_DEFECT}
    changes |= {"object.mu_per_mm": {"clay": 0.03, "stone": 0}, "object.mu_scale": 1}
    recipe = load_recipe("demo", changes | {"noise": None, "contaminants.kinds.mu_per_mm": 0})
    batch = generated(recipe, 120)
    stones, spheres = ((batch["kinds"] == kind).sum(axis=1) for kind in (0, 1))
    assert (batch["label"] == 2 * stones + spheres // 2).all()
    assert list(np.bincount(batch["label"])) == [20] * 6
    assert recipe.class_names[3] == "1 stone, 2 contaminants"


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ({"size_mm": [1, 30]}, "steel sphere often finds no place inside the main material"),
        ({"size_mm": 1, "host": "meat"}, r"kinds\[0\]\.host = \"meat\": not in the model"),
        ({"size_mm": 1, "material": "unobtainium"}, "unknown material"),
        ({"size_mm": 1, "material": None}, "say what it is made of"),
        ({}, "needs size_mm"),
        ({"size_mm": 1, "aspect": 3}, "aspect does not apply to spheres"),
        ({"shape": None}, "give either a built-in shape"),
        ({"shape": "pore", "size_mm": 1, "material": None, "place": "surface"}, "shows only"),
    ],
)
def test_a_contaminant_that_cannot_be_is_refused(recipe_of, kind, message):
    with pytest.raises(InputError, match=message):
        TupleSource(recipe_of(block(), 1, with_one(**kind)))


def test_a_named_material_needs_an_energy():
    kinds = with_one(size_mm=1)["contaminants"]
    with pytest.raises(InputError, match=r"steel attenuates by the energy.*object\.kev"):
        load_recipe("demo", {"contaminants": kinds})
