"""Spectra, their reduction to nodes, and the detector, in both kinds of tuple."""

import csv

import numba
import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from support import spectral
from support.slices import sinogram
from xrayfeed.generator.compute import elementary
from xrayfeed.generator.physics.materials import resolve
from xrayfeed.generator.physics.spectra import unfiltered
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.schema.physics import Spectrum

LOW, HIGH = {"kvp": 100, "filters_mm": {"Al": 1}}, {"kvp": 300, "filters_mm": {"Cu": 1, "Sn": 1}}


def test_half_value_layers_are_within_four_percent_of_ptb(real_data):
    with (real_data / "half-value-layers.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 16
    for row in rows:
        filters_mm = {name: float(row[f"{name}_mm"]) for name in ("Be", "Al", "Cu", "Sn", "Pb")}
        tube = unfiltered(Spectrum(kvp=float(row["kV"]), anode_angle_deg=20), float(row["kV"]))
        found_mm = tube.behind(filters_mm | {"air": 950}).half_value_mm("Cu")
        assert found_mm == pytest.approx(float(row["hvl1_mmCu"]), rel=0.04), row["quality"]


def reduced(source, beam, paths_mm):
    table = source.sampler.mu_per_mm[beam["first_node"] :][: beam["nodes"]].astype(float)
    return np.exp(-paths_mm @ table.T) @ beam["signal"][: beam["nodes"]]


def full(recipe, kvp, filters_mm, paths_mm):
    kev, photons = spectral.absorbed(kvp, filters_mm)
    found = map(resolve, recipe.phantom.materials)
    mu = np.array([spectral.mu_per_mm(m.mass_fractions, m.density_g_cm3, kev) for m in found])
    return np.exp(-paths_mm @ mu) @ (photons * kev) / (photons @ kev)


def random_paths(recipe):
    random = np.random.default_rng(0)
    lengths = recipe.phantom.size_mm[1] * 2**0.5 * random.random((2000, 1)) ** 2
    return lengths * random.dirichlet([0.3] * len(recipe.phantom.materials), 2000)


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        *((name, {}) for name in ("mg-al", "al-fe", "fe-cu", "ti64-alsi", "ti64-ti")),
        (
            "nordic-gold",
            {
                "spectra[0].kvp": 300,
                "spectra[1].kvp": 450,
                "spectra.filters_mm": {"Cu": 1, "Sn": 1},
            },
        ),
        ("mg-al", {"phantom.materials": ["water", "W", "Sn"], "phantom.size_mm": 2}),
    ],
)
def test_the_reduced_spectrum_transmits_as_the_full_one(preset, changes):
    recipe = load_recipe(preset, changes)
    source, paths_mm = TupleSource(recipe, "cpu"), random_paths(recipe)
    for spectrum, beam in zip(recipe.spectra, source.sampler.sample(0, 0, 1).beams[0], strict=True):
        filters_mm = {name: mm for name, (mm, _) in spectrum.filters_mm.items()}
        expected = full(recipe, spectrum.kvp[0], filters_mm, paths_mm)
        assert reduced(source, beam, paths_mm) == pytest.approx(expected, rel=1e-3, abs=0)


@pytest.mark.parametrize(
    ("varied", "ends", "tolerance"),
    [
        ({"filters_mm": {"Al": [0.5, 3]}}, [(100, 0.5), (100, 1.75), (100, 3)], 1e-3),
        ({"kvp": [90, 110]}, [(90, 1), (100, 1), (110, 1)], 2e-3),
    ],
)
def test_a_varied_beam_is_the_beam_of_the_drawn_setting(varied, ends, tolerance):
    recipe = load_recipe("mg-al", {"spectra": [LOW | varied]})
    source, paths_mm = TupleSource(recipe, "cpu"), random_paths(recipe)
    beams = source.sampler.sample(0, 0, 4001).beams[:, 0]
    beams = sorted(beams, key=lambda beam: reduced(source, beam, np.array([0, 10])))
    for beam, (kvp, filter_mm) in zip(beams[::2000], ends, strict=True):
        expected = full(recipe, kvp, {"Al": filter_mm}, paths_mm)
        # The median of 4,001 draws is off by up to 2 % of the span.
        slack = tolerance if beam is not beams[2000] else 0.02
        assert reduced(source, beam, paths_mm) == pytest.approx(expected, rel=slack)


@pytest.fixture
def plate(recipe_of, device):
    """A million pixels behind 10 mm of a material."""

    def run(spectra, material="Al", **changes):
        scanner = {"scanner.rows": 250, "scanner.columns": 250, "scanner.pixel_mm": 1e-3}
        changes |= scanner | {"spectra": spectra, "object.materials": {"A": material}}
        recipe = recipe_of(np.ones((1, 1, 1), np.uint8), 10, changes)
        return TupleSource(recipe, device).generate(0, 0, 16)

    return run


def assert_like_a_draw_per_bin(depths, spectrum, photons, material, length_mm):
    kev, stopped = spectral.absorbed(spectrum["kvp"], spectrum["filters_mm"], photons)
    open_beam, depth = 0.9 * 65535, spectral.element(material, kev) * length_mm
    expected = spectral.readings(kev, stopped, depth, 40_000, open_beam, 6.5)
    counts = open_beam * np.exp(-depths.astype(float))
    assert np.abs(counts - counts.round()).max() < 0.05
    # The reference's variance has a standard error of 0.7 %.
    assert counts.mean() == pytest.approx(expected.mean(), rel=1.5e-3)
    assert counts.var() == pytest.approx(expected.var(), rel=0.025)


