import numpy as np
import pytest

from xrayfeed.generator.physics.materials import resolve
from xrayfeed.generator.physics.names import ALIASES, ALLOYS
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.schema.physics import Substance


def test_attenuation_is_within_a_percent_of_nist(real_data):
    tables = sorted((real_data / "nist").glob("*.txt"))
    assert len(tables) == 11
    for path in tables:
        mev, mu_cm2_g, _ = np.loadtxt(path, skiprows=1).T
        # An edge's energy stands twice.
        at_edge = np.isin(mev, mev[1:][np.diff(mev) == 0])
        used = (mev >= 0.03) & (mev <= 0.5) & ~at_edge
        assert resolve(path.stem).mu_cm2_g(1e3 * mev[used]) == pytest.approx(
            mu_cm2_g[used], rel=0.01
        )


def test_published_values():
    assert resolve("Al").mu_per_mm(100) == pytest.approx(0.1704 * 2.699 / 10, rel=0.002)
    assert resolve("water").mu_per_mm(60) == pytest.approx(0.2059 / 10, rel=0.002)


@pytest.mark.parametrize(
    ("name", "symbol", "share", "density"),
    [
        ("Ti64", "Al", 0.06, 4.43),
        ("Ti6Al4V", "Al", 0.06, 4.43),
        (" ti-6al-4v ", "V", 0.04, 4.43),
        ("AlSi10Mg", "Si", 0.1, 2.67),
        ("Al\u2013Si", "Si", 0.1, 2.67),
        ("AlSi", "Si", 0.1, 2.67),
        ("Nordic Gold", "Cu", 0.89, 7.923),
        ("C45", "C", 0.0045, 7.85),
        ("316L", "Cr", 0.17, 8.0),
        ("CsI", "I", 0.488, 4.51),
        ("csi", "I", 0.488, 4.51),
        ("H2O", "H", 0.112, 1),
        ("PVC", "Cl", 0.567, 1.3),
        ("PC", "C", 0.756, 1.2),
        ("PS", "C", 0.923, 1.06),
        ("PPS", "S", 0.296, 1.35),
        ("Co", "Co", 1, 8.9),
        ("AL", "Al", 1, 2.699),
        ("aluminium", "Al", 1, 2.699),
        ("CO", "O", 0.571, None),
        ("CSi", "Si", 0.700, None),
        ("C6H12O6", "C", 0.400, None),
    ],
)
def test_a_name_means_what_people_mean_by_it(name, symbol, share, density):
    found = resolve(name)
    assert found.mass_fractions[symbol] == pytest.approx(share, abs=6e-4)
    assert found.density_g_cm3 == (density and pytest.approx(density, rel=1e-3))


def test_every_listed_name_is_whole_and_has_a_density():
    aliases = [alias for names in ALIASES.values() for alias in names]
    for name in [*aliases, *ALIASES, *(name for alloy in ALLOYS for name in alloy.names)]:
        found = resolve(name)
        assert sum(found.mass_fractions.values()) == pytest.approx(1, abs=1e-4), name
        assert found.density() > 0


@pytest.mark.parametrize("name", ["AlMg3", "CuZn39Pb3", "S355", "Al7075", "CW614N", "NiTi", "Ti17"])
def test_an_unknown_alloy_is_never_read_as_a_formula(name):
    with pytest.raises(InputError, match=r"looks like an alloy.*mass_fractions"):
        resolve(Substance(name=name, density_g_cm3=5))


@pytest.mark.parametrize("name", ["SI", "CO", "PVF"])
def test_capitals_are_not_silently_a_formula(name):
    with pytest.raises(InputError, match="may be an abbreviation"):
        resolve(Substance(name=name, density_g_cm3=2))


def test_mixtures_and_formulas():
    brine = Substance(name="brine", mass_fractions={"water": 90, "NaCl": 10}, density_g_cm3=1.07)
    parts = 0.9 * resolve("water").mu_cm2_g(50) + 0.1 * resolve("NaCl").mu_cm2_g(50)
    assert resolve(brine).mu_per_mm(50) == pytest.approx(parts * 0.107)
    nitinol = resolve(Substance(name="nitinol", formula="NiTi", density_g_cm3=6.45))
    assert nitinol.mass_fractions["Ni"] == pytest.approx(0.551, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "kev", "message"),
    [
        ("Al", 900, "from 1 to 800 keV: 900"),
        ("Al", float("nan"), "from 1 to 800 keV"),
        ("CO", 60, r"42.88 % C, 57.12 % O.*density_g_cm3, or write Co"),
        ("alumnium", 60, 'did you mean "Al'),
    ],
)
def test_mistakes_are_named(name, kev, message):
    with pytest.raises(InputError, match=message):
        resolve(name).mu_per_mm(kev)
