"""Inspection images: each is corrected by darks and flats, and by nothing else."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from support.scans import counts, depths, rig, write_series
from xrayfeed.generator.scans.inspection.radiographs import read_radiographs
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError

TRUE = depths(rig(np.zeros(8)), balls=[((0, 0, 0), 14, 0.025)])
AIR = np.zeros((48, 64))


@pytest.fixture
def read(tiny, tmp_path):
    recipe = load_recipe(tiny, {"scanner.rows": 48, "scanner.columns": 64})
    return lambda *paths, **given: next(read_radiographs(paths or [tmp_path], recipe, given))


def changed(where, depth):
    images = TRUE.copy()
    images[:, *where] += depth
    return images


@pytest.mark.parametrize("way", ["flat", "log", "count", "nothing"])
@pytest.mark.parametrize(
    ("images", "needs_flat"),
    [
        pytest.param(changed(np.s_[20, 35], 0.8), False, id="one pixel in every image"),
        pytest.param(changed(np.s_[20, :], 0.08), False, id="a wire across the image"),
        pytest.param(changed(np.s_[:, :5], 2.5), False, id="a dense strip at the edge"),
        pytest.param(TRUE + np.linspace(0.01, 0.09, 8)[:, None, None], True, id="sheets"),
    ],
)
def test_nothing_in_the_beam_is_corrected_away(read, tmp_path, images, needs_flat, way):
    write_series(tmp_path, np.float32(images) if way == "log" else counts(images, 50000))
    if way == "flat":
        tifffile.imwrite(tmp_path / "flat.tif", counts(AIR, 50000, seed=1))
    found = read(**{"open_beam_count": 50000} if way == "count" else {}).images[:, 0]
    # With no flat, a sheet over the whole image cannot be told from a lower dose.
    assert np.abs(found - (TRUE if needs_flat and way == "nothing" else images)).max() < 0.07
    assert abs((found - images).mean()) < 0.002 or (needs_flat and way == "nothing")


def test_the_flats_say_what_is_dead(read, tmp_path):
    gain = np.random.default_rng(0).uniform(0.9, 1.1, AIR.shape)
    gain[20, 30] = gain[5:8, 5:8] = gain[:, 40] = gain[:, -3:] = 1e-9
    write_series(tmp_path, counts(TRUE - np.log(gain), dark=500))
    write_series(tmp_path, counts(np.array([-np.log(gain)] * 9), dark=500, seed=1), "Gain_{}.tif")
    tifffile.imwrite(tmp_path / "nut_dark_1000ms.tif", counts(AIR + 99, sigma=3, dark=500))
    error = np.abs(read().images[:, 0] - TRUE)
    assert np.delete(error, 40, axis=2).max() < 0.06 and error[..., 40].mean() < 0.04


def test_a_sloping_open_beam_is_levelled_by_each_image_alone(read, tmp_path):
    slopes = np.linspace(-0.1, 0.1, 8)[:, None, None] * np.linspace(0, 1, 64)
    write_series(tmp_path, counts(TRUE + slopes, 40000))
    together = read().images[:, 0]
    assert np.abs(together - TRUE).mean() < 0.006
    paths = sorted(tmp_path.iterdir())
    assert np.array_equal(read(paths[5], paths[2]).images[:, 0], together[[5, 2]])


@pytest.mark.parametrize("factor", [1, 0.25])
@pytest.mark.parametrize("kinds", ["milk white dark", "white dark", "white", "dark"])
@pytest.mark.parametrize("name", ["choc_{}_{{}}.tif", "{}{{}}.tif"])
def test_white_and_dark_chocolate_are_products(read, tmp_path, kinds, name, factor):
    for kind in kinds.split():
        write_series(tmp_path, counts(factor * TRUE[:3]), name.format(kind))
    images = read().images[:, 0]
    assert len(images) == 3 * len(kinds.split()) and np.abs(images - factor * TRUE[0]).max() < 0.06


def test_a_flat_that_shows_a_shadow_is_asked_about(read, tmp_path):
    write_series(tmp_path, counts(TRUE))
    tifffile.imwrite(tmp_path / "flat_1.tif", counts(TRUE[0]))
    with pytest.raises(InputError, match=r"flat_1.tif is named like .* `flats`"):
        read()
    assert len(read(flats=str(tmp_path / "flat_1.tif")).names) == 8


def test_every_file_is_answered_for_or_named(read, tmp_path):
    write_series(tmp_path, counts(TRUE[:2]))
    write_series(tmp_path / "second shift", counts(TRUE[:1]))
    Image.fromarray((counts(TRUE[0], 50000) >> 8).astype("u1")).save(tmp_path / "z.JPG", quality=95)
    for name in ("part.heic", "notes.txt"):
        (tmp_path / name).touch()
    found = read()
    assert found.names[2:] == ["z.JPG"] and np.abs(found.images[:, 0] - TRUE[0]).max() < 0.07
    assert found.remarks[0].endswith(": part.heic, second shift.")


@pytest.mark.parametrize(
    ("images", "flat", "message"),
    [
        (65535 - counts(TRUE, 50000), None, "It is a negative"),
        (65535 - counts(TRUE, 50000), 65535 - counts(AIR, 50000), "It is a negative"),
        (counts(TRUE), counts(AIR, 12000), "another exposure"),
        ((counts(TRUE, 50000) >> 8).astype("u1"), counts(AIR, 50000), "has 8 bits"),
        (counts(TRUE, 50000).view("i2"), None, "readings are negative"),
        (counts(depths(rig([0]), balls=[((0, 0, 0), 45, 0.02)])), None, "nothing shows the open"),
        (np.float32(0.6 + TRUE / 9), None, "`values='counts'` or `values='log'`"),
    ],
)
def test_images_that_would_read_wrongly_are_refused(read, tmp_path, images, flat, message):
    write_series(tmp_path, images)
    if flat is not None:
        tifffile.imwrite(tmp_path / "flat.tif", flat)
    with pytest.raises(InputError, match=message):
        read()


def test_air_is_levelled_when_the_user_says_that_it_is_air(read, tmp_path):
    write_series(tmp_path, counts(TRUE))
    tifffile.imwrite(tmp_path / "flat.tif", counts(AIR, 12000, seed=1))
    assert np.abs(read(level_air=True).images[:, 0] - TRUE).mean() < 0.012


def test_noise_in_the_rim_gets_none_of_many_real_images_refused(tiny, real_data):
    recipe = load_recipe(tiny, {"scanner.rows": 175, "scanner.columns": 175})
    [found] = read_radiographs([real_data / "cylinder"], recipe, {})
    assert len(found.images) == 360
    assert np.abs(np.median(found.images[:, 0, 145:152, 80:110], axis=(1, 2))).max() < 0.25
