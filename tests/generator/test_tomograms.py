"""Phantoms, their sinograms, and what is reconstructed from them."""

import numba
import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import integrate, ndimage, spatial

from support import spectral
from support.slices import raster, sinogram
from xrayfeed.generator.source import TupleSource
from xrayfeed.generator.tomograms.delaunay import triangulate
from xrayfeed.protocol import load_recipe

MONO = {"spectra": [{"lines": [[60, 1]]}, {"lines": [[200, 1]]}], "detector.noise": False}
DISC = {"phantom": {"materials": ["Al"], "size_mm": 30, "outlines": ["round"]}}
EVERY_SHAPE = {
    "phantom.materials": ["Mg", "Al", "Ti"],
    "phantom.air_channel": True,
    "phantom.outlines": ["polygon", "round", "hollow"],
    "phantom.points": [3, 60],
    "phantom.porosity": [0, 0.3],
    "phantom.inclusions": [0, 6],
    "phantom.pores": [0, 6],
    "phantom.inclusion_mm": [1, 4],
}


def generate(changes, device="cpu", count=1, preset="mg-al"):
    return TupleSource(load_recipe(preset, changes), device).generate(0, 0, count)


def radii_mm(batch):
    axis = np.arange(batch["image"].shape[-1]) - (batch["image"].shape[-1] - 1) / 2
    return np.hypot(axis, axis[:, None]) * batch["pixel_mm"][0]


@numba.njit
def _triangulate(points, count, triangles, rim):
    return triangulate(points, count, triangles, rim)


@given(st.integers(3, 300), st.integers(0, 1000))
def test_the_triangulation_is_scipys(count, seed):
    points = np.random.default_rng(seed).uniform(-0.5, 0.5, (count + 3, 2))
    triangles, rim = np.empty((2 * count + 1, 3), int), np.empty((6 * count + 3, 2), int)
    found = triangles[: _triangulate(points, count, triangles, rim)]
    expected = spatial.Delaunay(points[:count])
    assert set(map(frozenset, found)) <= set(map(frozenset, expected.simplices))
    areas = np.linalg.det(points[found[:, 1:]] - points[found[:, :1]]) / 2
    assert areas.min() > 0
    assert areas.sum() == pytest.approx(spatial.ConvexHull(points[:count]).volume, abs=1e-4)


def test_the_papers_draws_cover_their_ranges_and_nothing_is_cut_off():
    drawn = TupleSource("mg-al", "cpu").sampler.sample(0, 0, 20_000)
    slices, vertices_mm = drawn.slices, drawn.vertices_mm[:, 0]
    sizes_mm = np.ptp(vertices_mm, axis=1)
    assert sizes_mm[:, 0] == pytest.approx(sizes_mm[:, 1], rel=1e-5)
    assert np.quantile(sizes_mm, [0, 0.5, 1]) == pytest.approx([10, 30, 50], abs=0.4)
    magnifications = slices["source_detector_mm"] / slices["source_object_mm"]
    assert 2 <= magnifications.min() < 2.01 and 14.5 < magnifications.max() <= 15
    assert (np.linalg.norm(vertices_mm, axis=2).max(axis=1) < slices["seen_mm"]).all()


def test_fractions_are_uniform_and_add_up_to_one():
    fractions = generate({}, count=200, preset="demo-ct")["fractions"]
    middle = fractions[:, :, 28:36, 28:36]
    assert middle.sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert (fractions[:, :, 0] == 0).all()
    assert np.quantile(middle[:, 0], [0.25, 0.5, 0.75]) == pytest.approx(
        [0.27, 0.5, 0.73], abs=0.05
    )


@pytest.mark.parametrize("index", range(6))
def test_labels_are_area_averages(index, device):
    source = TupleSource(
        load_recipe("demo-ct", EVERY_SHAPE | {"reconstruction.pixels": 33}), device
    )
    batch = source.generate(0, index, 1)
    fine = raster(source.sampler.sample(0, index, 1), 33 * 40, 33 * batch["pixel_mm"][0])
    assert fine.min() > -1e-5 and fine.sum(axis=0).max() < 1 + 1e-5
    expected = fine.reshape(3, 33, 40, 33, 40).mean(axis=(2, 4))
    # Counting 40 x 40 points misplaces an edge by up to 1/80 of a pixel.
    assert np.abs(batch["fractions"][0, :3] - expected).max() < 0.013
    assert batch["fractions"][0].sum(axis=0) == pytest.approx(1, abs=1e-4)


