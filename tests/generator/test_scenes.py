"""What is drawn for a tuple, and that it depends on nothing but recipe, seed and index."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage, stats

from support.shapes import ball
from xrayfeed.generator.compute.random_numbers import random_bits
from xrayfeed.generator.radiographs.scenes.atlas import uniform_reach
from xrayfeed.generator.radiographs.scenes.composition import VIEW
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError


def coarse(preset, changes=None, binning=4):
    recipe = load_recipe(preset)
    models = [{**m.model_dump(exclude_none=True), "binning": binning} for m in recipe.object.models]
    size = {"scanner.rows": 95, "scanner.columns": 119, "scanner.pixel_mm": 1.2}
    labels = ["label", "mask", "thickness_mm", "defect_fraction"]
    return load_recipe(recipe, size | {"object.models": models, "labels": labels} | (changes or {}))


@pytest.fixture(scope="module")
def sources(tiny):
    return TupleSource(tiny, "cpu", threads=1), TupleSource(tiny, "cpu", threads=3)


@given(seed=st.integers(0, 2**64 - 1), start=st.integers(0, 2**63 - 12), first=st.integers(0, 11))
def test_a_tuple_is_the_same_in_any_batch_on_any_threads(sources, seed, start, first):
    whole, rest = sources[0].generate(seed, start, 12), sources[1].generate(seed, start + first, 1)
    for name in whole:
        assert np.array_equal(whole[name][first], rest[name][0])


def test_seeds_and_all_bits_of_an_index_matter(sources):
    keys = [(0, 0), (1, 0), (0, 1), (2**32, 0), (2**63, 0), (0, 2**32), (0, 2**62), (0, 2**62 + 1)]
    masks = {sources[0].generate(*key, 3)["thickness_mm"].tobytes() for key in keys}
    assert len(masks) == len(keys)


def test_random_bits_are_splitmix64():
    # The first outputs of the generator's reference implementation for the seed 1234567.
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    with np.errstate(over="ignore"):
        assert [random_bits.py_func(1234567, n) for n in range(3)] == expected


def test_labels_that_are_asked_for_do_not_change_the_image(tiny, sources):
    bare = TupleSource(load_recipe(tiny, {"labels": []}), "cpu").generate(0, 0, 4)
    assert "label" not in bare
    assert np.array_equal(bare["image"], sources[0].generate(0, 0, 4)["image"])


@pytest.mark.parametrize("preset", ["demo", "clay", "clay-basic", "avocado", "avocado-basic"])
def test_classes_are_balanced(device, preset):
    recipe = coarse(preset)
    labels = TupleSource(recipe, device).generate(0, 0, 600)["label"]
    assert np.bincount(labels) == pytest.approx(600 / len(recipe.class_names), rel=0.03)
    assert len(np.bincount(labels)) == len(recipe.class_names)


def test_basic_modification_only_removes_objects_from_each_of_its_models():
    batch = TupleSource(coarse("clay-basic", {"scanner.angle_deg": 0, "noise": None})).generate(
        0, 0, 240
    )
    # Four models, each with no pebble, one or the other, or both.
    for label, expected in enumerate([4, 8, 4]):
        images = batch["image"][batch["label"] == label].round(4)
        assert len(np.unique(images, axis=0)) == expected


def test_objects_smaller_than_a_pixel_are_all_met():
    changes = {"foreign_objects.counts": [1, 2], "foreign_objects.scale": [0.1, 0.15]}
    batch = TupleSource(load_recipe("demo", changes)).generate(0, 0, 96)
    assert batch["mask"].any(axis=(1, 2, 3)).all()
    assert list(np.bincount(batch["label"])) == [48, 48]


def test_object_size_does_not_give_the_class_away():
    scenes, _, parts, *_ = TupleSource(coarse("clay"), "cpu").sampler.sample(0, 0, 30_000)
    alone = np.linalg.det(parts["to_voxels"][scenes["part_count"] == 2, 1])
    paired = np.linalg.det(parts["to_voxels"][scenes["part_count"] == 3, 1:])
    assert stats.ks_2samp(alone, paired.ravel()).pvalue > 1e-3


def test_attenuation_varies_per_material_within_its_range():
    recipe = coarse("clay", {"object.mu_per_mm": {"Stone": [0.06, 0.09]}})
    mu = TupleSource(recipe, "cpu").sampler.sample(0, 0, 4000)[0]["mu_scale"]
    assert stats.kstest(mu[:, 1] / 0.037, stats.uniform(0.95, 0.1).cdf).pvalue > 1e-3
    assert 0.057 <= mu[:, 2].min() < 0.059 and 0.092 < mu[:, 2].max() <= 0.0945
    assert abs(np.corrcoef(mu[:, 1], mu[:, 2])[0, 1]) < 0.05
    assert not mu[:, 0].any()


def test_each_tuple_has_its_own_geometry(recipe_of):
    changes = {"scanner.source_object_mm": [150, 300], "scanner.pixel_mm": 1}
    images = TupleSource(recipe_of(ball((44,) * 3, 0.5, 10), 0.5, changes)).generate(0, 0, 200)[
        "image"
    ]
    magnification = np.sqrt((images > 0).sum(axis=(1, 2, 3)) / np.pi) / 10
    assert stats.kstest(400 / magnification, stats.uniform(150, 150).cdf).statistic < 0.15


def test_labels_count_only_what_is_in_view(recipe_of, device):
    labels = np.ones((20, 20, 60), np.uint8)
    labels[8:12, 8:12, 8:12] = labels[8:12, 8:12, 48:52] = 2
    objects = {"material": "b", "host": "a", "counts": [0, 1, 2], "placement": "scanned"}
    source = TupleSource(recipe_of(labels, 1, {"foreign_objects": objects}), device)
    # The detector's left edge moves to the middle of the object.
    views = np.zeros(3, VIEW)
    views["matrix"], views["corner_mm"] = np.eye(3), (0, -65)
    whole, half = (
        source.generate(0, 0, 3),
        source.renderer.render(source.sampler.sample(0, 0, 3, views)),
    )
    both = whole["label"] == 2
    assert half["label"][both] == 1
    assert half["defect_fraction"][both] == pytest.approx(128 / labels.size, rel=0.05)
    assert half["cut_off"].all() and not whole["cut_off"].any()


@pytest.mark.parametrize("preset", ["clay", "avocado"])
def test_classes_stay_balanced_when_half_the_object_is_cut_off(preset):
    batch = TupleSource(coarse(preset, {"scanner.column_offset_mm": 70})).generate(0, 0, 600)
    counts = np.bincount(batch["label"])
    assert batch["cut_off"].all()
    assert counts == pytest.approx(600 / len(counts), rel=0.08)


def test_both_kinds_of_defect_pair_their_classes(recipe_of):
    shape = (48,) * 3
    labels = ball(shape, 1, 22) + ball(shape, 1, 3, (12, 0, 0)) + 2 * ball(shape, 1, 8, (-8, 0, 0))
    fractions = [{"fraction": 0}, {"fraction": [0.01, 0.05]}]
    changes = {
        "foreign_objects": {"material": "b", "host": "a", "counts": [0, 1]},
        "region_removal": {"material": "c", "host": "a", "classes": fractions},
    }
    recipe = recipe_of(labels, 1, changes)
    batch = TupleSource(recipe).generate(0, 0, 40)
    assert recipe.class_names == ["0 b, 0 % c", "0 b, 1-5 % c", "1 b, 0 % c", "1 b, 1-5 % c"]
    assert list(np.bincount(batch["label"])) == [10] * 4
    assert not batch["mask"][batch["label"] == 0].any()
    assert batch["defect_fraction"][batch["label"] == 2].mean() == pytest.approx(0.003, rel=0.05)


@pytest.mark.parametrize(
    ("preset", "change", "message"),
    [
        ("clay", {"foreign_objects.material": "stome"}, '"stome".*did you mean stone.*clay, stone'),
        ("clay", {"object.mu_per_mm": {"sand": 1}}, 'mu_per_mm = "sand".*allowed: clay, stone'),
        ("clay", {"foreign_objects.scale": 8}, "2 pieces of stone do not fit"),
        ("clay", {"foreign_objects.min_voxels": 10**6}, "min_voxels = 1000000 .* has 0"),
        ("clay-basic", {"foreign_objects.counts": [0, 3]}, "needs 3 pieces .* has 2"),
        (
            "avocado",
            {"region_removal.classes": [{"fraction": 0}, {"fraction": [0.1, 0.2]}]},
            r"classes\[1\].fraction = \[0.1, 0.2\] cannot be met.* 0.0(29|3)\d* air",
        ),
    ],
)
def test_a_recipe_that_its_models_cannot_meet_is_refused(preset, change, message):
    with pytest.raises(InputError, match=message):
        TupleSource(coarse(preset, change), "cpu")


@given(
    blocks=arrays(
        np.uint8, array_shapes(min_dims=3, max_dims=3, max_side=5), elements=st.integers(0, 2)
    ),
    zoom=st.integers(1, 6),
    most=st.sampled_from([3, 15, 127]),
)
def test_reach_is_the_chessboard_distance_to_another_label(blocks, zoom, most):
    labels = np.kron(blocks, np.ones((zoom, zoom, zoom), np.uint8))
    reach = uniform_reach(labels, most)
    for label in np.unique(labels):
        own = labels == label
        distance = np.full(own.shape, 999) if own.all() else ndimage.distance_transform_cdt(own)
        assert np.array_equal(reach[own], np.minimum(distance - 1, most)[own])


def test_a_few_volumes_come_again_from_new_angles(tiny):
    changes = {"deformation.volumes": 6, "noise": None}
    turning = TupleSource(load_recipe(tiny, changes)).generate(0, 0, 18)
    still = TupleSource(load_recipe(tiny, changes | {"scanner.angle_deg": 30})).generate(0, 0, 18)
    assert np.array_equal(still["image"][:6], still["image"][12:])
    assert len(np.unique(still["image"], axis=0)) == 6
    assert len(np.unique(turning["image"], axis=0)) == 18
    assert sorted(turning["label"][:6]) == [0, 0, 1, 1, 2, 2]
    assert np.array_equal(turning["label"], still["label"])