@pytest.mark.parametrize(("photons", "material"), [(1e7, "Al"), (1e5, "Al"), (1e7, "Fe")])
def test_radiographs_have_the_noise_of_a_draw_per_energy_bin(plate, photons, material):
    image = plate([LOW | {"photons": photons}, HIGH | {"photons": photons}], material)["image"]
    for channel, spectrum in enumerate((LOW, HIGH)):
        assert_like_a_draw_per_bin(image[:, channel], spectrum, photons, material, 10)
    assert abs(np.corrcoef(image[:, 0].ravel(), image[:, 1].ravel())[0, 1]) < 0.004


def central_rays(changes):
    """About 100,000 rays through the middle of a 20 mm disc of aluminium."""
    phantom = {"materials": ["Al"], "size_mm": 20, "outlines": ["round"], "points": 3}
    scanner = {"views": 4000, "columns": 1000, "pixel_mm": 0.05, "magnification": 2}
    _, rows = sinogram(load_recipe("mg-al", {"phantom": phantom, "scanner": scanner} | changes))
    return rows[..., 488:512]


@pytest.mark.parametrize("photons", [1e7, 1e5])
def test_sinograms_have_the_noise_of_a_draw_per_energy_bin(photons):
    noisy = central_rays({"spectra.photons": photons})
    clean = central_rays({"detector.noise": False})
    for channel, spectrum in enumerate((LOW, HIGH)):
        kev, stopped = spectral.absorbed(spectrum["kvp"], spectrum["filters_mm"], photons)
        depth = spectral.element("Al", kev) * 19.99
        expected = spectral.readings(kev, stopped, depth, 40_000, 0.9 * 65535, 6.5)
        counts, means = (0.9 * 65535 * np.exp(-rows[channel]) for rows in (noisy, clean))
        assert counts.mean() == pytest.approx(expected.mean(), rel=1.5e-3)
        assert (counts - means).var() == pytest.approx(expected.var(), rel=0.025)


def test_photon_counting_gives_poisson_counts_in_each_bin(plate):
    detector = {"bins_kev": [20, 50, 100]}
    image = plate([LOW | {"photons": 200}], detector=detector)["image"]
    rows = central_rays({"spectra": [LOW | {"photons": 200}], "detector": detector})
    kev, stopped = spectral.absorbed(100, LOW["filters_mm"], 200)
    for depths, length_mm in ((image.swapaxes(0, 1), 10), (rows, 19.99)):
        for depth, in_bin in zip(depths, ((kev >= 20) & (kev < 50), kev >= 50), strict=True):
            mean = (stopped * np.exp(-spectral.element("Al", kev) * length_mm))[in_bin].sum()
            counts = (stopped[in_bin].sum() * np.exp(-depth.ravel()) + 0.25).astype(int)
            observed = np.bincount(counts).cumsum() / counts.size
            assert (
                np.abs(observed - stats.poisson.cdf(np.arange(len(observed)), mean)).max() < 0.007
            )


def test_each_label_of_a_radiograph_has_its_material(recipe_of, device):
    labels = np.zeros((4, 4, 4), np.uint8)
    labels[:, :3], labels[:, 3] = 1, 2
    changes = {
        "spectra": [LOW, HIGH, {"lines": [[60, 1]]}],
        "object.materials": {"b": "Fe", "a": "Mg"},
        "object.mu_scale": 1.1,
        "detector.noise": False,
        "scanner.rays_per_side": 2,
    }
    image = TupleSource(recipe_of(labels, 5, changes), device).generate(0, 0, 1)["image"][0]
    for channel, spectrum in enumerate((LOW, HIGH, None)):
        kev, photons = spectral.absorbed(*spectrum.values()) if spectrum else np.array([[60], [1]])
        depth = 1.1 * (15 * spectral.element("Mg", kev) + 5 * spectral.element("Fe", kev))
        expected = -np.log(np.exp(-depth) @ (photons * kev) / (photons @ kev))
        assert image[channel, 32, 32] == pytest.approx(expected, abs=1e-3)
    assert (image[:, 0] == 0).all()


def test_starved_and_clipped_readings_are_finite_and_counted(plate):
    dark = plate([LOW | {"photons": 10}], "Pb", detector={"dark_noise_count": 0})
    assert np.isfinite(dark["image"]).all() and (dark["starved_fraction"] == 1).all()
    bright = plate([LOW], "air", detector={"open_beam_share": 1.5})
    # Some processors divide by a reciprocal, so that a number over itself is off in its last bit.
    assert np.abs(bright["image"]).max() < 2e-7 and (bright["clipped_fraction"] == 1).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"object.materials": {"clay": "water"}}, "what the model's stone is made of"),
        ({"detector.bins_kev": [20, 120, 150]}, "no photons from 120 to 150 keV"),
        ({"spectra.filters_mm": {"Pb": 1000}}, "no photon gets through"),
    ],
)
def test_a_beam_that_cannot_be_made_is_refused(tiny, changes, message):
    beam = {"noise": None, "spectra": [LOW], "object.materials": {"clay": "water", "stone": "Al"}}
    with pytest.raises(InputError, match=message):
        TupleSource(load_recipe(load_recipe(tiny, beam), changes), "cpu")


@numba.njit
def _both(depth, x):
    return elementary.survival(depth), elementary.log(x)


@given(st.floats(0, 80, width=32), st.floats(2.0**-120, 2.0**120, width=32))
def test_exp_and_log_hold_their_bounds(depth, x):
    survival, log = _both(np.float32(depth), np.float32(x))
    assert survival == pytest.approx(np.exp(-depth), rel=3e-7 * (1 + depth), abs=0)
    assert log == pytest.approx(np.log(x), rel=3e-7, abs=0)