def test_bores_pores_and_inclusions_have_their_areas():
    phantom = {
        "materials": ["Mg", "Al"],
        "volume_fractions": [100, 0],
        "size_mm": 40,
        "outlines": ["hollow"],
        "bore_share": 0.5,
        "pores": 3,
        "inclusions": 8,
        "inclusion_mm": 2,
    }
    batch = generate({"phantom": phantom}, count=8, preset="demo-ct")
    areas_mm2 = batch["fractions"].sum(axis=(2, 3), dtype=float) * batch["pixel_mm"][:, None] ** 2
    # Regular polygons of 96 sides, and of 12, whose area is three times the radius squared.
    ring_mm2 = 48 * np.sin(np.pi / 48) * (20**2 - 10**2)
    assert areas_mm2.sum(axis=1) == pytest.approx(ring_mm2 - 3 * 3, abs=0.02)
    aluminium = areas_mm2[:, 1] / 3
    assert aluminium == pytest.approx(aluminium.round(), abs=0.01) and 2 < aluminium.mean() < 6


@pytest.mark.parametrize("index", range(3))
def test_sinograms_agree_with_astra(index):
    astra = pytest.importorskip("astra")
    scanner = {"scanner.views": 37, "scanner.columns": 401, "scanner.pixel_mm": 0.5}
    drawn, rows = sinogram(load_recipe("mg-al", EVERY_SHAPE | MONO | scanner), index)
    scene, pixels = drawn.slices[0], 1500
    half_mm = 128 * float(scene["pixel_mm"])
    mu = [spectral.element(name, [60])[0] for name in EVERY_SHAPE["phantom.materials"]]
    # ASTRA's first row is the one of the highest y.
    volume = np.tensordot(mu, raster(drawn, pixels, 2 * half_mm), 1)[::-1]
    source_mm, detector_mm = float(scene["source_object_mm"]), float(scene["source_detector_mm"])
    angles = np.arange(37) * 2 * np.pi / 37
    fan = astra.create_proj_geom(
        "fanflat", 0.5, rows.shape[2], angles, source_mm, detector_mm - source_mm
    )
    grid = astra.create_vol_geom(pixels, pixels, -half_mm, half_mm, -half_mm, half_mm)
    _, expected = astra.create_sino(volume, astra.create_projector("line_fanflat", fan, grid))
    error = np.linalg.norm(rows[0] - expected) / np.linalg.norm(expected)
    # What is left is the raster's, and halves with its pixels.
    assert error < 3e-3


@pytest.mark.parametrize(
    ("views", "columns", "pixels", "magnification"),
    [(1000, 1000, 256, 4), (333, 517, 101, 2), (402, 1200, 64, 7)],
)
def test_a_monochromatic_disc_has_its_attenuation(views, columns, pixels, magnification, device):
    scanner = {"views": views, "columns": columns, "magnification": magnification}
    scanner |= {"source_detector_mm": 400}
    batch = generate(MONO | DISC | {"scanner": scanner, "reconstruction.pixels": pixels}, device)
    radii, margin_mm = radii_mm(batch), 1 + 2 * batch["pixel_mm"][0]
    for plane, mu in zip(batch["image"][0], spectral.element("Al", [60, 200]), strict=True):
        assert plane[radii < 15 - margin_mm] == pytest.approx(mu, rel=0.005)
        assert abs(plane[radii > 15 + margin_mm].mean()) < 0.002 * mu


def test_a_polychromatic_disc_is_cupped_as_abels_inversion_says(device):
    batch = generate(DISC | {"detector.noise": False, "scanner.magnification": 4}, device)
    kev, photons = spectral.absorbed(100, {"Al": 1})
    mu = spectral.element("Al", kev)

    def hardened(length_mm):
        left = photons * kev * np.exp(-mu * length_mm)
        return left @ mu / left.sum()

    rings = []
    for radius_mm in (1, 5, 10, 14):
        # Abel's inversion of a disc's shadow is the mean of the hardened beam's attenuation
        # over the chords 2 sqrt(R^2 - r^2) sin(t).
        longest_mm = 2 * np.sqrt(15**2 - radius_mm**2)
        total = integrate.quad(lambda t, c: hardened(c * np.sin(t)), 0, np.pi / 2, (longest_mm,))
        rings.append(batch["image"][0, 0][abs(radii_mm(batch) - radius_mm) < 0.1].mean())
        assert rings[-1] == pytest.approx(total[0] * 2 / np.pi, rel=0.005)
    assert rings[-1] > 1.2 * rings[0]


@pytest.mark.parametrize(("views", "pixels"), [(400, 64), (402, 65), (401, 63)])
def test_a_tomogram_shows_its_labels(views, pixels, device):
    spectra = [{"lines": [[kev, 1]]} for kev in (60, 100, 200)]
    size = {"scanner.views": views, "reconstruction.pixels": pixels, "spectra": spectra}
    batch = generate(EVERY_SHAPE | MONO | size, device, 3)
    mu = np.array([spectral.element(n, [60, 100, 200]) for n in EVERY_SHAPE["phantom.materials"]])
    expected = np.einsum("bmyx,mc->bcyx", batch["fractions"][:, :3], mu)
    errors = np.linalg.norm(batch["image"] - expected, axis=(2, 3))
    # A shift of a tenth of a pixel would give 3 %.
    assert (errors / np.linalg.norm(expected, axis=(2, 3))).max() < 0.015


def test_scatter_is_the_asked_share_of_a_blurred_shadow():
    scanner = {"scanner.magnification": 2, "scanner.views": 4, "reconstruction.field_mm": 90}
    plain = load_recipe("mg-al", MONO | DISC | scanner)
    scatter = {"scanner.scatter_fraction": 0.2, "scanner.scatter_width_mm": 10}
    primary, rows = np.exp(-sinogram(plain)[1]), sinogram(load_recipe(plain, scatter))[1]
    smooth = ndimage.gaussian_filter1d(primary, 10 / 0.2, mode="constant", cval=1)
    assert np.exp(-rows) == pytest.approx(0.8 * primary + 0.2 * smooth, abs=1e-4)
    assert np.abs(rows[..., :100]).max() < 1e-5


def test_the_second_scan_is_shifted_and_the_labels_are_not():
    batch = generate(MONO | DISC | {"scanner.shift_pixels": 1.5}, count=4, preset="demo-ct")
    moves = []
    for image, fractions in zip(batch["image"], batch["fractions"], strict=True):
        low, high, label = (
            np.array(ndimage.center_of_mass(plane * (plane > plane.max() / 10)))
            for plane in (*image, fractions[0])
        )
        assert low == pytest.approx(label, abs=0.02)
        moves.append(high - low)
    assert np.linalg.norm(moves, axis=1) == pytest.approx(1.5, abs=0.03)
    assert np.ptp(moves, axis=0).max() > 1


def test_noise_falls_with_the_root_of_the_dose(device):
    settings = DISC | {"detector.dark_noise_count": 0, "scanner.magnification": 4}
    clean = generate(settings | {"detector.noise": False}, device)["image"]
    dim, bright = (generate(settings | {"spectra.photons": n}, device)["image"] for n in (1e4, 1e6))
    assert (dim - clean).std() / (bright - clean).std() == pytest.approx(10, rel=0.02)


def test_a_tuple_depends_only_on_seed_and_index(device):
    varied = {"scanner.shift_pixels": [0, 2], "scanner.scatter_fraction": [0, 0.1]}
    varied |= {"spectra.photons": [1e4, 1e6], "spectra[0].kvp": [98, 102]}
    recipe = load_recipe("demo-ct", EVERY_SHAPE | varied)
    whole = TupleSource(recipe, device).generate(7, 2**62, 7)
    other = TupleSource(recipe, device, threads=1)
    for item in (6, 0, 3):
        for name, array in other.generate(7, 2**62 + item, 1).items():
            assert np.array_equal(array[0], whole[name][item])
    assert not np.allclose(other.generate(8, 2**62, 1)["fractions"], whole["fractions"][:1])


def test_thick_iron_stays_finite_and_is_reported(device):
    changes = {"phantom.materials": ["Fe", "W"], "phantom.size_mm": 50, "spectra.photons": 1e3}
    batch = generate(changes | {"labels": []}, device, 2, "demo-ct")
    assert np.isfinite(batch["image"]).all() and "fractions" not in batch
    assert (batch["starved_fraction"] > 0.2).all()
